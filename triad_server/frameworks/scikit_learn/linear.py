"""Logistic and linear regressions, whose terms are lines."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.base import clone

from triad_server.frameworks.scikit_learn.source import EstimatorSource, link_of
from triad_server.model.additive import Linear
from triad_server.model.arrays import Floats
from triad_server.model.link import Link, LinkKind

_GENERALISED = ("PoissonRegressor", "GammaRegressor", "TweedieRegressor")


class LinearSource(EstimatorSource):
    ESTIMATORS = (
        "LogisticRegression", "LogisticRegressionCV", "SGDClassifier", "SGDRegressor",
        "LinearRegression", "Ridge", "RidgeCV", "Lasso", "LassoCV", "ElasticNet", "ElasticNetCV",
        "HuberRegressor", "QuantileRegressor", "BayesianRidge", "RidgeClassifier",
        "RidgeClassifierCV", "LinearSVC", *_GENERALISED,
    )  # fmt: skip

    def _predictor(self) -> Linear:
        coefficients = self.estimator.coef_
        if hasattr(coefficients, "toarray"):  # After sparsify().
            coefficients = coefficients.toarray()
        intercept = float(np.ravel(self.estimator.intercept_)[0])
        return Linear(intercept, np.ravel(coefficients).astype(np.float64))

    def _link(self) -> Link:
        name = type(self.estimator).__name__
        if self.binary:
            logistic = "Logistic" in name or getattr(self.estimator, "loss", None) == "log_loss"
            return Link(LinkKind.LOGIT if logistic else LinkKind.UNKNOWN)
        if name in _GENERALISED:
            return link_of(self.estimator._base_loss)
        return Link(LinkKind.IDENTITY)

    def _raw_scores(self, inputs: Any) -> Floats:
        estimator = self.estimator
        if self.binary:
            return np.asarray(estimator.decision_function(inputs))
        # A generalised model's predict applies the link, and overflows on far-out check rows.
        generalised = type(estimator).__name__ in _GENERALISED
        return np.asarray(
            (estimator._linear_predictor if generalised else estimator.predict)(inputs)
        )

    def _unfitted(self) -> Any:
        """A replica keeps the penalty that cross-validation chose.

        To choose again would mislead, since a resample puts copies of one row in several folds.
        """
        searched, name = self.estimator, type(self.estimator).__name__
        if not name.endswith("CV"):
            return clone(searched)
        plain = getattr(linear_model, name.removesuffix("CV"))()
        known = plain.get_params()
        shared = {key: value for key, value in searched.get_params().items() if key in known}
        if "precompute" in shared:
            shared["precompute"] = False
        for key in ("C", "alpha", "l1_ratio"):
            chosen = np.ravel(getattr(searched, f"{key}_", [None]))[0]
            if chosen is not None:
                shared[key] = float(chosen)
        return plain.set_params(**shared)
