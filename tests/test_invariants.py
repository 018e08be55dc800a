"""One battery of invariants, over every kind of model and both modes."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from pytest import approx

from tests.frameworks.cases import X, all_cases
from tests.support.boosters import contributions_of
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, channel_mass, fit_bagged, reconciliation_error
from triad_server.data.frames import model_rows
from triad_server.errors import TriadError
from triad_server.method.trial_values import TrialValues
from triad_server.method.what_if import curves_of
from triad_server.model.additive import Linear

pytestmark = pytest.mark.filterwarnings(
    "ignore::UserWarning:interpret", "ignore::DeprecationWarning:optbinning"
)

CASES = all_cases()


@pytest.fixture(scope="module", params=CASES)
def case(request):
    case = CASES[request.param]()
    rows = case.inputs(X)
    cutoff = float(np.median(case.raw_scores(rows)))
    fitted = fit_bagged(case.model, rows, case.y, n_bags=3, **case.fit_options)
    case.explainer = TriadExplainer(fitted, rows, adverse=case.adverse, cutoff=cutoff)
    case.has_pairs = any(len(term.axes) > 1 for term in case.explainer.terms)
    sent = [name for name in rows if name not in case.fit_options.get("derive", ())]
    assert (case.explainer.mode, case.explainer.feature_names) == (case.mode, sent)
    return case


@pytest.fixture(scope="module")
def newcomers():
    """New applicants, with values of every kind that training never saw."""
    frame = make_portfolio(200, seed=1)[0].astype({"job": object})
    frame.loc[0:9, "late"] = np.nan
    frame.loc[10:19, "job"] = "pilot"
    frame.loc[20:29, "income"] = 1e9
    frame.loc[30:39, "debt ratio"] = 0.0
    frame.loc[40] = [np.nan, np.nan, np.nan, None, np.nan]
    return frame.astype({"job": "category"})


@pytest.fixture(scope="module")
def applicants(case, newcomers):
    return case.inputs(newcomers)


@pytest.fixture(scope="module")
def result(case, applicants):
    return case.explainer.explain(applicants)


def test_channels_sum_to_the_librarys_own_score(case, applicants, result):
    expected, tolerance = case.raw_scores(applicants), max(1e-9, case.tolerance)
    np.testing.assert_allclose(result.scores["raw_score"], expected, rtol=1e-15, atol=tolerance)
    # A line's score for an income of a billion is so large that its last bit is over 1e-9.
    assert reconciliation_error(result, expected) < tolerance + 1e-15 * np.abs(expected).max()


def test_each_contribution_is_the_librarys_own(case, applicants, result):
    if case.contributions is None:
        # Without any from the library, a feature that the score ignores must still get nothing.
        unused = ~case.explainer._model.scorer.is_scored
        assert not contributions_of(result)[:, unused].any()
        return
    expected = case.contributions(applicants)
    if case.explainer.mode == "exact":
        expected = expected - case.contributions(case.inputs(X)).mean(axis=0)
    tolerance = max(1e-12 * max(1, np.abs(expected).max()), case.tolerance)
    np.testing.assert_allclose(contributions_of(result), expected, rtol=0, atol=tolerance)


def test_missing_has_no_information_and_observed_no_missingness(case, applicants, result):
    channels = result.channels
    assert channels["missing"].tolist() == applicants.isna().to_numpy().ravel().tolist()
    assert channels["I"][channels["missing"]].eq(0).all()
    # A pair's channels are shared, so there the rule holds for applicants with nothing missing.
    anything = channels.groupby("row")["missing"].transform("any")
    assert channels["M"][~(anything if case.has_pairs else channels["missing"])].eq(0).all()
    assert channels["w"].between(0, 1).all()


def test_what_training_never_saw_is_all_density(case, applicants, result):
    channels = result.channels.set_index(["row", "feature"])
    blank = applicants["late"].isna().any()
    new_level = "job" in applicants and applicants["job"].eq("pilot").any()
    for key, missing, sent in ((0, "late"), True, blank), ((10, "job"), False, new_level):
        if sent:
            flags = channels.loc[key, ["w", "I", "M", "missing", "oov"]].tolist()
            assert flags == [0, 0, 0, missing, True]
    is_scored = case.explainer._model.scorer.is_scored[list(applicants).index("late")]
    assert result.decisions["unseen_missing"][[0, 50]].tolist() == [blank and is_scored, False]


def test_only_exact_mode_decays_out_of_range(case, applicants):
    # XGBoost can split at twice the maximum, so only the near value shares the edge's leaves.
    most = X["income"].max()
    rows = applicants.iloc[[20] * 3].assign(income=[most, 1.9 * most, 1e9])
    channels = case.explainer.explain(rows).channels
    edge, near, far = channels.query("feature == 'income'").itertuples()
    assert (edge.oov, near.oov, far.oov) == (False, True, True)
    far_scores = case.raw_scores(rows.assign(income=[1e8, 1e9, 1e10]))
    if case.explainer.mode == "exact":
        assert far.w == 0
    elif not np.ptp(far_scores):  # Trees and bins are flat out there.
        assert near.w == edge.w
    else:  # A curve goes on rising, and its variance with it.
        assert 0 < far.w < edge.w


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
    if case.probability is None:
        assert "probability" not in result.decisions
        return
    expected = case.probability(applicants)
    expected = expected if case.adverse == "high" else 1 - expected
    tolerance = max(1e-12, case.tolerance)
    assert result.decisions["probability"].to_numpy() == approx(expected, abs=tolerance)


def test_no_value_in_the_lowest_quarter_is_called_high_nor_the_reverse(case, applicants, result):
    training = case.inputs(X)
    for reason in result.reasons().dropna(subset="direction").itertuples():
        value, seen = (
            applicants[reason.features[0]].iloc[reason.row],
            training[reason.features[0]].dropna(),
        )
        rank = ((seen < value).mean() + (seen <= value).mean()) / 2
        assert rank > 0.25 if reason.direction == "high" else rank < 0.75


def test_every_score_is_in_the_stated_range(case, result):
    ranges, scores = case.explainer.score_range, result.scores["raw_score"]
    training = case.raw_scores(case.inputs(X))
    expected = approx([training.min(), training.max()], abs=max(1e-9, case.tolerance))
    assert ranges.loc["training", "raw_score"].tolist() == expected
    is_linear = isinstance(case.explainer._model.scorer.predictor, Linear)
    is_curved = is_linear and case.explainer.mode == "approximate"
    if is_curved or any(term.slope is not None for term in case.explainer.terms):
        assert "possible" not in ranges.index
    else:
        low, high = ranges.loc["possible", "raw_score"]
        assert scores.between(low - 1e-9, high + 1e-9).all()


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
    result = case.explainer.explain(case.inputs(X).head(0))
    assert result.channels.empty and result.scores.empty and result.reasons().empty


def test_the_modes_agree_on_a_plain_additive_booster(gam, portfolio, newcomers):
    exact, approximate = (
        TriadExplainer(gam, portfolio[0], mode=mode).explain(newcomers)
        for mode in ("exact", "approximate")
    )
    assert approximate.mode == "approximate"
    assert exact.intercept == approx(approximate.intercept, abs=1e-12)
    assert contributions_of(exact) == approx(contributions_of(approximate), abs=1e-12)


def test_what_if_curves_are_the_models_own_scores(case, applicants):
    model, some = case.explainer._model, applicants.iloc[[0, 10, 20, 30, 40, 50, 51]]
    rows, n_features = model_rows(some, model.schema, model.encoders), len(model.schema)
    trials = [TrialValues.of(facts.profile, facts.support) for facts in model.facts]
    values = np.array([each.values for each in trials])
    row, feature = np.divmod(np.arange(len(rows) * n_features), n_features)
    changes = curves_of(model.scorer, model.attribution, values).changes(rows, row, feature)
    for at, own, change in zip(row, feature, changes, strict=True):
        tried = trials[own].rows > 0
        changed = np.tile(rows[at], (tried.sum(), 1))
        changed[:, own] = values[own][tried]
        if own in model.schema.inputs & model.scorer.scored_features:
            changed = model.schema.with_derived(changed)
        expected = model.scorer.raw_scores(changed) - model.scorer.raw_scores(rows[[at]])
        np.testing.assert_allclose(change[tried], expected, rtol=1e-9, atol=1e-7)


def test_a_misspelt_level_is_scored_as_any_unseen_one(case, newcomers):
    def outcome(job):
        """A scorecard has no score for an unseen level, and must refuse both alike."""
        try:
            rows = case.inputs(newcomers[50:60].assign(job=job))
            return case.explainer.explain(rows).scores["raw_score"].tolist()
        except TriadError as error:
            return str(error)

    assert outcome("OFFICE") == outcome("sailor")
