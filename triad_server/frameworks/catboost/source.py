"""A CatBoost model tied to its data: scored, and refitted, by CatBoost itself."""

import re
from collections.abc import Collection
from typing import Any

import catboost
import numpy as np
import pandas as pd

from triad_server.engine.provenance import NativeFile
from triad_server.frameworks.catboost.combinations import combinations_of
from triad_server.frameworks.catboost.export import CatBoostJson, read_export
from triad_server.frameworks.catboost.files import (
    ONE_THREAD_NO_OUTPUT,
    catboost_errors,
    json_of,
    loaded,
    saved,
)
from triad_server.frameworks.catboost.levels import TrainingLevels
from triad_server.frameworks.catboost.offset import shows_offset
from triad_server.frameworks.catboost.trees import read_forest
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.refusals import cannot_refit
from triad_server.frameworks.training import Labels, Training
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.forest import Forest
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel

_LOSSES = {
    LinkKind.LOGIT: ("Logloss", "CrossEntropy", "Focal"),
    LinkKind.LOG: ("Poisson", "Tweedie", "LogLinQuantile"),
    LinkKind.IDENTITY: (
        "RMSE", "RMSPE", "MAE", "MAPE", "Quantile", "Expectile", "Huber", "Lq", "LogCosh",
    ),
}  # fmt: skip
_LINKS = {loss: kind for kind, losses in _LOSSES.items() for loss in losses}

# Parameters that replicas do not take, since they describe the original run (its labels, metrics,
# files and early stopping) and not the model. Automatic class weights and posterior sampling are
# left out too: CatBoost has already resolved them into other parameters.
_NOT_FOR_REPLICAS = {
    "auto_class_weights", "best_model_min_trees", "class_names", "classes_count", "custom_metric",
    "eval_fraction", "eval_metric", "input_borders", "od_pval", "od_type", "od_wait",
    "pool_metainfo_options", "posterior_sampling", "target_border", "use_best_model",
}  # fmt: skip


