"""Fit a new booster, with defaults that need no tuning."""

from collections.abc import Mapping, Sequence
from typing import Any

import lightgbm
import numpy as np

from triad_server.data.names import with_underscores
from triad_server.errors import InputError
from triad_server.frameworks.lightgbm.blanks import routing_blanks_as
from triad_server.frameworks.lightgbm.booster import LightGbmModel, Recipe
from triad_server.frameworks.lightgbm.parameters import read_parameters
from triad_server.frameworks.lightgbm.source import LightGbmSource
from triad_server.frameworks.protocol import Fit, Source
from triad_server.frameworks.training import FitOptions, Training
from triad_server.model.arrays import Floats, Ints
from triad_server.model.schema import UNSEEN_LEVEL, Schema
from triad_server.progress import progress_bar

_MOST_ROUNDS = 3000
_PATIENCE = 100
_DEFAULTS: dict[str, dict[str, Any]] = {
    "gam": {"learning_rate": 0.1, "num_leaves": 4},
    "boosted": {"learning_rate": 0.05, "num_leaves": 31, "feature_fraction": 0.8},
}


def fit(
    schema: Schema, typed_levels: Sequence[Sequence[Any]], training: Training, options: FitOptions
) -> Fit:
    parameters = _DEFAULTS[options.kind] | {"seed": training.bagging.seed}
    parameters["objective"] = "binary" if training.labels.binary else "regression"
    if options.directions:
        parameters["monotone_constraints"] = options.directions
    given = read_parameters(training.bagging.params)
    if len({options.n_rounds, given.rounds} - {None}) > 1:
        raise InputError("n_rounds and the parameters give different numbers of rounds")
    parameters |= given.for_training
    if options.kind == "gam":
        parameters["interaction_constraints"] = [[at] for at in range(len(schema))]
    recipe = Recipe(
        # A rare level is encoded as unseen, which LightGBM treats as it does a missing value.
        inputs=np.where(training.rows == UNSEEN_LEVEL, np.nan, training.rows),
        labels=training.labels.values,
        weights=training.weights,
        names=_names_for_lightgbm(schema.names),
        categorical=[at for at, feature in enumerate(schema.features) if feature.categorical],
        pandas_levels=typed_levels,
        parameters=parameters,
    )
    given_rounds = options.n_rounds or given.rounds
    rounds = given_rounds or _choose_rounds(recipe, training, given.patience or _PATIENCE)
    source, *replicas = training.fit_each(
        lambda rows: LightGbmSource(recipe.model_on(rows, rounds), schema), all_rows_first=True
    )
    if given_rounds:
        return Fit(source, replicas, None)

    # The fifth that chose the number of trees is small, and that choice flatters the model there.
    def predict(bag: int, rows: Ints) -> Floats:
        return np.asarray(replicas[bag].library_object.predict(recipe.inputs[rows], num_threads=1))

    return Fit(source, replicas, training.out_of_bag_predictions(predict))


def with_blanks_as(source: Source, values: Mapping[int, float]) -> Source:
    assert isinstance(source, LightGbmSource)
    booster = lightgbm.Booster(
        model_str=routing_blanks_as(source.text, source.model.schema, values)
    )
    return LightGbmSource(LightGbmModel.of(booster), source.model.schema)


def _names_for_lightgbm(names: list[str]) -> list[str]:
    # LightGBM cuts a name off at 255 bytes when it reads one back.
    spelled = [with_underscores(name)[:60] or "_" for name in names]
    if len(set(spelled)) == len(names):
        return spelled
    return [f"{name}_{at}" for at, name in enumerate(spelled)]


def _choose_rounds(recipe: Recipe, training: Training, patience: int) -> int:
    """Find the best number of trees, by early stopping on a holdout."""
    held = training.holdout()
    data = recipe.dataset(np.flatnonzero(~held))
    with progress_bar("Choosing the number of trees", None, training.bagging.progress):
        booster = recipe.train(
            data,
            _MOST_ROUNDS,
            valid_sets=[recipe.dataset(np.flatnonzero(held), reference=data)],
            callbacks=[lightgbm.early_stopping(patience, verbose=False)],
        )
    return booster.best_iteration or booster.current_iteration()
