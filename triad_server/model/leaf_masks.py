"""A table that scores a few rows of a forest without walking its trees.

A tree's leaves are numbered from left to right, with a bit for each. A split that sends a row right
rules out the leaves under its left child, and the row reaches the first leaf that no split rules
out. All the values between two edges of a column rule out the same leaves. So the table has a line
for each such slot, with a mask for each tree, and a row needs only one line for each column.
"""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Bools, Floats, Ints, starts_of

if TYPE_CHECKING:
    from triad_server.model.forest import Forest

# The table grows with the trees times the thresholds. 300 trees of 31 leaves take about 5 MiB.
_MOST_BYTES = 2**23
# A row reads a line for each column, so with very many columns a walk of the trees is quicker.
_MOST_BYTES_READ = 2**17
_MOST_LEAVES = 64
# Deciding all of a column's splits for all its slots at once could take 100 times the table's size.
_DECISIONS_AT_ONCE = 2**18


class SplitGroup(NamedTuple):
    """The numeric splits of one column, or its categorical splits.

    A slot is a range of values that each of these splits sends the same way. `points` has the
    highest value of each slot, in rising order up to infinity, and then NaN for the blanks' slot.
    """

    splits: Ints
    points: Floats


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
        sizes, points = [len(g.points) for g in groups], np.concatenate([g.points for g in groups])
        keys = _keys_of(np.arange(len(groups)).repeat(sizes), points)
        self._groups, self._keys = np.arange(len(groups), dtype=np.complex128), np.sort(keys)
        lines = self._keys.searchsorted(keys)
        self._ruled_out = np.empty((len(points), len(forest.roots)), mask_type)
        for start, (splits, its_points) in zip(starts_of(sizes)[:-1], groups, strict=True):
            by_tree = np.zeros((len(forest.roots), len(its_points)), mask_type)
            size = _DECISIONS_AT_ONCE // len(its_points) + 1
            for some in np.split(splits, range(size, len(splits), size)):
                masks = ~goes_left(some, its_points) * under_left[some, None]
                for turn in _turns(forest.split_tree[some]):
                    by_tree[forest.split_tree[some[turn]]] |= masks[turn]
            self._ruled_out[lines[start : start + len(its_points)]] = by_tree.T

        starts = starts_of(n_leaves[forest.roots])[:-1]
        self._value = np.empty(len(forest.leaf_value))
        self._value[starts[forest.leaf_tree] + first_leaf[n_splits:][::-1]] = forest.leaf_value
        self._value[: n_leaves[forest.roots[0]]] += forest.base_score
        self._before_tree = starts - 1

    @staticmethod
    def fits(forest: "Forest", groups: Sequence[SplitGroup]) -> bool:
        """Tell whether every tree's leaves fit in a mask, and the table within its limits."""
        if not groups or np.bincount(forest.leaf_tree).max() > _MOST_LEAVES:
            return False
        line = len(forest.roots) * _mask_type(forest).itemsize
        n_lines = sum(len(group.points) for group in groups)
        return line * n_lines <= _MOST_BYTES and line * len(groups) <= _MOST_BYTES_READ

    def sums(self, values: Floats) -> Floats:
        """Add each row's leaves to the base score. `values` is row by group."""
        slots = self._keys.searchsorted(_keys_of(self._groups, values))
        ruled_out = np.bitwise_or.reduce(self._ruled_out.take(slots.T, axis=0))
        # Adding one flips every bit up to the lowest that is clear, which is the leaf's.
        ruled_out ^= ruled_out + 1
        leaves = self._value.take(self._before_tree + np.bitwise_count(ruled_out))
        # Add tree by tree, as the libraries do. NumPy's `sum` would add in pairs.
        sums: Floats = np.add.accumulate(leaves, axis=1)[:, -1]
        return sums


def _keys_of(groups: NDArray[np.number], values: Floats) -> NDArray[np.complex128]:
    """Make keys that NumPy sorts by group and then by value, with every group's NaN at the end.

    A `Grid` searches in much the same way. But exact mode finds its cells with one, and the guard
    must not share a mistake with what it checks.
    """
    keys = np.empty(values.shape, np.complex128)
    keys[:] = groups
    keys.imag = values
    return keys


def _mask_type(forest: "Forest") -> np.dtype[np.unsignedinteger]:
    return np.min_scalar_type(2 ** int(np.bincount(forest.leaf_tree).max()) - 1)


def _leaves_under(forest: "Forest") -> tuple[Ints, Ints]:
    """Count the leaves under each node, and find the number of the first one within its tree.

    Both arrays have the splits and then the leaves in reverse, so that a leaf's negative number
    indexes them from the end.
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