class CatBoostSource(Source):
    framework = "catboost"
    packages = ("catboost",)
    scored_by = "catboost.CatBoost.predict"

    def __init__(
        self,
        library_model: catboost.CatBoost,
        export: CatBoostJson,
        schema: Schema,
        levels: TrainingLevels,
    ) -> None:
        self._library_model, self._export, self._levels = library_model, export, levels
        combinations = combinations_of(export, levels)
        self.model = ScoringModel(
            schema,
            (*map(Column, range(len(schema))), *(each.column for each in combinations)),
            read_forest(export, levels.keys, combinations),
            Link(_LINKS.get(export.loss, LinkKind.UNKNOWN)),
        )
        self.binary = export.loss in ("Logloss", "Focal")
        classes = export.info("class_params", "class_names")
        if isinstance(classes, list) and [np.isscalar(c) for c in classes] == [True, True]:
            self.classes = classes
        self.monotone = [schema.names[at] for at in self._directions()]

    @property
    def library_object(self) -> catboost.CatBoost:
        return self._library_model

    @lazy
    def native(self) -> NativeFile:
        return NativeFile("model.cbm", saved(self._library_model, "cbm"))

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        if self._export.bias or self._export.scale != 1:
            return False  # The model holds its own starting score, so none is missing.
        return shows_offset(self._export) or None

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self._predict(frame, prediction_type="RawFormulaVal")

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        if self.model.link.kind is LinkKind.LOGIT:
            return self._predict(frame, prediction_type="Probability")[:, 1]
        # Only a CatBoostRegressor applies its loss's link, and it leaves out LogLinQuantile's.
        is_regressor = isinstance(self._library_model, catboost.CatBoostRegressor)
        applies_link = is_regressor and self._export.loss != "LogLinQuantile"
        return self._predict(frame) if applies_link else None

    def library_contributions(self, frame: pd.DataFrame) -> Floats | None:
        """Get CatBoost's own ShapValues, or None where they cannot serve as a check.

        CatBoost refuses to compute them for a scaled model. And if a leaf that no training row
        reached has a value, as under a monotone constraint, CatBoost adds the explained rows to the
        covers, so one row's values depend on the other rows. Where a combination tests a number or
        a one-hot level, CatBoost gives that feature no share.
        """
        export, forest, model = self._export, self.model.predictor, self._library_model
        assert isinstance(forest, Forest)
        if export.scale != 1 or forest.leaf_value[forest.leaf_cover == 0].any():
            return None
        if any(statistic.tests for statistic in export.features_info.ctrs):
            return None
        if export.trees:
            # ShapValues is wrong for a node with one leaf and one split below it, unless the model
            # was loaded from JSON, which gives each leaf a node of its own.
            if not export.loads_exactly:
                return None
            model = loaded(export.model_copy(update={"model_info": {}}).for_catboost())
        with catboost_errors("compute its ShapValues"):
            values = model.get_feature_importance(
                self._pool(frame), type="ShapValues", shap_mode="NoPreCalc", thread_count=1
            )
        return np.asarray(values[:, :-1])

    def never_saw_missing(self) -> Collection[int]:
        features = self._export.features_info.float_features
        return {feature.flat_feature_index for feature in features if not feature.has_nans}

    def refit(self, training: Training) -> list[Source]:
        parameters = self._parameters() | dict(training.bagging.params) | ONE_THREAD_NO_OUTPUT
        if not any(each.is_combination for each in self._export.features_info.ctrs):
            # A model can be free of combinations by chance, and its replicas must be so too.
            parameters["max_ctr_complexity"] = 1
        frame, labels = training.frame(), training.labels.values

        def fit_one(rows: Ints) -> Source:
            weights = None if training.weights is None else training.weights[rows]
            if self._export.features_info.ctrs:
                # A row's target statistic comes from the labels of other rows, so a copy of the
                # row would leak its label. Copies therefore go in as one row with their weight.
                applicants = 2 * training.copy_groups[rows] + (labels[rows] > 0)
                _, first, which = np.unique(applicants, return_index=True, return_inverse=True)
                rows, weights = rows[first], np.bincount(which, weights).astype(np.float64)
            with catboost_errors("fit a replica"):
                pool = self._pool(frame.iloc[rows], label=labels[rows], weight=weights)
                replica = catboost.CatBoost(parameters).fit(pool)
            scale, bias = replica.get_scale_and_bias()
            replica.set_scale_and_bias(scale * abs(self._export.scale), bias)
            export = read_export(json_of(replica))
            return CatBoostSource(replica, export, self.model.schema, self._levels)

        return training.fit_each(fit_one)

    def _parameters(self) -> dict[str, Any]:
        """Get the parameters as CatBoost resolved them, since its defaults vary with the data."""
        export = self._export
        if self.model.link.kind is LinkKind.UNKNOWN or export.info("params", "task_type") != "CPU":
            raise cannot_refit(
                "the model has a custom, ranking or survival loss, was trained on a GPU, or has no "
                "saved parameters"
            )
        with catboost_errors("read the model's parameters"):
            # Old versions saved no output_options. get_all_params needs some, but no replica does.
            copy = self._library_model.copy()
            copy.get_metadata()["output_options"] = "{}"
            resolved = copy.get_all_params()
        carried = {name: value for name, value in resolved.items() if name not in _NOT_FOR_REPLICAS}
        if "monotone_constraints" in carried:
            carried["monotone_constraints"] = self._directions()
        if texts := carried.get("per_float_feature_quantization"):
            # CatBoost writes an option here that it refuses to read.
            carried["per_float_feature_quantization"] = [re.sub(r"dev_\w+=,", "", t) for t in texts]
        return carried | {"iterations": export.n_trees}

    def _directions(self) -> dict[int, Any]:
        """Map each monotone feature's position to its direction.

        The saved constraints number the numeric features alone.
        """
        saved = self._export.info("params", "tree_learner_options", "monotone_constraints")
        return {
            feature.flat_feature_index: direction
            for feature in self._export.features_info.float_features
            if isinstance(saved, dict) and (direction := saved.get(str(feature.feature_index)))
        }

    def _predict(self, frame: pd.DataFrame, **what: str) -> Floats:
        with catboost_errors("score the data"):
            pool = self._pool(frame)
            return np.asarray(self._library_model.predict(pool, thread_count=1, **what))

    def _pool(self, frame: pd.DataFrame, **targets: Floats | None) -> catboost.Pool:
        categories = self._export.features_info.categorical_features
        return catboost.Pool(
            frame,
            cat_features=[feature.flat_feature_index for feature in categories],
            feature_names=self._library_model.feature_names_,
            thread_count=1,
            **targets,
        )
