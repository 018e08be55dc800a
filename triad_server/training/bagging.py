"""Bootstrap replicas for a model that exists already, and whose score may not change."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.adapters.ebm_source import EbmModel
from triad_server.adapters.lightgbm_source import LightGbmModel
from triad_server.adapters.models import FittedModel, feature_names, read_model, tie_to_data
from triad_server.data.frames import Data, as_frame, checked_weights, plain_rows
from triad_server.errors import DataError, ModelError
from triad_server.model.arrays import Floats
from triad_server.model.link import LinkKind
from triad_server.training import resampling
from triad_server.training.boosters import Trainer
from triad_server.training.ebms import refit_ebm
from triad_server.training.targets import labels_as_trained

# What belongs to the original run (its files, machines, columns and stopping), not to the model.
_NOT_CARRIED = {
    "categorical_feature", "data", "device_type", "early_stopping_min_delta",
    "early_stopping_round", "forcedbins_filename", "forcedsplits_filename", "group_column",
    "header", "ignore_column", "label_column", "machine_list_filename", "machines", "metric",
    "num_iterations", "num_machines", "parser_config_file", "tree_learner", "valid",
    "weight_column",
}  # fmt: skip
_MOST_SCALE_RATIO = 3


def fit_bagged(
    booster: object,
    X: Data,
    y: ArrayLike,
    n_bags: int = 8,
    seed: int = 0,
    *,
    sample_weight: ArrayLike | None = None,
    progress: bool = True,
) -> FittedModel:
    """Refit an existing LightGBM model or EBM on `n_bags` bootstrap resamples of its training data.

    The model itself is left as it is. Its replicas take its parameters, its number of trees and
    the direction of its labels.
    """
    model = read_model(booster)
    frame = as_frame(X, feature_names(model))
    return with_replicas(tie_to_data(model, frame), frame, y, n_bags, seed, sample_weight, progress)


def with_replicas(
    fitted: FittedModel,
    frame: pd.DataFrame,
    y: ArrayLike,
    n_bags: int,
    seed: int,
    sample_weight: ArrayLike | None,
    progress: bool,
) -> FittedModel:
    resampling.check_bags(n_bags, seed)
    weights = None if sample_weight is None else checked_weights(sample_weight, len(frame))
    model, scores = fitted.model, fitted.raw_scores(frame)
    fitted = replace(fitted, sample_weight=weights)
    if isinstance(model, EbmModel):
        labels = labels_as_trained(y, scores, model.json.classes is not None, model.json.classes)
        if not model.terms_without_variance():
            return fitted
        ebms = refit_ebm(model, frame, labels, weights, n_bags, seed, progress)
        fitted = replace(fitted, replica_models=ebms)
    else:
        classes = getattr(model.wrapper, "classes_", np.empty(0)).tolist()
        labels = labels_as_trained(y, scores, model.text.objective == "binary", classes)
        trainer = _trainer(model, fitted, frame, labels.values)
        samples = [partial(resampling.bootstrap, len(frame), seed, bag) for bag in range(n_bags)]
        boosters = trainer.train_each(samples, len(model.text.forest.roots), progress)
        fitted = replace(fitted, replica_models=boosters)
    if not labels.binary:
        _require_same_scale(
            scores, replace(fitted, model=fitted.replica_models[0]).raw_scores(frame)
        )
    return fitted


def _trainer(
    model: LightGbmModel, fitted: FittedModel, frame: pd.DataFrame, labels: Floats
) -> Trainer:
    text = model.text
    if not text.parameters or text.link.kind is LinkKind.UNKNOWN:
        raise ModelError(
            "the model has a custom or ranking objective, or no saved parameters, so TRIAD cannot "
            "refit it. Train bootstrap replicas yourself, and pass replicas=[...] or --replica"
        )
    saved: dict[str, Any] = LightGbmModel(text).booster.params
    parameters = {name: value for name, value in saved.items() if name not in _NOT_CARRIED}
    categorical = [
        at
        for at, (feature, info) in enumerate(
            zip(fitted.schema.features, text.feature_infos, strict=True)
        )
        if feature.categorical and not info.startswith("[")
    ]
    weights = fitted.sample_weight
    if (class_weight := getattr(model.wrapper, "class_weight", None)) is not None:
        from sklearn.utils.class_weight import compute_sample_weight

        by_class = compute_sample_weight(class_weight, model.wrapper.classes_[labels.astype(int)])
        weights = by_class * checked_weights(weights, len(labels))
    inputs = fitted.schema.for_lightgbm(plain_rows(frame, fitted.schema))
    return Trainer(
        inputs, labels, weights, text.feature_names, categorical, text.pandas_levels, parameters
    )


def _require_same_scale(served: Floats, replica: Floats) -> None:
    spreads = sorted((served.std(), replica.std()))
    if spreads[0] and spreads[1] > _MOST_SCALE_RATIO * spreads[0]:
        raise DataError(
            "a model refitted on this target has another scale than the given one; pass the "
            "target as the model saw it, after any log or other transform"
        )
