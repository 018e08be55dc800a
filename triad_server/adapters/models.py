"""Whatever the user hands over as a model, read, checked and tied to their data."""

import json
import warnings
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from triad_server.adapters.ebm_source import EbmModel, EbmSource
from triad_server.adapters.lightgbm_offset import shows_offset
from triad_server.adapters.lightgbm_schema import lightgbm_schema
from triad_server.adapters.lightgbm_source import LightGbmModel, LightGbmSource
from triad_server.adapters.source import Source
from triad_server.data.frames import Data, as_frame, plain_rows
from triad_server.data.names import match_columns
from triad_server.errors import DataError, ModelError
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.scoring.ebm_json import read_ebm_json
from triad_server.scoring.lightgbm_scorer import LightGbmScorer
from triad_server.scoring.lightgbm_text import read_lightgbm_text

Model = LightGbmModel | EbmModel

MAX_MODEL_BYTES = 256 * 2**20


@dataclass(frozen=True, eq=False)
class FittedModel:
    """A model with its bootstrap replicas, as `fit_lgbm_gam` and `fit_bagged` return it."""

    model: Model
    replica_models: Sequence[Model]
    schema: Schema
    sample_weight: Floats | None = None
    holdout: tuple[str, float] | None = None

    @property
    def booster(self) -> Any:
        """The served model, as its library's own object."""
        return _library_object(self.model)

    @property
    def replicas(self) -> list[Any]:
        return list(map(_library_object, self.replica_models))

    def raw_scores(self, frame: pd.DataFrame) -> Floats:
        if isinstance(self.model, EbmModel):
            return self.model.raw_scores(frame)
        return LightGbmScorer(self.model.text, self.schema).raw_scores(
            plain_rows(frame, self.schema)
        )

    def source(self, frame: pd.DataFrame) -> Source:
        if isinstance(self.model, EbmModel):
            ebms = [_renamed(r, self.schema.names) for r in self._replicas_of(EbmModel)]
            return EbmSource(self.model, ebms, frame)
        return LightGbmSource(self.model, self._replicas_of(LightGbmModel), self.schema)

    def _replicas_of(self, kind: type[Any]) -> list[Any]:
        if not all(isinstance(replica, kind) for replica in self.replica_models):
            raise ModelError("a replica must come from the same library as the model")
        return list(self.replica_models)


def read_model(model: object) -> Model:
    """A Booster or its scikit-learn wrapper, a fitted EBM or its export, or the path of a file."""
    if isinstance(model, LightGbmModel | EbmModel):
        return model
    if isinstance(model, str | PathLike):
        return _read_file(Path(model))
    if isinstance(model, dict):
        return EbmModel(read_ebm_json(json.dumps(model, default=_plain)))
    if isinstance(model, lightgbm.Booster):
        return _read_booster(model)
    if isinstance(model, lightgbm.LGBMModel) and model.__sklearn_is_fitted__():
        return _read_booster(model.booster_, wrapper=model)
    if hasattr(model, "term_scores_") and hasattr(model, "to_jsonable"):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "JSON formats are in beta")
            export = model.to_jsonable(detail="all")
        return EbmModel(read_ebm_json(json.dumps(export, default=_plain)), live=model)
    raise ModelError(
        f"cannot explain a {type(model).__name__}; TRIAD takes a fitted LightGBM model or EBM"
    )


def feature_names(model: Model) -> list[str]:
    return model.json.schema.names if isinstance(model, EbmModel) else model.text.feature_names


def tie_to_data(
    model: Model, data: Data, categorical: Collection[str] | None = None
) -> FittedModel:
    """The model under the data's own column names, as yet without replicas."""
    frame = as_frame(data, feature_names(model))
    if frame.columns.has_duplicates or frame.empty:
        raise DataError("the data has no rows, or two columns of one name")
    if isinstance(model, EbmModel):
        model = _renamed(model, list(frame.columns))
        return FittedModel(model, (), model.json.schema)
    if categorical is None:
        categorical = list(frame.select_dtypes("category").columns)
    return FittedModel(model, (), lightgbm_schema(model.text, frame, categorical))


def _library_object(model: Model) -> Any:
    return model.live if isinstance(model, EbmModel) else model.booster


def _read_file(path: Path) -> Model:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_MODEL_BYTES + 1)
        if len(content) > MAX_MODEL_BYTES:
            raise ModelError(f"it is over the limit of {MAX_MODEL_BYTES} bytes")
        text = content.decode(json.detect_encoding(content))
        if text.lstrip().startswith("{"):
            return EbmModel(read_ebm_json(text))
        return _without_offset(LightGbmModel(read_lightgbm_text(text)))
    except OSError as error:
        problem = error.strerror
    except UnicodeDecodeError:
        problem = "it is not UTF-8 text. Use booster.save_model() or ebm.to_json(), not a pickle"
    except ModelError as error:
        problem = str(error)
    raise ModelError(f"cannot use the model {str(path)[:200]}: {problem}")


def _read_booster(booster: lightgbm.Booster, wrapper: object = None) -> LightGbmModel:
    # Like predict, this stops at best_iteration, so the text is trimmed once and for all.
    text = read_lightgbm_text(booster.model_to_string())
    return _without_offset(LightGbmModel(text, booster, wrapper))


def _without_offset(model: LightGbmModel) -> LightGbmModel:
    if shows_offset(model.text):
        raise ModelError(
            "the model was trained from an offset (init_score), which LightGBM does not save, so "
            "its trees alone do not give the score that decides"
        )
    return model


def _renamed(model: EbmModel, columns: list[str]) -> EbmModel:
    own = model.json.schema.names
    names = dict(zip(own, match_columns(own, columns), strict=True))
    if list(names.values()) == own:
        return model
    export = json.loads(model.json.text)
    for feature in export["ebm"]["features"]:
        feature["name"] = names[feature["name"]]
    for term in export["ebm"]["terms"]:
        term["term_features"] = [names[name] for name in term["term_features"]]
    return EbmModel(read_ebm_json(json.dumps(export)), model.live)


def _plain(value: object) -> object:
    return value.tolist() if isinstance(value, np.ndarray | np.generic | pd.Index) else str(value)
