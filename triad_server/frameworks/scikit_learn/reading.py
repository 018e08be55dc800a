"""Which of scikit-learn's objects TRIAD reads, and the checks that they all must pass."""

from collections.abc import Collection
from dataclasses import dataclass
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

_SOURCES: tuple[type[EstimatorSource], ...] = (
    LinearSource,
    ForestSource,
    BoostingSource,
    HistogramSource,
)


@dataclass(frozen=True, eq=False)
class TrainedEstimator(Trained):
    estimator: Any
    source_type: type[EstimatorSource]
    framework = EstimatorSource.framework

    @property
    def feature_names(self) -> list[str]:
        unnamed = unnamed_features(self.estimator.n_features_in_)
        return list(map(str, getattr(self.estimator, "feature_names_in_", unnamed)))

    @property
    def known_categorical(self) -> list[bool]:
        return self.source_type.categorical_columns(self.estimator)

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        names = match_columns(self.feature_names, list(frame.columns))
        return self.source_type.tied(self.estimator, frame[names])


def from_object(model: Any) -> Trained | None:
    for source_type in _SOURCES:
        if type(model).__name__ in source_type.ESTIMATORS:
            require_fitted(model)
            _require_one_score(model)
            return TrainedEstimator(model, source_type)
    return None


def _require_one_score(model: Any) -> None:
    coefficients = getattr(model, "coef_", None)
    if getattr(model, "n_outputs_", 1) > 1:
        problem = "has several targets"
    elif is_classifier(model) and len(model.classes_) != 2:
        problem = "is multiclass" if len(model.classes_) > 2 else "was trained on one class"
    elif coefficients is not None and coefficients.ndim == 2 and coefficients.shape[0] > 1:
        problem = "has several targets"
    else:
        return
    raise ModelError(
        f"the {type(model).__name__} {problem}; TRIAD explains one score per applicant"
    )
