"""Votes, stacks, calibration folds and averages, against their libraries' own predictions."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from pytest import approx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import (
    RandomForestClassifier,
    StackingClassifier,
    StackingRegressor,
    VotingClassifier,
    VotingRegressor,
)
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler
from sklearn.svm import LinearSVC
from xgboost import XGBClassifier

from tests.frameworks.cases.ensembles import behind_steps, trees
from tests.frameworks.cases.scikit_learn import complete
from tests.support.boosters import contributions_of
from tests.support.portfolios import make_portfolio, requests_of
from tests.support.processes import Server
from triad_server import LinearStack, TriadError, TriadExplainer, WeightedAverage, fit_bagged
from triad_server.engine.deciding import ScoreCheck, decide
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.levers import Lever, Move

FIXTURES = Path(__file__).parents[1] / "fixtures"
X, BAD = make_portfolio(400)
X = X.drop(columns="noise")
COUNTS = BAD * 2 + X["late"]
NUMBERS = (complete(X) - complete(X).mean()) / complete(X).std()
NEW = make_portfolio(60, seed=5)[0][X.columns].astype({"job": object})
NEW.loc[:5, "job"] = "pilot"
NEW = NEW.astype({"job": "category"})
LINE = ("line", LogisticRegression())


def xgboost(n_trees=8):
    return XGBClassifier(n_estimators=n_trees, max_depth=2, n_jobs=1)


def explainer_of(model, data=NUMBERS, y=BAD, **options):
    return TriadExplainer(fit_bagged(model, data, y, n_bags=2), data, adverse="high", **options)


def probabilities(model, data, new, y=BAD):
    return explainer_of(model, data, y).explain(new).decisions["probability"].to_numpy()


@pytest.mark.parametrize(
    "model",
    [
        CalibratedClassifierCV(LinearSVC(), cv=2),
        CalibratedClassifierCV(xgboost(), method="isotonic", cv=2),
        CalibratedClassifierCV(VotingClassifier([LINE, ("b", trees())], voting="soft"), cv=2),
        VotingClassifier(
            [("gone", "drop"), LINE, ("unheard", trees()), ("xgb", xgboost())],
            voting="soft",
            weights=[9, 1, 0, 3],
        ),
        StackingClassifier([("gone", "drop"), ("svm", LinearSVC()), ("b", trees())], cv=2),
        StackingClassifier(
            [LINE, ("forest", RandomForestClassifier(4, max_depth=3))],
            make_pipeline(StandardScaler(), LogisticRegression()),
            cv=2,
            passthrough=True,
        ),
    ],
    ids=["svm folds", "float32 folds", "nested", "weighted vote", "two methods", "passthrough"],
)
def test_the_probability_is_the_librarys(model):
    is_folds = isinstance(model, CalibratedClassifierCV)  # Those hand the labels on to XGBoost.
    labels = BAD if is_folds else np.where(BAD, "late", "current")
    expected = model.fit(NUMBERS, labels).predict_proba(-NUMBERS)[:, 1]
    assert probabilities(model, NUMBERS, -NUMBERS, labels) == approx(expected, abs=2e-5)


@pytest.mark.parametrize("kind", [VotingRegressor, StackingRegressor])
def test_regressors_on_an_array(kind):
    boosted = LGBMRegressor(objective="poisson", n_estimators=5, n_jobs=1, verbose=-1)
    data = NUMBERS.to_numpy()
    model = kind([("a", Ridge()), ("b", boosted)]).fit(data, COUNTS)
    scores = explainer_of(model, data, COUNTS).explain(-data).scores["raw_score"]
    assert scores.to_numpy() == approx(model.predict(-data), abs=1e-12)


def test_an_ensemble_behind_a_pipeline():
    model = behind_steps(VotingClassifier([LINE, ("b", trees())], voting="soft")).fit(X, BAD)
    assert probabilities(model, X, NEW) == approx(model.predict_proba(NEW)[:, 1], abs=1e-12)


def test_members_with_their_own_fields_and_levels():
    without_one_job = X["job"] != X["job"].dropna().iloc[0]
    first = trees().fit(X[["job", "debt ratio"]], BAD)
    second = behind_steps(LogisticRegression()).fit(X[without_one_job], BAD[without_one_job])
    model = WeightedAverage([first, second], weights=[3, 1])
    expected = 0.75 * first.predict_proba(NEW[["job", "debt ratio"]])
    expected += 0.25 * second.predict_proba(NEW)
    assert probabilities(model, X, NEW) == approx(expected[:, 1], abs=1e-12)


def test_a_field_that_is_a_number_to_one_member_and_a_category_to_others():
    data, new = complete(X)[["late"]], complete(X)[["late"]][:6].copy()
    new["late"] = [0, 1, 1.5, -0.5, 2, 77]
    one_hot = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["late"]))
    members = [
        LogisticRegression().fit(data, BAD),
        make_pipeline(one_hot, LogisticRegression()).fit(data, BAD),
        trees(min_data_per_group=5).fit(data, BAD, categorical_feature=["late"]),
    ]
    expected = np.mean([member.predict_proba(new)[:, 1] for member in members], axis=0)
    assert probabilities(WeightedAverage(members), data, new) == approx(expected, abs=1e-12)


@pytest.mark.parametrize("behind_a_function", [False, True])
def test_a_hand_made_platt_scaling_reports_its_own_probability(behind_a_function):
    prepare = (lambda frame: frame * 2) if behind_a_function else (lambda frame: frame)
    model = trees().fit(prepare(NUMBERS), BAD)
    margins = model.predict(prepare(NUMBERS), raw_score=True)[:, None]
    platt = LogisticRegression().fit(margins, BAD)
    stack = LinearStack([model], platt, reads="raw_score")
    fitted = fit_bagged(stack, NUMBERS, BAD, 2, prepare=prepare if behind_a_function else None)
    found = TriadExplainer(fitted, NUMBERS, adverse="high").explain(NUMBERS).decisions
    assert found["probability"].tolist() == approx(platt.predict_proba(margins)[:, 1], abs=1e-12)


def test_a_hand_made_stack_of_probabilities_reports_its_own():
    members = [each.fit(NUMBERS, BAD) for each in (xgboost(), RandomForestClassifier(4))]

    def stacked(frame):
        return pd.DataFrame({type(m).__name__: m.predict_proba(frame)[:, 1] for m in members})

    final = make_pipeline(StandardScaler(), LogisticRegression()).fit(stacked(NUMBERS), BAD)
    stack = LinearStack(members, final, reads="probability")
    expected = final.predict_proba(stacked(-NUMBERS))[:, 1]
    assert probabilities(stack, NUMBERS, -NUMBERS) == approx(expected, abs=2e-6)


@pytest.mark.parametrize(
    ("final", "n_columns", "reads", "message"),
    [
        (LogisticRegression(), 2, "probability", "fitted on 2 columns, and its members give 1"),
        (RandomForestClassifier(2), 1, "probability", "only if that is linear"),
        (LogisticRegression(), 1, "raw_score", "member 1 of the LinearStack: .* no raw score"),
        (LogisticRegression(), 1, "odds", "`reads` must be"),
    ],
)
def test_a_hand_made_stack_that_cannot_be_read_is_refused(final, n_columns, reads, message):
    forest = RandomForestClassifier(2, max_depth=2).fit(NUMBERS, BAD)
    final.fit(forest.predict_proba(NUMBERS)[:, -n_columns:], BAD)
    with pytest.raises(TriadError, match=message):
        fit_bagged(LinearStack([forest], final, reads=reads), NUMBERS, BAD)


def test_a_stack_of_lines_has_the_contributions_of_one_line():
    members = [LINE, ("svm", LinearSVC())]
    model = StackingClassifier(members, stack_method="decision_function", cv=2).fit(NUMBERS, BAD)
    slopes = model.final_estimator_.coef_ @ np.vstack([each.coef_ for each in model.estimators_])
    result = explainer_of(model).explain(NUMBERS)
    assert contributions_of(result) == approx(NUMBERS.to_numpy() * slopes, abs=1e-12)


def test_an_isotonic_step_neither_erases_nor_inflates_contributions():
    model = CalibratedClassifierCV(LogisticRegression(), method="isotonic", cv=2).fit(NUMBERS, BAD)
    sizes = np.abs(contributions_of(explainer_of(model).explain(NUMBERS))).sum(axis=1)
    lines = [fold.estimator.coef_ for fold in model.calibrated_classifiers_]
    moves_the_lines = np.abs(NUMBERS.to_numpy() * np.mean(lines, axis=0)).sum(axis=1) > 1
    assert sizes[moves_the_lines].min() > 0 and sizes.max() <= 1


def test_an_isotonic_member_keeps_the_sign_of_a_feature_with_several_columns():
    data = NUMBERS.assign(job=X["job"].astype(object).fillna("none"))
    line = behind_steps(LogisticRegression()).fit(data, BAD)
    # Adding one number to every level changes no score, and no feature's contribution.
    line[-1].coef_[0, : data["job"].nunique()] += 3
    line[-1].intercept_ -= 3
    calibrated = CalibratedClassifierCV(FrozenEstimator(line), method="isotonic").fit(data, BAD)
    columns, is_job = line[0].transform(data), np.arange(data["job"].nunique())
    in_log_odds = (columns - columns.mean(axis=0))[:, is_job] @ line[-1].coef_[0, is_job]
    result = explainer_of(WeightedAverage([calibrated]), data).explain(data)
    signs = np.sign(contributions_of(result)[:, -1]) * np.sign(in_log_odds)
    assert signs.min() >= 0 and signs.mean() > 0.5


@pytest.fixture(scope="module")
def float32_folds(tmp_path_factory):
    """Fit isotonic folds whose steepest step makes XGBoost's rounding large, and reload them."""
    model = CalibratedClassifierCV(xgboost(40), method="isotonic", cv=2).fit(NUMBERS, BAD)
    catalog = replace(Catalog.from_names(list(NUMBERS)), levers=(Lever("debt ratio", Move.DOWN),))
    path = tmp_path_factory.mktemp("folds") / "folds.triad"
    explainer_of(model, catalog=catalog, cutoff=0.4).save(path)
    explainer = TriadExplainer.load(path)
    assert explainer._model.scorer.rounding > 1e-4
    return model, explainer


