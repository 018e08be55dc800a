"""A predictor's raw score, which the guard checks the channels against.

Nothing here shares a lookup with the attribution: trees are compared as they state, and tables are
read unmodified. Every sum is taken in one order, so a score does not depend on its batch.
"""

import math
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from triad_server.model.additive import Linear, Tables
from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.forest import ZERO_BAND, Forest

Predictor = Forest | Tables | Linear
Evaluator = Callable[[Floats], Floats]

# With fewer rows than this, the fixed cost of a block outweighs its speed.
_FEWEST_IN_BLOCK = 8
# Rows times splits in a block, and rows times trees in a sum, so that both stay in the cache.
_BLOCK_DECISIONS, _BLOCK_LEAVES = 2**21, 2**15
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


def evaluator_of(predictor: Predictor) -> Evaluator:
    """A function from row-by-column values to raw scores."""
    if isinstance(predictor, Forest):
        return _ForestEvaluator(predictor)
    if isinstance(predictor, Tables):
        return _TablesEvaluator(predictor)

    def weighted_sum(columns: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            terms = np.where(np.isnan(columns), 0, columns) * predictor.coefficients
            total: Floats = terms.cumsum(axis=1)[:, -1] + predictor.base_score
        return total.round(predictor.decimals) if predictor.decimals else total

    return weighted_sum


class _TablesEvaluator:
    def __init__(self, model: Tables) -> None:
        self._base_score = model.base_score
        self._columns = [column for table in model.tables for column in table.columns]
        self._cuts = [cuts for table in model.tables for cuts in table.cuts]
        shapes = [table.scores.shape for table in model.tables]
        strides = [math.prod(shape[axis + 1 :]) for shape in shapes for axis in range(len(shape))]
        self._strides = np.array(strides)[:, None]
        self._first_axes = starts_of([len(shape) for shape in shapes])[:-1]
        self._first_cells = starts_of([math.prod(shape) for shape in shapes])[:-1]
        self._scores = np.concatenate([table.scores.ravel() for table in model.tables])

    def __call__(self, columns: Floats) -> Floats:
        by_axis = columns.T[self._columns]
        pairs = zip(self._cuts, by_axis, strict=True)
        reached = np.array([cuts.searchsorted(values, "right") for cuts, values in pairs])
        slots = np.where(np.isnan(by_axis), 0, reached + 1)
        cells = np.add.reduceat(slots * self._strides, self._first_axes)
        scores = self._scores[np.ascontiguousarray(cells.T) + self._first_cells]
        total: Floats = scores.sum(axis=1) + self._base_score
        return total


class _ForestEvaluator:
    """Decides every split at once, then finds the leaves that those decisions lead to.

    In NumPy that is several times faster than walking the trees one node at a time.
    """

    def __init__(self, forest: Forest) -> None:
        self._forest = forest
        self._passes = np.less_equal if forest.comparison == "<=" else np.less
        self._has_zero_rule = bool(forest.zero_is_missing.any())
        # Nodes are renumbered: numeric splits by the reading that they test, then categorical
        # splits, then leaves, tree by tree.
        reading = forest.column + forest.n_columns * (forest.nan_left + 2 * forest.zero_is_missing)
        order = np.lexsort((reading, forest.is_categorical))
        self._n_splits, self._n_numeric = len(order), int((~forest.is_categorical).sum())
        leaves = self._n_splits + np.arange(len(forest.leaf_value))
        by_tree = np.argsort(forest.leaf_tree, kind="stable")
        number = np.concatenate((np.argsort(order), leaves[np.argsort(by_tree)][::-1]))
        self._roots = number[forest.roots]
        self._left = number[forest.left[order]]
        narrow = np.min_scalar_type(leaves[-1])
        self._right = np.concatenate((number[forest.right[order]], leaves)).astype(narrow)
        self._right_to_left = self._left.astype(narrow) - self._right[: self._n_splits]
        self._value = np.concatenate((np.zeros(self._n_splits), forest.leaf_value[by_tree]))
        self._levels = [number[splits] for splits in reversed(forest.levels)]
        # A leaf's place in its own tree mostly fits in a byte, and narrow arrays are the fastest.
        self._first_leaves = leaves[starts_of(np.bincount(forest.leaf_tree))[:-1], None]
        places = leaves[:, None] - self._first_leaves[forest.leaf_tree[by_tree]]
        self._places = places.astype(np.min_scalar_type(places.max()))

        numeric, categorical = order[: self._n_numeric], order[self._n_numeric :]
        self._threshold = forest.threshold[numeric]
        n_readings = forest.n_columns * (4 if self._has_zero_rule else 2)
        self._uses = np.bincount(reading[numeric], minlength=n_readings)
        runs = enumerate(pairwise(starts_of(self._uses).tolist()))
        self._runs = [(at, slice(start, end)) for at, (start, end) in runs if start < end]
        words = forest.category_words.astype("<u4").view(np.uint8)
        self._bits = np.append(np.unpackbits(words, bitorder="little"), 0).astype(np.bool_)
        self._set_column = forest.column[categorical]
        self._first_bit = 32 * forest.word_start[categorical, None]
        self._n_bits = 32 * forest.word_count[categorical, None]
        self._set_has_nan = forest.nan_left[categorical, None]

    def __call__(self, columns: Floats) -> Floats:
        if len(columns) < _FEWEST_IN_BLOCK:
            return np.array([self._score_of_one(columns[at]) for at in range(len(columns))])
        size = max(4 * _FEWEST_IN_BLOCK, _BLOCK_DECISIONS // (self._n_splits + len(self._roots)))
        scores = np.empty(len(columns))
        for start in range(0, len(columns), size):
            block = slice(start, start + size)
            scores[block] = self._sum_of(self._places_reached(columns[block].T))
        return scores / self._forest.divisor

    def _sum_of(self, places: Ints) -> Floats:
        n_rows = places.shape[1]
        total, size = np.full(n_rows, self._forest.base_score), _BLOCK_LEAVES // n_rows + 1
        for start in range(0, len(places), size):
            trees = slice(start, start + size)
            values = self._value.take(self._first_leaves[trees] + places[trees])
            values[0] += total
            # Tree by tree, as the libraries add them. A plain sum of one row would go pairwise.
            total = values.sum(axis=0) if n_rows > 1 else values.cumsum()[-1:]
        return total

    def _score_of_one(self, row: Floats) -> float:
        goes_left = self._passes(self._readings(row).repeat(self._uses), self._threshold)
        if self._n_numeric < self._n_splits:
            goes_left = np.concatenate((goes_left, self._in_sets(row[:, None])[:, 0]))
        # A leaf follows itself.
        following = self._right.copy()
        following[: self._n_splits] += goes_left * self._right_to_left
        nodes = self._roots
        for _ in self._levels:
            nodes = following.take(nodes)
        values = self._value.take(nodes)
        values[0] += self._forest.base_score
        return float(np.add.accumulate(values)[-1]) / self._forest.divisor

    def _places_reached(self, block: Floats) -> Ints:
        """Tree by row."""
        readings = np.ascontiguousarray(self._readings(block))
        goes_left = np.empty((self._n_splits, block.shape[1]), dtype=np.bool_)
        for reading, run in self._runs:
            self._passes(readings[reading], self._threshold[run, None], out=goes_left[run])
        goes_left[self._n_numeric :] = self._in_sets(block)
        # From the deepest splits up: the leaf that each row would reach from each node.
        reached = np.empty((len(self._value), block.shape[1]), dtype=self._places.dtype)
        reached[self._n_splits :] = self._places
        for splits in self._levels:
            place, right = reached[self._left[splits]], reached[self._right[splits]]
            place -= right
            place *= goes_left.view(np.uint8)[splits]
            place += right
            reached[splits] = place
        places: Ints = reached[self._roots]
        return places

    def _readings(self, block: Floats) -> Floats:
        """The columns once for each missing rule. Comparisons send NaN right and -inf left."""
        if self._forest.precision == "float32":
            with np.errstate(over="ignore"):  # Too large a value is infinite in the library too.
                block = block.clip(-_LARGEST_FLOAT32).astype(np.float32).astype(float)
        readings = [block, np.fmax(block, -np.inf)]
        if self._has_zero_rule:
            without_zero = np.where(np.abs(block) <= ZERO_BAND, np.nan, block)
            readings += [without_zero, np.fmax(without_zero, -np.inf)]
        return np.concatenate(readings)

    def _in_sets(self, block: Floats) -> Bools:
        codes = block[self._set_column]
        listed = (codes > -1) & (codes < self._n_bits)
        bit = np.where(listed, self._first_bit + np.trunc(codes), -1).astype(np.intp)
        goes_left: Bools = self._bits[bit] | np.isnan(codes) & self._set_has_nan
        return goes_left
