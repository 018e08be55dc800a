"""Target statistics of combinations of features, as columns that are looked up.

All the statistics of one set of features share a column, and so count as one player in TreeSHAP.
The column holds no statistic and no count. It numbers the groups of combinations that every split
treats alike.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.catboost.export import CatBoostJson, Element, Statistic
from triad_server.frameworks.catboost.hashes import Hashes, combined_keys, key_of, keys_in_any_bin
from triad_server.frameworks.catboost.levels import TrainingLevels
from triad_server.frameworks.catboost.statistics import conditions_met
from triad_server.model.arrays import Bools, Floats, Ints, largest_within
from triad_server.model.columns import Column
from triad_server.model.computed_columns import ComputedColumn, Lookup

# The most combinations of levels and bins that are tried for one set of features.
_MOST_COMBINATIONS = 2_000_000


@dataclass(frozen=True, eq=False)
class Combination:
    """The column of one set of features.

    `holds` maps each statistic's position to the truth of its conditions, as border by group. The
    last group has every combination that training never saw.
    """

    column: ComputedColumn
    holds: dict[int, Bools]


def combinations_of(export: CatBoostJson, levels: TrainingLevels) -> list[Combination]:
    by_features: dict[frozenset[tuple[int, bool]], dict[int, Statistic]] = defaultdict(dict)
    for at, statistic in enumerate(export.features_info.ctrs):
        if statistic.is_combination:
            read = (
                (export.feature_of(e).flat_feature_index, e.is_test) for e in statistic.elements
            )
            by_features[frozenset(read)][at] = statistic
    return [_combination(export, levels, statistics) for statistics in by_features.values()]


def _combination(
    export: CatBoostJson, levels: TrainingLevels, statistics: dict[int, Statistic]
) -> Combination:
    categories = next(iter(statistics.values())).categories
    tests: dict[int, list[Element]] = defaultdict(list)
    for test in (test for statistic in statistics.values() for test in statistic.tests):
        tests[export.feature_of(test).flat_feature_index].append(test)
    binned = {at: _Bins.of(export, levels, each) for at, each in tests.items()}
    known = _known_levels(export, levels, list(statistics.values()))
    shape = len(known), *(bins.size for bins in binned.values())
    if math.prod(shape) > _MOST_COMBINATIONS:
        raise ModelError(
            f"the model tells apart over {_MOST_COMBINATIONS:,} combinations of "
            f"{name_some([levels.names[at] for at in categories])} and other features. Pool the "
            "rare levels, or train it with a lower max_ctr_complexity"
        )
    which, *places = np.indices(shape).reshape(len(shape), -1)
    level_keys = _keys_of(levels, categories, known[which])
    bin_of, truths = dict(zip(binned, places, strict=True)), {}
    for at, statistic in statistics.items():
        tested = [(export.feature_of(test).flat_feature_index, test) for test in statistic.tests]
        bits = [binned[own].passes(test)[bin_of[own]] for own, test in tested]
        keys = combined_keys(level_keys, bits).tolist()
        truths[at] = conditions_met(statistic, export.table_of(statistic), keys)

    # The unseen combination is the last of the truths. Its pattern is all ones, so it sorts last.
    stacked = np.vstack(list(truths.values()))
    like_unseen = np.packbits(stacked == stacked[:, -1:], axis=0).T.copy()
    patterns = like_unseen.view(f"V{like_unseen.shape[1]}")[:, 0]
    _, examples, group = np.unique(patterns, return_index=True, return_inverse=True)
    # A combination that is scored as an unseen one is left out, so that a bundle holds fewer.
    kept = np.flatnonzero(group[:-1] != group[-1]) if len(examples) > 1 else np.zeros(1, np.intp)
    cells = np.column_stack((known[which], *places))[kept].astype(np.float64)
    features = export.features_info.categorical_features
    inputs = [Column(features[at].flat_feature_index) for at in categories]
    inputs += [bins.column for bins in binned.values()]
    lookup = Lookup(cells, group[kept].astype(np.float64), float(group[-1]))
    holds = {at: truth[:, examples] for at, truth in truths.items()}
    return Combination(ComputedColumn(tuple(inputs), lookup), holds)


@dataclass(frozen=True, eq=False)
class _Bins:
    """The bins into which some tests cut one feature. `marks` are their borders or keys."""

    column: Column
    marks: Sequence[float]

    @classmethod
    def of(cls, export: CatBoostJson, levels: TrainingLevels, tests: list[Element]) -> "_Bins":
        feature = export.feature_of(tests[0])
        at, marks = feature.flat_feature_index, sorted(set(map(_mark_of, tests)))
        if tests[0].border is None:
            keys = levels.keys[feature.feature_index].values()
            bins = [marks.index(key) if key in marks else len(marks) for key in keys]
            tops = np.arange(len(bins))
            return cls(Column.of_bins(at, tops, [*bins, len(marks)], len(marks)), marks)
        tops_of_bins: Floats = largest_within(_as_float32, np.array(marks))
        missing = (
            0 if export.features_info.float_features[feature.feature_index].nan_left else len(marks)
        )
        return cls(Column.of_bins(at, tops_of_bins, np.arange(len(marks) + 1), missing), marks)

    @property
    def size(self) -> int:
        return len(self.marks) + 1

    def passes(self, test: Element) -> Bools:
        """Tell for each bin whether it is over the test's border, or is the test's level."""
        bins, own = np.arange(self.size), self.marks.index(_mark_of(test))
        passing: Bools = bins == own if test.border is None else bins > own
        return passing


def _mark_of(test: Element) -> float:
    return key_of(test.value or 0) if test.border is None else float(np.float32(test.border))


def _as_float32(values: Floats) -> Floats:
    return values.astype(np.float32).astype(np.float64)


def _known_levels(
    export: CatBoostJson, levels: TrainingLevels, statistics: Sequence[Statistic]
) -> Ints:
    """Find the combinations of level codes that the model has counts of.

    The model holds only their hashes. The data's own combinations are tried first, and then all.
    """
    categories = statistics[0].categories
    sizes = [len(levels.keys[at]) for at in categories]

    def known_among(candidates: Ints) -> Ints | None:
        keys, is_known = _keys_of(levels, categories, candidates), np.zeros(len(candidates), bool)
        for statistic in {each.identifier: each for each in statistics}.values():
            held = np.fromiter(export.table_of(statistic).counts, np.uint64)
            tried = keys_in_any_bin(keys, len(statistic.tests))
            if not np.isin(held, tried).all():
                return None
            is_known |= np.isin(tried, held).any(axis=0)
        return candidates[is_known]

    known = known_among(levels.combinations(categories))
    if known is None and math.prod(sizes) <= _MOST_COMBINATIONS:
        known = known_among(np.indices(sizes).reshape(len(sizes), -1).T)
    if known is None:
        raise DataError(
            f"the data lacks some levels of {name_some([levels.names[at] for at in categories])}, "
            "or combinations of them, that the model knows, and a CatBoost model does not hold "
            "their names. Give all of the training data, spelt as it was then"
        )
    return known


def _keys_of(levels: TrainingLevels, categories: Sequence[int], codes: Ints) -> list[Hashes]:
    by_code = (np.fromiter(levels.keys[at].values(), np.uint64) for at in categories)
    return [keys[own] for keys, own in zip(by_code, codes.T, strict=True)]
