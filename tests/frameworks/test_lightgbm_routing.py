"""Exact mode routes every value as LightGBM does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.support.boosters import assert_scores, contributions_of, explainer_of, train
from triad_server import TriadExplainer
from triad_server.errors import DataError, ModelError

ZERO = 1.0000000180025095e-35
MISSING_TYPES = [{}, {"use_missing": False}, {"zero_as_missing": True}]


def thresholds_of(booster):
    lines = [
        line for line in booster.model_to_string().split("\n") if line.startswith("threshold=")
    ]
    return np.array([float(token) for line in lines for token in line[10:].split()])


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.sampled_from(MISSING_TYPES), st.booleans(), st.booleans())
def test_thresholds_zeros_nan_and_unseen_levels(seed, missing_type, with_nan, additive):
    random = np.random.default_rng(seed)
    numbers = random.integers(-3, 4, (300, 2)) * random.choice([1, 0.1, 1e-3], 2)
    levels = random.choice(["a", "b", "c", "rare"], 300, p=[0.4, 0.3, 0.29, 0.01])
    absent = (random.random((300, 2)) < 0.2) & with_nan
    y = (numbers[:, 0] == 0) + 2.0 * (numbers[:, 1] < 0) + 3 * absent[:, 0] + (levels == "b")
    X = pd.DataFrame(np.where(absent, np.nan, numbers), columns=["p", "q"])
    X["kind"] = pd.Categorical(levels)
    booster = train(X, y, 8, additive, objective="regression", min_data_per_group=5, **missing_type)

    edges = np.append(thresholds_of(booster), [0, -0.0, ZERO, -ZERO, 1e300, -1e300])
    edges = edges[np.isfinite(edges)]
    values = np.concatenate([edges, np.nextafter(edges, 9), np.nextafter(edges, -9), [np.nan]])
    probes = pd.DataFrame({"p": values, "q": random.permutation(values)})
    probes["kind"] = pd.Categorical(random.choice(["a", "b", "rare", "new", None], len(values)))
    assert_scores(explainer_of(booster, X, y), probes, booster.predict(probes, raw_score=True))


def test_a_zero_that_the_model_treats_as_missing_is_still_a_present_value():
    x = np.tile([0.0, 1, 2, np.nan], 100)[:, None]
    y = np.nan_to_num(x[:, 0]) == 0
    booster = train(x, y, zero_as_missing=True)
    channels = explainer_of(booster, x, y).explain(x[:4]).channels
    assert channels["missing"].tolist() == [False, False, False, True]
    assert channels["M"][0] == 0 and channels["I"][0] > 0


def test_an_infinite_threshold_separates_only_missing_values():
    x = np.where(np.arange(400) % 4, np.arange(400) % 3 - 1.0, np.nan)[:, None]
    y = np.isnan(x[:, 0]) ^ (np.arange(400) % 7 == 0)
    booster = train(x, y)
    assert np.abs(thresholds_of(booster)).max() >= 1e300
    probes = np.array([[1e300], [1e305], [1.7e308], [np.nan]])
    assert_scores(explainer_of(booster, x, y), probes, booster.predict(probes, raw_score=True))


def test_integers_and_float32_are_scored_as_float64():
    x = 2**24 + np.arange(400)[:, None] % 4
    y = (x[:, 0] % 2 == 1) ^ (np.arange(400) % 9 == 0)
    booster = train(x.astype(float), y)
    expected = booster.predict(x.astype(float), raw_score=True)
    assert not np.allclose(booster.predict(x, raw_score=True), expected)
    # LightGBM rounds an array of integers to float32, so as training data it is ambiguous.
    with pytest.raises(ModelError, match="read some input differently"):
        explainer_of(booster, x, y)
    explainer = explainer_of(booster, x.astype(float), y)
    assert_scores(explainer, x, expected)
    narrow = x.astype(np.float32)
    assert_scores(explainer, narrow, booster.predict(narrow.astype(float), raw_score=True))


@pytest.mark.parametrize("additive", [True, False])
def test_category_codes_truncate_and_negative_ones_go_right(additive):
    random = np.random.default_rng(0)
    x = np.column_stack([random.choice([-2, 0, 1, 2, 40], 600), random.normal(size=600)])
    y = np.isin(x[:, 0], [0, 2, 40]) ^ (x[:, 1] > 1)
    booster = train(x, y, 15, additive, {"categorical_feature": [0]}, min_data_per_group=5)
    codes = [-2, -1, -0.5, 0, 0.9, 2.7, 3, 40.2, 41, 1e6, 1e12, np.nan]
    probes = np.column_stack([codes, np.zeros(len(codes))])
    result = assert_scores(
        explainer_of(booster, x, y), probes, booster.predict(probes, raw_score=True)
    )
    assert np.flatnonzero(result.channels["oov"][::2]).tolist() == [1, 6, 8, 9, 10, 11]


def test_bins_mass_and_variance_follow_their_definitions(gam, portfolio):
    X = portfolio[0]
    term = TriadExplainer(gam, X).terms[0]
    slots = np.where(X["income"].isna(), 0, 1 + np.searchsorted(term.axes[0].edges, X["income"]))
    assert set(term.axes[0].edges) <= set(thresholds_of(gam.booster))
    assert term.n.tolist() == np.bincount(slots, minlength=len(term.n)).tolist()
    shapes = pd.DataFrame([r.predict(X, pred_contrib=True)[:, 0] for r in gam.replicas]).T
    expected = (shapes - shapes.mean()).groupby(slots).mean().var(axis=1, ddof=1)
    assert term.v[expected.index] == approx(expected.to_numpy(), abs=1e-12)


def test_approximate_weights_follow_their_definition(boosted, portfolio):
    X = portfolio[0]
    explainer = TriadExplainer(boosted, X)
    phi = boosted.booster.predict(X, pred_contrib=True)[:, :-1]
    v = np.var([r.predict(X, pred_contrib=True)[:, :-1] for r in boosted.replicas], axis=0, ddof=1)
    tau2 = np.maximum(0, (phi**2).mean(axis=0) - v.mean(axis=0))
    assert explainer.shrinkage["tau2"].to_numpy() == approx(tau2, abs=1e-12)
    assert explainer.explain(X).channels["w"].to_numpy() == approx((tau2 / (tau2 + v)).ravel())


def test_mass_is_the_sample_weight_and_not_the_leaf_count(portfolio):
    X, y = portfolio
    weights = np.where(y, 3.0, 0.5)
    sampled = {"bagging_fraction": 0.5, "bagging_freq": 1, "dataset": {"weight": weights}}
    explainer = explainer_of(train(X, y, 15, True, **sampled), X, y, sample_weight=weights)
    assert explainer.terms[0].n[0] == weights[X["income"].isna()].sum()
    means = np.average(contributions_of(explainer.explain(X)), axis=0, weights=weights)
    assert means == approx(0, abs=1e-12)


def test_a_numeric_array_is_not_read_as_named_levels(gam, portfolio):
    with pytest.raises(DataError, match="'job' has named levels"):
        TriadExplainer(gam, portfolio[0]).explain(np.ones((1, 5)))
