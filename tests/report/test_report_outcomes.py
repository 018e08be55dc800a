"""OutcomeFigures, against scikit-learn, SciPy, hand arithmetic and planted effects."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit
from scipy.stats import ks_2samp
from sklearn.metrics import roc_auc_score

from tests.support.reports import applicants, line_on, measure
from triad_server import TriadExplainer, fit_lgbm_gam
from triad_server.errors import DataError, InputError
from triad_server.report.rates import WeightedCount, rate_of

TRAINING, NEW = applicants(2000), applicants(3000, seed=1)
FEATURES, BAD = ["debt", "accounts"], {"target": "bad", "adverse": "1"}


@pytest.fixture(scope="module")
def line():
    return line_on(TRAINING[FEATURES], TRAINING["bad"])


def test_wilsons_interval_by_hand():
    # (p + z²/2n ± z·sqrt(p(1 - p)/n + z²/4n²)) / (1 + z²/n), for 20 of 100.
    assert vars(rate_of(WeightedCount(np.array([[80.0] * 3, [20.0] * 3])))) == approx(
        {"value": 0.2, "low": 0.13337, "high": 0.28883}, abs=1e-5
    )
    assert rate_of(WeightedCount(np.array([[8.0] * 3, [1.0] * 3]))) is None


@pytest.mark.parametrize("digits", [0, 9], ids=["tied scores", "distinct scores"])
def test_auc_and_ks_are_the_libraries_own(line, digits):
    frame = NEW.round(digits)
    scores, is_bad = line[0].decision_function(frame[FEATURES]), frame["bad"].to_numpy() == 1
    evidence, findings = measure(line[1], frame, **BAD)
    outcomes, auc = evidence.outcomes, roc_auc_score(is_bad, scores)
    assert (outcomes.auc.value, outcomes.gini.value) == approx((auc, 2 * auc - 1))
    assert outcomes.ks.value == approx(ks_2samp(scores[is_bad], scores[~is_bad]).statistic)
    # DeLong's variance, from every pair of a bad row and a good one.
    wins = (np.sign(scores[is_bad, None] - scores[~is_bad]) + 1) / 2
    variance = sum(wins.mean(axis=at).var(ddof=1) / wins.shape[1 - at] for at in (0, 1))
    assert outcomes.auc.high - auc == approx(1.959964 * np.sqrt(variance), rel=1e-5)
    assert not {"miscalibrated", "score_does_not_rank", "training_data"} & findings.keys()


def test_the_interval_of_ks_is_as_wide_as_a_bootstraps(line):
    scores, is_bad = line[0].decision_function(NEW[FEATURES]), NEW["bad"].to_numpy() == 1
    random = np.random.default_rng(0)
    again = [
        ks_2samp(
            *(random.choice(s, len(s)) for s in (scores[is_bad], scores[~is_bad])), method="asymp"
        )[0]
        for _ in range(150)
    ]
    ks = measure(line[1], NEW, **BAD)[0].outcomes.ks
    assert ks.high - ks.low == approx(2 * 1.96 * np.std(again), rel=0.2)


def test_a_file_longer_than_the_sample_loses_next_to_nothing(line):
    frame = applicants(20_000, seed=2)
    scores = line[0].decision_function(frame[FEATURES])
    outcomes = measure(line[1], frame, sample=1000, **BAD)[0].outcomes
    assert outcomes.overall.rows == 20_000
    assert outcomes.auc.value == approx(roc_auc_score(frame["bad"], scores), abs=1e-4)


@pytest.mark.parametrize("adverse", ["high", "low"])
def test_bands_and_the_sides_of_the_cutoff(adverse):
    labels = TRAINING["bad"] if adverse == "high" else 1 - TRAINING["bad"]
    model, explainer = line_on(TRAINING[FEATURES], labels, adverse=adverse)
    risk = model.predict_proba(NEW[FEATURES])[:, int(adverse == "high")]
    frame = NEW.assign(risk=risk, score=model.decision_function(NEW[FEATURES]))
    outcomes = measure(explainer, NEW, **BAD)[0].outcomes
    for bands, by in (
        (outcomes.bands, pd.qcut(risk, 10)),
        ([outcomes.approved, outcomes.declined], risk > 0.5),
    ):
        expected = frame.groupby(by)[["score", "bad", "risk"]].mean().to_numpy()
        found = [(band.mean_score, band.bad_rate.value, band.predicted) for band in bands]
        assert np.array(found) == approx(expected)


def test_a_class_weighted_model_is_found_to_overstate_risk():
    model, explainer = line_on(TRAINING[FEATURES], TRAINING["bad"], {"class_weight": "balanced"})
    predicted = model.predict_proba(NEW[FEATURES])[:, 1].mean()
    assert measure(explainer, NEW, **BAD)[1]["miscalibrated"].headline == (
        f"The model predicts {predicted:.1%} bad where {NEW['bad'].mean():.1%} went bad."
    )


def test_a_reason_that_stopped_mattering_is_not_borne_out(line):
    assert [each.verdict for each in measure(line[1], NEW, **BAD)[0].outcomes.codes] == [
        "worse"
    ] * 2
    went_bad = np.random.default_rng(3).random(len(NEW)) < expit(1.5 * NEW["debt"] - 1)
    evidence, findings = measure(line[1], NEW.assign(bad=went_bad.astype(int)), **BAD)
    verdicts = {each.code: each.verdict for each in evidence.outcomes.codes}
    assert verdicts == {"debt": "worse", "accounts": "no worse"}
    assert "'accounts'" in findings["reason_not_borne_out"].action


def test_the_wrong_adverse_value_is_grave(line):
    finding = measure(line[1], NEW, target="bad", adverse="0")[1]["score_does_not_rank"]
    assert (finding.level, "backwards" in finding.headline) == ("resolve", True)


@pytest.mark.parametrize(
    ("labels", "adverse"),
    [(("Paid", " charged off"), "Charged Off"), ((False, True), "1"), ((1.0, 2.0), "high")],
)
def test_a_target_is_read_as_a_fit_reads_it(line, labels, adverse):
    frame = NEW[:400].assign(bad=NEW["bad"].map(dict(enumerate(labels))).astype(object))
    frame.loc[:99, "bad"] = None
    evidence = measure(line[1], frame, target="bad", adverse=adverse)[0]
    assert (evidence.outcomes.unlabelled, evidence.totals.explained.rows) == (100, 400)
    assert evidence.outcomes.overall.bad_rate.value == approx(NEW["bad"][100:400].mean())


@pytest.mark.parametrize(
    ("column", "adverse", "message"),
    [
        (NEW["bad"], "yes", r"must be a value of the target 'bad' \('0', '1'\)"),
        (NEW["bad"].mask(NEW.index == 7, 9), "1", "in 1 row, first at row 7"),
        (NEW.index % 3, "1", "has 3 values"),
        (NEW["debt"], "high", "over 50 different values"),
        (0, "1", "at least two different values"),
        (NEW.index < 9, "true", "at least 10 rows of each outcome"),
        (NEW["bad"], None, "go together"),
    ],
)
def test_a_target_that_cannot_be_used_says_why(line, column, adverse, message):
    with pytest.raises((DataError, InputError), match=message):
        measure(line[1], NEW.assign(bad=column), target="bad", adverse=adverse)


def test_the_training_data_is_known_in_any_order_and_under_any_weights():
    frame = TRAINING[:600].assign(third=NEW["debt"][:600])
    X, weights = frame.drop(columns="bad"), np.arange(600) % 3 + 1.0
    fitted = fit_lgbm_gam(X, frame["bad"], 2, n_rounds=10, sample_weight=weights)
    explainer = TriadExplainer(fitted, X, adverse="high")
    others = NEW[1000:1600].assign(third=NEW["debt"][2000:2600].to_numpy())
    evidence, findings = measure(explainer, frame[::-1], sample=100, **BAD)
    assert evidence.training_rows == "same"
    assert findings["training_data"].headline.startswith("This file is the training data")
    assert measure(explainer, pd.concat([others, frame]), sample=100)[0].training_rows == "included"
    # As many rows, which reach the same ends.
    clipped = (3 * others[X.columns]).clip(X.min(), X.max(), axis=1)
    for rows in others, clipped, pd.concat([clipped] * 2):
        assert measure(explainer, rows, sample=100)[0].training_rows == "no sign"
