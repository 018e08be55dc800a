"""What all of scikit-learn's estimators share: how they take data, and how they are refitted."""

import warnings
import zlib
from abc import abstractmethod
from collections.abc import Collection
from itertools import compress
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted
from threadpoolctl import threadpool_limits

from triad_server.errors import InputError, ModelError, name_some
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.link import Link, LinkKind
from triad_server.model.predictor import Predictor
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel

_LINK_OF_LOSS = {
    "log_loss": Link(LinkKind.LOGIT),
    "exponential": Link(LinkKind.LOGIT, 2.0),
    **dict.fromkeys(("poisson", "gamma"), Link(LinkKind.LOG)),
    **dict.fromkeys(
        ("squared_error", "absolute_error", "huber", "quantile"), Link(LinkKind.IDENTITY)
    ),
}


def require_fitted(model: Any) -> None:
    try:
        check_is_fitted(model)
    except NotFittedError:
        raise ModelError(f"the {type(model).__name__} is not fitted; call its fit first") from None


class EstimatorSource(Source):
    """A scikit-learn estimator. Each subclass reads the family whose class names it lists.

    `frame` has the user's column for each of the estimator's features, in order.
    """

    ESTIMATORS: ClassVar[Collection[str]]
    framework = "scikit-learn"
    packages = ("scikit-learn",)

    def __init__(self, estimator: Any, frame: pd.DataFrame) -> None:
        self.estimator = self.library_object = estimator
        names = list(frame.columns)
        self.binary = is_classifier(estimator)
        self.classes = estimator.classes_.tolist() if self.binary else None
        self.scored_by = f"scikit-learn's {type(estimator).__name__}"
        schema = Schema(tuple(self._feature(at, name) for at, name in enumerate(names)))
        self.model = ScoringModel(schema, self._columns(schema), self._predictor(), self._link())
        directions = getattr(estimator, "monotonic_cst", None)
        if isinstance(directions, dict):
            directions = [directions.get(name, 0) for name in estimator.feature_names_in_]
        if directions is not None:
            self.monotone = list(compress(names, directions))

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        return False  # None of these estimators takes an offset.

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return np.ravel(self._raw_scores(self.inputs_of(frame))).astype(np.float64)

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        inputs = self.inputs_of(frame)
        if not self.binary:
            return np.ravel(self.estimator.predict(inputs))
        has_probability = hasattr(self.estimator, "predict_proba")
        return self.estimator.predict_proba(inputs)[:, 1] if has_probability else None

    def refit(self, training: Training) -> list[Source]:
        template, frame = self._template(training), training.frame()
        inputs = self.inputs_of(frame)
        targets, weights = self._targets(training), training.weights

        def fit_one(rows: Ints) -> Source:
            if self.binary and len(np.unique(targets[rows])) < 2:
                raise ModelError("one outcome is so rare that a resample has no row of it")
            replica = clone(template)
            if "random_state" in replica.get_params():  # Derive a seed from the resample.
                replica.set_params(random_state=zlib.crc32(rows.astype("<i8").tobytes()))
            weighting = {} if weights is None else {"sample_weight": weights[rows]}
            try:
                with threadpool_limits(1, "openmp"):  # OpenMP keeps a limit for each thread.
                    replica.fit(inputs.take(rows, axis=0), targets[rows], **weighting)
            except (ValueError, TypeError) as error:
                raise ModelError(f"scikit-learn cannot fit a replica: {error!s:.200}") from None
            return type(self)(replica, frame)

        # The user saw these warnings, of convergence and the like, when the model was fitted.
        with warnings.catch_warnings(action="ignore"), threadpool_limits(1, "blas"):
            return training.fit_each(fit_one)

    @abstractmethod
    def _predictor(self) -> Predictor: ...

    def _link(self) -> Link:
        """Find the link from the `loss` parameter, as gradient boosting names it."""
        if self.estimator.loss not in _LINK_OF_LOSS:
            raise ModelError(f"TRIAD knows only these losses by name: {', '.join(_LINK_OF_LOSS)}")
        return _LINK_OF_LOSS[self.estimator.loss]

    def _raw_scores(self, inputs: Any) -> Any:
        return (self.estimator.decision_function if self.binary else self.estimator.predict)(inputs)

    def _feature(self, at: int, name: str) -> Feature:
        return Feature(name, takes_missing=False)

    def _columns(self, schema: Schema) -> tuple[Column, ...]:
        return tuple(map(Column, range(len(schema))))

    def _targets(self, training: Training) -> Any:
        """Give a classifier the user's own labels, by which `class_weight` knows the classes."""
        values = training.labels.values
        return self.estimator.classes_[values.astype(np.intp)] if self.binary else values

    def _unfitted(self) -> Any:
        """Make a new estimator that would train as this one did."""
        return clone(self.estimator)

    def _template(self, training: Training) -> Any:
        template, given = self._unfitted(), dict(training.bagging.params)
        known = template.get_params()
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"{type(template).__name__} has no parameter {name_some(unknown)}")
        quiet = {"n_jobs": None, "verbose": 0, "warm_start": False, "oob_score": False}
        return template.set_params(**{name: quiet[name] for name in quiet if name in known} | given)

    def inputs_of(self, frame: pd.DataFrame) -> Any:
        """Give the frame the form that the estimator was trained on: its own names, or an array."""
        names = getattr(self.estimator, "feature_names_in_", None)
        return frame.to_numpy() if names is None else frame.set_axis(names, axis=1)