def test_an_expected_score_is_allowed_only_its_own_rows_rounding(float32_folds):
    (model, explainer), data = float32_folds, pd.concat([NUMBERS, -NUMBERS])
    theirs = model.predict_proba(data)[:, 1].astype(float)

    def n_refused(scores):
        check = ScoreCheck(scores, 1e-7, {})
        return len(decide(explainer._model, data.to_numpy(), expected=check).errors)

    assert n_refused(theirs) == 0
    assert n_refused(theirs + 1e-4) > 0.95 * len(data)


def test_a_counteroffer_keeps_only_its_own_rounding_from_the_cutoff(float32_folds):
    model, explainer = float32_folds
    plan = explainer.what_would_change(NUMBERS[:8]).dropna(subset="plan").iloc[0]
    applicant, cutoff = NUMBERS.iloc[[plan["row"]]], plan["plan_raw_score"] + 5e-5
    assert model.predict_proba(applicant.assign(**{"debt ratio": plan["value"]}))[0, 1] <= cutoff
    assert explainer.what_would_change(applicant, cutoff=cutoff)["value"][0] == plan["value"]


def test_the_members_of_a_replica_share_one_resample():
    """In one member's few columns, different applicants look like copies."""
    data = NUMBERS.assign(income=NUMBERS["income"].round(2))
    members = [Ridge(1e12).fit(data[["income"]], COUNTS), Ridge(1e12).fit(data, COUNTS)]
    replicas = fit_bagged(WeightedAverage(members), data, COUNTS, n_bags=3).replicas
    means = np.array([[member.intercept_ for member in replica] for replica in replicas])
    assert means[:, 0] == approx(means[:, 1]) and np.ptp(means) > 1e-3


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (VotingClassifier([LINE]), "voting='hard'"),
        (VotingClassifier([("nb", GaussianNB())], voting="soft"), "member 'nb' .* GaussianNB"),
        (StackingClassifier([LINE], trees(), cv=2), "LGBMClassifier, .* only if that is linear"),
        (StackingClassifier([LINE], stack_method="predict", cv=2), "member 'line' .* decision"),
    ],
)
def test_an_ensemble_that_is_no_weighted_sum_is_refused(model, message):
    with pytest.raises(TriadError, match=message):
        fit_bagged(model.fit(NUMBERS, BAD), NUMBERS, BAD)


