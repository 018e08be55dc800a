"""What-if curves and surfaces of a forest, from one walk of each tree.

The walk follows the applicant's own path. At the first split on a feature that is asked about, it
explores both sides, and carries along the set of trial values that reach each node. A set is an
integer with one bit for each trial value.

A surface varies up to three fields at once, over any number of values. Its walk carries a box: a
run of each field's values. A leaf marks its box's corners, and running sums then fill every box.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from triad_server.method.compiling import CompiledFunction
from triad_server.method.trial_values import N_TRIAL_VALUES
from triad_server.model.arrays import Floats, Ints
from triad_server.model.forest import MAX_DEPTH, ZERO_BAND, Forest
from triad_server.model.scoring_model import ScoringModel

_ALL_VALUES = 2**N_TRIAL_VALUES - 1
# The powers of two up to 2**65 all differ modulo 67, so this table finds the position of a bit.
_MODULUS = 67
_BIT_POSITION = np.zeros(_MODULUS, np.intp)
_BIT_POSITION[[2**bit % _MODULUS for bit in range(64)]] = np.arange(64)

# A split's fields lie together, so that visiting a node reads one line of the cache.
_SPLIT = np.dtype(
    [
        ("last_left", np.float64),
        ("values_sent_left", np.int64),
        *((name, np.int32) for name in ("left", "right", "column", "feature")),
        *((name, np.int32) for name in ("word_start", "word_count")),
        *((name, np.bool_) for name in ("nan_left", "zero_is_missing", "is_categorical")),
    ],
    align=True,
)
# The values of sweep number `sweep` go left before the place `cut`. Other splits have sweep -1.
_CUT_SPLIT = np.dtype(
    [
        ("last_left", np.float64),
        *((name, np.int32) for name in ("sweep", "cut", "left", "right", "column")),
        *((name, np.bool_) for name in ("nan_left", "is_plain")),
    ],
    align=True,
)
# The values of a sweep from `start` up to `end`, which have reached a node.
_RUN = np.dtype([(name, np.int32) for name in ("node", "sweep", "start", "end")])


class FlatTrees(NamedTuple):
    """A Forest as the compiled walk reads it."""

    roots: Ints
    splits: Any
    leaf_score: Floats
    category_words: Ints

    @classmethod
    def of(cls, forest: Forest) -> "FlatTrees":
        """Lay out a forest. Each split's `feature` and `values_sent_left` are left at 0."""
        splits = np.zeros(len(forest.column), _SPLIT)
        for name in set(_SPLIT.names or ()) - {"values_sent_left", "feature"}:
            splits[name] = getattr(forest, name)
        words = forest.category_words.astype(np.intp)
        return cls(forest.roots.copy(), splits, forest.leaf_score.copy(), words)


class Sweep(NamedTuple):
    """The columns that one field moves, and their `values`, as column by value of the field."""

    columns: Ints
    values: Floats


class ForestCurves:
    def __init__(self, model: ScoringModel, forest: Forest, trial_values: Floats) -> None:
        self._reader, self._trees = model.reader, FlatTrees.of(forest)
        splits = self._trees.splits
        splits["feature"] = np.array([own.features[0] for own in model.columns])[forest.column]
        trial_columns = model.reader.read(np.ascontiguousarray(trial_values.T)).T
        splits["values_sent_left"] = _values_sent_left(forest, trial_columns)
        WALK.prepare()

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        query_of = np.full(rows.shape, -1, np.intp)
        query_of[row_of_query, feature_of_query] = np.arange(len(row_of_query))
        steps = np.zeros((len(row_of_query), N_TRIAL_VALUES + 1))
        columns = np.array(self._reader.read(rows), order="C")
        scratch = np.empty(MAX_DEPTH + 1, np.intp), np.empty((2, MAX_DEPTH + 2), np.int64)
        WALK(self._trees, columns, query_of, steps, *scratch)
        return steps[:, :-1].cumsum(axis=1)


