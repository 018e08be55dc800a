"""An XGBoost model tied to its data: scored, and refitted, by XGBoost itself."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from importlib.metadata import packages_distributions
from typing import Any

import numpy as np
import pandas as pd
import xgboost

from triad_server.engine.provenance import NativeFile
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training
from triad_server.frameworks.xgboost.booster import XgboostModel, as_model_error
from triad_server.frameworks.xgboost.objectives import link_of
from triad_server.frameworks.xgboost.offset import had_other_weights, shows_offset
from triad_server.frameworks.xgboost.parameters import (
    monotone_directions,
    refuse_unknown,
    replica_parameters,
)
from triad_server.frameworks.xgboost.schema import Inputs
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.encoding import level_text
from triad_server.model.forest import largest_passing
from triad_server.model.link import Link
from triad_server.model.schema import Feature
from triad_server.model.scoring_model import ScoringModel

# Beyond this, XGBoost's float32 TreeSHAP loses too many digits to check ours against.
_MOST_FEATURES_ON_A_PATH = 12


class XgboostSource(Source):
    framework = "xgboost"
    absent_is_missing = True
    scored_by = "XGBoost's predict"

    def __init__(self, held: XgboostModel, inputs: Inputs) -> None:
        self.held, self.inputs = held, inputs
        self._given: Mapping[str, Any] = {}
        document, schema = held.document, inputs.schema
        self.model = ScoringModel(
            schema,
            tuple(_column(at, held.missing) for at in range(len(schema))),
            document.forest,
            Link(link_of(document.objective)),
            document.rounding,
        )
        is_classifier = isinstance(held.wrapper, xgboost.XGBClassifier)
        self.binary = is_classifier or document.objective.startswith("binary:")
        self.classes = [0, 1] if self.binary else None
        directions = zip(schema.names, monotone_directions(held), strict=False)
        self.monotone = [name for name, direction in directions if direction]

    @cached_property
    def packages(self) -> Sequence[str]:  # type: ignore[override]
        """It is published as both xgboost and xgboost-cpu."""
        return packages_distributions().get("xgboost", [])

    @cached_property
    def native(self) -> NativeFile:  # type: ignore[override]
        held = self.held
        return held.file or NativeFile("model.json", bytes(held.booster.save_raw("json")))

    @property
    def library_object(self) -> xgboost.Booster:
        return self.held.booster

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        if (wrapper := self.held.wrapper) is None:
            return self._predict(frame, output_margin=True)
        with as_model_error("score this data"):
            scores = wrapper.predict(
                self._typed(frame), output_margin=True, validate_features=False
            )
        return np.asarray(scores, dtype=np.float64)

    def library_contributions(self, frame: pd.DataFrame) -> Floats | None:
        """NaN for a level that a replica never saw, since XGBoost has no values for one."""
        forest = self.held.document.forest
        if min(len(forest.levels), forest.n_columns) > _MOST_FEATURES_ON_A_PATH:
            return None
        values = self._predict(frame, pred_contribs=True)[:, :-1]
        for name, codes in self._codes(frame).items():
            values[(codes < 0) & frame[name].notna()] = np.nan
        return values

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        levels = self.inputs.categories.get(feature.name)
        if levels is None:
            return feature.codes
        return [v if isinstance(v, str | int | float) else str(v) for v in levels.tolist()]

    def why_replicas(self) -> str | None:
        why = super().why_replicas()
        return why and f"{why}. For a model from a file, refitting needs params={{...}} or --params"

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        told = copy(self)
        told._given = params
        return told

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        # Sampling by gradient reweights the rows, so the first tree then shows nothing.
        if labels is None or "gradient_based" in f"{self.held.settings} {self._given}":
            return None
        if had_other_weights(self.held.document, labels.values, weights):
            return False  # They would set the model apart from its replicas as an offset does.
        return shows_offset(self.held.document, labels.values, weights) or None

    def refit(self, training: Training) -> list[Source]:
        held, document = self.held, self.held.document
        parameters = replica_parameters(held, training.bagging)
        labels, weights = training.labels.values, training.weights
        columns = self.model.reader.read(training.rows)

        def data_of(rows: Ints) -> xgboost.DMatrix:
            with as_model_error("train on this data"):
                return xgboost.DMatrix(
                    columns[rows],
                    labels[rows],
                    weight=None if weights is None else weights[rows],
                    feature_names=document.names or None,
                    feature_types=self._feature_types,
                    feature_weights=getattr(held.wrapper, "feature_weights", None),
                    enable_categorical=True,
                    nthread=1,
                )

        def fit_one(rows: Ints) -> Source:
            with as_model_error("train on this data"):
                booster = xgboost.train(parameters, data_of(rows), rounds)
            return XgboostSource(XgboostModel.of(booster, held.missing), self.inputs)

        refuse_unknown(parameters, training.bagging.params, data_of(np.arange(1)))
        rounds = max(1, len(document.trees) // int(parameters["num_parallel_tree"]))
        return training.fit_each(fit_one)

    @property
    def _feature_types(self) -> list[str]:
        return ["c" if is_one else "float" for is_one in self.held.document.is_categorical]

    def _predict(self, frame: pd.DataFrame, **what: Any) -> Floats:
        with as_model_error("score this data"):
            data = xgboost.DMatrix(
                self._typed(frame),
                missing=self.held.missing,
                feature_types=self._feature_types,
                enable_categorical=True,
                nthread=1,
            )
            values = self.library_object.predict(data, validate_features=False, **what)
        return np.asarray(values, dtype=np.float64)

    def _typed(self, frame: pd.DataFrame) -> pd.DataFrame | Floats:
        """Levels go in as they are where the model can look them up, and otherwise as codes."""
        saved, codes, columns = self.held.document.levels, self._codes(frame), dict[str, Any]()
        for at, name in enumerate(self.model.schema.names):
            if name not in codes:
                column: Any = frame[name].to_numpy(dtype=np.float64)
            elif saved and saved[at]:
                column = pd.Categorical.from_codes(codes[name], self.inputs.categories[name])
            else:
                column = np.where(codes[name] < 0, np.nan, codes[name])
            columns[f"f{at}"] = column
        return pd.DataFrame(columns) if saved else np.column_stack(list(columns.values()))

    def _codes(self, frame: pd.DataFrame) -> dict[str, Ints]:
        """For each pandas category, as pandas has them: -1 for a missing value or unseen level."""
        return {
            feature.name: pd.Index(feature.levels).get_indexer(
                pd.Index(frame[feature.name].map(level_text, na_action="ignore"), dtype=object)
            )
            for feature in self.model.schema.features
            if feature.name in self.inputs.categories
        }


def _column(at: int, missing: float) -> Column:
    """Every value that rounds to `missing` in float32 is missing, a category's code included."""
    if not math.isfinite(missing):
        return Column(at)
    rounded = np.array([missing], dtype=np.float32).astype(np.float64)
    below, high = (largest_passing(rounded, sign, "float32")[0] for sign in ("<", "<="))
    return Column.replacing(at, np.nextafter(below, np.inf), high, np.nan)
