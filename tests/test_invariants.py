"""One battery of invariants, over every kind of model and both modes."""

import pickle
from dataclasses import dataclass

import lightgbm
import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingClassifier, ExplainableBoostingRegressor
from pandas.testing import assert_frame_equal
from pytest import approx

from tests.support.boosters import QUIET, assert_scores, contributions_of, explainer_of, train
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, channel_mass, reconciliation_error

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:interpret")

X, BAD = make_portfolio(800)
COUNTS = BAD * 2 + X["late"]
EBM = {"outer_bags": 3, "max_rounds": 60, "max_bins": 32, "n_jobs": 1}
FOREST = {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1}

BOOSTERS = {
    "binary": (BAD, {}),
    "sigmoid": (BAD, {"sigmoid": 0.4}),
    "cross entropy": (BAD, {"objective": "cross_entropy"}),
    "regression": (COUNTS * 1e3, {"objective": "regression"}),
    "reg_sqrt": (COUNTS, {"objective": "regression", "reg_sqrt": True}),
    "poisson": (COUNTS, {"objective": "poisson"}),
    "dart": (BAD, {"boosting": "dart", "drop_rate": 0.5}),
    "goss": (BAD, {"data_sample_strategy": "goss", "learning_rate": 0.3}),
    "random forest": (BAD, FOREST),
    "zero as missing": (BAD, {"zero_as_missing": True}),
    "no missing": (BAD, {"use_missing": False}),
}
OTHERS = {
    "ebm": lambda: ExplainableBoostingClassifier(interactions=0, **EBM),
    "ebm with pairs": lambda: ExplainableBoostingClassifier(interactions=3, **EBM),
    "ebm with a triple": lambda: ExplainableBoostingClassifier(interactions=[(0, 2, 3)], **EBM),
    "ebm poisson": lambda: ExplainableBoostingRegressor(objective="poisson_deviance", **EBM),
    "wrapper": lambda: lightgbm.LGBMClassifier(n_estimators=10, **QUIET),
}


@dataclass
class Case:
    explainer: TriadExplainer
    model: object
    adverse: str

    def raw_scores(self, frame):
        if hasattr(self.model, "eval_terms"):
            return self.model.eval_terms(frame).sum(axis=1) + self.model.intercept_
        return self.model.predict(frame, raw_score=True)

    @property
    def has_pairs(self):
        return any(len(term.axes) > 1 for term in self.explainer.terms)


KINDS = [(name, mode) for name in BOOSTERS for mode in ("exact", "approximate")]
KINDS += [(name, "approximate" if name == "wrapper" else "exact") for name in OTHERS]


@pytest.fixture(scope="module", params=KINDS, ids=" ".join)
def case(request):
    name, mode = request.param
    if name in BOOSTERS:
        y, parameters = BOOSTERS[name]
        model = train(X, y, additive=mode == "exact", **parameters)
    else:
        y = COUNTS if "poisson" in name else BAD
        model = OTHERS[name]().fit(X, y)
    adverse = "low" if name in ("sigmoid", "ebm with pairs") else "high"
    cutoff = float(np.median(Case(None, model, adverse).raw_scores(X)))
    explainer = explainer_of(model, X, y, adverse=adverse, cutoff=cutoff)
    assert explainer.mode == mode
    return Case(explainer, model, adverse)


@pytest.fixture(scope="module")
def applicants():
    """New applicants, with values of every kind that training never saw."""
    frame = make_portfolio(200, seed=1)[0].astype({"job": object})
    frame.loc[0:9, "late"] = np.nan
    frame.loc[10:19, "job"] = "pilot"
    frame.loc[20:29, "income"] = 1e9
    frame.loc[30:39, "debt ratio"] = 0.0
    frame.loc[40] = [np.nan, np.nan, np.nan, None, np.nan]
    return frame.astype({"job": "category"})


@pytest.fixture(scope="module")
def result(case, applicants):
    return case.explainer.explain(applicants)


def test_channels_sum_to_the_librarys_own_score(case, applicants, result):
    assert_scores(case.explainer, applicants, case.raw_scores(applicants))
    assert reconciliation_error(result, case.raw_scores(applicants)) < 1e-9


def test_each_contribution_is_the_librarys_own(case, applicants, result):
    if hasattr(case.model, "eval_terms"):
        expected = np.zeros((len(applicants), X.shape[1]))
        terms = case.model.eval_terms(applicants) - case.model.eval_terms(X).mean(axis=0)
        for members, scores in zip(case.model.term_features_, terms.T, strict=True):
            expected[:, list(members)] += scores[:, None] / len(members)
    else:
        expected = case.model.predict(applicants, pred_contrib=True)[:, :-1]
        if case.explainer.mode == "exact":
            expected -= case.model.predict(X, pred_contrib=True)[:, :-1].mean(axis=0)
    scale = max(1, np.abs(expected).max())
    np.testing.assert_allclose(contributions_of(result), expected, rtol=0, atol=1e-12 * scale)


