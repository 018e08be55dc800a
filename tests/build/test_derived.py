"""Derived features, from `derive=` to the letter, against pandas' own arithmetic."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression

from tests.support.loans import BAD, LTV, RATIO, X, ratio_booster, scores_of, trained
from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.errors import DataError, InputError


def explainer_of(model, frame, catalog=None, **options):
    fitted = fit_bagged(model, frame, BAD, 2, **options)
    return TriadExplainer(fitted, frame, adverse="high", cutoff_probability=0.4, catalog=catalog)


@pytest.fixture(scope="module")
def booster():
    return ratio_booster()


@pytest.mark.parametrize(
    "frame",
    [X, X.assign(LTV=RATIO), X.assign(LTV=RATIO.astype("float32")), X.assign(LTV=RATIO.round(6))],
)
def test_callers_send_the_fields_whether_or_not_training_holds_the_column(booster, frame):
    explainer = explainer_of(booster, frame, derive=LTV)
    assert explainer.feature_names == ["house value", "loan"]
    for fields in X, X[explainer.feature_names].to_numpy(), X.assign(LTV=99.0):
        assert explainer.explain(fields).scores["raw_score"].tolist() == approx(
            scores_of(booster, X)
        )


@pytest.mark.parametrize(
    ("frame", "options", "message"),
    [
        (X.assign(LTV=1 / RATIO), {}, "'LTV'.*differs from the expression in 5.. of 600 rows"),
        (X.assign(LTV=RATIO.round(2)), {}, r"rounded.*round\(loan / `house value`, 2\)"),
        (X.assign(LTV=RATIO.fillna(0)), {}, r"an input is missing.*fill\(loan / `house value`, V"),
        (X.assign(LTV=RATIO.fillna(np.inf)), {}, "The column is infinite"),
        (X.assign(LTV="high"), {}, "does not hold numbers"),
        (X, {"impute": {"house value": 120}}, r"fill\(`house value`, 120\)"),
        (X, {"derive": {"LTV": "lone / 2"}}, "'LTV': at character 1.*Did you mean 'loan'"),
        (X, {"derive": LTV | {"other": "loan * 2"}}, "'other': the model has no such feature"),
        (X, {"derive": LTV | {"loan": "log(loan)"}}, "'loan', which must be derived before"),
        (X, {"derive": {"loan": "log(loan)"}}, "a field has that name"),
        (X, {"derive": {"LTV": len}}, "`derive` must be a dict of expressions"),
        (X, {"derive": {f"f{at}": "loan" for at in range(257)}}, "at most 256 derived"),
    ],
)
def test_what_cannot_be_proved_is_refused_by_name(booster, frame, options, message):
    with pytest.raises(InputError, match=message):
        fit_bagged(booster, frame, BAD, 2, **{"derive": LTV} | options)


ZEROS = X.assign(**{"house value": X["house value"].mask(X.index % 12 == 1, 0)})
ZEROS.loc[[1, 13], "loan"] = -50, 0
INFINITE = ZEROS["loan"] / ZEROS["house value"]


@pytest.mark.parametrize(
    ("column", "text", "message", "mended"),
    [
        (INFINITE, "{a} / {b}", "no finite", "if({b} == 0, 1e30 * ({a} / abs({a})), {a} / {b})"),
        (
            INFINITE.fillna(1),
            "fill({a} / {b}, 1)",
            "no finite",
            "fill(if({b} == 0, 1e30 * ({a} / abs({a})), {a} / {b}), 1)",
        ),
    ],
)
def test_rows_that_pandas_computes_otherwise_are_refused(column, text, message, mended):
    model = trained(own := column.astype(float).to_frame("LTV"))
    text, mended = ({"LTV": each.format(a="loan", b="`house value`")} for each in (text, mended))
    frame = ZEROS.assign(LTV=column)
    with pytest.raises(DataError, match=f"'LTV' .*{message}"):
        explainer_of(model, ZEROS, derive=text)
    for data in ZEROS, frame:
        scores = explainer_of(model, data, derive=mended).explain(ZEROS).scores["raw_score"]
        assert scores.tolist() == approx(model.predict(own, raw_score=True))


def test_a_comparison_with_a_few_blanks_is_refused_until_their_value_is_written():
    frame = X.assign(loan=X["loan"].mask(X.index < 3))
    model = trained(own := (frame["loan"] < 80).astype(float).to_frame("small"))
    with pytest.raises(DataError, match=r"'small' lacks an input in 3 rows.*fill\(loan < 80, V"):
        explainer_of(model, frame, derive={"small": "loan < 80"})
    result = explainer_of(model, frame, derive={"small": "fill(loan < 80, 0)"}).explain(frame)
    assert result.scores["raw_score"].tolist() == approx(model.predict(own, raw_score=True))


def test_a_division_by_zero_is_missing_if_the_user_or_a_refit_says_so():
    own = INFINITE.replace([np.inf, -np.inf], np.nan).to_frame("LTV")
    random = {"bagging_fraction": 0.7, "bagging_freq": 1, "seed": 5}
    for model, impute in (trained(own), None), (trained(own, **random), {"LTV": None}):
        result = explainer_of(model, ZEROS, derive=LTV, impute=impute).explain(ZEROS)
        assert result.scores["raw_score"].tolist() == approx(model.predict(own, raw_score=True))


def test_an_input_cannot_be_imputed_after_its_expression_was_checked(booster):
    with pytest.raises(InputError, match="give `impute` to fit_bagged"):
        TriadExplainer(fit_bagged(booster, X, BAD, 2, derive=LTV), X, impute={"house value": 120})


def test_replicas_from_elsewhere_and_steps_between_expressions(booster):
    derive = {"thousands": "loan * 1024", "LTV": "thousands / `house value` / 1024"}
    frame = pd.DataFrame({"LTV": RATIO, "loan": X["loan"]})
    replicas = [trained(frame, bagging_fraction=0.6, bagging_freq=1, seed=at) for at in (1, 2)]
    fitted = fit_bagged(booster, X, BAD, 2, derive=derive)
    result = TriadExplainer(fitted, X, replicas=replicas).explain(X)
    assert result.scores["raw_score"].tolist() == approx(scores_of(booster, X))
    assert set(result.channels["feature"]) == {"house value", "loan", "LTV"}


@pytest.mark.parametrize("stand_in", ["a fill", "a special value"])
def test_a_ratio_of_a_stand_in_is_scored_but_never_called_too_high(stand_in, tmp_path):
    # A house value of 9 stands for "unknown", and gives the highest ratios of all.
    coded = X.fillna({"house value": 9})
    ratio = (coded["loan"] / coded["house value"]).to_frame("LTV")
    model = LogisticRegression().fit(ratio, BAD)
    special = '[[special]]\nvalue = 9\ncode = "UNKNOWN"\n' * (stand_in != "a fill")
    (catalog := tmp_path / "c.toml").write_text(
        f'{special}[codes]\nHIGH = "Too high"\nUNKNOWN = "Cannot be computed"\n'
        '[features.LTV]\ncode = "HIGH"\neither_way = true\nmissing_code = "UNKNOWN"\n'
    )
    frame, derive = (coded, LTV) if special else (X, {"LTV": "loan / fill(`house value`, 9)"})
    explainer_of(model, frame, catalog, derive=derive).save(tmp_path / "m.triad")
    result, unknown = TriadExplainer.load(tmp_path / "m.triad").explain(frame), RATIO.isna()
    assert result.scores["raw_score"].tolist() == approx(model.decision_function(ratio))
    assert result.channels.query("feature == 'LTV'")["missing"].tolist() == unknown.tolist()
    reasons = result.reasons()
    assert set(reasons["code"][unknown[reasons["row"]].to_numpy()]) == {"UNKNOWN"}


def test_a_field_is_no_reason_if_its_ratio_would_undo_the_gain():
    frame = X.dropna()
    features = pd.DataFrame({"loan": frame["loan"], "LTV": RATIO.dropna()})
    bad = BAD[frame.index]
    model = LogisticRegression().fit(features, bad)
    # A larger loan helps by 0.01 a unit, but its ratio harms by at least 5 / 200 a unit.
    model.coef_[0], model.intercept_[0] = (-0.01, 5), -2.5

    def cited(frame, **options):
        fitted = fit_bagged(model, frame, bad, 2, **options)
        reasons = TriadExplainer(fitted, frame, adverse="high").explain(frame).reasons()
        return {features[0] for features in reasons["features"]}

    assert (cited(features), cited(frame, derive=LTV)) == ({"loan", "LTV"}, {"LTV"})


def test_a_new_model_scores_a_derived_feature_and_not_a_dropped_input():
    derive = LTV | {"clerk": "job == 'clerk'"}
    fitted = fit_lgbm_gam(
        X, BAD, 2, derive=derive, drop=["house value", "job"], monotone={"LTV": 1}, n_rounds=40
    )
    explainer = TriadExplainer(fitted, X, adverse="high", cutoff=0)
    own = pd.DataFrame({"loan": X["loan"], "LTV": RATIO, "clerk": X["job"] == "clerk"})
    result = explainer.explain(X)
    assert result.scores["raw_score"].tolist() == approx(
        fitted.booster.predict(own, raw_score=True)
    )
    assert explainer.feature_names == list(X)


def test_a_prohibited_basis_cannot_hide_in_an_expression(booster, caplog):
    frame, derive = (
        X.assign(gender=X["job"]),
        {"LTV": "loan / `house value` + 0 * (gender == 'nurse')"},
    )
    with pytest.raises(InputError, match="'LTV': it reads 'gender', whose name says sex"):
        fit_lgbm_gam(frame, BAD, 2, derive=derive)
    explainer_of(booster, frame, derive=derive)
    assert "the model scores 'gender', whose name says sex" in caplog.text


def test_a_ratio_that_a_line_cannot_score_is_refused_by_name():
    frame = X.fillna({"house value": 100})
    model = LogisticRegression().fit((frame["loan"] / frame["house value"]).to_frame("LTV"), BAD)
    fitted, refusal = fit_bagged(model, frame, BAD, 2, derive=LTV), "'LTV' cannot be computed"
    with pytest.raises(InputError, match=refusal):
        TriadExplainer(fitted, frame).explain(frame.assign(**{"house value": 0}))
    with pytest.raises(DataError, match=f"the applicants cannot be used.*{refusal}"):
        TriadExplainer(fitted, frame, adverse="high", applicants=X)
    with pytest.raises(InputError, match=f"row 0: feature {refusal}"):
        fit_bagged(model, X, BAD, 2, derive=LTV)


def test_a_new_blank_in_a_field_that_only_an_expression_reads_is_flagged_as_it_is_cautioned():
    derive = {"LTV": "fill(loan, 0) / `house value`"}
    result = explainer_of(trained(RATIO.to_frame("LTV")), X, derive=derive).explain(
        X.dropna().head(2).assign(loan=[50, np.nan])
    )
    assert ["unseen_missing" in each for each in result.decisions["cautions"]] == [False, True]
    assert result.decisions["unseen_missing"].tolist() == [False, True]