class ForestSurface:
    """A forest's raw score at every combination of the values of up to three sweeps."""

    def __init__(self, forest: Forest) -> None:
        self._trees, self._base_score = FlatTrees.of(forest), forest.base_score / forest.divisor
        self._depth = len(forest.levels)
        WALK_BOXES.prepare()

    def __call__(self, own: Floats, sweeps: Sequence[Sweep]) -> Floats:
        shape = [sweep.values.shape[1] for sweep in sweeps]
        if len(sweeps) == 1:
            columns, values = sweeps[0]
            axes = np.full(len(columns), 2)
        else:
            columns = np.concatenate([sweep.columns for sweep in sweeps])
            axes, values = np.empty_like(columns), np.zeros((len(columns), max(shape)))
            start = 0
            for axis, sweep in enumerate(sweeps, start=3 - len(sweeps)):
                rows = slice(start, start := start + len(sweep.columns))
                axes[rows], values[rows, : sweep.values.shape[1]] = axis, sweep.values
        scores = np.zeros([1] * (3 - len(shape)) + shape)
        scores[0, 0, 0] = self._base_score
        scratch = (
            np.zeros((len(own), 2), np.intp),
            np.empty(values.shape, np.intp),
            np.empty((self._depth + 1, 7), np.intp),
        )
        WALK_BOXES(self._trees, own, columns, axes, values, scores, *scratch)
        return scores.reshape(shape)


class FixedCurves:
    """A forest's curves along some sweeps that are the same for every row, from one walk.

    A sweep is traced if every split on its columns cuts its values in two, at a place that is found
    here once. `traced` lists the positions of those sweeps.
    """

    def __init__(self, forest: Forest, sweeps: Sequence[Sweep]) -> None:
        self._trees, self._base_score = FlatTrees.of(forest), forest.base_score / forest.divisor
        self._splits = np.zeros(len(forest.column), _CUT_SPLIT)
        self._splits["sweep"] = -1
        self.traced: list[int] = []
        is_plain, starts = ~forest.is_categorical & ~forest.zero_is_missing, [0]
        for at, (columns, values) in enumerate(sweeps):
            rising = (values[:, 1:] >= values[:, :-1]).all() and not np.isnan(values).any()
            if not (rising and is_plain[np.isin(forest.column, columns)].all()):
                continue
            for column, its_values in zip(columns, values, strict=True):
                on_it = forest.column == column
                cuts = its_values.searchsorted(forest.last_left[on_it], "right")
                self._splits["sweep"][on_it], self._splits["cut"][on_it] = (
                    len(self.traced),
                    starts[-1] + cuts,
                )
            # One more place takes the step down after the sweep's last value.
            starts.append(starts[-1] + values.shape[1] + 1)
            self.traced.append(at)
        self._starts = np.array(starts)
        self._splits["is_plain"] = is_plain
        for name in "last_left", "left", "right", "column", "nan_left":
            self._splits[name] = getattr(forest, name)
        WALK_CUTS.prepare()

    def __call__(self, own: Floats) -> Floats:
        """Score a row at every value of the traced sweeps. A NaN follows each sweep's scores."""
        scores = np.zeros(self._starts[-1])
        # No node is reached by two runs, and each end of the queue needs a spare place.
        n_places = len(self._splits) + len(self._trees.leaf_score) + 2
        scratch = np.empty(len(self._starts), _RUN), np.empty(n_places, _RUN)
        WALK_CUTS(self._trees, self._splits, self._starts, own, self._base_score, scores, *scratch)
        return scores


def _values_sent_left(forest: Forest, trial_columns: Floats) -> Ints:
    """Find the set of its feature's trial values that each split sends left."""
    # Numeric splits with the same trial values under their thresholds are routed only once.
    kind = -1 - np.arange(len(forest.column))
    for column, values in enumerate(np.sort(trial_columns)):
        splits = np.flatnonzero((forest.column == column) & ~forest.is_categorical)
        rank = column * (N_TRIAL_VALUES + 1) + values.searchsorted(
            forest.last_left[splits], "right"
        )
        kind[splits] = 4 * rank + 2 * forest.zero_is_missing[splits] + forest.nan_left[splits]
    _, examples, example_of = np.unique(kind, return_index=True, return_inverse=True)
    values = trial_columns[forest.column[examples]].ravel()
    goes_left = forest.goes_left(examples.repeat(N_TRIAL_VALUES), values)
    sets: Ints = goes_left.reshape(-1, N_TRIAL_VALUES) @ (1 << np.arange(N_TRIAL_VALUES))
    return sets[example_of]


