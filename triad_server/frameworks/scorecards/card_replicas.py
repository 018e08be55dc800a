"""Replicas of a fitted scorecard: the same bins, with the evidence and the estimator refitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import clone

from triad_server.errors import ModelError
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.scorecards.points import PointsSource, points_model
from triad_server.frameworks.training import Labels, Training
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column


@dataclass(frozen=True, eq=False)
class BinEvidence:
    """The estimator's input for one variable: each bin's weight of evidence, or mean target.

    `bins` holds each slot's bin number, or -1. `is_estimated` is false for a bin whose value was
    set by hand, as a missing value's is set to 0. Such a bin keeps its value in a replica.
    """

    bins: Column
    values: Column
    is_estimated: np.typing.NDArray[np.bool_]

    def refitted(self, rows: Floats, labels: Labels, weights: Floats) -> Column:
        size, y = len(self.is_estimated), labels.values
        bins = self.bins.of(rows[:, self.bins.feature]).astype(np.intp)

        def summed(amounts: Floats) -> Floats:
            return np.bincount(bins[bins >= 0], amounts[bins >= 0], size).astype(np.float64)

        with np.errstate(divide="ignore", invalid="ignore"):
            if labels.binary:
                events, others = summed(weights * y), summed(weights * (1 - y))
                # optbinning gives 0 to a bin that lacks either outcome.
                values, neutral = np.log(others / events * events.sum() / others.sum()), 0.0
            else:
                values = summed(weights * y) / summed(weights)
                neutral = float(np.average(y, weights=weights))
        values = np.where(np.isfinite(values), values, neutral)
        slots = self.bins.constants.astype(np.intp)
        changes = (slots >= 0) & self.is_estimated[slots]
        return replace(self.bins, constants=np.where(changes, values[slots], self.values.constants))


def refit_card(
    served: Source,
    estimator: Any,
    evidence: Sequence[BinEvidence],
    points_per_unit: float,
    training: Training,
) -> list[Source]:
    """Fit the replicas, on the served scorecard's scale of points.

    A replica has no base points, since only the differences between its bins are used.
    """
    if training.bagging.params:
        raise ModelError("a Scorecard holds its own parameters, and takes no `params`")

    def fit_one(chosen: Ints) -> Source:
        rows, y = training.rows[chosen], training.labels.values[chosen]
        weights = np.ones(len(y)) if training.weights is None else training.weights[chosen]
        columns = [each.refitted(rows, Labels(y, served.binary), weights) for each in evidence]
        inputs = np.column_stack([column.of(rows[:, column.feature]) for column in columns])
        target = np.array(served.classes)[y.astype(np.intp)] if served.classes else y
        options = {} if training.weights is None else {"sample_weight": weights}
        try:
            fitted = _seeded(estimator, training.bagging.seed).fit(inputs, target, **options)
        except (TypeError, ValueError):
            raise ModelError(
                f"the scorecard's {type(estimator).__name__} cannot be fitted on a resample; check "
                "the sample weights, or pass replicas=[...]"
            ) from None
        points = [
            replace(column, constants=points_per_unit * coefficient * column.constants)
            for column, coefficient in zip(columns, np.ravel(fitted.coef_), strict=True)
        ]
        return PointsSource(points_model(served.model.schema, points, 0.0), fitted)

    return training.fit_each(fit_one)


def _seeded(estimator: Any, seed: int) -> Any:
    fresh = clone(estimator)
    own = fresh.get_params(deep=False)
    if "random_state" in own and own["random_state"] is None:
        fresh.set_params(random_state=seed)
    return fresh.set_params(n_jobs=None) if own.get("n_jobs") else fresh
