"""A tree ensemble as flat arrays, which states how it compares, rounds and treats a blank."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from triad_server.errors import ModelError
from triad_server.model.arrays import Bools, Floats, Ints

Comparison = Literal["<=", "<"]
Precision = Literal["float64", "float32"]

# At a split that takes zero for a missing value, any magnitude up to this counts as zero.
ZERO_BAND = float(np.float32(1e-35))
BELOW_ZERO_BAND = float(np.nextafter(-ZERO_BAND, -np.inf))
# The time and memory of TreeSHAP grow with the square of a tree's depth.
MAX_DEPTH = 4096


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose raw score is `base_score` plus one leaf value from each.

    If `averaged`, that sum is divided by the number of trees. Dividing last keeps 30 votes in 100
    at exactly 0.3, and so on the approved side of a cutoff there.

    The splits of all trees share one numbering, and so do the leaves. A child or a root is a
    split's number or, when negative, the complement (`~`) of a leaf's. A cover is how much of the
    training data reached a node.

    Every split sends NaN left if `nan_left`, and otherwise right. A numeric split sends zero the
    same way if `zero_is_missing`. It rounds any other value to `precision`, and sends it left
    when `value comparison threshold` holds.

    A categorical split owns a run of 32-bit words. A value goes left when the bit numbered by its
    integer part is set. Negative integers, and numbers past the run, go right.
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
        """The compiled kernel checks no index, so a forest that exists must be sound."""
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
        runs = np.concatenate((self.word_start, self.word_count, self.word_start + self.word_count))
        _require(_all_between(runs, 0, len(self.category_words)), "a category set is out of range")
        nodes = np.concatenate((self.roots, self.left, self.right))
        _require(_all_between(nodes, -n_leaves, n_splits - 1), "a child is out of range")
        _require(np.bincount(nodes + n_leaves).max(initial=1) == 1, "a node has two parents")
        _require(len(nodes) == n_splits + n_leaves, "a node has no parent")
        _require(sum(map(len, self.levels)) == n_splits, "some splits form a loop")

    @cached_property
    def levels(self) -> list[Ints]:
        """The splits at each depth, from the roots down."""
        levels, nodes = list[Ints](), self.roots
        while len(splits := nodes[nodes >= 0]):
            if len(levels) == MAX_DEPTH:
                raise ModelError(f"a tree is deeper than the limit of {MAX_DEPTH} splits")
            levels.append(splits)
            nodes = np.concatenate((self.left[splits], self.right[splits]))
        return levels

    @cached_property
    def split_tree(self) -> Ints:
        """The tree that each split belongs to."""
        tree = np.empty_like(self.column)
        tree[self.roots[self.roots >= 0]] = np.flatnonzero(self.roots >= 0)
        for splits in self.levels:
            for child in self.left[splits], self.right[splits]:
                tree[child[child >= 0]] = tree[splits[child >= 0]]
        return tree

    @cached_property
    def leaf_tree(self) -> Ints:
        nodes = np.concatenate((self.roots, self.left, self.right))
        trees = np.concatenate((np.arange(len(self.roots)), self.split_tree, self.split_tree))
        tree = np.empty(len(self.leaf_value), np.intp)
        tree[~nodes[nodes < 0]] = trees[nodes < 0]
        return tree

    @cached_property
    def last_left(self) -> Floats:
        """The largest float64 that each split sends left, whatever its comparison and precision."""
        return largest_passing(self.threshold, self.comparison, self.precision)

    @property
    def divisor(self) -> int:
        return len(self.roots) if self.averaged else 1

    @cached_property
    def leaf_score(self) -> Floats:
        """What each leaf adds to the raw score."""
        return self.leaf_value / self.divisor

    @property
    def constant(self) -> float:
        """What every score has from the base score, and from the trees without a split."""
        lone_leaves = self.leaf_value[~self.roots[self.roots < 0]]
        return (self.base_score + float(lone_leaves.sum())) / self.divisor

    def edges(self, column: int) -> Floats:
        """The sorted points past which some numeric split on the column changes its answer."""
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


def largest_passing(thresholds: Floats, comparison: Comparison, precision: Precision) -> Floats:
    """The largest float64 that, once rounded to `precision`, passes each comparison."""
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
