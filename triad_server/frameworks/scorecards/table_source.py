"""A points table tied to its data, with replicas that refit each bin's points."""

from collections.abc import Collection, Sequence
from itertools import chain
from statistics import mode
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression

from triad_server import notices
from triad_server.data.names import match_columns
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.scorecards.bin_text import BinNumberReader
from triad_server.frameworks.scorecards.points import PointsSource, by_bin, points_model
from triad_server.frameworks.scorecards.table_bins import FeatureBins
from triad_server.frameworks.scorecards.table_file import BinRow, PointsTable
from triad_server.frameworks.training import Training
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.columns import Column
from triad_server.model.encoding import level_text
from triad_server.model.schema import Schema

# The prior variance of a bin's log-odds. It keeps a bin with one outcome finite, and is wide
# enough that a thin bin still swings from one resample to the next.
_PRIOR_VARIANCE = 10.0


class TrainedTable(Trained):
    framework = PointsSource.framework

    def __init__(self, table: PointsTable) -> None:
        self._table = table
        self._ranged = [FeatureBins(*each).has_ranges for each in table.features.items()]
        self.feature_names = list(table.features)
        self.known_categorical = [not has_ranges for has_ranges in self._ranged]

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        table, names = self._table, match_columns(self.feature_names, list(frame.columns))
        points = [np.array([row.points for row in rows]) for rows in table.features.values()]
        try:
            seen = map(_levels_in, (frame[name] for name in names), self._ranged)
            each = list(map(FeatureBins, names, table.features.values(), seen))
            items = (item for bins in each for _, item in bins.items)
            numbers = BinNumberReader(items, table.favours_point)
            values = (pd.to_numeric(frame[name], errors="coerce") for name in names)
            read = [
                bins.read(at, numbers, own.to_numpy(np.float64, na_value=np.nan))
                for at, (bins, own) in enumerate(zip(each, values, strict=True))
            ]
            features, columns = zip(*read, strict=True)
            if specials := {n: b.special for n, b in zip(names, each, strict=True) if b.special}:
                _check_optbinnings_omissions(specials, table.base, points)
            for bins, feature in zip(each, features, strict=True):
                bins.require_points_for_every_level(feature)
        except ModelError as error:
            raise ModelError(f"cannot use the model {table.name[:200]}: {error}") from None
        _warn_of_gaps(dict(zip(names, each, strict=True)))
        return TableSource(Schema(features), columns, points, table.base or 0.0)


class TableSource(PointsSource):
    """A tied table. Each column in `bins` maps a value to its index in the feature's `points`."""

    packages = ("scikit-learn",)

    def __init__(
        self, schema: Schema, bins: Sequence[Column], points: Sequence[Floats], base: float
    ) -> None:
        super().__init__(points_model(schema, list(map(by_bin, bins, points)), base))
        self._bins, self._starts = bins, starts_of([len(each) for each in points])

    def refit(self, training: Training) -> list[Source]:
        """Fit logistic regressions with a coefficient for each bin, on the table's scale."""
        if training.bagging.params:
            raise ModelError("a table of points takes no training parameters")
        rows, y = training.rows, training.labels.values
        weights = np.ones(len(y)) if training.weights is None else training.weights
        weights = weights / weights.mean()
        places = np.column_stack([bins.of(rows[:, bins.feature]) for bins in self._bins])
        cells = (places + self._starts[:-1]).astype(np.int32).ravel()
        row_starts = np.arange(len(rows) + 1, dtype=np.int32) * len(self._bins)
        one_hot = csr_array(
            (np.ones(len(cells)), cells, row_starts), (len(rows), int(self._starts[-1]))
        )
        scale = _points_per_log_odds(self.model.raw_scores(rows), y, weights)

        def fit_one(chosen: Ints) -> Source:
            # A resample is a count for each row, which spares a copy of the matrix.
            fitted = _logistic(one_hot, y, weights * np.bincount(chosen, minlength=len(y)))
            points = np.split(scale * fitted.coef_[0], self._starts[1:-1])
            columns = list(map(by_bin, self._bins, points))
            return PointsSource(points_model(self.model.schema, columns, 0.0), fitted)

        return training.fit_each(fit_one)


def _logistic(inputs: Any, y: Floats, weights: Floats) -> Any:
    estimator = LogisticRegression(C=_PRIOR_VARIANCE, solver="newton-cg", tol=1e-6)
    return estimator.fit(inputs, y, sample_weight=weights)


def _points_per_log_odds(totals: Floats, y: Floats, weights: Floats) -> float:
    """Estimate the table's scale, which it does not state, from how outcomes follow its totals."""
    if not np.ptp(totals):
        raise DataError("the table gives every row of this data the same points")
    standard = (totals - totals.mean()) / totals.std()
    return float(totals.std() / abs(_logistic(standard[:, None], y, weights).coef_[0, 0]))


def _levels_in(column: "pd.Series[Any]", has_ranges: bool) -> set[str]:
    if has_ranges and column.dtype.kind in "fiub":
        return set()
    try:
        return set(map(level_text, column.dropna().unique().tolist()))
    except TypeError:
        raise DataError(f"column '{column.name}' holds neither numbers nor text") from None


def _warn_of_gaps(features: dict[str, FeatureBins]) -> None:
    for advice in dict.fromkeys(chain(*(bins.advice_on_gaps for bins in features.values()))):
        names = [name for name, bins in features.items() if advice in bins.advice_on_gaps]
        notices.warn(
            f"the table has no points for some numbers of {name_some(names)}. The data has none of "
            f"those, and an applicant who has one will get an error. To prevent that, {advice}"
        )


def _check_optbinnings_omissions(
    specials: dict[str, BinRow], base: float | None, points: Sequence[Floats]
) -> None:
    """Refuse or warn of what optbinning's printed table leaves out.

    The table names no special codes, and lacks the intercept where each feature's points start at
    0.
    """
    start_at_zero = not any(each.min() for each in points)
    # Unless points start at 0, every unused Special bin has the same points, up to rounding.
    usual = mode(row.points for row in specials.values())
    for name, row in specials.items():
        if row.is_used or (not start_at_zero and abs(row.points - usual) > 1):
            raise ModelError(
                f"{row.where}: the bin Special of '{name[:80]}' does not say which values it "
                "holds. Write each feature's special codes in place of that word, or delete the "
                "row if it has none"
            )
    notices.warn(
        f"the bin Special of {name_some(list(specials))} names no value, and is not used. If the "
        "scorecard has special codes, write them in its place. --score COL proves the table "
        "against your own scores, which also shows up rounded edges"
    )
    if base is None and start_at_zero:
        notices.warn(
            "every feature's points start at 0, and there are no base points. If the scorecard is "
            "intercept_based, add its intercept_ in a row named 'base points'"
        )