def walk_trees(
    trees: FlatTrees,
    columns: Floats,
    query_of: Ints,
    steps: Floats,
    path: Ints,
    stack: Ints,
) -> None:
    """Add to `steps` what each query's curve changes by, from one trial value to the next."""
    for root in trees.roots:
        for row in range(len(columns)):
            depth, node = 0, root
            while node >= 0:
                split = trees.splits[node]
                if query_of[row, split.feature] >= 0:
                    path[depth] = node
                    depth += 1
                node = next_node(trees, split, columns[row, split.column])
            for at in range(depth):
                feature = trees.splits[path[at]].feature
                if is_first_split_on(trees, feature, path, at):
                    curve_steps = steps[query_of[row, feature]]
                    curve_steps[0] -= trees.leaf_score[~node]
                    explore(trees, columns[row], path[at], curve_steps, stack)


def is_first_split_on(trees: FlatTrees, feature: int, path: Ints, at: int) -> bool:
    earlier = 0
    while trees.splits[path[earlier]].feature != feature:
        earlier += 1
    return earlier == at


def explore(trees: FlatTrees, columns: Floats, start: int, steps: Floats, stack: Ints) -> None:
    """Send every trial value of the feature that `start` splits on down to its leaf."""
    feature, height = trees.splits[start].feature, 1
    stack[0, 0], stack[1, 0] = start, _ALL_VALUES
    while height:
        height -= 1
        node, values = stack[0, height], stack[1, height]
        while node >= 0:
            split = trees.splits[node]
            if split.feature != feature:
                node = next_node(trees, split, columns[split.column])
                continue
            to_left, to_right = values & split.values_sent_left, values & ~split.values_sent_left
            if to_left and to_right:
                stack[0, height], stack[1, height] = split.right, to_right
                height += 1
            node, values = (split.left, to_left) if to_left else (split.right, to_right)
        # The curve steps up where a run of the leaf's values starts, and down after the run ends.
        edges, step = values ^ (values << 1), trees.leaf_score[~node]
        while edges:
            lowest = edges & -edges
            steps[_BIT_POSITION[lowest % _MODULUS]] += step
            edges, step = edges ^ lowest, -step


def walk_boxes(
    trees: FlatTrees,
    own: Floats,
    columns: Ints,
    axes: Ints,
    values: Floats,
    scores: Floats,
    swept: Ints,
    order_ends: Ints,
    stack: Ints,
) -> None:
    """Add the trees to `scores`, along whose axis `axes[i]` column `columns[i]` takes `values[i]`.

    A row of `swept` describes a column: 1 more than its axis, and its row of `values`. A row of
    `stack` is a node, and its box's start and end on each axis. `order_ends` has the shape of
    `values`, and is filled by `mark_order`.
    """
    for at in range(len(columns)):
        swept[columns[at], 0], swept[columns[at], 1] = 1 + axes[at], at
        mark_order(values[at], scores.shape[axes[at]], order_ends[at])
    for root in trees.roots:
        stack[0, 0], top = root, 0
        for axis in range(3):
            stack[0, 1 + 2 * axis], stack[0, 2 + 2 * axis] = 0, scores.shape[axis]
        while top >= 0:
            node = stack[top, 0]
            while node >= 0:
                split = trees.splits[node]
                side = 2 * swept[split.column, 0]
                if not side:
                    node = next_node(trees, split, own[split.column])
                    continue
                at = swept[split.column, 1]
                start, end = stack[top, side - 1], stack[top, side]
                stop = end_of_run(trees, split, values[at], order_ends[at], start, end)
                if stop < end:  # The rest of the box waits at this split.
                    for place in range(1, 7):
                        stack[top + 1, place] = stack[top, place]
                    stack[top, 0], stack[top, side - 1], stack[top + 1, side] = node, stop, stop
                    top += 1
                node = next_node(trees, split, values[at, start])
            mark_corners(scores, stack[top], trees.leaf_score[~node])
            top -= 1
    accumulate(scores)


