"""Wrappers around one model, or several, of any framework."""

from typing import Any

from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import (
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.model_selection import FixedThresholdClassifier, TunedThresholdClassifierCV

from triad_server import notices
from triad_server.errors import ModelError
from triad_server.frameworks.protocol import Trained
from triad_server.frameworks.registry import read_model
from triad_server.frameworks.scikit_learn.ensembles import from_folds, from_stack, from_vote
from triad_server.frameworks.scikit_learn.source import require_fitted

_ENSEMBLE_READERS = {
    CalibratedClassifierCV: from_folds,
    **dict.fromkeys((VotingClassifier, VotingRegressor), from_vote),
    **dict.fromkeys((StackingClassifier, StackingRegressor), from_stack),
}


def from_wrapper(model: Any) -> Trained | None:
    if isinstance(model, FrozenEstimator):
        return read_model(model.estimator)
    if isinstance(model, FixedThresholdClassifier | TunedThresholdClassifierCV):
        return _thresholded(model)
    if type(model).__name__.endswith("SearchCV"):
        return _best_of(model)
    if read := _ENSEMBLE_READERS.get(type(model)):
        require_fitted(model)
        return read(model)
    return None


def _thresholded(model: Any) -> Trained:
    # A wrapper that was never fitted uses the fitted model that it was given.
    inner = read_model(getattr(model, "estimator_", model.estimator))
    notices.note(
        f"the threshold of the {type(model).__name__} is not taken for a cutoff; if it decides who "
        "is declined, give it as cutoff_probability"
    )
    return inner


def _best_of(search: Any) -> Trained:
    require_fitted(search)
    if not hasattr(search, "best_estimator_"):
        raise ModelError(
            f"the {type(search).__name__} kept no model, as it ran with refit=False; fit one with "
            "its best_params_, and pass that"
        )
    return read_model(search.best_estimator_)
