"""A user's XGBoost object or file, checked, and ready to be tied to its data."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import xgboost

from triad_server import notices
from triad_server.data.names import match_columns
from triad_server.engine.provenance import NativeFile
from triad_server.errors import ModelError
from triad_server.frameworks.protocol import ModelFile, Source, Trained, unnamed_features
from triad_server.frameworks.xgboost.booster import XgboostModel, load_booster
from triad_server.frameworks.xgboost.document import SavedBooster
from triad_server.frameworks.xgboost.schema import inputs_of, refuse_doubtful_codes
from triad_server.frameworks.xgboost.source import XgboostSource

_UNFITTED = "the XGBoost model is not fitted"


class TrainedXgboost(Trained):
    framework = XgboostSource.framework

    def __init__(self, model: XgboostModel) -> None:
        self.model, document = model, model.document
        width = document.forest.n_columns
        self.feature_names = document.names or unnamed_features(width)
        self.known_categorical = list(map(bool, document.levels)) or [False] * width

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        model, names = self.model, match_columns(self.feature_names, list(frame.columns))
        inputs = inputs_of(model.document, frame[names], categorical, model.missing)
        # A model without names was trained on an array, which can hold only codes.
        if model.file is not None and model.document.names:
            refuse_doubtful_codes(inputs, frame)
        return XgboostSource(model, inputs)

    def tie_as_replica(self, served: Source, frame: pd.DataFrame) -> Source:
        """Tie a replica, which takes from the served model what it lacks: levels and `missing`."""
        if not isinstance(served, XgboostSource):
            return super().tie_as_replica(served, frame)
        model, names = self.model, match_columns(self.feature_names, list(frame.columns))
        if model.wrapper is None:
            model = replace(model, missing=served.held.missing)
        known = served.inputs.categories
        blank = np.full(len(frame), -1)
        as_served = {name: pd.Categorical.from_codes(blank, known[name]) for name in known}
        typed = frame.assign(**as_served)[names]
        inputs = inputs_of(model.document, typed, known, model.missing)
        return XgboostSource(model, replace(inputs, is_sparse=served.inputs.is_sparse))


def from_object(model: object) -> Trained | None:
    if isinstance(model, xgboost.XGBModel):
        if not model.__sklearn_is_fitted__():
            raise ModelError(_UNFITTED)
        whole = _copy_of(model.get_booster())
        # Like the wrapper's predict, this stops at best_iteration.
        booster = whole.booster[: whole.document.best_rounds]
        missing = math.nan if model.missing is None else float(model.missing)
        return TrainedXgboost(XgboostModel.of(booster, missing, model))
    if not isinstance(model, xgboost.Booster):
        return None
    held = _copy_of(model)
    best, rounds = held.document.best_rounds, held.document.rounds
    if best < rounds:
        notices.warn(
            f"early stopping found {best} rounds best, and Booster.predict uses all {rounds}, as "
            f"this explainer does. If production stops at best_iteration, pass booster[:{best}]"
        )
    # A wrapper that loads the exported file must use every round too.
    held.booster.set_attr(best_iteration=None, best_score=None)
    return TrainedXgboost(held)


def from_file(file: ModelFile, is_ubjson: bool) -> Trained:
    document = SavedBooster(file.content if is_ubjson else file.text)
    best, rounds = document.best_rounds, document.rounds
    if best < rounds:
        raise ModelError(
            f"it has two scores: after early stopping, XGBoost's wrappers use {best} rounds, and "
            f"Booster.predict uses all {rounds}. Save the ones that production uses: "
            f"xgboost.Booster(model_file=PATH)[:{best}].save_model('model.json'), or [:{rounds}]"
        )
    native = (
        NativeFile("model.ubj", file.content)
        if is_ubjson
        else NativeFile("model.json", file.text.encode(errors="replace"))
    )
    booster = load_booster(document)
    return TrainedXgboost(XgboostModel(document, booster, document.missing, file=native))


def _copy_of(booster: xgboost.Booster) -> XgboostModel:
    try:
        copy = booster.copy()
    except xgboost.core.XGBoostError:
        raise ModelError(_UNFITTED) from None
    return XgboostModel.of(copy, math.nan)
