"""The search for the pieces of one curve."""

import ctypes

import numpy as np
from sklearn.preprocessing import SplineTransformer

from triad_server.frameworks.pipelines.learning.formulas import Points, fitted, polynomials
from triad_server.frameworks.pipelines.learning.pieces import CurveTable


def test_rounding_noise_at_a_splines_peak_is_not_searched():
    steps = SplineTransformer().fit([[0.0], [368_199.0]])

    def column_of(values):
        return steps.transform(values[:, None])[:, 1]

    x = np.unique([*np.linspace(-1e5, 5e5, 301), 0.0, 1e-7, 1e-5, 1e-3, 1e-1, 1.0])
    table, n_tried = CurveTable(0.1, 0.0, 368_199.0, np.unique), 0
    while len(x) and table.take(x, column_of(x)):
        n_tried += len(x := table.wanted())
    assert n_tried < 20_000
    tried = np.append(np.geomspace(1e-6, 3e5, 500), -1.0)
    np.testing.assert_allclose(
        table.column(0, np.nan).read(tried[:, None]), column_of(tried), atol=1e-10
    )


def test_values_too_large_to_weigh_print_nothing(capfd):
    x = np.geomspace(3e12, 1e30, 35)
    with np.errstate(all="ignore"):
        assert fitted(Points(x, x**6.75, 1.0), polynomials) is None
    ctypes.CDLL(None).fflush(None)  # LAPACK prints through C's own buffer.
    assert capfd.readouterr() == ("", "")
