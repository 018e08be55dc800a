"""A user's CatBoost object or file, checked, and ready to be tied to its data."""

from collections.abc import Collection
from dataclasses import replace

import catboost
import pandas as pd

from triad_server.data.names import match_columns
from triad_server.errors import ModelError
from triad_server.frameworks.catboost.export import CatBoostJson, CategoricalFeature, read_export
from triad_server.frameworks.catboost.files import json_of, json_of_binary, loaded
from triad_server.frameworks.catboost.levels import TrainingLevels
from triad_server.frameworks.catboost.source import CatBoostSource
from triad_server.frameworks.protocol import ModelFile, Source, Trained, unnamed_features
from triad_server.model.schema import Feature, Schema


class TrainedCatBoost(Trained):
    framework = CatBoostSource.framework

    def __init__(self, library_model: catboost.CatBoost, export: CatBoostJson) -> None:
        self.library_model, self.export = library_model, export
        names = [feature.feature_id or str(at) for at, feature in enumerate(export.features)]
        are_positions = names == list(map(str, range(len(names))))
        self.feature_names = unnamed_features(len(names)) if are_positions else names
        self.known_categorical = [isinstance(each, CategoricalFeature) for each in export.features]

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        names = match_columns(self.feature_names, list(frame.columns))
        places = [at for at, is_one in enumerate(self.known_categorical) if is_one]
        levels = TrainingLevels(self.export, [frame[names[at]] for at in places])
        features = list(map(Feature, names))
        for at, keys in zip(places, levels.keys, strict=True):
            features[at] = replace(Feature.of_levels(names[at], list(keys)), takes_missing=False)
        return CatBoostSource(self.library_model, self.export, Schema(tuple(features)), levels)


def from_object(model: object) -> Trained | None:
    if not isinstance(model, catboost.CatBoost):
        return None
    if not model.is_fitted():
        raise ModelError(f"the {type(model).__name__} is not fitted; call its fit() first")
    return TrainedCatBoost(model, read_export(json_of(model)))


def from_file(file: ModelFile, is_binary: bool) -> Trained:
    export = read_export(json_of_binary(file.content) if is_binary else file.text)
    if not export.loads_exactly:
        raise ModelError(
            "its statistics of the target's mean cannot be read safely from a file without loss. "
            "Load the .cbm file yourself, and pass the object to fit_bagged in Python"
        )
    return TrainedCatBoost(loaded(export.for_catboost()), export)
