"""Forests as the tables that the kernels stream through, built with whole-array operations.

A tree's splits stand in level order, so a parent precedes its children and neighbours seldom
depend on each other. While a kernel works on a tree, each split has a slot of scratch memory, and
its left and right branches are numbered 2 * slot and 2 * slot + 1.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.forest import Forest

# The first two slots hold constants: one stands for a root's parent and one for any leaf, so that
# roots and leaves need no code of their own. The splits' slots follow.
ABOVE_ROOT, LEAF, FIRST_SLOT = 0, 1, 2

# Each feature's value is copied into four columns, one for each rule for missing values: NaN goes
# left or right, and zero counts as missing or not. A numeric split is then one comparison with the
# right copy. After those columns, each of a tree's categorical splits gets a column of its own.
NAN_LEFT, ZERO_IS_MISSING, COPIES = 1, 2, 4

# The quadrature points in one SIMD vector. Points of weight 0 pad each rule to a multiple of this.
POINT_LANES = 8

SPLIT = np.dtype(
    [
        ("threshold", np.float64),
        ("left_share", np.float64),
        ("right_share", np.float64),
        ("own_share", np.float64),  # the share of the branch that leads to this split
        ("feature_share", np.float64),  # z, over the splits above on the same feature
        ("left_value", np.float64),  # 0 unless the child is a leaf
        ("right_value", np.float64),
        ("column", np.uint32),
        ("feature", np.uint32),
        ("own_branch", np.uint32),
        ("feature_branch", np.uint32),  # the nearest branch above on the same feature
        ("left_slot", np.uint32),
        ("right_slot", np.uint32),
    ]
)
CATEGORY_SET = np.dtype(
    [(name, np.intp) for name in ("feature", "column", "first_word", "n_codes", "has_nan")]
)
TREE = np.dtype(
    [
        (name, np.intp)
        for name in ("first_split", "n_splits", "first_set", "n_sets", "first_point", "n_points")
    ]
)

Records = NDArray[Any]
Words = NDArray[np.uint32]


class TreeLayout(NamedTuple):
    """The trees of all models. Trees of one leaf credit no feature, and are left out."""

    model_starts: Ints
    trees: Records
    splits: Records
    category_sets: Records
    category_words: Words
    points: Floats
    weights: Floats


def lay_out(forests: Sequence[Forest]) -> TreeLayout:
    trees, splits, sets = zip(*map(_tables, forests), strict=True)
    first_words = starts_of([len(forest.category_words) for forest in forests])
    for model_sets, first_word in zip(sets, first_words, strict=False):
        model_sets["first_word"] += first_word
    all_trees = np.concatenate(trees)
    all_trees["first_split"] = starts_of(all_trees["n_splits"])[:-1]
    all_trees["first_set"] = starts_of(all_trees["n_sets"])[:-1]

    sizes, rule_of_tree = np.unique(all_trees["n_points"], return_inverse=True)
    rules = [_gauss_legendre(size) for size in sizes.tolist()]
    all_trees["first_point"] = starts_of([rule.shape[1] for rule in rules])[rule_of_tree]
    points, weights = np.concatenate([np.empty((2, 0)), *rules], axis=1)
    return TreeLayout(
        model_starts=starts_of([len(model_trees) for model_trees in trees]),
        trees=all_trees,
        splits=np.concatenate(splits),
        category_sets=np.concatenate(sets),
        category_words=np.concatenate([forest.category_words for forest in forests]),
        points=points,
        weights=weights,
    )


def empty_layout() -> TreeLayout:
    """Make a layout of no trees, in arrays of the types that the kernels are compiled for."""
    kinds = (np.intp, TREE, SPLIT, CATEGORY_SET, np.uint32, np.float64, np.float64)
    return TreeLayout._make(np.empty(0, kind) for kind in kinds)


def expected_value(forest: Forest) -> float:
    """Compute the mean score, with each leaf weighted by its share of its root's cover."""
    children = _children(forest)
    is_leaf = children < 0
    leaves = ~children[is_leaf]
    root_cover = np.repeat(forest.split_cover[forest.roots[forest.split_tree]], 2)[is_leaf]
    shares = _share(forest.leaf_cover[leaves], root_cover)
    return forest.constant + float((shares * forest.leaf_score[leaves]).sum())


def _tables(forest: Forest) -> tuple[Records, Records, Records]:
    """Tabulate one forest's trees, splits and category sets. `lay_out` adds their offsets."""
    paths = _trace_paths(forest)
    order = np.lexsort((paths.depth, forest.split_tree))
    _, starts, n_splits = np.unique(forest.split_tree[order], return_index=True, return_counts=True)
    slot = np.empty_like(order)
    slot[order] = FIRST_SLOT + _indices_within_groups(n_splits)
    splits = _splits(forest, paths, slot)[order]

    trees = np.zeros(len(starts), TREE)
    trees["n_splits"] = n_splits
    trees["n_sets"] = np.add.reduceat(forest.is_categorical[order], starts)
    trees["n_points"] = _points_needed(np.maximum.reduceat(paths.n_distinct[order], starts))

    is_categorical = forest.is_categorical[order]
    categorical = order[is_categorical]
    sets = np.zeros(len(categorical), CATEGORY_SET)
    sets["feature"] = forest.column[categorical]
    sets["column"] = COPIES * forest.n_columns + _indices_within_groups(trees["n_sets"])
    sets["first_word"] = forest.word_start[categorical]
    sets["n_codes"] = 32 * forest.word_count[categorical]
    sets["has_nan"] = forest.nan_left[categorical]
    # Such a column holds 0 for a code in the set and 1 for any other.
    splits["column"][is_categorical] = sets["column"]
    splits["threshold"][is_categorical] = 0.5
    return trees, splits, sets


