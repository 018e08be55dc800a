"""Many curves, read at once."""

import math
from statistics import NormalDist

import numpy as np
import pytest

from triad_server.model.columns import Column, ColumnReader, Scaling
from triad_server.model.computed_columns import ComputedColumn
from triad_server.model.curves import Curve, FormulaKind


def curve(edge, form, parameters, rounding=""):
    """Make a curve that is 7 for a blank, -1 up to the edge, and a formula above it."""
    table = np.zeros((3, 8))
    table[:2, 2], table[2, : len(parameters)] = (7, -1), parameters
    return Curve(np.array([-np.inf, edge, np.inf]), np.array([0, 0, form]), table, rounding)


@pytest.mark.parametrize("n_rows", [0, 1, 5, 5000])
def test_each_curve_keeps_its_own_input_form_and_rounding(n_rows):
    doubled = Column(1, scalings=(Scaling(multiplier=2),))
    columns = [
        ComputedColumn((doubled,), curve(1, FormulaKind.BOX_COX, [0, 1, 0, 1])),
        Column(0),
        ComputedColumn((Column(0),), curve(2, FormulaKind.POLYNOMIAL, [0, 1, 0, 0, 1], "floor")),
        ComputedColumn((Column(1),), curve(3, FormulaKind.PROBIT, [0, 0.1, 0, 1])),
    ]
    rows = np.random.default_rng(0).uniform(0, 9, (n_rows, 2))
    rows[1::3, 0] = rows[2::4, 1] = np.nan

    def expected(value, edge, formula):
        return 7 if math.isnan(value) else -1 if value <= edge else formula(value)

    by_hand = [
        [
            expected(2 * second, 1, math.log),
            first,
            expected(first, 2, lambda value: math.floor(value) ** 2),
            expected(second, 3, lambda value: NormalDist().inv_cdf(value / 10)),
        ]
        for first, second in rows.tolist()
    ]
    found = ColumnReader(columns, 2).read(rows)
    np.testing.assert_allclose(found, np.reshape(by_hand, (-1, 4)), atol=1e-12)
    np.testing.assert_array_equal(found[:, 2], columns[2].read(rows))
