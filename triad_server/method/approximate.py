"""Approximate mode: TreeSHAP values, with their variance over replicas, row by row."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from triad_server.errors import ModelError
from triad_server.method.attribution import Mode
from triad_server.method.replica_variance import variance_over
from triad_server.method.shrinkage import Shrinkage, Tau2Method, estimate_tau2
from triad_server.model.arrays import Floats
from triad_server.model.columns import ColumnReader
from triad_server.model.forest import Forest
from triad_server.model.membership import Membership
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.terms import TermData

# Bounds the row-by-model-by-column scratch array.
_BLOCK_ROWS = 1024


class FeatureShap:
    """The TreeSHAP values of several models, with the columns of each feature summed."""

    def __init__(self, models: Sequence[ScoringModel]) -> None:
        # An exact sidecar never pays for Numba's import.
        from triad_server.method.treeshap import TreeShap

        # A replica may prepare its columns in its own way, so the kernel reads those of them all.
        distinct = {column.signature: column for model in models for column in model.columns}
        place = {signature: at for at, signature in enumerate(distinct)}
        forests = []
        for model in models:
            if not isinstance(forest := model.predictor, Forest):
                raise ModelError("approximate mode is for trees; this model is always exact")
            moved = np.array([place[column.signature] for column in model.columns])
            forests.append(replace(forest, n_columns=len(place), column=moved[forest.column]))
        n_features = len(models[0].schema)
        self._reader = ColumnReader(list(distinct.values()), n_features)
        self._owners = Membership([[column.feature] for column in distinct.values()], n_features)
        self.kernel = TreeShap(forests)
        self.n_splits = sum(len(forest.column) for forest in forests)

    def of(self, rows: Floats) -> Floats:
        """Row by model by feature."""
        values = self.kernel.contributions(self._reader.read(rows))
        if self._owners.one_to_one:
            return values
        n_rows, n_models, n_columns = values.shape
        summed = self._owners.share_out(values.reshape(-1, n_columns), self._owners.equal_share)
        return summed.reshape(n_rows, n_models, self._owners.n_features)

    def of_first(self, rows: Floats) -> Floats:
        """The first model's values, as row by feature, in bounded scratch memory."""
        values = np.empty(rows.shape)
        for block in _blocks(rows):
            values[block] = self.of(rows[block])[:, 0]
        return values


class ApproximateAttribution:
    """`replica_scales` puts each replica's values on the served model's scale."""

    mode: Mode = "approximate"
    decay = 0.0

    def __init__(
        self, served: ScoringModel, replicas: Sequence[ScoringModel], replica_scales: Floats
    ) -> None:
        self._served = served
        self.replicas, self.replica_scales = tuple(replicas), replica_scales
        self.shap = FeatureShap([served, *replicas])
        self.n_splits = self.shap.n_splits
        self.intercept = float(self.shap.kernel.expected_values[0])
        n_features = len(served.schema)
        self.membership = Membership([[at] for at in range(n_features)], n_features)

    def warm_up(self) -> None:
        self.shap.kernel.warm_up()

    def contributions(self, rows: Floats) -> tuple[Floats, Floats]:
        f, v = np.empty(rows.shape), np.empty(rows.shape)
        for block in _blocks(rows):
            values = self.shap.of(rows[block])
            f[block], v[block] = values[:, 0], variance_over(self._replicas_in(values), axis=1)
        return f, v

    def served_contributions(self, rows: Floats) -> Floats:
        return self._served_alone.of_first(rows)

    def replica_contributions(self, rows: Floats) -> Floats | None:
        return self._replicas_in(self.shap.of(rows))

    def estimate_tau2(self, rows: Floats, weights: Floats, method: Tau2Method) -> Floats:
        f, v = self.contributions(rows)
        # Each reference row is a bin of its own.
        columns = zip(f.T, v.T, strict=True)
        return np.array([estimate_tau2(TermData(*each, weights), method) for each in columns])

    def shrinkage(self, tau2: Floats) -> list[Shrinkage]:
        names = self._served.schema.names
        return [Shrinkage(*each) for each in zip(names, tau2.tolist(), strict=True)]

    @cached_property
    def _served_alone(self) -> FeatureShap:
        return FeatureShap([self._served])

    def _replicas_in(self, values: Floats) -> Floats:
        return values[:, 1:] * self.replica_scales[:, None]


def _blocks(rows: Floats) -> list[slice]:
    return [slice(start, start + _BLOCK_ROWS) for start in range(0, len(rows), _BLOCK_ROWS)]
