"""A tree ensemble as flat arrays, which states how it compares, rounds and treats a blank."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from triad_server.errors import ModelError
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.columns import Column
from triad_server.model.forest_evaluator import ForestEvaluator
from triad_server.model.grid import points_of
from triad_server.model.predictor import Contributions, ExplainTrees, Predictor
from triad_server.model.schema import Schema
from triad_server.model.terms import Axis, UncentredTerm

Comparison = Literal["<=", "<"]
Precision = Literal["float64", "float32"]

# At a split that takes zero for a missing value, any magnitude up to this counts as zero.
ZERO_BAND = float(np.float32(1e-35))
BELOW_ZERO_BAND = float(np.nextafter(-ZERO_BAND, -np.inf))
# The time and memory of TreeSHAP grow with the square of a tree's depth.
MAX_DEPTH = 4096
TOO_DEEP = f"a tree is deeper than the limit of {MAX_DEPTH} splits"


@dataclass(frozen=True, eq=False)
class Forest(Predictor):
    """Trees whose raw score is `base_score` plus one leaf value from each.

    If `averaged`, that sum is divided by the number of trees. Dividing last keeps 30 votes in 100
    at exactly 0.3, and so on the approved side of a cutoff there.

    The splits of all trees share one numbering, and so do the leaves. A child or a root is a
    split's number or, when negative, the complement (`~`) of a leaf's. A cover is how much of the
    training data reached a node.

    Every split sends NaN left if `nan_left`, and otherwise right. A numeric split sends zero the
    same way if `zero_is_missing`. It rounds any other value to `precision`, and sends it left
    when `value comparison threshold` holds.

    A categorical split has a bitset of 32-bit words. A value goes left when the bit numbered by its
    integer part is set. Negative integers, and numbers past the end of the bitset, go right.
    """

    n_columns: int
    roots: Ints
    column: Ints
    threshold: Floats
    nan_left: Bools
    zero_is_missing: Bools
    is_categorical: Bools
    word_start: Ints
    word_count: Ints
    category_words: NDArray[np.uint32]
    left: Ints
    right: Ints
    split_cover: Floats
    leaf_value: Floats
    leaf_cover: Floats
    base_score: float = 0.0
    comparison: Comparison = "<="
    precision: Precision = "float64"
    averaged: bool = False

    def __post_init__(self) -> None:
        """Check every index, because the compiled TreeSHAP kernel checks none."""
        n_splits, n_leaves = len(self.column), len(self.leaf_value)
        per_split = (
            self.threshold, self.nan_left, self.zero_is_missing, self.is_categorical,
            self.word_start, self.word_count, self.left, self.right, self.split_cover,
        )  # fmt: skip
        fitting = all(len(each) == n_splits for each in per_split)
        _require(fitting and len(self.leaf_cover) == n_leaves > 0, "its lists differ in length")
        _require(self.comparison in ("<=", "<"), "its comparison is unknown")
        _require(self.precision in ("float64", "float32"), "its precision is unknown")
        _require(_all_between(self.column, 0, self.n_columns - 1), "a split reads no column")
        _require(not np.isnan(self.threshold).any(), "a threshold is not a number")
        leaves = np.append(self.leaf_value, self.base_score)
        _require(np.isfinite(leaves).all(), "a leaf is not finite")
        covers = np.concatenate((self.split_cover, self.leaf_cover))
        _require(_all_between(covers, 0, 1e300), "a cover is out of range")
        words = np.concatenate(
            (self.word_start, self.word_count, self.word_start + self.word_count)
        )
        _require(_all_between(words, 0, len(self.category_words)), "a category set is out of range")
        nodes = np.concatenate((self.roots, self.left, self.right))
        _require(_all_between(nodes, -n_leaves, n_splits - 1), "a child is out of range")
        _require(np.bincount(nodes + n_leaves).max(initial=1) == 1, "a node has two parents")
        _require(len(nodes) == n_splits + n_leaves, "a node has no parent")
        _require(sum(map(len, self.levels)) == n_splits, "some splits form a loop")

    @lazy
    def levels(self) -> list[Ints]:
        """List the splits at each depth, from the roots down."""
        levels, nodes = list[Ints](), self.roots
        while len(splits := nodes[nodes >= 0]):
            if len(levels) == MAX_DEPTH:
                raise ModelError(TOO_DEEP)
            levels.append(splits)
            nodes = np.concatenate((self.left[splits], self.right[splits]))
        return levels

    @lazy
    def split_tree(self) -> Ints:
        """Find the tree that each split belongs to."""
        tree = np.empty_like(self.column)
        tree[self.roots[self.roots >= 0]] = np.flatnonzero(self.roots >= 0)
        for splits in self.levels:
            for child in self.left[splits], self.right[splits]:
                tree[child[child >= 0]] = tree[splits[child >= 0]]
        return tree

    @lazy
    def leaf_tree(self) -> Ints:
        nodes = np.concatenate((self.roots, self.left, self.right))
        trees = np.concatenate((np.arange(len(self.roots)), self.split_tree, self.split_tree))
        tree = np.empty(len(self.leaf_value), np.intp)
        tree[~nodes[nodes < 0]] = trees[nodes < 0]
        return tree

    @lazy
    def last_left(self) -> Floats:
        """Find the largest float64 that each split sends left."""
        return largest_passing(self.threshold, self.comparison, self.precision)

    @property
    def divisor(self) -> int:
        return len(self.roots) if self.averaged else 1

    @lazy
    def leaf_score(self) -> Floats:
        """Return what each leaf adds to the raw score."""
        return self.leaf_value / self.divisor

    @property
    def constant(self) -> float:
        """Sum what every score gets from the base score, and from the trees without a split."""
        lone_leaves = self.leaf_value[~self.roots[self.roots < 0]]
        return (self.base_score + float(lone_leaves.sum())) / self.divisor

    def score(self, values: Floats) -> Floats:
        return self._evaluator(values)

    def contributions(self, values: Floats, explain_trees: ExplainTrees) -> Contributions:
        return explain_trees(self, values)

    def used_columns(self) -> list[int]:
        used: list[int] = np.unique(self.column).tolist()
        return used

    def score_bounds(self) -> tuple[float, float]:
        order = np.lexsort((self.leaf_score, self.leaf_tree))
        starts = starts_of(np.bincount(self.leaf_tree))
        lowest, highest = self.leaf_score[order[[starts[:-1], starts[1:] - 1]]].sum(axis=1)
        return lowest + self.base_score / self.divisor, highest + self.base_score / self.divisor

    def is_additive(self, feature_of_column: Ints) -> bool:
        """Tell whether every tree splits on one feature alone."""
        feature = feature_of_column[self.column]
        return bool((feature == feature[self.roots[self.split_tree]]).all())

    def terms(self, schema: Schema, columns: Sequence[Column]) -> tuple[float, list[UncentredTerm]]:
        """Send one value from each of a feature's bins down every tree on that feature."""
        terms, roots = [], self.roots[self.roots >= 0]
        for at, feature in enumerate(schema.features):
            axis = Axis.of(feature, self.feature_edges(columns, at))
            own = [number for number, column in enumerate(columns) if column.feature == at]
            values = np.array([columns[number].of(points_of(axis.keys)) for number in own])
            nodes = np.repeat(roots[np.isin(self.column[roots], own), None], axis.size, axis=1)
            while (walking := nodes >= 0).any():
                splits = nodes[walking]
                tested = values[np.searchsorted(own, self.column[splits]), walking.nonzero()[1]]
                goes_left = self.goes_left(splits, tested)
                nodes[walking] = np.where(goes_left, self.left[splits], self.right[splits])
            terms.append(UncentredTerm((axis,), self.leaf_score[~nodes].sum(axis=0)))
        return self.constant, terms

    def edges(self, column: int) -> Floats:
        splits = (self.column == column) & ~self.is_categorical
        edges = self.last_left[splits]
        if self.zero_is_missing[splits].any():
            edges = np.append(edges, [BELOW_ZERO_BAND, ZERO_BAND])
        return np.unique(edges[np.isfinite(edges)])

    def codes_sent_left(self, split: int) -> list[int]:
        start = self.word_start[split]
        words = self.category_words[start : start + self.word_count[split]].astype("<u4")
        codes: list[int] = (
            np.unpackbits(words.view(np.uint8), bitorder="little").nonzero()[0].tolist()
        )
        return codes

    def goes_left(self, splits: Ints, values: Floats) -> Bools:
        """Route each value through the split at the same position."""
        categorical = self.is_categorical[splits]
        left: Bools = ~categorical & (values <= self.last_left[splits])
        listed = categorical & (values > -1) & (values < 32 * self.word_count[splits])
        codes = values[listed].astype(np.intp)
        words = self.category_words[self.word_start[splits[listed]] + codes // 32]
        left[listed] = words >> (codes % 32) & 1
        as_missing = np.isnan(values) | self.zero_is_missing[splits] & (np.abs(values) <= ZERO_BAND)
        return np.where(as_missing, self.nan_left[splits], left)

    @lazy
    def _evaluator(self) -> ForestEvaluator:
        return ForestEvaluator(self, ZERO_BAND)


def largest_passing(thresholds: Floats, comparison: Comparison, precision: Precision) -> Floats:
    """Find the largest float64 that, once rounded to `precision`, passes each comparison."""
    limits = thresholds if comparison == "<=" else np.nextafter(thresholds, -np.inf)
    if precision == "float64":
        return limits
    with np.errstate(over="ignore", invalid="ignore"):
        last = limits.astype(np.float32)
        last = np.where(last > limits, np.nextafter(last, np.float32(-np.inf)), last)
        above = np.nextafter(last, np.float32(np.inf)).astype(np.float64)
        # Past the largest float32, values round to infinity as if it stood at 2 ** 128.
        halfway = (last.astype(np.float64) + np.minimum(above, 2.0**128)) / 2
        # A value halfway between two float32s rounds to the even one, which may be either.
        return np.where(halfway.astype(np.float32) == last, halfway, np.nextafter(halfway, -np.inf))


def _all_between(values: Ints | Floats, low: float, high: float) -> np.bool_:
    return np.all((values >= low) & (values <= high))


def _require(condition: bool | np.bool_, detail: str) -> None:
    if not condition:
        raise ModelError(f"the trees are damaged: {detail}")
