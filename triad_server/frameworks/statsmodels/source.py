"""A statsmodels regression tied to its data: scored, and refitted, by statsmodels itself."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.genmod.families import Binomial, links
from statsmodels.genmod.generalized_linear_model import GLM

from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.refusals import cannot_refit, library_errors
from triad_server.frameworks.training import Labels, Training
from triad_server.model.additive import Linear
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel

# The limit of a Logit's own fit. Where a level has one outcome only, no number is enough.
_MOST_ITERATIONS = 35


class RegressionSource(Source):
    """Fitted results. `intercept` is where a column of ones stands among the columns `names`."""

    framework = "statsmodels"
    packages = ("statsmodels",)
    scored_by = "statsmodels' predict"
    binary = True

    def __init__(self, results: Any, names: Sequence[str], intercept: int | None) -> None:
        self.library_object, self._intercept = results, intercept
        model, coefficients = results.model, np.asarray(results.params, dtype=np.float64)
        self._link = model.family.link if isinstance(model, GLM) else model.link
        if intercept is None:
            line = Linear(0.0, coefficients)
        else:
            line = Linear(float(coefficients[intercept]), np.delete(coefficients, intercept))
        self.model = ScoringModel(
            Schema(tuple(Feature(name, takes_missing=False) for name in names)),
            tuple(map(Column, range(len(names)))),
            line,
            # statsmodels' other links are subclasses of its Logit.
            Link(LinkKind.LOGIT if type(self._link) is links.Logit else LinkKind.UNKNOWN),
        )

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        return False  # A model with an offset was refused when it was read.

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self._predict(frame, "linear")

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        return self._predict(frame, "mean")

    def refit(self, training: Training) -> list[Source]:
        design, labels = self._design(training.frame()), training.labels.values
        weights, given = self._weights(training), training.bagging.params
        if type(self.library_object).__name__.startswith("Regularized") and "alpha" not in given:
            raise cannot_refit(
                "a regularised GLM does not record its penalty",
                "params={'alpha': ..., 'L1_wt': ...}, as fit_regularized had them",
            )

        def fit_one(rows: Ints) -> Source:
            if not np.ptp(labels[rows]):
                raise ModelError("one outcome is so rare that a resample has no row of it")
            with library_errors("statsmodels", (ValueError, TypeError), "fit a replica"):
                results = self._fit(labels[rows], design[rows], weights[rows], given)
            if hasattr(results, "remove_data"):  # Each replica would keep a copy of the table.
                results.remove_data()
            return RegressionSource(results, self.model.schema.names, self._intercept)

        # The user saw these warnings, of convergence and the like, when the model was fitted.
        with warnings.catch_warnings(action="ignore"):
            return training.fit_each(fit_one)

    def _fit(
        self, labels: Floats, design: Floats, weights: Floats, given: Mapping[str, Any]
    ) -> Any:
        """Fit a replica with the model's own link, and its penalty or constraints."""
        served = self.library_object
        settings = getattr(served, "mle_settings", {})
        if "alpha" in settings:
            options = {"alpha": settings["alpha"], "disp": 0, **given}
            return type(served.model)(labels, design).fit_regularized(**options)
        # A Logit is refitted as the equivalent GLM, which copes if a resample lacks a level.
        model = GLM(labels, design, Binomial(self._link), var_weights=weights)
        if "alpha" in given:
            return model.fit_regularized(**given)
        options = {"maxiter": _MOST_ITERATIONS, **given}
        if constraints := getattr(served, "constraints", None):
            return model.fit_constrained((constraints.coefs, constraints.constants), **options)
        return model.fit(**options)

    def _weights(self, training: Training) -> Floats:
        """Choose the replicas' weights: the user's, or else those that a GLM holds."""
        if training.weights is not None:
            return training.weights
        model, labels = self.library_object.model, training.labels.values
        own = getattr(model, "iweights", None)
        if own is None or not np.ptp(own):
            return np.ones(len(labels))
        if not np.array_equal(model.endog, labels):
            raise DataError(
                "the GLM was fitted with weights, and on other rows than these or in another "
                "order; give each row's weight, with sample_weight="
            )
        return np.asarray(own, dtype=np.float64)

    def _predict(self, frame: pd.DataFrame, which: str) -> Floats:
        results = self.library_object
        with np.errstate(over="ignore"):
            return np.asarray(results.predict(self._design(frame), transform=False, which=which))

    def _design(self, frame: pd.DataFrame) -> Floats:
        values = frame.to_numpy(np.float64)
        return values if self._intercept is None else np.insert(values, self._intercept, 1, axis=1)


def require_no_blanks(frame: pd.DataFrame) -> None:
    if blank := [str(name) for name in frame.columns if frame[name].isna().any()]:
        raise DataError(
            f"{name_some(blank)} has missing values, for which statsmodels has no score. Give only "
            "the rows that the model was fitted on, or say what filled the blanks, with "
            "impute={...}"
        )