def mark_order(values: Floats, count: int, ends: Ints) -> None:
    """Set `ends[i]` to the end of the longest monotonic run of values that starts at `i`."""
    rise_end = fall_end = ends[count - 1] = count
    for at in range(count - 1, 0, -1):
        rise_end = rise_end if values[at - 1] <= values[at] else at
        fall_end = fall_end if values[at - 1] >= values[at] else at
        ends[at - 1] = max(rise_end, fall_end)


def end_of_run(
    trees: FlatTrees, split: Any, values: Floats, order_ends: Ints, start: int, end: int
) -> int:
    """Find the first value after `start` that a split sends the other way, or else give `end`."""
    child = next_node(trees, split, values[start])
    has_threshold = not split.is_categorical and not split.zero_is_missing
    while start + 1 < end:
        # Values that are in order cross a threshold at most once, so the crossing can be bisected.
        stop = max(start + 1, min(order_ends[start], end) - 1) if has_threshold else start + 1
        if next_node(trees, split, values[stop]) != child:
            goes_left = values[start] <= split.last_left
            while stop - start > 1:
                middle = (start + stop) >> 1
                is_alike = (values[middle] <= split.last_left) == goes_left
                start, stop = middle if is_alike else start, stop if is_alike else middle
            return stop
        start = stop
    return end


def mark_corners(scores: Floats, box: Ints, score: float) -> None:
    """Step the surface up where a box starts on each axis, and down after the box ends."""
    for i in range(1 + (box[2] < scores.shape[0])):
        for j in range(1 + (box[4] < scores.shape[1])):
            for k in range(1 + (box[6] < scores.shape[2])):
                scores[box[1 + i], box[3 + j], box[5 + k]] += -score if (i + j + k) & 1 else score


def accumulate(scores: Floats) -> None:
    """Replace steps by their running sums along all three axes."""
    for i in range(scores.shape[0]):
        for j in range(scores.shape[1]):
            line, total = scores[i, j], 0.0
            for k in range(len(line)):
                total += line[k]
                line[k] = total
            if j:
                add_to(line, scores[i, j - 1])
        for j in range(scores.shape[1] if i else 0):
            add_to(scores[i, j], scores[i - 1, j])


def add_to(line: Floats, other: Floats) -> None:
    for at in range(len(line)):
        line[at] += other[at]


def walk_cuts(
    trees: FlatTrees,
    splits: Any,
    starts: Ints,
    own: Floats,
    base_score: float,
    scores: Floats,
    on_path: Any,
    queue: Any,
) -> None:
    """Fill in each sweep's curve.

    `on_path` has, for each sweep, the run of its values that still follows the row's own path in
    the current tree. Its last run is always empty, and serves the splits that no sweep cuts, whose
    sweep is -1. Values that leave the path join the `queue` as a run.
    """
    own_score, n_runs = base_score, 0
    on_path[-1].start = on_path[-1].end = 0
    for root in trees.roots:
        for sweep in range(len(starts) - 1):
            on_path[sweep].start, on_path[sweep].end = starts[sweep], starts[sweep + 1] - 1
        node, first = root, n_runs
        while node >= 0:
            split = splits[np.uintp(node)]
            run, node = on_path[split.sweep], own_child(trees, splits, node, own)
            start, end, goes_left = run.start, run.end, node == split.left
            cut = min(max(split.cut, start), end)
            run.start, run.end = start if goes_left else cut, cut if goes_left else end
            start, end = cut if goes_left else start, end if goes_left else cut
            set_run(queue, n_runs, split.left + split.right - node, split.sweep, start, end)
            n_runs += start < end
        own_score += trees.leaf_score[~node]
        for at in range(first, n_runs):
            add_step(scores, queue[at], -trees.leaf_score[~node])
    explore_cuts(trees, splits, own, queue, n_runs, scores)
    for sweep in range(len(starts) - 1):
        total = own_score
        for at in range(starts[sweep], starts[sweep + 1]):
            total += scores[at]
            scores[at] = total
        scores[starts[sweep + 1] - 1] = np.nan


