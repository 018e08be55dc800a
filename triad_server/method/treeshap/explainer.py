"""The entry point, which checks the rows and shares them out between the two kernels."""

import math
from collections.abc import Sequence

import numpy as np

from triad_server.errors import InputError, ModelError
from triad_server.method.treeshap.kernels import (
    ACROSS_POINTS,
    ACROSS_ROWS,
    COMPILED,
    ROW_LANES,
    Kernel,
)
from triad_server.method.treeshap.layout import POINT_LANES, TreeLayout, expected_value, lay_out
from triad_server.model.arrays import Floats
from triad_server.model.forest import Forest

# Scratch memory grows with the largest tree and the features. Past this, rows go one at a time.
MAX_BLOCK_SCRATCH_BYTES = 16 * 2**20


class TreeShap:
    """The SHAP values of several forests over the same features. Threads may share one."""

    def __init__(self, forests: Sequence[Forest]) -> None:
        if len({forest.n_columns for forest in forests}) != 1:
            raise ModelError("TreeSHAP needs one or more models with the same number of features")
        self.expected_values: Floats = np.array([expected_value(forest) for forest in forests])
        self._n_features = forests[0].n_columns
        layout = lay_out(forests)
        self.n_splits = len(layout.splits)
        self._one_by_one = Kernel(ACROSS_POINTS, layout, self._n_features)
        blocks = Kernel(ACROSS_ROWS, layout, self._n_features)
        self._in_blocks = (
            blocks if blocks.scratch_bytes <= MAX_BLOCK_SCRATCH_BYTES else self._one_by_one
        )
        self._rows_worth_a_block = _rows_worth_a_block(layout)

    def contributions(self, rows: Floats) -> Floats:
        """Compute the SHAP values, as row by model by feature. NaN is a missing value."""
        # A fresh copy always has the one array type that the kernels were compiled for.
        rows = np.array(rows, dtype=np.float64, order="C")
        if rows.ndim != 2 or rows.shape[1] != self._n_features:
            raise InputError(f"expected rows of {self._n_features} values, not shape {rows.shape}")
        out = np.empty((len(rows), len(self.expected_values), self._n_features))
        left_over = len(rows) % ROW_LANES
        cut = len(rows) - (left_over if left_over < self._rows_worth_a_block else 0)
        if cut:
            self._in_blocks.run(rows[:cut], out[:cut])
        if cut < len(rows):
            self._one_by_one.run(rows[cut:], out[cut:])
        return out

    def warm_up(self) -> None:
        """Load or compile both kernels, so that no later call has to."""
        for function in COMPILED.values():
            function.prepare()


def _rows_worth_a_block(layout: TreeLayout) -> int:
    """Estimate the fewest rows for which the kernel for batches beats taking them one at a time.

    The kernel for batches works on a block of ROW_LANES rows, and takes as long however few of them
    are real. It passes over a tree once for each quadrature point, whereas the kernel for a single
    row passes once for each vector of points. The constants were measured with AVX2 and AVX-512,
    and err towards one row at a time.
    """
    n_points, n_splits = layout.trees["n_points"], layout.trees["n_splits"]
    block_passes = int((n_splits * n_points).sum())
    single_passes = int((n_splits * -(-n_points // POINT_LANES)).sum())
    return 6 + math.ceil(2 * block_passes / max(single_passes, 1))
