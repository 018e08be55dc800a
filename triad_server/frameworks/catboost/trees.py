"""A CatBoost model's trees as a Forest, with a column for each feature and each combination.

A split on a target statistic or a one-hot level becomes a split on a set of levels. All splits on a
feature then count as one player in TreeSHAP, as they do in CatBoost's own ShapValues. With a column
for each statistic the scores would be the same, but the contributions would not.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triad_server.errors import ModelError
from triad_server.frameworks.catboost.combinations import Combination
from triad_server.frameworks.catboost.export import (
    Branch,
    CatBoostJson,
    Leaf,
    SymmetricTree,
    nodes_of,
)
from triad_server.frameworks.catboost.hashes import key_of
from triad_server.frameworks.catboost.levels import Keys
from triad_server.frameworks.catboost.statistics import conditions_met
from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.forest import Forest
from triad_server.model.trees import Tree, bitset_of, forest_of

# Each condition on a categorical feature is tested on each of the feature's levels.
_MOST_LEVEL_TESTS = 20_000_000


class _Condition(NamedTuple):
    """What a `split_index` stands for. CatBoost goes right where its condition holds."""

    column: int
    threshold: float = 0.0
    nan_left: bool = False
    words: NDArray[np.uint32] = np.empty(0, np.uint32)
    # A Forest always sends an unseen level right, so where CatBoost does not, the sides swap.
    swapped: bool = False


def read_forest(
    export: CatBoostJson, levels: Sequence[Keys], combinations: Sequence[Combination]
) -> Forest:
    """Build the Forest. `levels` has each categorical feature's levels, in code order."""
    trees = [*map(_symmetric, export.oblivious_trees or ()), *map(_nested, export.trees or ())]
    # Until the `replace` below, a split's column is the number of its condition.
    forest = forest_of(trees, export.n_conditions, export.bias, "<=", "float32")
    conditions = _conditions(export, levels, combinations)
    columns, thresholds, nan_left, sets, swapped = zip(*conditions, strict=True)
    at, lengths = forest.column, np.array([len(words) for words in sets])
    swaps = np.array(swapped)[at]
    return replace(
        forest,
        n_columns=len(export.features) + len(combinations),
        column=np.array(columns)[at],
        threshold=np.array(thresholds)[at],
        nan_left=np.array(nan_left)[at],
        is_categorical=lengths[at] > 0,
        word_start=starts_of(lengths)[at],
        word_count=lengths[at],
        category_words=np.concatenate(sets),
        left=np.where(swaps, forest.right, forest.left),
        right=np.where(swaps, forest.left, forest.right),
        leaf_value=forest.leaf_value * export.scale,
    )


def _conditions(
    export: CatBoostJson, levels: Sequence[Keys], combinations: Sequence[Combination]
) -> Iterator[_Condition]:
    info = export.features_info
    for number in info.float_features:
        for border in number.borders or ():
            yield _Condition(number.flat_feature_index, float(np.float32(border)), number.nan_left)
    keys = [list(each.values()) for each in levels]
    n_tests = sum(
        len(c.values or ()) * len(keys[c.feature_index]) for c in info.categorical_features
    )
    alone = [each for each in info.ctrs if not each.is_combination]
    n_tests += sum(len(each.borders) * len(keys[each.categories[0]]) for each in alone)
    if n_tests > _MOST_LEVEL_TESTS:
        raise ModelError(
            "the model's conditions on categories, times their levels, are over the limit of "
            f"{_MOST_LEVEL_TESTS:,}. Pool the rare levels"
        )
    for category, own in zip(info.categorical_features, keys, strict=True):
        for chosen in map(key_of, category.values or ()):
            yield _on_levels(
                category.flat_feature_index, np.array([k == chosen for k in [*own, None]])
            )
    combined = {
        at: (column, holds)
        for column, combination in enumerate(combinations, start=len(export.features))
        for at, holds in combination.holds.items()
    }
    for at, statistic in enumerate(info.ctrs):
        if statistic.is_combination:
            column, holds = combined[at]
        else:
            (only,) = statistic.categories
            column = info.categorical_features[only].flat_feature_index
            holds = conditions_met(statistic, export.table_of(statistic), keys[only])
        yield from (_on_levels(column, each) for each in holds)


def _on_levels(column: int, holds: Bools) -> _Condition:
    """Make a condition on levels. `holds` has its truth for each level, then for an unseen one."""
    unlike_unseen = np.flatnonzero(holds != holds[-1]).tolist()
    return _Condition(column, words=bitset_of(unlike_unseen), swapped=not holds[-1])


def _symmetric(tree: SymmetricTree) -> Tree:
    """Expand a symmetric tree. Its last split is the root, as in CatBoost's ShapValues."""
    splits = [split.split_index for split in reversed(tree.splits or ())]

    def sums_below(leaves: Floats) -> Floats:
        depths = range(len(splits) + 1)
        return np.concatenate([leaves.reshape(2**depth, -1).sum(axis=1) for depth in depths])

    values = np.array(tree.leaf_values)
    cover = sums_below(np.array(tree.leaf_weights))
    condition = np.repeat([*splits, 0], 2 ** np.arange(len(splits) + 1))
    node = np.arange(len(cover))
    # Many subtrees hold no training row and score 0 throughout. Each becomes one leaf, for speed.
    is_split = (node < len(values) - 1) & (cover + sums_below(np.abs(values)) > 0)
    return _tree(np.where(is_split, 2 * node + 1, -1), condition, sums_below(values), cover)


def _nested(root: Branch | Leaf) -> Tree:
    nodes = nodes_of(root)
    is_split = np.array([isinstance(node, Branch) for node in nodes])
    left = np.where(is_split, 2 * np.cumsum(is_split) - 1, -1)
    condition, (value, cover) = np.zeros_like(left), np.zeros((2, len(nodes)))
    for at, node in reversed(list(enumerate(nodes))):
        if isinstance(node, Branch):
            condition[at], cover[at] = node.split.split_index, cover[left[at]] + cover[left[at] + 1]
        else:
            value[at], cover[at] = node.value, node.weight
    return _tree(left, condition, value, cover)


def _tree(left: Ints, condition: Ints, value: Floats, cover: Floats) -> Tree:
    unset = np.zeros(len(left))
    return Tree(left, left + 1, condition, unset, unset.astype(np.bool_), value, cover)