class _Paths(NamedTuple):
    """The path from the root to each split. A branch is 2 * split + side here, or -1 for none."""

    branch_share: Floats
    own_branch: Ints
    feature_branch: Ints
    feature_share: Floats
    depth: Ints
    n_distinct: Ints


def _trace_paths(forest: Forest) -> _Paths:
    children = _children(forest)
    # A child that is leaf i is stored as ~i, which is negative. With the leaves' covers reversed at
    # the end of the array, that negative index finds the cover of leaf i.
    cover = np.concatenate((forest.split_cover, forest.leaf_cover[::-1]))
    branch_share = _share(cover[children], np.repeat(forest.split_cover, 2))
    own_branch = np.full(len(forest.column), -1, dtype=np.intp)
    own_branch[children[children >= 0]] = np.flatnonzero(children >= 0)
    feature_branch = _nearest_on_same_feature(forest.column, own_branch)

    feature_share = np.ones(len(own_branch))
    depth, n_distinct = np.zeros_like(own_branch), np.ones_like(own_branch)
    level = forest.roots[forest.roots >= 0]
    while len(level):
        level = np.concatenate((forest.left[level], forest.right[level]))
        level = level[level >= 0]
        parents, is_new = own_branch[level] // 2, feature_branch[level] < 0
        depth[level] = depth[parents] + 1
        n_distinct[level] = n_distinct[parents] + is_new
        repeats = level[~is_new]
        earlier = feature_branch[repeats]
        feature_share[repeats] = feature_share[earlier // 2] * branch_share[earlier]
    return _Paths(branch_share, own_branch, feature_branch, feature_share, depth, n_distinct)


def _nearest_on_same_feature(feature: Ints, own_branch: Ints) -> Ints:
    """Find for each split the nearest branch above it that splits on the same feature, or -1."""
    branch = own_branch.copy()
    climbing = np.flatnonzero(branch >= 0)
    while len(climbing):
        climbing = climbing[feature[branch[climbing] // 2] != feature[climbing]]
        branch[climbing] = own_branch[branch[climbing] // 2]
        climbing = climbing[branch[climbing] >= 0]
    return branch


def _splits(forest: Forest, paths: _Paths, slot: Ints) -> Records:
    splits = np.zeros(len(slot), SPLIT)
    copy = NAN_LEFT * forest.nan_left + ZERO_IS_MISSING * forest.zero_is_missing
    splits["column"] = copy * forest.n_columns + forest.column
    splits["feature"] = forest.column
    splits["threshold"] = forest.last_left
    splits["feature_share"] = paths.feature_share
    splits["own_share"] = np.where(paths.own_branch < 0, 1, paths.branch_share[paths.own_branch])
    for name, branch in ("own_branch", paths.own_branch), ("feature_branch", paths.feature_branch):
        splits[name] = np.where(branch < 0, 2 * ABOVE_ROOT, 2 * slot[branch // 2] + branch % 2)
    for side, (name, child) in enumerate((("left", forest.left), ("right", forest.right))):
        is_leaf = child < 0
        splits[f"{name}_share"] = paths.branch_share[side::2]
        splits[f"{name}_value"][is_leaf] = forest.leaf_score[~child[is_leaf]]
        splits[f"{name}_slot"] = np.where(is_leaf, LEAF, slot[np.maximum(child, 0)])
    return splits


def _children(forest: Forest) -> Ints:
    return np.column_stack((forest.left, forest.right)).ravel()


def _share(part: Floats, whole: Floats) -> Floats:
    """Divide part by whole, giving 0 under a split that no training row reached."""
    share: Floats = np.divide(part, whole, out=np.zeros_like(part), where=whole > 0)
    return share


def _indices_within_groups(counts: Ints) -> Ints:
    starts = starts_of(counts)
    return np.arange(starts[-1]) - np.repeat(starts[:-1], counts)


def _points_needed(n_distinct: Ints) -> Ints:
    """Count the quadrature points that make the integral exact for so many features on a path.

    A large rule is slow to derive, so above 32 the number is rounded up to a power of two, and
    trees share their rules.
    """
    exact = (n_distinct + 1) // 2
    return np.where(exact <= 32, exact, 2 ** np.ceil(np.log2(exact)).astype(np.intp))


@cache
def _gauss_legendre(size: int) -> Floats:
    """Compute a quadrature rule: a row of points on [0, 1], and a row of their weights.

    The points are a Legendre polynomial's roots, by Newton's method. NumPy's `leggauss` solves an
    eigenproblem instead, which takes seconds for a large rule and wakes the BLAS threads.
    """
    points = np.cos(np.pi * (np.arange(size) + 0.75) / (size + 0.5))
    for _ in range(6):
        lower, value = np.ones(size), points
        for n in range(2, size + 1):
            lower, value = value, ((2 * n - 1) * points * value - (n - 1) * lower) / n
        slope = size * (lower - points * value) / (1 - points**2)
        points = points - value / slope
    weights = 2 / ((1 - points**2) * slope**2)
    padding = (0, -size % POINT_LANES)
    return np.stack((np.pad((points + 1) / 2, padding, "edge"), np.pad(weights / 2, padding)))