@pytest.mark.parametrize(
    ("other", "y", "message"),
    [
        (LinearSVC(), BAD, "member 2 .* must give a probability"),
        (Ridge(), BAD, "mixes classifiers and regressors"),
        (LogisticRegression(), np.where(BAD, "bad", "good"), "different labels"),
    ],
)
def test_members_that_cannot_be_averaged_are_refused(other, y, message):
    members = [LogisticRegression().fit(NUMBERS, BAD), other.fit(NUMBERS, y)]
    with pytest.raises(TriadError, match=message):
        fit_bagged(WeightedAverage(members), NUMBERS, BAD)


def test_an_ensemble_too_deep_for_a_bundle_is_refused_before_its_replicas():
    model = LogisticRegression().fit(NUMBERS, BAD)
    for _ in range(9):
        model = WeightedAverage([model])
    with pytest.raises(TriadError, match="at most 8 deep"):
        fit_bagged(model, NUMBERS, BAD)


@pytest.mark.parametrize("weights", [[1], [2, -1], [0, 0], [1, np.nan], ["a", "b"]])
def test_weights_are_checked(weights):
    with pytest.raises(TriadError, match="weight"):
        WeightedAverage([object(), object()], weights)


def test_a_sidecar_gives_the_librarys_scores_for_members_and_combinations(tmp_path):
    saved = json.loads((FIXTURES / "answers-3-members.json").read_text())
    for name in saved["bundles"]:
        shutil.copy(FIXTURES / name, tmp_path)
    with Server(tmp_path) as server:
        for name, then in saved["bundles"].items():
            requests = requests_of(pd.DataFrame(saved["applicants"]), model=Path(name).stem)
            answers = [server.stub.Explain(request).explanation for request in requests]
            assert [each.raw_score for each in answers] == approx(then["library_scores"], abs=1e-9)
            assert sum(len(each.reasons) for each in answers) == len(then["reasons"])


