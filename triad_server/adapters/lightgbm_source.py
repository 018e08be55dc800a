"""A LightGBM model and its replicas, as terms or as trees."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import lightgbm
import numpy as np
import pandas as pd

from triad_server.adapters import check_rows
from triad_server.adapters.source import check_replica_scores
from triad_server.engine.prepared import CheckRows
from triad_server.errors import ModelError
from triad_server.method.approximate import ApproximateAttribution
from triad_server.method.attribution import Attribution, Mode
from triad_server.method.exact import ExactAttribution
from triad_server.method.replica_variance import replica_tables
from triad_server.model.arrays import Floats
from triad_server.model.forest import Forest
from triad_server.model.grid import points_of, slots_of
from triad_server.model.schema import Feature, Schema
from triad_server.model.scorer import Scorer
from triad_server.model.terms import Axis, TermData, mean_of
from triad_server.scoring.lightgbm_scorer import LightGbmScorer
from triad_server.scoring.lightgbm_text import LightGbmText

_CONTRIBUTION_ROWS = 32
_COMPARED_ROWS = 2000
_PLAIN_VALUE = re.compile(r"[-+.,\w\[\]]+", re.ASCII)


@dataclass(frozen=True, eq=False)
class LightGbmModel:
    """Checked model text, with the user's own objects where it came from them."""

    text: LightGbmText
    live: lightgbm.Booster | None = None
    wrapper: Any = None

    @cached_property
    def booster(self) -> lightgbm.Booster:
        """The model in LightGBM's Python package, which sees only text that was checked."""
        if self.live is not None:
            return self.live
        plain = {k: v for k, v in self.text.parameters.items() if _PLAIN_VALUE.fullmatch(v)}
        lines = "".join(f"[{name}: {value}]\n" for name, value in plain.items())
        parameters = f"\nparameters:\n{lines}\nend of parameters\n" if plain else ""
        levels = f"\npandas_categorical:{json.dumps(self.text.pandas_levels)}\n"
        try:
            return lightgbm.Booster(model_str=self.text.scoring_text + parameters + levels)
        except (lightgbm.basic.LightGBMError, ValueError):
            raise ModelError(
                "the LightGBM model text is damaged: a parameter is malformed"
            ) from None


