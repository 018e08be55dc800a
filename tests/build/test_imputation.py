"""A model behind an imputer, and a blank that training never saw."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingClassifier
from pytest import approx

from tests.support.boosters import assert_scores, train
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.build.fitting import Design, fit_model
from triad_server.build.targets import labels_for_fit
from triad_server.bundle import file as bundle_file
from triad_server.bundle.export import export
from triad_server.errors import DataError, InputError
from triad_server.frameworks.training import Bagging

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = make_portfolio(1500)
FILLS = {"income": 0.0, "job": "sales"}
FILLED = X.fillna(FILLS)
NO_INCOME = X["income"].isna().to_numpy()


def ebm():
    options = {"outer_bags": 3, "max_rounds": 200, "interactions": [(0, 3)], "n_jobs": 1}
    model = ExplainableBoostingClassifier(**options).fit(FILLED, Y)
    return model, model.decision_function


def booster(additive):
    model = train(FILLED, Y, 40, additive)
    return model, lambda frame: model.predict(frame, raw_score=True)


@pytest.fixture(
    scope="module",
    params=[ebm, lambda: booster(True), lambda: booster(False)],
    ids=["ebm", "exact", "approximate"],
)
def imputed(request):
    return request.param()


def test_no_income_is_not_called_a_derogatory_income(imputed, tmp_path):
    model, raw_scores = imputed
    TriadExplainer(fit_bagged(model, X, Y, 3, impute=FILLS), X, adverse="high").save(
        tmp_path / "m.triad"
    )
    result = assert_scores(TriadExplainer.load(tmp_path / "m.triad"), X, raw_scores(FILLED))
    income = result.channels.query("feature == 'income'")[NO_INCOME]
    assert income["missing"].all() and income["I"].eq(0).all() and not income["oov"].any()
    assert income["M"].mean() > 0.3 and income["w"].mean() > 0.7
    reasons = result.reasons()
    cited = reasons[NO_INCOME[reasons["row"]] & reasons["features"].str[0].eq("income")]
    assert len(cited) > 0.9 * NO_INCOME.sum()
    assert set(zip(cited["code"], cited["subtype"], strict=True)) == {("income_MISSING", "missing")}
    assert set(cited["training_rows"]) == {NO_INCOME.sum()}


def test_data_from_before_imputation_is_refused_with_the_way_out(imputed):
    with pytest.raises(DataError, match=r"'income' is missing in .*impute="):
        fit_bagged(imputed[0], X, Y)


def test_a_real_value_equal_to_the_fill_stays_observed(imputed):
    explainer = TriadExplainer(fit_bagged(imputed[0], FILLED, Y, 2), X, impute=FILLS)
    job = explainer.explain(X).channels.query("feature == 'job'")
    assert job["missing"].tolist() == X["job"].isna().tolist()


def test_the_fill_reaches_the_scorer_and_the_model_digest(tmp_path):
    model, _ = booster(True)
    explainers = [
        TriadExplainer(
            fit_bagged(model, X, Y, 2, impute=FILLS | {"income": fill}), X, adverse="high"
        )
        for fill in (0, 20_000)
    ]
    assert explainers[0].model_digest != explainers[1].model_digest
    explainers[1].save(tmp_path / "m.triad")
    export(bundle_file.load(tmp_path / "m.triad"), tmp_path)
    features = json.loads((tmp_path / "encoding.json").read_text())["features"]
    assert [f.get("impute") for f in features] == [20_000, None, None, "sales", None]


@pytest.mark.parametrize(
    ("fills", "message"),
    [
        ({"incme": 0}, "no column 'incme'"),
        ({"income": [0]}, "must be a dict of numbers or levels"),
        (FILLS | {"job": "pilot"}, "levels"),
    ],
)
def test_a_fill_that_the_model_cannot_have_seen_is_refused(fills, message):
    with pytest.raises(InputError, match=message):
        fit_bagged(booster(True)[0], X, Y, impute=fills)


def test_saying_that_blanks_were_not_filled_does_not_overrule_the_model():
    with pytest.raises(DataError, match="'income' is missing in 20% of the rows"):
        fit_bagged(booster(True)[0], X, Y, impute=FILLS | {"income": None})


def test_production_scores_catch_a_wrong_fill_and_an_offset():
    model, raw_scores = booster(True)
    fitted, theirs = fit_bagged(model, X, Y, 2, impute=FILLS), raw_scores(FILLED)
    assert TriadExplainer(fitted, X, scores=theirs).mode == "exact"
    wrong = {
        f"on {NO_INCOME.sum()} of 1,500 rows": raw_scores(X.fillna(FILLS | {"income": 40_000})),
        "one constant": theirs + 0.2,
        "its probabilities": 1 / (1 + np.exp(-theirs)),
        "rounded": theirs.round(3),
    }
    for message, scores in wrong.items():
        with pytest.raises(DataError, match=message):
            TriadExplainer(fitted, X, scores=scores)


COMPLETE = X.assign(job=X["job"].fillna("office"))


def native_scores(fitted, frame):
    """From the saved model alone, as a scorer has it."""
    if isinstance(fitted.booster, lightgbm.Booster):
        text = fitted.source.native.content.decode()
        return lightgbm.Booster(model_str=text).predict(frame, raw_score=True)
    return fitted.booster.decision_function(frame)


@pytest.mark.parametrize("adverse", ["high", "low"])
@pytest.mark.parametrize("kind", ["gam", "ebm", "boosted"])
def test_leaving_out_a_bad_value_does_not_get_a_decline_approved(kind, adverse):
    labels, sign = (
        labels_for_fit(Y if adverse == "high" else 1 - Y, len(Y)),
        1 if adverse == "high" else -1,
    )
    bagging = Bagging(
        2, params={"interactions": [(1, 2)], "max_rounds": 150} if kind == "ebm" else {}
    )
    fitted = fit_model(COMPLETE, labels, None, Design(kind, adverse, n_rounds=50), bagging)
    explainer = TriadExplainer(fitted, COMPLETE, adverse=adverse, cutoff_probability=0.4)
    before = assert_scores(explainer, COMPLETE, native_scores(fitted, COMPLETE))
    declined = before.decisions["declined"]
    assert not before.decisions["unseen_missing"].any()
    for name in ("late", "debt ratio", "job"):
        blanked = COMPLETE.assign(**{name: COMPLETE[name].mask(COMPLETE.index >= 0)})
        after = assert_scores(explainer, blanked, native_scores(fitted, blanked))
        harm = sign * (after.scores["raw_score"] - before.scores["raw_score"])
        assert harm.min() >= -1e-12 if kind == "gam" else harm.mean() > 0
        assert after.decisions["declined"][declined].mean() >= (1 if kind == "gam" else 0.95)
        assert after.decisions["unseen_missing"].all()
        assert after.channels.query("feature == @name")["oov"].all()


def test_routing_blanks_changes_no_other_score():
    fitted = fit_lgbm_gam(COMPLETE, Y, n_bags=2, n_rounds=30)
    parameters = {k: v for k, v in fitted.replicas[0].params.items() if k != "categorical_column"}
    plain = lightgbm.train(parameters, lightgbm.Dataset(COMPLETE, Y), 30)
    assert fitted.booster.predict(COMPLETE).tolist() == plain.predict(COMPLETE).tolist()
    contributions = fitted.booster.predict(COMPLETE, pred_contrib=True)
    assert contributions == approx(plain.predict(COMPLETE, pred_contrib=True), abs=1e-12)


def test_a_fit_for_one_end_does_not_reward_blanks_when_given_the_other(caplog):
    fitted = fit_lgbm_gam(COMPLETE, 1 - Y, n_bags=2, n_rounds=30)
    explainer = TriadExplainer(fitted, COMPLETE, adverse="low")
    scores = [
        explainer.explain(f).scores["raw_score"] for f in (COMPLETE, COMPLETE.assign(late=np.nan))
    ]
    assert (scores[1] <= scores[0] + 1e-12).all() and "not fitted with adverse='low'" in caplog.text


def test_a_users_own_model_is_left_alone_and_its_unseen_blank_is_flagged():
    model = train(X, Y)
    blanked = pd.concat([X.head(1), X.head(1).assign(late=np.nan)])
    explainer = TriadExplainer(fit_bagged(model, X, Y, 2), X, adverse="high")
    result = assert_scores(explainer, blanked, model.predict(blanked, raw_score=True))
    assert result.decisions["unseen_missing"].tolist() == [False, True]


def test_data_from_after_an_imputer_is_pointed_out(caplog):
    median = {"income": X["income"].median()}
    model = train(X.fillna(median), Y, 10, True)
    TriadExplainer(fit_bagged(model, X, Y, 2, impute=median), X)
    assert "may have been imputed" not in caplog.text
    TriadExplainer(fit_bagged(model, X.fillna(median), Y, 2), X.fillna(median))
    assert "'income' may have been imputed" in caplog.text