def explore_cuts(
    trees: FlatTrees, splits: Any, own: Floats, queue: Any, n_runs: int, steps: Floats
) -> None:
    """Send the first `n_runs` of the queue down to their leaves, and add those to the curves.

    Each step down one path must wait for the step before, but runs in a queue are independent, so
    a processor works on several at once. The code selects values instead of branching, since the
    processor would mispredict the branches.
    """
    # Runs at splits fill the queue from its start, and runs at leaves from its end.
    back, n_waiting = len(queue) - 1, 0
    for at in range(n_runs):
        run = queue[at]
        n_waiting, back = enqueue(queue, n_waiting, back, run.node, run.sweep, run.start, run.end)
    at = 0
    while at < n_waiting:
        run = queue[np.uintp(at)]
        split, sweep, start, end = splits[np.uintp(run.node)], run.sweep, run.start, run.end
        own_cut = end if own_child(trees, splits, run.node, own) == split.left else start
        cut = min(max(split.cut, start), end) if split.sweep == sweep else own_cut
        n_waiting, back = enqueue(queue, n_waiting, back, split.left, sweep, start, cut)
        n_waiting, back = enqueue(queue, n_waiting, back, split.right, sweep, cut, end)
        at += 1
    for at in range(back + 1, len(queue)):
        add_step(steps, queue[at], trees.leaf_score[~queue[at].node])


def enqueue(
    queue: Any, front: int, back: int, node: int, sweep: int, start: int, end: int
) -> tuple[int, int]:
    """Put a run at the free place for its kind of node, and keep it there unless it is empty."""
    set_run(queue, front if node >= 0 else back, node, sweep, start, end)
    return front + ((start < end) & (node >= 0)), back - ((start < end) & (node < 0))


def set_run(queue: Any, at: int, node: int, sweep: int, start: int, end: int) -> None:
    run = queue[np.uintp(at)]
    run.node, run.sweep, run.start, run.end = node, sweep, start, end


def add_step(steps: Floats, run: Any, step: float) -> None:
    steps[np.uintp(run.start)] += step
    steps[np.uintp(run.end)] -= step


def own_child(trees: FlatTrees, splits: Any, node: int, own: Floats) -> int:
    """Route the row's own value, without a branch if the split is plain."""
    split = splits[np.uintp(node)]
    value = own[np.uintp(split.column)]
    if not split.is_plain:
        return next_node(trees, trees.splits[node], value)
    goes_left = (value <= split.last_left) | (np.isnan(value) & split.nan_left)
    child: int = split.left if goes_left else split.right
    return child


def next_node(trees: FlatTrees, split: Any, value: float) -> int:
    """Route one value as `Forest.goes_left` does."""
    if np.isnan(value) or (split.zero_is_missing and abs(value) <= ZERO_BAND):
        goes_left = split.nan_left
    elif not split.is_categorical:
        goes_left = value <= split.last_left
    elif -1 < value < 32 * split.word_count:
        code = int(value)
        goes_left = trees.category_words[split.word_start + code // 32] >> code % 32 & 1 == 1
    else:
        goes_left = False
    node: int = split.left if goes_left else split.right
    return node


_NO_INTS, _NO_TABLE = np.empty(0, np.intp), np.empty((0, 0), np.intp)
_NO_TREES = FlatTrees(_NO_INTS, np.empty(0, _SPLIT), np.empty(0), _NO_INTS)
WALK = CompiledFunction(
    walk_trees,
    (_NO_TREES, np.empty((0, 0)), _NO_TABLE, np.empty((0, 0)), _NO_INTS, _NO_TABLE),
    allocates=False,
)
_NO_SWEEPS = np.empty(0), _NO_INTS, _NO_INTS, np.empty((0, 0))
WALK_BOXES = CompiledFunction(
    walk_boxes, (_NO_TREES, *_NO_SWEEPS, np.empty((0, 0, 0)), *[_NO_TABLE] * 3), allocates=False
)
_NO_CUTS = np.empty(0, _CUT_SPLIT), np.zeros(1, np.intp), np.empty(0), 0.0, np.empty(0)
WALK_CUTS = CompiledFunction(
    walk_cuts, (_NO_TREES, *_NO_CUTS, np.empty(1, _RUN), np.empty(2, _RUN)), allocates=False
)
COMPILED = WALK, WALK_BOXES, WALK_CUTS
