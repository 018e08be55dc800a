import logging
import pickle

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import triad_server
from tests.support.boosters import assert_scores, contributions_of
from triad_server import TriadExplainer, fit_lgbm_gam, make_missingness
from triad_server.build.monotone import seems_coded
from triad_server.build.targets import direction
from triad_server.errors import DataError, FeatureError, InputError, LimitError


def mean_missingness_of_x0(**options):
    X, y = make_missingness(**options)
    channels = TriadExplainer(fit_lgbm_gam(X, y, n_bags=4), X).explain(X).channels
    return channels.query("feature == 'x0' and missing")["M"].mean()


def test_the_planted_mnar_effect_shows_in_m():
    # Against the average applicant, the 30% who are masked carry 0.7 of the planted 1.0, and
    # 0.8 times their x0, which is higher by about a third.
    assert mean_missingness_of_x0(mechanism="MNAR", missing_effect=1.0) == approx(0.97, abs=0.2)


def test_values_missing_at_random_leave_little_in_m():
    assert abs(mean_missingness_of_x0(mechanism="MCAR")) < 0.15


@pytest.mark.parametrize(("mechanism", "shift"), [("MCAR", 0), ("MAR", 0.48), ("MNAR", 0)])
def test_only_mar_masks_by_another_feature(mechanism, shift):
    X, _ = make_missingness(20_000, mechanism, missing_rate=0.4)
    masked = X["x0"].isna()
    assert masked.mean() == approx(0.4, abs=0.02)
    assert X["x1"][masked].mean() - X["x1"][~masked].mean() == approx(shift, abs=0.06)
    assert (X["x0"].mean() < -0.1) == (mechanism == "MNAR")


def test_a_pure_noise_term_is_logged_and_all_density(portfolio, caplog):
    # Noise is not always found to be noise, so there are several such columns.
    noise = pd.DataFrame(np.random.default_rng(1).normal(size=(1500, 6))).add_prefix("noise")
    X = portfolio[0].join(noise)
    with caplog.at_level(logging.WARNING):
        explainer = TriadExplainer(fit_lgbm_gam(X, portfolio[1], n_rounds=150), X)
    found = explainer.shrinkage.query("tau2 == 0")
    assert all(name.startswith("noise") and f"'{name}'" in caplog.text for name in found.index)
    assert "are noise or are covered by others" in caplog.text and found["k"].eq(np.inf).all()
    channels = explainer.explain(X).channels.set_index("feature").loc[found.index]
    assert channels["I"].eq(0).all() and channels["D"].ne(0).any()


def test_the_fitted_booster_scores_the_users_own_frame(portfolio):
    X = portfolio[0].set_axis(["a:b", "a,b", "[c]", 'd"', "x" * 300], axis=1)
    fitted = fit_lgbm_gam(X, portfolio[1], n_bags=2, n_rounds=20)
    explainer = TriadExplainer(fitted, X)
    assert explainer.feature_names == list(X.columns)
    assert_scores(explainer, X, fitted.booster.predict(X, raw_score=True))


def test_nullable_boolean_text_and_binned_columns(portfolio):
    X, y = portfolio
    X = pd.DataFrame(
        {
            "income": X["income"].astype("Int64"),
            "late": (X["late"] > 0).astype("boolean").mask(X["noise"] > 2),
            "job": X["job"].astype("str"),
            "band": pd.cut(X["debt ratio"], 3).map(str),
            "code": X["late"].clip(upper=2).astype(int),
        }
    )
    fitted = fit_lgbm_gam(X, y, n_bags=2, n_rounds=20, categorical=["code"])
    assert [f.categorical for f in fitted.schema.features] == [False, False, True, True, True]
    channels = TriadExplainer(fitted, X).explain(X).channels
    assert channels["missing"].tolist() == X.isna().to_numpy().ravel().tolist()
    assert not channels["oov"].any()


