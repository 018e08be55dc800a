"""The compiled passes: one source, with its vector lanes across rows or across points.

Both kernels do the same operations in the same order for each row and point, so a row's result
is the same to the last bit whichever runs. They are not cached on disk, because Numba's cache
fails at import on a read-only file system.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import njit

from triad_server.decompose.treeshap.lanes import keep_if_at_most, multiply_add, slots
from triad_server.decompose.treeshap.layout import (
    ABOVE_ROOT,
    FIRST_SLOT,
    LEAF,
    NAN_LEFT,
    POINT_LANES,
    READINGS,
    ZERO_IS_MISSING,
    Layout,
)
from triad_server.model.arrays import Floats
from triad_server.model.forest import ZERO_BAND

ROW_LANES = 32

_inner = njit(
    error_model="numpy",
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
    forceinline=True,
    _nrt=False,
)


@_inner
def _read_rows(rows, first, count, row_lanes, columns):
    n_features = rows.shape[1]
    stride = n_features * row_lanes
    for row in range(count):
        for feature in range(n_features):
            value = rows[first + row, feature]
            nonzero = np.nan if -ZERO_BAND <= value <= ZERO_BAND else value
            at = feature * row_lanes + row
            columns[at] = value
            columns[at + NAN_LEFT * stride] = value if value == value else -np.inf
            columns[at + ZERO_IS_MISSING * stride] = nonzero
            columns[at + (ZERO_IS_MISSING + NAN_LEFT) * stride] = (
                nonzero if nonzero == nonzero else -np.inf
            )


@_inner
def _read_categories(tree, sets, words, count, row_lanes, columns):
    for index in range(tree.first_set, tree.first_set + tree.n_sets):
        members = sets[index]
        for row in range(count):
            value = columns[members.feature * row_lanes + row]
            is_member = 0
            if -1 < value < members.n_codes:
                code = np.intp(value)
                is_member = words[members.first_word + (code >> 5)] >> (code & 31) & 1
            columns[members.column * row_lanes + row] = 1.0 - is_member


@_inner
def _route(tree, splits, columns, passed, pull):
    for index in range(tree.n_splits):
        split, slot = splits[np.uintp(tree.first_split + index)], FIRST_SLOT + index
        arrived = passed[split.feature_branch]
        left = keep_if_at_most(arrived, columns[split.column], split.threshold)
        right = arrived - left
        passed[2 * slot] = left
        passed[2 * slot + 1] = right
        pull[2 * slot] = multiply_add(arrived, -split.left_share, left)
        pull[2 * slot + 1] = multiply_add(arrived, -split.right_share, right)


@_inner
def _sweep(tree, splits, point, weight, pull, blend, slope, nodes, totals):
    for index in range(tree.n_splits):
        split, slot = splits[np.uintp(tree.first_split + index)], FIRST_SLOT + index
        inverse = 1.0 / multiply_add(split.feature_share, 1.0 - point, point)
        blend[slot] = point * inverse
        slope[slot] = (weight * split.feature_share) * (inverse * inverse)
        parent = split.own_branch >> 1
        factor = multiply_add(blend[parent], pull[split.own_branch], split.own_share)
        nodes[slot] = nodes[parent] * factor
    for index in range(tree.n_splits - 1, -1, -1):
        split, slot = splits[np.uintp(tree.first_split + index)], FIRST_SLOT + index
        left = nodes[split.left_slot] + split.left_value
        right = nodes[split.right_slot] + split.right_value
        pulled = multiply_add(pull[2 * slot], left, pull[2 * slot + 1] * right)
        unpulled = multiply_add(split.left_share, left, split.right_share * right)
        feature = split.feature
        totals[feature] = multiply_add(nodes[slot] * slope[slot], pulled, totals[feature])
        nodes[slot] = multiply_add(blend[slot], pulled, unpulled)


def _kernel(row_lanes: int, point_lanes: int) -> Callable[..., None]:
    lanes = row_lanes * point_lanes

    @njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
    def explain(rows, out, scratch, at, model_starts, trees, splits, sets, words, points, weights):
        n_rows, n_models, n_features = out.shape
        columns = slots(scratch, at[0], row_lanes)
        passed = slots(scratch, at[1], row_lanes)
        pull = slots(scratch, at[2], row_lanes)
        blend = slots(scratch, at[3], point_lanes)
        slope = slots(scratch, at[4], point_lanes)
        nodes = slots(scratch, at[5], lanes)
        cells = slots(scratch, at[0], 1)
        sums = slots(scratch, at[6], 1)
        passed[2 * ABOVE_ROOT] = 1.0
        nodes[ABOVE_ROOT] = 1.0
        nodes[LEAF] = 0.0
        for first in range(0, n_rows, row_lanes):
            count = n_rows - first if n_rows - first < row_lanes else row_lanes
            _read_rows(rows, first, count, np.intp(row_lanes), cells)
            for model in range(n_models):
                for index in range(POINT_LANES * n_features * row_lanes):
                    sums[index] = 0.0
                for index in range(model_starts[model], model_starts[model + 1]):
                    tree = trees[index]
                    _read_categories(tree, sets, words, count, np.intp(row_lanes), cells)
                    _route(tree, splits, columns, passed, pull)
                    for step in range(0, tree.n_points, point_lanes):
                        point = slots(points, tree.first_point + step, point_lanes)[0]
                        weight = slots(weights, tree.first_point + step, point_lanes)[0]
                        totals = slots(
                            scratch, at[6] + step % POINT_LANES * n_features * lanes, lanes
                        )
                        _sweep(tree, splits, point, weight, pull, blend, slope, nodes, totals)
                for row in range(count):
                    for feature in range(n_features):
                        total = 0.0
                        for k in range(POINT_LANES):
                            total += sums[
                                (k // point_lanes * n_features + feature) * lanes
                                + k % point_lanes
                                + row
                            ]
                        out[first + row, model, feature] = total

    return explain


class Kernel:
    def __init__(self, row_lanes: int, point_lanes: int) -> None:
        self.row_lanes, self.point_lanes = row_lanes, point_lanes
        self.explain = _kernel(row_lanes, point_lanes)

    def plan(self, layout: Layout, n_features: int) -> Any:
        r, p = self.row_lanes, self.point_lanes
        n = FIRST_SLOT + layout.trees["n_splits"].max(initial=0)
        sizes = np.array(
            [
                (READINGS * n_features + layout.trees["n_sets"].max(initial=0)) * r,
                2 * n * r,
                2 * n * r,
                n * p,
                n * p,
                n * r * p,
                POINT_LANES * n_features * r,
            ]
        )
        return np.concatenate(([0], np.cumsum(-(-sizes // 8) * 8)))

    def run(self, layout: Layout, at: Any, rows: Floats, out: Floats) -> None:
        scratch = np.zeros(at[-1] + 8)
        self.explain(rows, out, scratch[-scratch.ctypes.data // 8 % 8 :], at, *layout)


BY_ROWS = Kernel(ROW_LANES, 1)
BY_POINTS = Kernel(1, POINT_LANES)
