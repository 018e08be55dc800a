"""Which of scikit-learn's objects TRIAD reads, and the checks that they all must pass."""

from collections.abc import Collection
from typing import Any

import pandas as pd
from sklearn.base import is_classifier

from triad_server.data.names import match_columns
from triad_server.errors import ModelError
from triad_server.frameworks.protocol import Source, Trained, unnamed_features
from triad_server.frameworks.scikit_learn.histogram import HistogramSource
from triad_server.frameworks.scikit_learn.linear import LinearSource
from triad_server.frameworks.scikit_learn.source import EstimatorSource, require_fitted
from triad_server.frameworks.scikit_learn.trees import BoostingSource, ForestSource


class TrainedEstimator(Trained):
    framework = EstimatorSource.framework

    def __init__(self, estimator: Any, source_type: type[EstimatorSource]) -> None:
        self._estimator, self._source_type = estimator, source_type
        unnamed = unnamed_features(estimator.n_features_in_)
        self.feature_names = list(map(str, getattr(estimator, "feature_names_in_", unnamed)))
        mask = getattr(estimator, "is_categorical_", None)
        self.known_categorical = [False] * len(unnamed) if mask is None else list(map(bool, mask))

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        names = match_columns(self.feature_names, list(frame.columns))
        return self._source_type(self._estimator, frame[names])


def from_object(model: Any) -> Trained | None:
    for source_type in LinearSource, ForestSource, BoostingSource, HistogramSource:
        if type(model).__name__ in source_type.ESTIMATORS:
            require_fitted(model)
            _require_one_score(model)
            return TrainedEstimator(model, source_type)
    return None


def _require_one_score(model: Any) -> None:
    if getattr(model, "n_outputs_", 1) > 1:
        problem = "has several targets"
    elif is_classifier(model) and len(model.classes_) != 2:
        problem = "is multiclass" if len(model.classes_) > 2 else "was trained on one class"
    elif hasattr(model, "coef_") and model.coef_.ndim == 2 and model.coef_.shape[0] > 1:
        problem = "has several targets"
    else:
        return
    raise ModelError(
        f"the {type(model).__name__} {problem}; TRIAD explains one score per applicant"
    )