def test_missing_has_no_information_and_observed_no_missingness(case, applicants, result):
    channels = result.channels
    assert channels["missing"].tolist() == applicants.isna().to_numpy().ravel().tolist()
    assert channels["I"][channels["missing"]].eq(0).all()
    # A pair's channels are shared, so there the rule holds for applicants with nothing missing.
    anything = channels.groupby("row")["missing"].transform("any")
    assert channels["M"][~(anything if case.has_pairs else channels["missing"])].eq(0).all()
    assert channels["w"].between(0, 1).all()


def test_what_training_never_saw_is_all_density(result):
    channels = result.channels.set_index(["row", "feature"])
    for key, flags in {(0, "late"): [True, True], (10, "job"): [False, True]}.items():
        assert channels.loc[key, ["w", "I", "M", "missing", "oov"]].tolist() == [0, 0, 0, *flags]


def test_only_exact_mode_decays_out_of_range(case, applicants):
    pair = applicants.iloc[[20, 20]].assign(income=[X["income"].max(), 1e9])
    edge, far = case.explainer.explain(pair).channels.query("feature == 'income'").itertuples()
    assert (edge.oov, far.oov) == (False, True)
    assert far.w == (0 if case.explainer.mode == "exact" else edge.w)


def test_scores_summarise_the_channels(result):
    channels = result.channels.set_index("row")[["I", "D", "M"]]
    sizes, sums = channels.abs().groupby("row").sum(), channels.groupby("row").sum()
    assert result.scores["ES"].to_numpy() == approx(sizes["D"] + sizes["M"])
    assert result.scores["ES_signed"].to_numpy() == approx(sums["D"] + sums["M"])
    assert result.scores["KR"].to_numpy() == approx(sizes["I"] / sizes.sum(axis=1))
    assert channel_mass(result).to_numpy() == approx(sizes.sum() / sizes.sum().sum())


def test_reasons_are_ranked_and_true_to_their_input(result, applicants):
    reasons = result.reasons()
    assert (reasons["gap"] > 0).all() and not reasons.duplicated(["row", "code"]).any()
    assert reasons.groupby("row")["gap"].diff().dropna().le(1e-9).all()
    absent = [pd.isna(applicants[r.features[0]].iloc[r.row]) for r in reasons.itertuples()]
    assert (reasons["subtype"] == "missing").tolist() == absent
    assert (reasons["group"] == "A").tolist() == reasons["subtype"].isna().tolist()
    decisions = result.decisions
    assert (decisions["reason_status"] == "found").tolist() == decisions.index.isin(
        reasons["row"]
    ).tolist()
    assert decisions["declined"].any()
    assert not (decisions["declined"] & decisions["reason_status"].eq("no_material_factor")).any()


def test_probability_is_the_librarys_for_the_adverse_outcome(case, applicants, result):
    if hasattr(case.model, "predict_proba"):
        expected = case.model.predict_proba(applicants)[:, 1]
    elif getattr(case.model, "params", {}).get("objective") in ("binary", "cross_entropy"):
        expected = case.model.predict(applicants)
    else:
        assert "probability" not in result.decisions
        return
    expected = expected if case.adverse == "high" else 1 - expected
    assert result.decisions["probability"].to_numpy() == approx(expected, abs=1e-12)


def test_an_applicant_gets_the_same_answer_alone(case, applicants, result):
    for row in (0, 10, 40, 199):
        alone = case.explainer.explain(applicants.iloc[[row]])
        for own, shared in (alone.channels, result.channels), (alone.reasons(), result.reasons()):
            among = shared[shared["row"] == row].assign(row=0).reset_index(drop=True)
            assert_frame_equal(own, among, rtol=0, atol=1e-12, check_dtype=len(own) > 0)


def test_saving_and_pickling_change_nothing(case, applicants, result, tmp_path):
    case.explainer.save(tmp_path / "m.triad")
    for copy in (
        TriadExplainer.load(tmp_path / "m.triad"),
        pickle.loads(pickle.dumps(case.explainer)),
    ):
        again = copy.explain(applicants)
        assert_frame_equal(again.channels, result.channels, check_exact=True)
        assert_frame_equal(again.reasons(), result.reasons(), check_exact=True)
        assert_frame_equal(copy.shrinkage, case.explainer.shrinkage, check_exact=True)
        assert copy.digest == case.explainer.digest


def test_no_rows_give_empty_frames(case):
    result = case.explainer.explain(X.head(0))
    assert result.channels.empty and result.scores.empty and result.reasons().empty


def test_the_modes_agree_on_a_plain_additive_booster(gam, portfolio, applicants):
    exact, approximate = (
        TriadExplainer(gam, portfolio[0], mode=mode).explain(applicants)
        for mode in ("exact", "approximate")
    )
    assert approximate.mode == "approximate"
    assert exact.intercept == approx(approximate.intercept, abs=1e-12)
    assert contributions_of(exact) == approx(contributions_of(approximate), abs=1e-12)