class LightGbmSource:
    def __init__(
        self, model: LightGbmModel, replicas: Sequence[LightGbmModel], schema: Schema
    ) -> None:
        self._model, self._replicas = model, replicas
        self._forest = model.text.forest
        self.schema = schema
        self.scorer: Scorer = LightGbmScorer(model.text, schema)
        self.link = model.text.link
        self.native_model = model.text.text
        directions = model.text.parameters.get("monotone_constraints", "").split(",")
        self.monotone = [
            n for n, d in zip(schema.names, directions, strict=False) if d in ("1", "-1")
        ]
        for number, replica in enumerate(replicas, start=1):
            _require_same_inputs(model.text, replica.text, number)
        # A random forest's raw score grows with its number of trees.
        self._scales = [replica.text.link.scale / self.link.scale for replica in replicas]

    def attribution(
        self, rows: Floats, weights: Floats, mode: Mode | None, decay: float
    ) -> Attribution:
        sample = rows[:: max(1, len(rows) // _COMPARED_ROWS)]
        scorers = [LightGbmScorer(replica.text, self.schema) for replica in self._replicas]
        check_replica_scores(
            self.scorer.raw_scores(sample), [s.raw_scores(sample) for s in scorers]
        )
        if self._forest.is_additive and mode != "approximate":
            return self._exact(rows, weights, decay)
        if mode == "exact":
            raise ModelError("exact mode needs an additive model, and some trees use two features")
        forests = [replica.text.forest for replica in self._replicas]
        texts = [replica.text.scoring_text for replica in self._replicas]
        return ApproximateAttribution(self.schema, self._forest, forests, texts, self._scales)

    def check_rows(self, mode: Mode) -> CheckRows:
        lists = iter(self._model.text.pandas_levels)
        levels = {
            f.name: next(lists) for f in self.schema.features if f.categorical and not f.truncates
        }
        candidates = [
            check_rows.level_candidates(levels.get(feature.name, feature.codes))
            if feature.categorical
            else check_rows.numeric_candidates(self._forest.edges(at))
            for at, feature in enumerate(self.schema.features)
        ]
        columns = check_rows.make_columns(candidates, check_rows.ROWS[mode])
        frame = pd.DataFrame(
            {
                f"f{at}": pd.Categorical(column) if name in levels else np.array(column, np.float64)
                for at, (name, column) in enumerate(zip(self.schema.names, columns, strict=True))
            }
        )
        contributions = None
        if mode == "approximate":
            head = frame.head(_CONTRIBUTION_ROWS)
            models = (self._model, *self._replicas)
            contributions = np.stack([_pred_contrib(m.booster, head) for m in models], axis=1)
        return CheckRows(
            values=list(zip(*columns, strict=True)),
            raw_scores=np.asarray(
                self._model.booster.predict(frame, raw_score=True, num_threads=1)
            ),
            scored_by="lightgbm.Booster.predict",
            contributions=contributions,
        )

    def _exact(self, rows: Floats, weights: Floats, decay: float) -> ExactAttribution:
        inputs = self.schema.for_lightgbm(rows)
        forests = [replica.text.forest for replica in self._replicas]
        shap_values = {
            at: _shap_values(f, inputs) for at, f in enumerate(forests) if not f.is_additive
        }
        intercept, terms = self._forest.constant, []
        for at, feature in enumerate(self.schema.features):
            axis, scores = _shape_function(self._forest, at, feature)
            values = rows[:, at].copy()
            cells = slots_of(axis.keys, values)
            mass = np.bincount(cells, weights, axis.size).astype(np.float64)
            of_replicas = (
                scale
                * (shap_values[k][:, at] if k in shap_values else _term(f, at, feature, values))
                for k, (f, scale) in enumerate(zip(forests, self._scales, strict=True))
            )
            tables = replica_tables(of_replicas, cells, weights, (axis.size,))
            mean = mean_of(scores, mass)
            intercept += mean
            terms.append(TermData(scores - mean, tables.var(axis=0, ddof=1), mass, (axis,), tables))
        return ExactAttribution(self.schema, intercept, terms, decay)


def _shape_function(forest: Forest, at: int, feature: Feature) -> tuple[Axis, Floats]:
    axis = Axis(feature) if feature.categorical else Axis(feature, forest.edges(at))
    points = points_of(axis.keys)
    if feature.categorical:
        points[-1] = np.nan  # As LightGBM is given an unseen level.
    return axis, forest.shape_function(at, points)


def _term(forest: Forest, at: int, feature: Feature, values: Floats) -> Floats:
    axis, scores = _shape_function(forest, at, feature)
    return scores[slots_of(axis.keys, values)]


def _shap_values(forest: Forest, inputs: Floats) -> Floats:
    """A replica with interactions has no term of its own, so its TreeSHAP values stand in."""
    from triad_server.method.treeshap import TreeShap

    return TreeShap([forest]).contributions(inputs)[:, 0]


def _pred_contrib(booster: lightgbm.Booster, frame: pd.DataFrame) -> Floats:
    """NaN where LightGBM's values miss its own score, as they do on very long paths."""
    values = np.asarray(booster.predict(frame, pred_contrib=True, num_threads=1))
    scores = np.asarray(booster.predict(frame, raw_score=True, num_threads=1))
    sound = np.abs(values.sum(axis=1) - scores) <= 1e-11 * (1 + np.abs(values).sum(axis=1))
    return np.where(sound[:, None], values[:, :-1], np.nan)


def _require_same_inputs(model: LightGbmText, replica: LightGbmText, number: int) -> None:
    def kinds(text: LightGbmText) -> set[tuple[int, bool]]:
        return {
            (at, info[0] == "[") for at, info in enumerate(text.feature_infos) if info != "none"
        }

    if replica.feature_names != model.feature_names:
        problem = "other features, or another order of them,"
    elif replica.pandas_levels != model.pandas_levels:
        problem = "other category levels"
    elif kinds(replica) & {(at, not numeric) for at, numeric in kinds(model)}:
        problem = "other categorical features"
    elif replica.link.kind != model.link.kind:
        problem = "another link"
    else:
        return
    raise ModelError(f"replica {number} has {problem} than the model")
