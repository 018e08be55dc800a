"""Approximate mode: TreeSHAP values, with their variance over replicas, row by row."""

from collections.abc import Sequence

import numpy as np

from triad_server.method.attribution import Mode
from triad_server.method.shrinkage import Shrinkage, Tau2Method, estimate_tau2
from triad_server.model.arrays import Floats
from triad_server.model.forest import Forest
from triad_server.model.membership import Membership
from triad_server.model.schema import Schema
from triad_server.model.terms import TermData

# Bounds the row-by-model-by-feature scratch array.
_BLOCK_ROWS = 1024


class ApproximateAttribution:
    mode: Mode = "approximate"
    decay = 0.0

    def __init__(
        self,
        schema: Schema,
        served: Forest,
        replicas: Sequence[Forest],
        replica_texts: Sequence[str],
        replica_scales: Sequence[float],
    ) -> None:
        # An exact sidecar never pays for Numba's import.
        from triad_server.method.treeshap import TreeShap

        self._schema = schema
        self._kernel = TreeShap([served, *replicas])
        self.n_splits = sum(len(forest.feature) for forest in (served, *replicas))
        self.replica_texts = tuple(replica_texts)
        self.replica_scales = np.array(replica_scales, dtype=np.float64)
        self.intercept = float(self._kernel.expected_values[0])
        self.membership = Membership([[j] for j in range(len(schema))], len(schema))

    def warm_up(self) -> None:
        self._kernel.warm_up()

    def shap_values(self, rows: Floats) -> Floats:
        """Row by model by feature. The served model is the first."""
        return self._kernel.contributions(self._schema.for_lightgbm(rows))

    def contributions(self, rows: Floats) -> tuple[Floats, Floats]:
        f, v = np.empty(rows.shape), np.empty(rows.shape)
        for start in range(0, len(rows), _BLOCK_ROWS):
            block = slice(start, start + _BLOCK_ROWS)
            values = self.shap_values(rows[block])
            f[block], v[block] = values[:, 0], self._replicas_in(values).var(axis=1, ddof=1)
        return f, v

    def replica_contributions(self, rows: Floats) -> Floats | None:
        return self._replicas_in(self.shap_values(rows))

    def estimate_tau2(self, f: Floats, v: Floats, weights: Floats, method: Tau2Method) -> Floats:
        # Each reference row is a bin of its own.
        columns = zip(f.T, v.T, strict=True)
        return np.array([estimate_tau2(TermData(*each, weights), method) for each in columns])

    def shrinkage(self, tau2: Floats) -> list[Shrinkage]:
        return [Shrinkage(*each) for each in zip(self._schema.names, tau2.tolist(), strict=True)]

    def _replicas_in(self, values: Floats) -> Floats:
        return values[:, 1:] * self.replica_scales[:, None]
