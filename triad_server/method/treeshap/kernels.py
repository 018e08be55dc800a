"""The compiled passes of TreeSHAP. The package's docstring derives them and names their terms.

One source is compiled into two kernels. A SIMD vector holds several numbers, its lanes, that the
processor works on at once. In the kernel for batches, each lane is a row. In the kernel for a
single row, each lane is a quadrature point.

Both kernels do the same operations in the same order for each row and point, so a row's result is
the same to the last bit whichever kernel runs.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from triad_server.method.compiling import CompiledFunction, inlined
from triad_server.method.treeshap.lanes import (
    Slots,
    keep_if_at_most,
    multiply_add,
    prefetch,
    slots,
)
from triad_server.method.treeshap.layout import (
    ABOVE_ROOT,
    COPIES,
    FIRST_SLOT,
    LEAF,
    NAN_LEFT,
    POINT_LANES,
    ZERO_IS_MISSING,
    Records,
    TreeLayout,
    Words,
    empty_layout,
)
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.forest import ZERO_BAND

ROW_LANES = 32

_FLOATS_IN_A_CACHE_LINE = 8


@inlined
def _read_rows(rows: Floats, row_lanes: int, cells: Slots) -> None:
    """Copy each value into its feature's four columns, one for each rule for missing values.

    A split goes left when its column is at most its threshold. So a missing value is stored as NaN
    where it must go right, and as minus infinity where it must go left.
    """
    n_rows, n_features = rows.shape
    copy_size = n_features * row_lanes
    for row in range(n_rows):
        for feature in range(n_features):
            value = rows[row, feature]
            is_nan, is_zero = value != value, -ZERO_BAND <= value <= ZERO_BAND
            cell = feature * row_lanes + row
            cells[cell] = value
            cells[cell + NAN_LEFT * copy_size] = -np.inf if is_nan else value
            cell += ZERO_IS_MISSING * copy_size
            cells[cell] = np.nan if is_zero else value
            cells[cell + NAN_LEFT * copy_size] = -np.inf if is_nan | is_zero else value


@inlined
def _read_categories(
    sets: Records, words: Words, n_rows: int, row_lanes: int, cells: Slots
) -> None:
    """Fill each categorical split's column: 0 if the row's level is in its set, else 1."""
    for index in range(len(sets)):
        members = sets[index]
        for row in range(n_rows):
            value = cells[members["feature"] * row_lanes + row]
            is_member = members["has_nan"] if value != value else 0
            if -1 < value < members["n_codes"]:
                code = int(value)
                is_member = words[members["first_word"] + (code >> 5)] >> (code & 31) & 1
            cells[members["column"] * row_lanes + row] = 1.0 - is_member


@inlined
def _route(split: Any, slot: int, columns: Slots, passed: Slots, pull: Slots) -> None:
    """Fill in each branch's `pull`, and `passed`.

    `passed` is 1 if the row takes this branch and every branch above it on the same feature.
    """
    arrived = passed[split["feature_branch"]]
    left = keep_if_at_most(arrived, columns[split["column"]], split["threshold"])
    right = arrived - left
    left_pull = multiply_add(arrived, -split["left_share"], left)
    right_pull = multiply_add(arrived, -split["right_share"], right)
    passed[2 * slot], passed[2 * slot + 1] = left, right
    pull[2 * slot], pull[2 * slot + 1] = left_pull, right_pull


@inlined
def _step_down(
    split: Any,
    slot: int,
    point: Any,
    weight: Any,
    pull: Slots,
    blend: Slots,
    slope: Slots,
    reach: Slots,
) -> None:
    """Compute a split's `reach` and `blend` at some quadrature points, from its parent's.

    `slope` is d(blend)/dt, times the point's weight.
    """
    share, branch = split["feature_share"], split["own_branch"]
    factor = multiply_add(blend[branch >> 1], pull[branch], split["own_share"])
    reach[slot] = reach[branch >> 1] * factor
    inverse = 1.0 / multiply_add(share, 1.0 - point, point)
    blend[slot] = point * inverse
    slope[slot] = (weight * share) * (inverse * inverse)


@inlined
def _step_up(
    split: Any,
    slot: int,
    pull: Slots,
    blend: Slots,
    slope: Slots,
    nodes: Slots,
    credit: Slots,
    at: int,
) -> None:
    """Add a split's part of the integral to `credit[at]`, after the steps of its children.

    `nodes` comes in holding the split's reach, and leaves holding its mean. Using one array for
    both keeps more of the work in the processor's cache.
    """
    left = nodes[split["left_slot"]] + split["left_value"]
    right = nodes[split["right_slot"]] + split["right_value"]
    by_pull = multiply_add(pull[2 * slot], left, pull[2 * slot + 1] * right)
    by_share = multiply_add(split["left_share"], left, split["right_share"] * right)
    credit[at] = multiply_add(nodes[slot] * slope[slot], by_pull, credit[at])
    nodes[slot] = multiply_add(blend[slot], by_pull, by_share)


@inlined
def _collect(credit: Slots, row_lanes: int, point_lanes: int, out: Floats) -> None:
    """Sum the credit over the points, in one fixed order, and clear it for the next model."""
    n_rows, n_features = out.shape
    lanes = row_lanes * point_lanes
    for feature in range(n_features):
        for row in range(n_rows):
            total = 0.0
            for group in range(POINT_LANES // point_lanes):
                for point in range(point_lanes):
                    cell = (group * n_features + feature) * lanes + point * row_lanes + row
                    total += credit[cell]
                    credit[cell] = 0.0
            out[row, feature] = total


def _integrator(row_lanes: int, point_lanes: int, spacing: int) -> Callable[..., None]:
    """Make the function that runs both passes over one tree, `point_lanes` points at a time.

    The credit array is laid out for the kernel's full vectors. A function that works on half
    vectors needs a `spacing` of 2, to find each feature's credit at the same address.
    """
    lanes = row_lanes * point_lanes

    def integrate(
        tree: Any,
        splits: Records,
        layout: TreeLayout,
        n_features: int,
        scratch: Floats,
        starts: Ints,
    ) -> None:
        columns = slots(scratch, starts[0], row_lanes)
        passed = slots(scratch, starts[1], row_lanes)
        pull = slots(scratch, starts[2], row_lanes)
        blend = slots(scratch, starts[3], point_lanes)
        slope = slots(scratch, starts[4], point_lanes)
        nodes = slots(scratch, starts[5], lanes)
        passed[2 * ABOVE_ROOT] = nodes[ABOVE_ROOT] = 1.0
        nodes[LEAF] = 0.0
        # A block of rows is routed once for all points. A single row is routed in the pass down.
        if row_lanes > 1:
            for index in range(len(splits)):
                _route(splits[index], FIRST_SLOT + index, columns, passed, pull)
        for step in range(0, tree["n_points"], point_lanes):
            point = slots(layout.points, tree["first_point"] + step, point_lanes)[0]
            weight = slots(layout.weights, tree["first_point"] + step, point_lanes)[0]
            credit = slots(scratch, starts[6] + step % POINT_LANES * n_features * row_lanes, lanes)
            for index in range(len(splits)):
                split, slot = splits[index], FIRST_SLOT + index
                if row_lanes == 1:
                    # Memory is slower than the arithmetic, so start to load the next tree.
                    prefetch(splits, index + len(splits))
                    _route(split, slot, columns, passed, pull)
                _step_down(split, slot, point, weight, pull, blend, slope, nodes)
            for index in range(len(splits) - 1, -1, -1):
                split, slot = splits[np.uintp(index)], FIRST_SLOT + index
                _step_up(split, slot, pull, blend, slope, nodes, credit, spacing * split["feature"])

    # Numba names machine code after its function, so each variant needs a name of its own.
    integrate.__qualname__ = f"integrate_{row_lanes}_by_{point_lanes}"
    return inlined(integrate)


def _specialise(row_lanes: int, point_lanes: int) -> CompiledFunction:
    integrate = _integrator(row_lanes, point_lanes, 1)
    # Half of a usual model's trees need so few points that half a vector holds them.
    few_points = point_lanes // 2
    integrate_few = _integrator(row_lanes, few_points, 2) if few_points else integrate

    def explain(
        rows: Floats, out: Floats, layout: TreeLayout, scratch: Floats, starts: Ints
    ) -> None:
        n_rows, n_models, n_features = out.shape
        cells = slots(scratch, starts[0], 1)
        all_credit = slots(scratch, starts[6], 1)
        # Pass the widths as plain integers. Numba would compile each part again for every constant
        # that it is passed.
        n_row_lanes, n_point_lanes = np.intp(row_lanes), np.intp(point_lanes)

        for first in range(0, n_rows, row_lanes):
            block = rows[first : first + row_lanes]
            _read_rows(block, n_row_lanes, cells)
            for model in range(n_models):
                for index in range(layout.model_starts[model], layout.model_starts[model + 1]):
                    tree = layout.trees[index]
                    sets = layout.category_sets[tree["first_set"] :][: tree["n_sets"]]
                    splits = layout.splits[tree["first_split"] :][: tree["n_splits"]]
                    _read_categories(sets, layout.category_words, len(block), n_row_lanes, cells)
                    if few_points and tree["n_points"] <= few_points:
                        integrate_few(tree, splits, layout, n_features, scratch, starts)
                    else:
                        integrate(tree, splits, layout, n_features, scratch, starts)
                _collect(
                    all_credit, n_row_lanes, n_point_lanes, out[first : first + row_lanes, model]
                )

    explain.__name__ = explain.__qualname__ = f"treeshap_{row_lanes}_by_{point_lanes}"
    no_rows = (
        np.empty((0, 0)),
        np.empty((0, 0, 0)),
        empty_layout(),
        np.empty(0),
        np.zeros(8, np.intp),
    )
    return CompiledFunction(explain, no_rows, allocates=False)


# A kernel's shape is (row lanes, point lanes). Each kernel serves every model in the process.
ACROSS_ROWS, ACROSS_POINTS = (ROW_LANES, 1), (1, POINT_LANES)
COMPILED = {shape: _specialise(*shape) for shape in (ACROSS_ROWS, ACROSS_POINTS)}


class Kernel:
    """One of the two kernels, with a layout and the plan of scratch memory that it needs."""

    def __init__(self, shape: tuple[int, int], layout: TreeLayout, n_features: int) -> None:
        row_lanes, point_lanes = shape
        n_slots = FIRST_SLOT + layout.trees["n_splits"].max(initial=0)
        n_columns = COPIES * n_features + layout.trees["n_sets"].max(initial=0)
        sizes = np.array(
            [
                n_columns * row_lanes,  # columns
                2 * n_slots * row_lanes,  # passed
                2 * n_slots * row_lanes,  # pull
                n_slots * point_lanes,  # blend
                n_slots * point_lanes,  # slope
                n_slots * row_lanes * point_lanes,  # nodes
                POINT_LANES * n_features * row_lanes,  # credit
            ]
        )
        self._starts = starts_of(sizes + -sizes % _FLOATS_IN_A_CACHE_LINE)
        self.scratch_bytes = 8 * int(self._starts[-1])
        self._explain = COMPILED[shape]
        self._layout = layout

    def run(self, rows: Floats, out: Floats) -> None:
        """Fill `out`. Nothing checks that the arrays are contiguous and of the right shape."""
        scratch = np.zeros(self._starts[-1] + _FLOATS_IN_A_CACHE_LINE)
        to_next_line = -scratch.ctypes.data // scratch.itemsize % _FLOATS_IN_A_CACHE_LINE
        self._explain(rows, out, self._layout, scratch[to_next_line:], self._starts)
