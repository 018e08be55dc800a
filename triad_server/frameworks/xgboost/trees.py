"""XGBoost's trees, read and checked. A bad child index would crash or hang XGBoost itself."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from triad_server.errors import ModelError
from triad_server.frameworks.xgboost.fields import Fields, count, field, integers, reals, require
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.forest import Forest
from triad_server.model.trees import Tree, forest_of

# A set of categories takes a bit for each code up to its highest, so a small file could ask for
# any amount of memory.
_MOST_CATEGORY_BITS = 2**30
_CODE_LIMIT = 2**24
_NO_PARENT = 2**31 - 1


def read_tree(fields: Fields) -> Tree:
    """Read one tree.

    XGBoost sends a split's listed categories right, and a Tree sends them left, so the children of
    each categorical split are swapped.
    """
    n_nodes = count(field(fields, "tree_param", dict), "num_nodes")
    left, right, column, default_left = (
        integers(fields, key)
        for key in ("left_children", "right_children", "split_indices", "default_left")
    )
    condition, cover = reals(fields, "split_conditions"), reals(fields, "sum_hessian")
    lengths = set(map(len, (left, right, column, default_left, condition, cover)))
    require(lengths == {n_nodes} and n_nodes > 0, "a tree's lists differ in length")
    # XGBoost's fastest predictor assumes that a right child follows the left one. Its other
    # predictors do not, so a file that breaks the rule would have two scores.
    is_sound = np.where(left == -1, right == -1, (left > 0) & (right == left + 1))
    require(is_sound.all(), "a split's children are not neighbours")
    sets = _category_sets(fields, left)
    swapped = np.isin(np.arange(n_nodes), list(sets))
    return Tree(
        left=np.where(swapped, right, left),
        right=np.where(swapped, left, right),
        column=column,
        threshold=condition,
        nan_left=(default_left != 0) ^ swapped,
        value=condition,
        cover=cover,
        codes_sent_left=sets,
    )


def weighted_forest(trees: Sequence[Tree], weights: Floats, n_columns: int, base: float) -> Forest:
    """Join the trees into a Forest, with each tree's leaves multiplied by its weight."""
    bits = sum(max(codes, default=0) for tree in trees for codes in tree.codes_sent_left.values())
    if bits > _MOST_CATEGORY_BITS:
        raise ModelError("the model's category codes are too large: number the levels from 0")
    with np.errstate(invalid="ignore"):
        scaled = [replace(t, value=t.value * w) for t, w in zip(trees, weights, strict=True)]
    forest = forest_of(scaled, n_columns, base, "<", "float32")
    # In float32 a split's cover is not quite the sum of its children's, as TreeSHAP needs it to be.
    covers = np.concatenate((forest.split_cover, forest.leaf_cover[::-1]))
    for splits in reversed(forest.levels):
        covers[splits] = covers[forest.left[splits]] + covers[forest.right[splits]]
    return replace(forest, split_cover=covers[: len(forest.column)])


def checked_fields(tree: Tree, number: int, n_columns: int) -> Fields:
    """Write a checked tree in XGBoost's own form. Nodes that pruning cut off become leaves."""
    n_nodes, nodes = len(tree.left), np.zeros(1, dtype=np.intp)
    left, parents = np.full(n_nodes, -1), np.zeros(n_nodes, dtype=np.intp)
    parents[0] = _NO_PARENT
    while len(splits := nodes[tree.left[nodes] >= 0]):
        left[splits] = np.minimum(tree.left[splits], tree.right[splits])
        nodes = np.concatenate((left[splits], left[splits] + 1))
        parents[nodes] = np.tile(splits, 2)
    swapped = (left >= 0) & (tree.left > tree.right)
    sets = [list(tree.codes_sent_left[node]) for node in np.flatnonzero(swapped).tolist()]
    sizes = {"num_nodes": n_nodes, "num_feature": n_columns, "num_deleted": 0}
    return {
        "id": number,
        "tree_param": {key: str(size) for key, size in sizes.items()} | {"size_leaf_vector": "1"},
        "left_children": left.tolist(),
        "right_children": np.where(left >= 0, left + 1, -1).tolist(),
        "parents": parents.tolist(),
        "split_indices": np.where(left >= 0, tree.column, 0).tolist(),
        "split_conditions": np.where(swapped, 0.0, tree.threshold).tolist(),
        "split_type": swapped.astype(int).tolist(),
        "default_left": (tree.nan_left ^ swapped).astype(int).tolist(),
        "sum_hessian": tree.cover.tolist(),
        "base_weights": [0.0] * n_nodes,
        "loss_changes": [0.0] * n_nodes,
        "categories": [code for codes in sets for code in codes],
        "categories_nodes": np.flatnonzero(swapped).tolist(),
        "categories_segments": starts_of(list(map(len, sets)))[:-1].tolist(),
        "categories_sizes": list(map(len, sets)),
    }


def _category_sets(fields: Fields, left: Ints) -> dict[int, list[int]]:
    nodes = integers(fields, "categories_nodes")
    marked = np.flatnonzero(integers(fields, "split_type") == 1)
    if not len(nodes) and not len(marked):
        return {}
    codes, starts, sizes = (
        integers(fields, key) for key in ("categories", "categories_segments", "categories_sizes")
    )
    require(np.array_equal(nodes, marked) and nodes[-1] < len(left), "a split has no categories")
    in_range = len(sizes) == len(nodes) and ((sizes > 0) & (sizes <= len(codes))).all()
    require(
        in_range and np.array_equal([*starts, len(codes)], starts_of(sizes)),
        "a set of categories is out of range",
    )
    require(((codes >= 0) & (codes < _CODE_LIMIT)).all(), "a category is out of range")
    runs = zip(nodes.tolist(), np.split(codes, starts[1:]), strict=True)
    return {node: run.tolist() for node, run in runs if left[node] >= 0}
