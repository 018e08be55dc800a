"""Logistic and linear regressions, whose terms are lines."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.base import clone

from triad_server.frameworks.scikit_learn.source import EstimatorSource
from triad_server.model.additive import Linear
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
        name, parameters = type(self.estimator).__name__, self.estimator.get_params()
        if not self.binary:
            return Link(LinkKind.LOG if _has_log_link(self.estimator) else LinkKind.IDENTITY)
        if "Logistic" not in name and parameters.get("loss") != "log_loss":
            return Link(LinkKind.UNKNOWN)
        # Up to scikit-learn 1.7, a multinomial model of two classes takes the softmax of minus and
        # plus its score, which is the sigmoid of twice the score.
        return Link(LinkKind.LOGIT, 2.0 if parameters.get("multi_class") == "multinomial" else 1.0)

    def _raw_scores(self, inputs: Any) -> Any:
        estimator = self.estimator
        if _has_log_link(estimator):  # Its `predict` overflows on the check rows that lie far out.
            return np.asarray(inputs) @ estimator.coef_ + estimator.intercept_
        return super()._raw_scores(inputs)

    def _unfitted(self) -> Any:
        """Make an estimator that keeps the penalty, or the number of epochs, chosen in training.

        Choosing again would mislead, since a resample puts copies of one row in several folds.
        """
        searched, name = self.estimator, type(self.estimator).__name__
        if getattr(searched, "early_stopping", False):
            epochs = int(searched.n_iter_)
            return clone(searched).set_params(early_stopping=False, max_iter=epochs, tol=None)
        if not name.endswith("CV"):
            return clone(searched)
        plain = getattr(linear_model, name.removesuffix("CV"))()
        known = plain.get_params()
        shared = {key: value for key, value in searched.get_params().items() if key in known}
        if "precompute" in shared:
            shared["precompute"] = False
        # From scikit-learn 1.10, a logistic regression takes alpha, and refuses C beside it.
        for key in ("alpha" if "alpha" in known else "C", "l1_ratio"):
            chosen = np.ravel(getattr(searched, f"{key}_", [None]))[0]
            if chosen is not None:
                shared[key] = float(chosen)
        return plain.set_params(**shared)


def _has_log_link(regressor: Any) -> bool:
    if type(regressor).__name__ == "TweedieRegressor":
        return bool(regressor.power > 0 if regressor.link == "auto" else regressor.link == "log")
    return type(regressor).__name__ in _GENERALISED