def test_a_monotone_constraint_holds(portfolio):
    X, y = portfolio
    fitted = fit_lgbm_gam(X, y, n_bags=2, n_rounds=60, monotone={"debt ratio": 1})
    shape = contributions_of(TriadExplainer(fitted, X).explain(X.sort_values("debt ratio")))[:, 1]
    assert (np.diff(shape) >= -1e-12).all() and shape[-1] > shape[0]


def test_a_special_code_on_a_monotone_axis_is_noticed(portfolio, caplog):
    X = portfolio[0].assign(late=portfolio[0]["late"].mask(portfolio[0]["noise"] > 1, -9))
    TriadExplainer(fit_lgbm_gam(X, portfolio[1], n_bags=2, n_rounds=9, monotone={"late": 1}), X)
    assert "monotone constraint on 'late'" in caplog.text


@pytest.mark.parametrize(
    ("values", "coded"),
    [
        ([-2, -1, 0, 8], True),
        ([0, 30, 999], True),
        ([-1.5, 0, 2], False),
        ([0, 98, 99, 100], False),
    ],
)
def test_what_looks_like_a_special_code(values, coded):
    assert seems_coded(np.array(values, dtype=float)) is coded


def test_sample_weights_reach_the_model_and_the_mass(portfolio):
    X, y = portfolio
    weights = np.where(y, 9.0, 1.0)
    fitted = fit_lgbm_gam(X, y, n_bags=2, n_rounds=1, sample_weight=weights)
    explainer = TriadExplainer(fitted, X)
    assert explainer.intercept == approx(np.log(9 * y.sum() / (1 - y).sum()), abs=0.01)
    assert explainer.terms[0].n.sum() == weights.sum()


def test_points_follow_the_scorecard_formula(exact_bundle, portfolio):
    decisions = TriadExplainer.load(exact_bundle).explain(portfolio[0]).decisions
    odds = (1 - decisions["probability"]) / decisions["probability"]
    assert decisions["points"].to_numpy() == approx(600 + 20 * np.log2(odds / 50))


def test_named_labels_are_never_oriented_by_guess(portfolio):
    X, y = portfolio
    names = y.map({1: "Bad", 0: "Good"})
    with pytest.raises(DataError, match="positive="):
        fit_lgbm_gam(X, names)
    fitted = fit_lgbm_gam(X, names, n_bags=2, n_rounds=1, positive="Bad")
    assert fitted.booster.predict(X).mean() == approx(y.mean(), abs=0.01)


def test_mistakes_are_named(gam, portfolio):
    X, y = portfolio
    with pytest.raises(InputError, match="from 2 to"):
        fit_lgbm_gam(X, y, n_bags=1)
    with pytest.raises(DataError, match="mostly numbers"):
        fit_lgbm_gam(X.assign(late=X["late"].astype(str).mask(X["noise"] > 2, "?")), y)
    with pytest.raises(InputError, match="no column for 'late'"):
        TriadExplainer(gam, X).explain(X.drop(columns="late"))
    with pytest.raises(InputError, match="row 0: feature 'late' is infinite"):
        TriadExplainer(gam, X).explain(X.assign(late=np.inf))


def test_a_model_of_a_rare_outcome_is_not_taken_for_unrelated():
    scores, other = np.random.default_rng(0).normal(size=(2, 200_000))
    outcome = (scores + 3 * other > 10).astype(float)
    assert outcome.mean() < 0.001
    assert [direction(s, outcome) for s in (scores, -scores, scores[::-1])] == [1, -1, 0]


def test_errors_cross_process_borders():
    for error in FeatureError("a", "is bad"), LimitError("rows", 3, 2):
        copy = pickle.loads(pickle.dumps(error))
        assert (str(copy), copy.reason, copy.metadata) == (str(error), error.reason, error.metadata)


def test_every_exported_name_loads():
    assert all(getattr(triad_server, name).__name__ == name for name in triad_server.__all__)
