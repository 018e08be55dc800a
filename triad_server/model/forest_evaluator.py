"""A forest's raw scores, in NumPy alone. Each split compares its value as the forest states."""

from copy import copy as shallow_copy
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.leaf_masks import LeafMasks, SplitGroup

if TYPE_CHECKING:
    from triad_server.model.forest import Forest

# With fewer rows than this, the fixed cost of a block outweighs its speed.
_FEWEST_IN_BLOCK = 32
# Up to this many rows, the leaf masks are quicker than a block, even for small trees.
_MOST_LOOKED_UP = 64
# Limits on rows times splits in a block, and on rows times trees in a sum, to stay in the cache.
_BLOCK_DECISIONS, _BLOCK_LEAVES = 2**21, 2**15
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)


class ForestEvaluator:
    """A scorer that decides every split at once, then finds the leaves that the decisions lead to.

    In NumPy that is several times faster than walking the trees one node at a time. Each column is
    copied once for each rule for missing values, so that a numeric split is one comparison with
    the right copy. For a few rows, the decisions are looked up in `LeafMasks` if the forest fits.
    """

    def __init__(self, forest: "Forest", zero_band: float) -> None:
        # The forest holds this evaluator, so holding the forest itself would make a cycle, which
        # keeps a retired model in memory.
        self._forest = shallow_copy(forest)
        self._base_score, self._divisor = forest.base_score, forest.divisor
        self._precision, self._zero_band = forest.precision, zero_band
        self._passes = np.less_equal if forest.comparison == "<=" else np.less
        self._has_zero_rule = bool(forest.zero_is_missing.any())
        # Nodes are renumbered: numeric splits by the copy that they test, then categorical
        # splits, then leaves, tree by tree.
        copy = forest.column + forest.n_columns * (forest.nan_left + 2 * forest.zero_is_missing)
        order = np.lexsort((copy, forest.is_categorical))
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
        # A leaf's index within its tree mostly fits in a byte, and narrow arrays are the fastest.
        self._first_leaves = leaves[starts_of(np.bincount(forest.leaf_tree))[:-1], None]
        indices = leaves[:, None] - self._first_leaves[forest.leaf_tree[by_tree]]
        self._leaf_indices = indices.astype(np.min_scalar_type(indices.max()))

        numeric, categorical = order[: self._n_numeric], order[self._n_numeric :]
        self._threshold = forest.threshold[numeric]
        n_copies = forest.n_columns * (4 if self._has_zero_rule else 2)
        self._uses = np.bincount(copy[numeric], minlength=n_copies)
        ranges = enumerate(pairwise(starts_of(self._uses).tolist()))
        self._splits_by_copy = [
            (at, slice(start, end)) for at, (start, end) in ranges if start < end
        ]
        words = forest.category_words.astype("<u4").view(np.uint8)
        self._bits = np.append(np.unpackbits(words, bitorder="little").view(np.bool_), False)
        self._set_column = forest.column[categorical]
        self._first_bit = 32 * forest.word_start[categorical, None]
        self._n_bits = 32 * forest.word_count[categorical, None]
        self._set_has_nan = forest.nan_left[categorical, None]
        self._rule, self._set_of_split = copy // forest.n_columns, number - self._n_numeric
        self._numeric_columns = np.unique(forest.column[numeric])
        self._set_columns = np.unique(self._set_column)

    def __call__(self, columns: Floats) -> Floats:
        if len(columns) <= _MOST_LOOKED_UP and self._masks:
            return self._masks.sums(self._values_of_groups(columns)) / self._divisor
        if len(columns) < _FEWEST_IN_BLOCK:
            return np.array([self._score_of_one(columns[at]) for at in range(len(columns))])
        size = max(_FEWEST_IN_BLOCK, _BLOCK_DECISIONS // (self._n_splits + len(self._roots)))
        scores = np.empty(len(columns))
        for start in range(0, len(columns), size):
            block = slice(start, start + size)
            scores[block] = self._sum_of(self._leaves_reached(columns[block].T))
        return scores / self._divisor

    @lazy
    def _masks(self) -> LeafMasks | None:
        forest = self._forest
        # The groups are in the order of `_values_of_groups`: numeric, then categorical, by column.
        key = forest.column + forest.n_columns * forest.is_categorical
        order, sizes = np.argsort(key, kind="stable"), np.unique(key, return_counts=True)[1]
        groups = [self._group(order[start:end]) for start, end in pairwise(starts_of(sizes))]
        return LeafMasks(forest, groups, self._decide) if LeafMasks.fits(forest, groups) else None

    def _group(self, splits: Ints) -> SplitGroup:
        """Divide a column's values into slots, for its numeric splits or its categorical ones."""
        forest = self._forest
        if forest.is_categorical[splits[0]]:
            codes = np.arange(1.0, 32 * forest.word_count[splits].max() + 1)
            edges = np.append(-1, np.nextafter(codes, 0))
        else:
            edges = forest.threshold[splits]
            if forest.comparison == "<":
                edges = np.nextafter(edges, -np.inf)
            if self._has_zero_rule:
                edges = np.append(edges, [np.nextafter(-self._zero_band, -1), self._zero_band])
        return SplitGroup(splits, np.append(np.union1d(edges, np.inf), np.nan))

    def _decide(self, splits: Ints, values: Floats) -> Bools:
        """Decide the splits of one group for some values, which are rounded already."""
        if self._forest.is_categorical[splits[0]]:
            return self._in_sets(values, self._set_of_split[splits])
        copies = self._copies(values[None])[self._rule[splits]]
        goes_left: Bools = self._passes(copies, self._forest.threshold[splits, None])
        return goes_left

    def _values_of_groups(self, columns: Floats) -> Floats:
        values = self._rounded(columns.take(self._numeric_columns, axis=1))
        if not len(self._set_columns):
            return values
        return np.concatenate((values, columns.take(self._set_columns, axis=1)), axis=1)

    def _sum_of(self, indices: Ints) -> Floats:
        n_rows = indices.shape[1]
        total, size = np.full(n_rows, self._base_score), _BLOCK_LEAVES // n_rows + 1
        for start in range(0, len(indices), size):
            trees = slice(start, start + size)
            values = self._value.take(self._first_leaves[trees] + indices[trees])
            values[0] += total
            # Add tree by tree, as the libraries do. NumPy's `sum` would add one row's in pairs.
            total = values.sum(axis=0) if n_rows > 1 else values.cumsum()[-1:]
        return total

    def _score_of_one(self, row: Floats) -> float:
        copies = self._copies(self._rounded(row))
        goes_left = self._passes(copies.repeat(self._uses), self._threshold)
        if self._n_numeric < self._n_splits:
            in_sets = self._in_sets(row[self._set_column, None])
            goes_left = np.concatenate((goes_left, in_sets[:, 0]))
        # The node after a leaf is the leaf itself, so every tree can take the same number of steps.
        following = self._right.copy()
        following[: self._n_splits] += goes_left * self._right_to_left
        nodes = self._roots
        for _ in self._levels:
            nodes = following.take(nodes)
        values = self._value.take(nodes)
        values[0] += self._base_score
        return float(np.add.accumulate(values)[-1]) / self._divisor

    def _leaves_reached(self, block: Floats) -> Ints:
        """Find the index of the leaf that each row reaches, as tree by row."""
        copies = np.ascontiguousarray(self._copies(self._rounded(block)))
        goes_left = np.empty((self._n_splits, block.shape[1]), dtype=np.bool_)
        for copy, splits_on_copy in self._splits_by_copy:
            thresholds = self._threshold[splits_on_copy, None]
            self._passes(copies[copy], thresholds, out=goes_left[splits_on_copy])
        goes_left[self._n_numeric :] = self._in_sets(block[self._set_column])
        # Work up from the deepest splits, finding the leaf that each row reaches from each node.
        reached = np.empty((len(self._value), block.shape[1]), dtype=self._leaf_indices.dtype)
        reached[self._n_splits :] = self._leaf_indices
        for splits in self._levels:
            left, right = reached[self._left[splits]], reached[self._right[splits]]
            # This is `np.where(goes_left, left, right)`, in arithmetic, which is much faster.
            left -= right
            left *= goes_left.view(np.uint8)[splits]
            left += right
            reached[splits] = left
        indices: Ints = reached[self._roots]
        return indices

    def _rounded(self, block: Floats) -> Floats:
        if self._precision == "float64":
            return block
        with np.errstate(over="ignore"):  # Too large a value is infinite in the library too.
            return block.clip(-_LARGEST_FLOAT32).astype(np.float32).astype(float)

    def _copies(self, block: Floats) -> Floats:
        """Copy the columns for each missing rule: a blank is NaN to go right, -inf to go left."""
        copies = [block, np.fmax(block, -np.inf)]
        if self._has_zero_rule:
            without_zero = np.where(np.abs(block) <= self._zero_band, np.nan, block)
            copies += [without_zero, np.fmax(without_zero, -np.inf)]
        return np.concatenate(copies)

    def _in_sets(self, codes: Floats, sets: Ints | slice = slice(None)) -> Bools:
        """Decide categorical splits, which are all of them unless `sets` chooses some."""
        listed = (codes > -1) & (codes < self._n_bits[sets])
        bit = np.where(listed, self._first_bit[sets] + np.trunc(codes), -1).astype(np.intp)
        goes_left: Bools = self._bits[bit] | np.isnan(codes) & self._set_has_nan[sets]
        return goes_left
