"""Find a numeric column that is not on the scale on which a model was trained.

A model's thresholds lie among its training values. After a logarithm or a scaler that was applied
outside the model, the user's raw column lies somewhere else.
"""

from collections.abc import Sequence

import numpy as np

from triad_server.frameworks.training import spread_sample
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.additive import Tables
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.forest import Forest
from triad_server.model.predictor import Predictor
from triad_server.model.scoring_model import ScoringModel

# A side that holds none of the data counts only if training would have put this many rows there,
# and as many again for each outlier that is ignored.
_LEAST_EXPECTED_ROWS = 30
# A sample of the training data lacks some extremes, so this share of a column's splits must fail.
_LEAST_SHARE_OF_SPLITS = 0.4
# The data's range leaves out one row at each end for this many distinct values: less than a bin.
_VALUES_FOR_AN_OUTLIER = 300
# Each threshold stands for one bin of training values. Trees choose among about 256 bins, and a
# scorecard or a table keeps only bins that are far larger.
_BINS_OF_TREES, _BINS_OF_TABLES = 256, 50
_LEAST_EXPECTED_VALUES = 8
_FEWEST_THRESHOLDS = 3
# With this many thresholds, a few of the data's values may lie among them by chance. A few means
# under these shares of the values expected there, and of all the values.
_MANY_THRESHOLDS = 10
_MANY_FOREST_THRESHOLDS, _DEEP_FOREST = 100, 5
_SHARE_OF_EXPECTED, _SHARE_OF_ALL = 1 / 8, 1 / 25
# A threshold past this size only tells missing values from all the others.
_LARGEST_THRESHOLD = 1e30
# Training may have seen a value in float32, and the data file may hold it as text.
_ROUNDING = 1e-6
# A linear model is far from a replica if their scores differ by this many standard deviations of
# the replica's scores, and, in a classifier, by more log-odds than forgotten weights could explain.
_TIMES_THE_SPREAD, _LEAST_LOG_ODDS_GAP = 3, 5
_COMPARED_ROWS = 2000


def find_foreign_feature(
    model: ScoringModel, own_statistics: Sequence[OwnStatistics], rows: Floats
) -> int | None:
    """Return the position of the first numeric feature that the model cannot have learnt from."""
    if model.members:
        found = (find_foreign_feature(member, (), rows) for member in model.members)
        return next((at for at in found if at is not None), None)
    for at in sorted(model.scored_features):
        if model.schema.features[at].categorical:
            continue
        passing = _passing_columns(model, at)
        is_curved = any(c.features == [at] and not isinstance(c, Column) for c in model.columns)
        if (passing or is_curved) and not model.predictor.is_stepwise():
            continue  # A line or a curve has no thresholds.
        if _misses_the_thresholds(model, at, np.unique(rows[np.isfinite(rows[:, at]), at])) or any(
            _empties_the_splits(model.predictor, own_statistics, number, column.of(rows[:, at]))
            for number, column in passing.items()
        ):
            return at
    return None


def find_foreign_line(
    model: ScoringModel, replicas: Sequence[ScoringModel], rows: Floats
) -> int | None:
    """Return the feature to blame if a linear model's scores are far from all of its replicas'.

    A line has no thresholds, but replicas that are fitted to the data find that data's own slopes.
    """
    if model.members:
        # A replica of calibration folds has one member, which is compared with the first fold.
        alike = zip(model.members, *(each.members for each in replicas), strict=False)
        found = (find_foreign_line(own, others, rows) for own, *others in alike)
        return next((at for at in found if at is not None), None)
    lines = [at for at in sorted(model.scored_features) if _passing_columns(model, at)]
    if model.predictor.is_stepwise() or not lines:
        return None
    sample = spread_sample(rows, _COMPARED_ROWS)
    own, *others = (each.raw_scores(sample) for each in (model, *replicas))
    gap = min(np.sqrt(np.mean((own - other) ** 2)) for other in others)
    # The spread covers the differences between replicas too, which are large in an unstable fit.
    least = _LEAST_LOG_ODDS_GAP if model.link.gives_probability else 0
    if gap <= max(least, _TIMES_THE_SPREAD * float(np.std(others))):
        return None

    def effects(scorer: ScoringModel, at: int) -> Floats:
        return scorer.what_if(sample[0], at, sample[:, at])

    spreads = {at: [effects(each, at).std() for each in (model, replicas[0])] for at in lines}
    differing = {
        at: max(pair) for at, pair in spreads.items() if max(pair) > _TIMES_THE_SPREAD * min(pair)
    }
    # If every slope of a regression is off, the target is as likely to be on another scale.
    if len(differing) == len(lines) and not model.link.gives_probability:
        return None
    return max(differing, key=differing.__getitem__, default=None)


def plain_columns(model: ScoringModel, feature: int) -> dict[int, Column]:
    """Find, by position, the columns that are made from this feature alone."""
    return {
        number: column
        for number, column in enumerate(model.columns)
        if isinstance(column, Column) and column.feature == feature
    }


