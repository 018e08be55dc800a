"""A LightGBM model tied to its data: scored, and refitted, by LightGBM itself."""

from collections.abc import Collection, Sequence
from typing import Any

import lightgbm
import numpy as np
import pandas as pd
import pyarrow as pa

from triad_server.engine.provenance import NativeFile
from triad_server.frameworks.lightgbm.booster import LIGHTGBM_ERRORS, LightGbmModel, Recipe
from triad_server.frameworks.lightgbm.offset import started_from_offset
from triad_server.frameworks.lightgbm.parameters import read_parameters
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.refusals import cannot_refit
from triad_server.frameworks.training import Labels, Training
from triad_server.model.arrays import Floats
from triad_server.model.link import LinkKind
from triad_server.model.schema import Feature, Schema

# Replicas do not take these parameters, which describe the original run's files, machines, columns
# and early stopping.
_NOT_CARRIED = {
    "categorical_feature", "data", "device_type", "early_stopping_min_delta",
    "early_stopping_round", "forcedbins_filename", "forcedsplits_filename", "group_column",
    "header", "ignore_column", "label_column", "machine_list_filename", "machines", "metric",
    "num_iterations", "num_machines", "parser_config_file", "tree_learner", "valid",
    "weight_column",
}  # fmt: skip


class LightGbmSource(Source):
    framework = "lightgbm"
    packages = ("lightgbm",)
    scored_by = "lightgbm.Booster.predict"

    def __init__(self, held: LightGbmModel, schema: Schema) -> None:
        self._held, self.text = held, held.text
        self.model = self.text.scoring_model(schema)
        self.native = NativeFile("model.txt", self.text.text.encode())
        self.binary = self.text.objective == "binary"
        self.classes = getattr(held.wrapper, "classes_", np.empty(0)).tolist()
        directions = self.text.parameters.get("monotone_constraints", "").split(",")
        self.monotone = [
            name for name, d in zip(schema.names, directions, strict=False) if d in ("1", "-1")
        ]
        # Features that truncate were given to LightGBM as codes, and have no list of levels.
        listed = [f.name for f in schema.features if f.categorical and not f.truncates]
        self._pandas_levels = dict(zip(listed, self.text.pandas_levels, strict=True))

    @property
    def library_object(self) -> lightgbm.Booster:
        return self._held.booster

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self._predict(frame, raw_score=True)

    def library_predictions(self, frame: pd.DataFrame) -> Floats:
        return self._predict(frame)

    def library_contributions(self, frame: pd.DataFrame) -> Floats:
        """Compute LightGBM's TreeSHAP, with NaN for a row whose values do not sum to its score.

        LightGBM loses that precision on very deep trees.
        """
        values = self._predict(frame, pred_contrib=True)
        error = np.abs(values.sum(axis=1) - self.library_scores(frame))
        sound = error <= 1e-11 * (1 + np.abs(values).sum(axis=1))
        return np.where(sound[:, None], values[:, :-1], np.nan)

    def scores_as_typed(self, data: Any) -> Floats | None:
        dtypes = data.dtypes if isinstance(data, pd.DataFrame) else ()
        names = zip(self.model.schema.names, dtypes, strict=False)
        if [name for name, dtype in names if dtype == "category"] != list(self._pandas_levels):
            return None  # LightGBM finds a level's code only in a pandas category.
        is_arrow = not isinstance(data, pd.DataFrame | np.ndarray)
        if is_arrow and not all(map(_is_safe_in_arrow, pa.table(data).schema.types)):
            return None
        try:
            return np.asarray(self.library_object.predict(data, raw_score=True, num_threads=1))
        except LIGHTGBM_ERRORS:
            return None

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        weights = None if labels is None else self._with_class_weights(labels, weights)
        return started_from_offset(self.text, labels, weights)

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        return self._pandas_levels.get(feature.name, feature.codes)

    def never_saw_missing(self) -> Collection[int]:
        if self.text.parameters.get("use_missing") != "1":
            return ()
        return self.model.scored_features - self.text.features_with_missing_rule

    def refit(self, training: Training) -> list[Source]:
        text, schema = self.text, self.model.schema
        given = read_parameters(training.bagging.params)
        if text.link.kind is LinkKind.UNKNOWN:
            raise cannot_refit("the model has a custom or ranking objective")
        if not (text.parameters or training.bagging.params):
            raise cannot_refit("the model has no saved parameters", "them, by params= or --params")
        saved: dict[str, Any] = {"objective": text.objective} | LightGbmModel(text).booster.params
        recipe = Recipe(
            inputs=self.model.reader.read(training.rows),
            labels=training.labels.values,
            weights=self._with_class_weights(training.labels, training.weights),
            names=text.feature_names,
            categorical=[
                at
                for at, feature in enumerate(schema.features)
                if feature.categorical and not text.feature_infos[at].startswith("[")
            ],
            pandas_levels=text.pandas_levels,
            parameters={name: saved[name] for name in saved if name not in _NOT_CARRIED}
            | given.for_training,
        )
        rounds = given.rounds or len(text.forest.roots)
        return training.fit_each(lambda rows: LightGbmSource(recipe.model_on(rows, rounds), schema))

    def _with_class_weights(self, labels: Labels, weights: Floats | None) -> Floats | None:
        wrapper = self._held.wrapper
        if getattr(wrapper, "class_weight", None) is None or not self.classes:
            return weights
        from sklearn.utils.class_weight import compute_sample_weight

        classes = wrapper.classes_[labels.values.astype(int)]
        by_class: Floats = compute_sample_weight(wrapper.class_weight, classes)
        return by_class if weights is None else by_class * weights

    def _predict(self, frame: pd.DataFrame, **what: Any) -> Floats:
        # LightGBM matches columns by position, and refuses some of the names that users have.
        typed = {
            f"f{at}": pd.Categorical(column)
            if name in self._pandas_levels
            else column.to_numpy(float)
            for at, (name, column) in enumerate(frame.items())
        }
        renamed = pd.DataFrame(typed, copy=False)
        return np.asarray(self.library_object.predict(renamed, num_threads=1, **what))


def _is_safe_in_arrow(kind: pa.DataType) -> bool:
    """Tell whether LightGBM can read an Arrow type. It accepts float16, and then aborts."""
    return bool(pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64(), pa.bool_()))
