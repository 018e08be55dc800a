"""HistGradientBoosting, which encodes its categorical features itself and moves them first."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from triad_server.errors import ModelError
from triad_server.frameworks.scikit_learn.blanks import BlankRoutingSource
from triad_server.frameworks.scikit_learn.private_api import histogram_categories, histogram_trees
from triad_server.model.columns import Column
from triad_server.model.encoding import level_text
from triad_server.model.forest import Forest
from triad_server.model.link import LinkKind
from triad_server.model.schema import Feature, Schema
from triad_server.model.trees import Tree, forest_of


class HistogramSource(BlankRoutingSource):
    ESTIMATORS = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")

    def __init__(self, estimator: Any, frame: pd.DataFrame) -> None:
        self._categories = _categories_of(estimator, frame)
        super().__init__(estimator, frame)

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        levels = self._levels(self.model.schema.positions[feature.name])
        return [v if isinstance(v, str | int | float) else level_text(v) for v in levels]

    def _counted_trees(self) -> list[Tree]:
        return histogram_trees(self.estimator)[0]

    def _levels(self, at: int) -> list[Any]:
        return [level for level in self._categories[at] if not pd.isna(level)]

    def _blank(self, at: int) -> float | None:
        """Choose what stands for a blank: None if training had None as a level, or else NaN."""
        return None if any(level is None for level in self._categories[at]) else np.nan

    def _feature(self, at: int, name: str) -> Feature:
        if at not in self._categories:
            return Feature(name)
        levels = self._levels(at)
        if len(self._categories[at]) > len(levels) + 1:
            raise ModelError(
                f"the model tells None from NaN in '{name}', and a caller has one way to say "
                "missing; give the column the category dtype, and train again"
            )
        return Feature.of_levels(name, list(map(level_text, levels)))

    def _columns(self, schema: Schema) -> tuple[Column, ...]:
        columns = []
        for at in self._categories:
            feature = schema.features[at]
            blank = len(feature.codes) if self._blank(at) is None else np.nan
            columns.append(Column.of_levels(at, feature, feature.codes, blank, unseen=np.nan))
        return *columns, *(Column(at) for at in range(len(schema)) if at not in self._categories)

    def _predictor(self) -> Forest:
        trees, base_score = histogram_trees(self.estimator)
        return forest_of(trees, self.estimator.n_features_in_, base_score, "<=", "float64")

    def _raw_scores(self, inputs: Any) -> Any:
        scores = super()._raw_scores(inputs)
        return np.log(scores) if self.model.link.kind is LinkKind.LOG else scores

    def _unfitted(self) -> Any:
        model = self.estimator
        return clone(model).set_params(
            max_iter=model.n_iter_, early_stopping=False, categorical_features=model.is_categorical_
        )

    def inputs_of(self, frame: pd.DataFrame) -> Any:
        frame = frame.copy()
        for at in self._categories:
            feature = self.model.schema.features[at]
            own = dict(zip(self.typed_levels(feature), self._levels(at), strict=True))
            own[None] = self._blank(at)
            values = [own.get(value, value) for value in frame[feature.name]]
            frame[feature.name] = pd.Series(values, frame.index, dtype=object)
        return super().inputs_of(frame)


def _categories_of(estimator: Any, frame: pd.DataFrame) -> dict[int, list[Any]]:
    """List each categorical feature's levels, followed by None and NaN if training had them."""
    if estimator.is_categorical_ is None:
        return {}
    lists = {}
    positions = np.flatnonzero(estimator.is_categorical_).tolist()
    for at, own in zip(positions, histogram_categories(estimator), strict=True):
        # In a column with a blank, pandas turns the user's interval (1, 2] into (1.0, 2.0].
        given = getattr(frame.dtypes.iloc[at], "categories", ())
        intervals = {level: level for level in given if isinstance(level, pd.Interval)}
        lists[at] = [
            v.item() if isinstance(v, np.number | np.bool_) else intervals.get(v, v) for v in own
        ]
    return lists
