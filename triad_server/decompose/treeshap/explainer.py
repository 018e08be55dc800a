"""The entry point, which checks the rows and shares them out between the two kernels."""

from collections.abc import Sequence

import numpy as np

from triad_server.decompose.treeshap.kernels import BY_POINTS, BY_ROWS, ROW_LANES
from triad_server.decompose.treeshap.layout import expected_value, lay_out
from triad_server.errors import InputError, ModelError
from triad_server.model.arrays import Floats
from triad_server.model.forest import Forest


class TreeShap:
    """The SHAP values of several forests over the same features. Threads may share one."""

    def __init__(self, forests: Sequence[Forest]) -> None:
        if len({forest.n_features for forest in forests}) != 1:
            raise ModelError("TreeSHAP needs one or more models with the same number of features")
        self.expected_values: Floats = np.array([expected_value(forest) for forest in forests])
        self._n_features = forests[0].n_features
        self._layout = lay_out(forests)
        self._rows = BY_ROWS.plan(self._layout, self._n_features)
        self._points = BY_POINTS.plan(self._layout, self._n_features)

    def contributions(self, rows: Floats) -> Floats:
        """Shape (rows, models, features). NaN in a row is a missing value."""
        rows = np.array(rows, dtype=np.float64, order="C")
        if rows.ndim != 2 or rows.shape[1] != self._n_features:
            raise InputError(f"expected rows of {self._n_features} values, not shape {rows.shape}")
        out = np.empty((len(rows), len(self.expected_values), self._n_features))
        left_over = len(rows) % ROW_LANES
        cut = len(rows) - (left_over if left_over < 16 else 0)
        if cut:
            BY_ROWS.run(self._layout, self._rows, rows[:cut], out[:cut])
        if cut < len(rows):
            BY_POINTS.run(self._layout, self._points, rows[cut:], out[cut:])
        return out

    def warm_up(self) -> None:
        """Compile both kernels, so that no later call has to."""
        self.contributions(np.zeros((ROW_LANES + 1, self._n_features)))
