"""The model confirms each reason for that applicant. The training library is the judge."""

import lightgbm
import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingRegressor

from tests.reasons.letters import Input, letter
from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.method.trial_values import N_TRIAL_VALUES, TrialValues
from triad_server.reasons.catalog import Catalog, FeatureCodes

RANDOM = np.random.default_rng(0)
X = pd.DataFrame(RANDOM.integers(0, 8, (1500, 5)).astype(float)).add_prefix("x")
Y = (X - 3.5).to_numpy() @ [1, -1, 0.5, 0, 0] + (X.x2 - 3.5) * (X.x3 - 3.5) / 3
Y += RANDOM.normal(size=len(X))


def boosted(frame, target, **options):
    model = lightgbm.LGBMRegressor(verbosity=-1, n_jobs=1, **options).fit(frame, target)
    return model, fit_bagged(model, frame, target, n_bags=2, progress=False)


@pytest.fixture(params=["trees", "pairs", "additive"])
def predictor_and_fit(request):
    if request.param == "trees":
        return boosted(X, Y, n_estimators=40)
    if request.param == "additive":
        return (
            fitted := fit_lgbm_gam(X, Y, n_bags=2, n_rounds=100, progress=False)
        ).booster, fitted
    options = {"outer_bags": 2, "max_rounds": 100, "smoothing_rounds": 10, "n_jobs": 1}
    return [ExplainableBoostingRegressor(interactions=[(2, 3), (0, 4)], **options).fit(X, Y)] * 2


@pytest.mark.parametrize("adverse", ["high", "low"])
def test_helps_alone_is_the_librarys_own_mean_gain(predictor_and_fit, adverse):
    predictor, fitted = predictor_and_fit
    reasons = TriadExplainer(fitted, X, adverse=adverse, cutoff=0).explain(X[:150]).reasons()
    assert {"high", "low"} <= set(reasons["direction"])
    for reason in reasons.itertuples():
        name = reason.features[0]
        own, values = X.at[reason.row, name], X[name]
        sides = {"high": values < own, "low": values > own, None: values != own}
        scores = predictor.predict(X.iloc[[reason.row] * 8].assign(**{name: np.arange(8.0)}))
        gain = scores[int(own)] - scores[values[sides[reason.direction]].astype(int)].mean()
        assert reason.helps_alone == (gain * {"high": 1, "low": -1}[adverse] >= 0.005)


def test_factors_that_help_only_together_both_stand():
    """Any late payment costs 4 and a second adds nothing, so mending one of two gains nothing."""
    frame = pd.DataFrame({name: RANDOM.random(3000) < 0.2 for name in ("first", "second")}) * 1.0
    _, fitted = boosted(frame, 4 * frame.max(axis=1), n_estimators=1, learning_rate=1)
    both = pd.DataFrame({"first": [1.0], "second": [1.0]})
    reasons = TriadExplainer(fitted, frame, adverse="high", cutoff=2).explain(both).reasons()
    assert sorted(reasons["features"]) == [["first"], ["second"]]
    assert not reasons["helps_alone"].any()


def test_a_row_gets_the_same_letter_alone_as_in_a_batch_where_few_reasons_are_refuted():
    _, fitted = boosted(X, Y, n_estimators=40)
    explainer = TriadExplainer(fitted, X, adverse="high", cutoff=0, max_reasons=2)
    columns = ["code", "gap", "helps_alone"]
    together = explainer.explain(X[:60]).reasons()[columns]
    alone = pd.concat([explainer.explain(X[at : at + 1]).reasons()[columns] for at in range(60)])
    pd.testing.assert_frame_equal(alone.reset_index(drop=True), together, check_dtype=False)


def test_features_that_share_their_two_codes_make_one_reason():
    frame = X[["x0", "x1", "x2"]]
    fitted = fit_lgbm_gam(frame, 2 * X.x0 - X.x1, n_bags=2, n_rounds=200, progress=False)
    features = {
        "x0": FeatureCodes(None, "NONE", high_code="MANY", low_code="FEW"),
        "x1": FeatureCodes(None, "NONE", high_code="MANY", low_code="FEW"),
        "x2": FeatureCodes("OTHER", "NONE", either_way=True),
    }
    catalog = Catalog({code: code.lower() for code in ("MANY", "FEW", "OTHER", "NONE")}, features)
    explainer = TriadExplainer(fitted, frame, adverse="high", catalog=catalog)
    # In turn: both hurt; the second hurts more; the second helps more than the first hurts.
    applicants = pd.DataFrame({"x0": [7.0, 4, 4], "x1": [0.0, 0, 7], "x2": 3.0})
    reasons = explainer.explain(applicants).reasons().query("code != 'OTHER'")
    assert reasons[["row", "code", "features"]].to_numpy().tolist() == [
        [0, "MANY", ["x0", "x1"]],
        [1, "FEW", ["x1", "x0"]],
    ]
    scores = fitted.booster.predict(applicants) - fitted.booster.predict(frame).mean()
    assert reasons["gap"].tolist() == pytest.approx(scores[:2], abs=0.05)


@pytest.mark.parametrize("n_distinct", [1, 2, 9, 62, 63, 5000])
def test_trial_values_stand_for_every_training_row(n_distinct):
    values = RANDOM.choice(RANDOM.lognormal(3, 1, n_distinct).round(3), 2000)
    frame = pd.DataFrame({"x": values, "other": RANDOM.random(2000)})
    model = TriadExplainer(
        boosted(frame, frame.sum(axis=1), n_estimators=2, num_leaves=2)[1], frame
    )._model
    trials = TrialValues.of(model.facts[0].profile, model.facts[0].support)
    assert len(trials.values) == N_TRIAL_VALUES and trials.rows.sum() == 2000
    for value, rows, bottom, top in zip(*vars(trials).values(), strict=True):
        own = values[(bottom < values) & (values <= top)]
        assert len(own) == rows and (not rows or bottom < value <= top)
        if len(set(own)) == 1 and rows >= 5:
            assert value == own[0]


def test_a_factor_whose_gap_is_mostly_offset_is_no_noise_and_hides_no_larger_one():
    """The summed gaps are 10.5, so a share of 5% is 0.525. The pair has it before the offset."""
    pair = {"hurts": Input(2, code="pair"), "helps": Input(-1.8, code="pair")}
    inputs = {"top": Input(9.9), "small": Input(0.3), **pair, "smallest": Input(0.1)}
    assert [code for code, *_ in letter(inputs)] == ["top", "small", "pair"]
    assert [code for code, *_ in letter(inputs, rules="format 2")] == ["top"]