def test_members_that_read_a_sparse_matrix_in_different_ways():
    vote = VotingClassifier([LINE, ("xgb", xgboost(3))], voting="soft")
    model = behind_steps(vote).set_params(
        columntransformer__sparse_threshold=1, columntransformer__onehotencoder__sparse_output=True
    )
    expected = model.fit(X, BAD).predict_proba(NEW)[:, 1]
    assert probabilities(model, X, NEW) == approx(expected, abs=1e-6)


def test_a_member_whose_own_step_makes_a_derived_feature():
    step = FunctionTransformer(lambda frame: frame.assign(burden=frame["late"] - frame["income"]))
    model = VotingClassifier([LINE, ("b", make_pipeline(step, trees()))], voting="soft")
    derive = {"burden": "late - income"}
    fitted = fit_bagged(model.fit(NUMBERS, BAD), NUMBERS, BAD, n_bags=2, derive=derive)
    scores = TriadExplainer(fitted, NUMBERS).explain(-NUMBERS).scores["raw_score"].to_numpy()
    assert scores == approx(model.predict_proba(-NUMBERS)[:, 1], abs=1e-12)


def test_data_that_one_member_cannot_have_learnt_from_is_refused():
    data = NUMBERS.assign(income=complete(X)["income"])
    members = [LogisticRegression().fit(NUMBERS[["late"]], BAD), trees().fit(NUMBERS, BAD)]
    with pytest.raises(TriadError, match="'income' holds values unlike"):
        fit_bagged(WeightedAverage(members), data, BAD)
