"""A table that scores a few rows of a forest without walking its trees.

A tree's leaves are numbered from left to right, with a bit for each. A split that sends a row right
rules out the leaves under its left child, and the row reaches the first leaf that no split rules
out. All the values between two edges of a column rule out the same leaves. So the table has a line
for each such slot, with a mask for each tree, and a row needs only one line for each column.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.grid import Grid, points_of

if TYPE_CHECKING:
    from triad_server.model.forest import Forest

# The table grows with the trees times the thresholds. 300 trees of 31 leaves take about 5 MiB.
_MOST_BYTES = 2**23
_MOST_LEAVES = 64


class SplitGroup(NamedTuple):
    """Splits that test the same value, and the `keys` of the slots that they all treat alike."""

    splits: Ints
    keys: Floats


class LeafMasks:
    """The leaves that each slot of each group of splits rules out."""

    def __init__(
        self,
        forest: "Forest",
        groups: Sequence[SplitGroup],
        goes_left: Callable[[Ints, Floats], Bools],
    ) -> None:
        """`goes_left` decides the splits of one group for some values, as split by value."""
        n_leaves, first_leaf = _leaves_under(forest)
        mask_type, n_splits = _mask_type(forest), len(forest.column)
        under_left = (np.uint64(1) << n_leaves[forest.left].astype(np.uint64)) - np.uint64(1)
        under_left = (under_left << first_leaf[:n_splits].astype(np.uint64)).astype(mask_type)
        self._grid = Grid([group.keys for group in groups])
        n_slots = sum(len(group.keys) for group in groups)
        self._ruled_out = np.empty((n_slots, len(forest.roots)), mask_type)
        for start, (splits, keys) in zip(self._grid.starts, groups, strict=True):
            masks = ~goes_left(splits, points_of(keys)) * under_left[splits, None]
            by_tree = np.zeros((len(forest.roots), len(keys)), mask_type)
            for turn in _turns(forest.split_tree[splits]):
                by_tree[forest.split_tree[splits[turn]]] |= masks[turn]
            self._ruled_out[start : start + len(keys)] = by_tree.T

        starts = starts_of(n_leaves[forest.roots])[:-1]
        self._value = np.empty(len(forest.leaf_value))
        self._value[starts[forest.leaf_tree] + first_leaf[n_splits:][::-1]] = forest.leaf_value
        self._value[: n_leaves[forest.roots[0]]] += forest.base_score
        self._before_tree = starts - 1

    @staticmethod
    def fits(forest: "Forest", groups: Sequence[SplitGroup]) -> bool:
        """Tell whether every tree's leaves fit in a mask, and the table in its limit of memory."""
        if not groups or np.bincount(forest.leaf_tree).max() > _MOST_LEAVES:
            return False
        n_masks = len(forest.roots) * sum(len(group.keys) for group in groups)
        return n_masks * _mask_type(forest).itemsize <= _MOST_BYTES

    def sums(self, values: Floats) -> Floats:
        """Add each row's leaves to the base score. `values` is row by group."""
        lines = self._ruled_out.take(self._grid.locate(values).T, axis=0)
        ruled_out = np.bitwise_or.reduce(lines)
        # Adding one flips every bit up to the lowest that is clear, which is the leaf's.
        ruled_out ^= ruled_out + 1
        leaves = self._value.take(self._before_tree + np.bitwise_count(ruled_out))
        # Add tree by tree, as the libraries do. NumPy's `sum` would add in pairs.
        sums: Floats = np.add.accumulate(leaves, axis=1)[:, -1]
        return sums


def _mask_type(forest: "Forest") -> np.dtype[np.unsignedinteger]:
    return np.min_scalar_type(2 ** int(np.bincount(forest.leaf_tree).max()) - 1)


def _leaves_under(forest: "Forest") -> tuple[Ints, Ints]:
    """Count the leaves under each node, and find the number of the first one within its tree.

    The leaves come last and in reverse, so that a child's number indexes both arrays as it is.
    """
    count = np.ones(len(forest.column) + len(forest.leaf_value), np.intp)
    for splits in reversed(forest.levels):
        count[splits] = count[forest.left[splits]] + count[forest.right[splits]]
    first = np.zeros_like(count)
    for splits in forest.levels:
        first[forest.left[splits]] = first[splits]
        first[forest.right[splits]] = first[splits] + count[forest.left[splits]]
    return count, first


def _turns(trees: Ints) -> list[Ints]:
    """Divide the positions of `trees` into sets that hold no tree twice.

    Updating the masks one set at a time is several times faster than `np.bitwise_or.at`.
    """
    order = np.argsort(trees)
    turn = np.arange(len(trees)) - trees[order].searchsorted(trees[order])
    return [order[turn == each] for each in range(turn.max() + 1)]
