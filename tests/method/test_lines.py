"""Terms that are lines, against hand arithmetic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression

from triad_server import TriadExplainer
from triad_server.errors import ReconciliationError
from triad_server.reasons.catalog import Catalog, SpecialValue
from triad_server.report import charts
from triad_server.report.shapes import measure_shapes
from triad_server.wire.metadata import term_message

# The mean of x is 1, and its variance 1.5. Its quartiles are 0 and 1.5.
X = pd.DataFrame({"x": np.repeat([0.0, 1.0, 3.0], [50, 25, 25])})


def explainer_of(rows=X, **settings):
    """The slope is 2. The replicas' are 1, 2 and 3, whose sample variance is 1."""
    model, *replicas = (LinearRegression().fit(rows, b * rows["x"] + b) for b in (2, 1, 2, 3))
    return TriadExplainer(model, rows, replicas=replicas, adverse="high", **settings)


@pytest.fixture(scope="module")
def explainer():
    return explainer_of()


def test_a_line_has_mass_and_variance_bin_by_bin(explainer):
    (term,), bins = explainer.terms, slice(1, -1)
    assert term.n.tolist() == [0, 50, 25, 25, 0]
    assert term.pivot[bins] == approx([0, 1, 3]) and term.slope[bins] == approx([2, 2, 2])
    assert term.f[bins] == approx([-2, 0, 4])
    assert term.v[bins] == approx([1, 0, 4])  # The slope's variance, times (x - 1) squared.
    assert explainer.shrinkage["tau2"].tolist() == approx([2**2 * 1.5 - 1.5])
    assert explainer.intercept == approx(4)


def test_weights_move_the_centre_and_the_mass():
    (term,) = explainer_of(sample_weight=np.where(X["x"] == 3, 5, 1)).terms
    assert term.n[1:-1].tolist() == [50, 25, 125]  # So the mean of x is 2.
    assert term.f[1:-1] == approx([-4, -2, 2]) and term.v[1:-1] == approx([4, 1, 1])


def test_a_line_goes_on_past_the_training_range_while_its_weight_decays(explainer):
    channels = explainer.explain(pd.DataFrame({"x": [2.5, 3, 6, -1.5]})).channels
    f, w = np.array([3, 4, 10, -5]), 4.5 / (4.5 + np.array([4, 4, 4, 1]))
    w *= np.exp(-np.array([0, 0, 3, 1.5]) / 1.5)
    assert channels["w"].tolist() == approx(w)
    assert channels["I"].tolist() == approx(w * f) and channels["D"].tolist() == approx(f - w * f)
    assert channels["oov"].tolist() == [False, False, True, True]


def test_a_score_that_overflows_is_refused(explainer):
    with pytest.raises(ReconciliationError):
        explainer.explain(pd.DataFrame({"x": [1.7e308]}))


def test_a_line_is_listed_with_its_slope_and_pivot(explainer):
    (term,) = explainer.terms
    message = term_message(term)
    assert list(message.slope)[1:-1] == approx([2, 2, 2])
    assert list(message.pivot)[1:-1] == approx([0, 1, 3])


@pytest.mark.parametrize("n_rows", [40, 150, 700])
def test_no_bin_gives_away_one_applicants_value(n_rows):
    rows = pd.DataFrame({"x": np.random.default_rng(n_rows).lognormal(size=n_rows)})
    explainer = explainer_of(rows)
    (term,), (profile,) = explainer.terms, explainer._model.reference.profile.features
    assert min(term.n[1:-1].min(), profile.rows[1:-1].min()) >= 5
    assert not np.isclose(term.pivot[:, None], rows["x"].to_numpy(), rtol=1e-9).any()


def test_a_replica_with_the_same_slope_agrees_inside_a_bin_too(explainer):
    replicas = explainer._model.attribution.replica_contributions(np.array([[0.25], [9.0]]))
    assert replicas[:, 1, 0] == approx([-1.5, 16])


def test_the_report_draws_a_line_and_no_score_for_a_refused_blank(explainer):
    (shape,) = measure_shapes(explainer._model, X.to_numpy()).features
    assert shape.edges.tolist() == [0.5, 2] and not shape.labels
    assert shape.ramps == approx(np.array([[-2, -1, 2], [-1, 2, 4]]))
    assert "slope 2," in shape.remarks[0]
    assert charts.shape_chart(shape).line.count("L") == 3


def test_the_report_scores_a_special_value_on_the_line():
    catalog = Catalog.from_names(["x"])
    entry = replace(catalog.features["x"], special=(SpecialValue(9.0, "x", False),))
    model = explainer_of(catalog=replace(catalog, features={"x": entry}))._model
    (shape,) = measure_shapes(model, X.to_numpy()).features
    assert (shape.labels, shape.named.f.tolist()) == (["9 (special)"], [approx(16)])
