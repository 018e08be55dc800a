"""An XGBoost model tied to its data: scored, and refitted, by XGBoost itself."""

import math
from collections.abc import Mapping, Sequence
from copy import copy
from importlib.metadata import packages_distributions
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import xgboost
from scipy.sparse import csr_matrix

from triad_server.engine.provenance import NativeFile
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training
from triad_server.frameworks.xgboost.booster import XgboostModel, as_model_error
from triad_server.frameworks.xgboost.objectives import link_of
from triad_server.frameworks.xgboost.offset import had_other_weights, shows_offset
from triad_server.frameworks.xgboost.parameters import (
    monotone_features,
    refuse_unknown,
    replica_parameters,
)
from triad_server.frameworks.xgboost.schema import Inputs
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.encoding import level_text
from triad_server.model.forest import largest_passing
from triad_server.model.link import Link
from triad_server.model.schema import Feature
from triad_server.model.scoring_model import ScoringModel

# With more features on a path, XGBoost's float32 TreeSHAP is too inexact to check TRIAD's against.
_MOST_FEATURES_ON_A_PATH = 12


class XgboostSource(Source):
    framework = "xgboost"
    absent_is_missing = True
    scored_by = "XGBoost's predict"

    def __init__(self, held: XgboostModel, inputs: Inputs) -> None:
        self.held, self.inputs = held, inputs
        self._given_parameters: Mapping[str, Any] = {}
        document, schema = held.document, inputs.schema
        self.model = ScoringModel(
            schema,
            tuple(_column(at, held.missing, inputs.is_sparse) for at in range(len(schema))),
            document.forest,
            Link(link_of(document.objective)),
            document.rounding,
        )
        is_classifier = isinstance(held.wrapper, xgboost.XGBClassifier)
        self.binary = is_classifier or document.objective.startswith("binary:")
        self.classes = [0, 1] if self.binary else None
        self.monotone = list(compress(schema.names, monotone_features(held)))

    @lazy
    def packages(self) -> Sequence[str]:
        """Name the installed distribution, which may be xgboost or xgboost-cpu."""
        return packages_distributions().get("xgboost", [])

    @lazy
    def native(self) -> NativeFile:
        held = self.held
        return held.file or NativeFile("model.json", bytes(held.booster.save_raw("json")))

    @property
    def library_object(self) -> xgboost.Booster:
        return self.held.booster

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self._predict(frame, getattr(self.held.wrapper, "predict", None), output_margin=True)

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        if self.held.document.objective == "binary:logitraw":
            return None  # Under this objective even predict_proba gives the raw score.
        if isinstance(wrapper := self.held.wrapper, xgboost.XGBClassifier):
            return self._predict(frame, wrapper.predict_proba)[:, 1]
        return self._predict(frame, getattr(wrapper, "predict", None))

    def library_contributions(self, frame: pd.DataFrame) -> Floats | None:
        """Get XGBoost's own TreeSHAP values, with NaN for a row whose level the model never saw."""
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
        if self.held.document.wrapper_parameters:
            return why
        return why and f"{why}. For a model from a file, refitting needs params={{...}} or --params"

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        with_params = copy(self)
        with_params._given_parameters = params
        return with_params

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        # Sampling by gradient reweights the rows, so the first tree cannot show an offset.
        if labels is None or "gradient_based" in f"{self.held.settings} {self._given_parameters}":
            return None
        if had_other_weights(self.held.document, labels.values, weights):
            return False  # Unknown weights would look like an offset beside the replicas.
        return shows_offset(self.held.document, labels.values, weights) or None

    def refit(self, training: Training) -> list[Source]:
        held, document = self.held, self.held.document
        parameters = replica_parameters(held, training.bagging)
        labels, weights = training.labels.values, training.weights
        columns = self.model.reader.read(training.rows)

        def data_of(rows: Ints) -> xgboost.DMatrix:
            return self._matrix(
                columns[rows],
                label=labels[rows],
                weight=None if weights is None else weights[rows],
                feature_names=document.names or None,
                feature_weights=getattr(held.wrapper, "feature_weights", None),
            )

        def fit_one(rows: Ints) -> Source:
            with as_model_error("train on this data"):
                booster = xgboost.train(parameters, data_of(rows), rounds)
            return XgboostSource(XgboostModel.of(booster, held.missing), self.inputs)

        with as_model_error("train on this data"):
            first_row = data_of(np.arange(1))
        refuse_unknown(parameters, training.bagging.params, first_row)
        rounds = max(1, len(document.trees) // int(parameters["num_parallel_tree"]))
        return training.fit_each(fit_one)

    def _predict(self, frame: pd.DataFrame, method: Any = None, **options: Any) -> Floats:
        """Call one of the wrapper's methods, or without one the booster's own predict."""
        with as_model_error("score this data"):
            data = self._library_input(frame)
            if method is None:
                method = self.held.booster.predict
                data = self._matrix(data, missing=self.held.missing)
            return np.asarray(method(data, validate_features=False, **options), dtype=np.float64)

    def _matrix(self, data: Any, **more: Any) -> xgboost.DMatrix:
        types = self.held.document.feature_types
        return xgboost.DMatrix(
            data, feature_types=types, enable_categorical=True, nthread=1, **more
        )

    def _library_input(self, frame: pd.DataFrame) -> Any:
        """Build XGBoost's input: levels where the model has saved them, and otherwise codes."""
        saved, codes, columns = self.held.document.levels, self._codes(frame), dict[str, Any]()
        for at, name in enumerate(self.model.schema.names):
            if name not in codes:
                column: Any = frame[name].to_numpy(dtype=np.float64)
            elif saved and saved[at]:
                column = pd.Categorical.from_codes(codes[name], self.inputs.categories[name])
            else:
                column = np.where(codes[name] < 0, np.nan, codes[name])
            columns[f"f{at}"] = column
        if saved:
            return pd.DataFrame(columns)
        array = np.column_stack(list(columns.values()))
        return csr_matrix(array) if self.inputs.is_sparse else array

    def _codes(self, frame: pd.DataFrame) -> dict[str, Ints]:
        """Encode each categorical column as pandas does, with -1 for missing or unseen."""
        return {
            feature.name: pd.Index(feature.levels).get_indexer(
                pd.Index(frame[feature.name].map(level_text, na_action="ignore"), dtype=object)
            )
            for feature in self.model.schema.features
            if feature.name in self.inputs.categories
        }


def _column(at: int, missing: float, is_sparse: bool) -> Column:
    """Make the column that turns into NaN each value, or category code, that XGBoost calls missing.

    Those are the values that round to `missing` in float32, and in a sparse matrix zero.
    """
    column = Column.replacing(at, 0.0, 0.0, np.nan) if is_sparse else Column(at)
    if not math.isfinite(missing):
        return column
    rounded = np.array([missing], dtype=np.float32).astype(np.float64)
    below, high = (largest_passing(rounded, sign, "float32")[0] for sign in ("<", "<="))
    return column.then(Column.replacing(at, np.nextafter(below, np.inf), high, np.nan))
