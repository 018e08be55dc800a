"""Fit a new model, with defaults that need no tuning."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import lightgbm
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.adapters.models import FittedModel
from triad_server.data.frames import Data, as_frame, checked_weights, infer_schema, plain_rows
from triad_server.data.names import lightgbm_spelling
from triad_server.errors import InputError
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.progress import progress_bar
from triad_server.training import resampling
from triad_server.training.boosters import Trainer
from triad_server.training.ebms import fit_new_ebm
from triad_server.training.targets import Labels, holdout_score, labels_for_fit

Kind = Literal["gam", "ebm", "boosted"]

_MOST_ROUNDS = 3000
_PATIENCE = 100
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gam": {"learning_rate": 0.1, "num_leaves": 4},
    "boosted": {"learning_rate": 0.05, "num_leaves": 31, "feature_fraction": 0.8},
}


@dataclass(frozen=True)
class FitOptions:
    n_bags: int = 8
    seed: int = 0
    categorical: Collection[str] = ()
    monotone: Mapping[str, int] | None = None
    params: Mapping[str, Any] | None = None
    n_rounds: int | None = None
    progress: bool = True


def fit_lgbm_gam(
    X: Data,
    y: ArrayLike,
    n_bags: int = 8,
    seed: int = 0,
    *,
    positive: object = None,
    categorical: Collection[str] = (),
    sample_weight: ArrayLike | None = None,
    monotone: Mapping[str, int] | None = None,
    params: Mapping[str, Any] | None = None,
    n_rounds: int | None = None,
    progress: bool = True,
) -> FittedModel:
    """Fit an additive LightGBM model and `n_bags` bootstrap replicas of it.

    y of 0 and 1 gives a classifier whose score rises with 1; two other labels need `positive`;
    other numbers give a regression. `monotone` maps a feature to 1 or -1. Unless `n_rounds` is
    given, early stopping on a fifth of the rows sets it, and the model is then fitted on them all.
    """
    frame = as_frame(X)
    options = FitOptions(n_bags, seed, categorical, monotone, params, n_rounds, progress)
    return fit_model("gam", frame, labels_for_fit(y, len(frame), positive), sample_weight, options)


def fit_model(
    kind: Kind,
    frame: pd.DataFrame,
    labels: Labels,
    sample_weight: ArrayLike | None,
    options: FitOptions,
) -> FittedModel:
    resampling.check_bags(options.n_bags, options.seed)
    resampling.check_enough(labels)
    weights = None if sample_weight is None else checked_weights(sample_weight, len(frame))
    schema, levels = infer_schema(frame, options.categorical)
    directions = _directions(schema, options.monotone or {})
    if kind == "ebm":
        return fit_new_ebm(
            frame,
            schema,
            labels,
            weights,
            directions,
            options.n_bags,
            options.seed,
            options.progress,
        )
    parameters = _DEFAULTS[kind] | {"seed": options.seed}
    parameters["objective"] = "binary" if labels.binary else "regression"
    if directions:
        parameters["monotone_constraints"] = directions
    parameters |= options.params or {}
    if kind == "gam":
        parameters["interaction_constraints"] = [[at] for at in range(len(schema))]
    categorical = [at for at, feature in enumerate(schema.features) if feature.categorical]
    inputs, names = plain_rows(frame, schema), _lightgbm_names(schema.names)
    trainer = Trainer(inputs, labels.values, weights, names, categorical, levels, parameters)
    rounds, holdout = options.n_rounds, None
    if rounds is None:
        rounds, holdout = _stop_early(trainer, labels, options)
    resamples = [
        partial(resampling.bootstrap, len(frame), options.seed, bag)
        for bag in range(options.n_bags)
    ]
    model, *replicas = trainer.train_each([trainer.all_rows, *resamples], rounds, options.progress)
    return FittedModel(model, replicas, schema, weights, holdout)


def _directions(schema: Schema, monotone: Mapping[str, int]) -> list[int] | None:
    for name, sense in monotone.items():
        if name not in schema.positions or schema.features[schema.positions[name]].categorical:
            raise InputError(f"a monotone constraint needs a numeric feature, and '{name}' is none")
        if sense not in (1, -1):
            raise InputError(f"the monotone constraint on '{name}' must be 1 or -1")
    return [monotone.get(name, 0) for name in schema.names] if monotone else None


def _lightgbm_names(names: list[str]) -> list[str]:
    # LightGBM cuts a name off at 255 bytes when it reads one back.
    spelled = [lightgbm_spelling(name)[:60] or "_" for name in names]
    return (
        spelled
        if len(set(spelled)) == len(names)
        else [f"{s}_{at}" for at, s in enumerate(spelled)]
    )


def _stop_early(
    trainer: Trainer, labels: Labels, options: FitOptions
) -> tuple[int, tuple[str, float]]:
    held = resampling.holdout(labels, options.seed)
    training = trainer.dataset(np.flatnonzero(~held))
    with progress_bar("Choosing the number of trees", None, options.progress) as advance:
        booster = trainer.train(
            training,
            _MOST_ROUNDS,
            advance,
            valid_sets=[trainer.dataset(np.flatnonzero(held), reference=training)],
            callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
        )
    predicted: Floats = np.asarray(booster.predict(trainer.inputs[held], num_threads=1))
    weights = checked_weights(trainer.weights, len(held))[held]
    score = holdout_score(labels.values[held], predicted, weights, labels.binary)
    return booster.best_iteration or booster.current_iteration(), score
