"""A user's LightGBM object or text, checked, and ready to be tied to its data."""

from collections.abc import Collection

import lightgbm
import pandas as pd

from triad_server.errors import ModelError
from triad_server.frameworks.lightgbm.booster import LightGbmModel
from triad_server.frameworks.lightgbm.schema import lightgbm_schema
from triad_server.frameworks.lightgbm.source import LightGbmSource
from triad_server.frameworks.lightgbm.text import LightGbmText
from triad_server.frameworks.protocol import Source, Trained


class TrainedBooster(Trained):
    framework = LightGbmSource.framework

    def __init__(self, model: LightGbmModel) -> None:
        self.model, self.feature_names = model, model.text.feature_names
        self.known_categorical = model.text.split_as_categories

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        return LightGbmSource(self.model, lightgbm_schema(self.model.text, frame, categorical))

    def tie_as_replica(self, served: Source, frame: pd.DataFrame) -> Source:
        """Give the replica the served model's levels, which a resample might leave in doubt."""
        if not isinstance(served, LightGbmSource):
            return super().tie_as_replica(served, frame)
        ours, theirs = self.model.text, served.text
        if ours.feature_names != theirs.feature_names:
            raise ModelError("it has other features, or another order of them, than the model")
        if ours.pandas_levels != theirs.pandas_levels:
            raise ModelError("it has other category levels than the model")
        for at, infos in enumerate(zip(ours.feature_infos, theirs.feature_infos, strict=True)):
            is_alike = ours.split_as_categories[at] == theirs.split_as_categories[at]
            if not is_alike and "none" not in infos:
                raise ModelError("it has other categorical features than the model")
        return LightGbmSource(self.model, served.model.schema)


def from_text(text: str) -> Trained:
    return TrainedBooster(LightGbmModel(LightGbmText(text)))


def from_object(model: object) -> Trained | None:
    if isinstance(model, lightgbm.Booster):
        return TrainedBooster(LightGbmModel.of(model))
    if isinstance(model, lightgbm.CVBooster):
        raise ModelError(
            "a CVBooster holds a model for each fold, and no one score. Pass the booster that "
            "decides, or WeightedAverage(model.boosters) if their mean prediction does"
        )
    if isinstance(model, lightgbm.LGBMModel) and model.__sklearn_is_fitted__():
        return TrainedBooster(LightGbmModel.of(model.booster_, wrapper=model))
    return None