def _passing_columns(model: ScoringModel, at: int) -> dict[int, Column]:
    """Find the columns that give the predictor a numeric feature's value, and not a bin's."""
    if model.schema.features[at].categorical:
        return {}
    return {n: column for n, column in plain_columns(model, at).items() if column.passes.any()}


def _misses_the_thresholds(model: ScoringModel, at: int, values: Floats) -> bool:
    """Tell whether a feature has many distinct values, and next to none among its thresholds."""
    predictor, edges = model.predictor, model.edges(at)
    edges = edges[np.abs(edges) < _LARGEST_THRESHOLD]
    bins = _BINS_OF_TREES if isinstance(predictor, Forest) else _BINS_OF_TABLES
    expected = len(values) * min(1, len(edges) / bins)
    if len(edges) < _FEWEST_THRESHOLDS or expected < _LEAST_EXPECTED_VALUES:
        return False
    first, last = values.searchsorted(edges[[0, -1]], "right")
    if len(edges) < _MANY_THRESHOLDS or _may_crowd_its_thresholds(predictor, len(edges)):
        return bool(last == 0 or first == len(values))
    return bool(last - first <= min(_SHARE_OF_EXPECTED * expected, _SHARE_OF_ALL * len(values)))


def _may_crowd_its_thresholds(predictor: Predictor, n_thresholds: int) -> bool:
    """Tell whether this is a small forest, whose trees may all split one feature in one gap.

    Boosting moves on to other thresholds once it has fitted a step, and so does a deep tree.
    """
    if not (isinstance(predictor, Forest) and predictor.averaged):
        return False
    return n_thresholds < _MANY_FOREST_THRESHOLDS or len(predictor.levels) < _DEEP_FOREST


def _empties_the_splits(
    predictor: Predictor, own_statistics: Sequence[OwnStatistics], column: int, values: Floats
) -> bool:
    """Tell whether many splits have a side that was well filled in training, and is empty now.

    Only an empty side counts, since training weights can make a side of any size look large.
    """
    is_missing = np.isnan(values)
    if is_missing.all() or not isinstance(predictor, Forest | Tables):
        return False
    ordered = np.sort(values[~is_missing])
    outliers = len(np.unique(ordered)) // _VALUES_FOR_AN_OUTLIER
    low, high = ordered[[outliers, -1 - outliers]]
    if isinstance(predictor, Forest):
        thresholds, shares = _forest_splits(predictor, column, bool(is_missing.any()), low, high)
    else:
        thresholds, shares = _table_splits(predictor, own_statistics, column)
    is_empty = np.array(
        [thresholds < low - _ROUNDING * abs(low), thresholds > high + _ROUNDING * abs(high)]
    )
    smaller_side = shares.min(axis=0)
    lost = np.minimum((shares * is_empty).sum(axis=0), smaller_side)
    expected_rows = (shares * is_empty).max(initial=0) * np.count_nonzero(~is_missing)
    return bool(
        expected_rows >= _LEAST_EXPECTED_ROWS * (1 + outliers)
        and lost.sum() > _LEAST_SHARE_OF_SPLITS * smaller_side.sum()
    )


def _forest_splits(
    forest: Forest, column: int, has_blanks: bool, low: float, high: float
) -> tuple[Floats, Floats]:
    """List a column's thresholds, with the share of training that each split sent left and right.

    A side that takes the data's missing values is not empty, so a split is left out if that side
    is the one beyond the data's range.
    """
    splits = np.flatnonzero((forest.column == column) & ~forest.is_categorical)
    has_missing = has_blanks | forest.zero_is_missing[splits]
    thresholds = forest.last_left[splits]
    takes_missing = np.where(forest.nan_left[splits], thresholds < low, thresholds > high)
    splits = splits[~(has_missing & takes_missing)]
    totals = forest.split_cover[forest.roots[forest.split_tree[splits]]]
    return forest.last_left[splits], side_covers(forest, splits) / np.where(totals, totals, np.inf)


def _table_splits(
    tables: Tables, own_statistics: Sequence[OwnStatistics], column: int
) -> tuple[Floats, Floats]:
    """List the cuts of a column's own table, with the share of training below and above each."""
    for table, own in zip(tables.tables, own_statistics, strict=False):
        if table.columns == (column,) and (observed := own.mass[1:]).any():
            below = np.cumsum(observed)[:-1] / observed.sum()
            return table.cuts[0], np.array([below, 1 - below])
    return np.empty(0), np.empty((2, 0))


def side_covers(forest: Forest, splits: Ints) -> Floats:
    """Give the training weight that each split sent left, and the weight that it sent right."""
    # A leaf's number is negative, and so counts from the end.
    covers = np.concatenate((forest.split_cover, forest.leaf_cover[::-1]))
    return np.array([covers[forest.left[splits]], covers[forest.right[splits]]])
