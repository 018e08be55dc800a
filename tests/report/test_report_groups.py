"""Fair lending, against hand arithmetic and planted disparities."""

import json

import lightgbm
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from tests.support.portfolios import make_portfolio
from tests.support.reports import applicants, line_on, measure
from triad_server import TriadExplainer
from triad_server.errors import DataError
from triad_server.reasons.protected import names_age
from triad_server.report.rates import too_few

TRAINING = applicants(1000)


@pytest.fixture(scope="module")
def line():
    return line_on(TRAINING[["debt", "accounts"]], TRAINING["bad"])


def people(**groups):
    """For each group, so many that `line` approves and so many that it declines for debt."""
    rows = [
        (name, debt, 0.0)
        for name, counts in groups.items()
        for debt in np.repeat([-1.0, 3.0], counts)
    ]
    return pd.DataFrame(rows, columns=["sex", "debt", "accounts"])


def test_rates_ratio_and_gap_by_hand(line):
    evidence, findings = measure(line[1], people(F=(60, 40), M=(160, 40)), group="sex")
    men, women = evidence.groups.groups
    assert (men.name, men.approval_rate.value, men.ratio) == ("M", 0.8, None)
    assert (women.rows, women.approval_rate.value, women.reasons) == (100, 0.6, {"debt": 1.0})
    reach = np.exp(1.959964 * np.sqrt(1 / 60 - 1 / 100 + 1 / 160 - 1 / 200))
    assert vars(women.ratio) == approx({"value": 0.75, "low": 0.75 / reach, "high": 0.75 * reach})
    # A fifth more of the women have 4 more debt.
    assert women.gap.total == approx(0.2 * 4 * line[0].coef_[0, 0])
    assert women.gap_by_feature["accounts"].total == approx(0)
    assert findings["approval_disparity"].level == "resolve"
    assert "'debt' counts most" in findings["approval_disparity"].action
    assert "held_back_by_missing_data" not in findings


def test_one_finding_names_the_worst_group_even_with_no_approvals(line):
    evidence, findings = measure(line[1], people(X=(50, 50), F=(0, 40), M=(160, 40)), group="sex")
    assert evidence.groups.groups[1].ratio.value == 0
    assert findings["approval_disparity"].headline == (
        "The group 'F' of 'sex' is approved at 0.00 times the rate of 'M', and 1 more at under 0.9."
    )


@pytest.mark.parametrize("bundle", ["exact_bundle", "approximate_bundle"])
def test_a_disparity_through_missingness_is_attributed_to_m(request, bundle):
    """Twins, of whom one has no income on file."""
    explainer = TriadExplainer.load(request.getfixturevalue(bundle))
    full = make_portfolio(500, seed=4)[0].dropna()
    frame = pd.concat([full.assign(file="full"), full.assign(file="thin", income=np.nan)])
    evidence, findings = measure(explainer, frame, group="file")
    thin = evidence.groups.groups[1]
    scores = explainer.explain(frame).scores["raw_score"].to_numpy().reshape(2, -1).mean(axis=1)
    assert (thin.name, thin.gap.total) == ("thin", approx(scores[1] - scores[0]))
    assert next(iter(thin.gap_by_feature)) == "income"
    assert thin.gap.missingness > 0.65 * thin.gap.total
    assert "Blanks in 'income'" in findings["held_back_by_missing_data"].action


def test_a_small_group_cannot_be_seen_or_found_by_subtraction(line):
    frame = people(F=(60, 40), M=(160, 40), Nonbinary=(1, 2))
    report = line[1].report(frame, group="sex")
    groups = report.figures["groups"]["groups"]
    assert [(g["name"], g["rows"], g["with_small_groups"]) for g in groups] == [
        ("M", 203, True),
        ("F", 100, False),
    ]
    assert groups[0]["approval_rate"]["value"] == approx(161 / 203)
    assert "Nonbinary" not in report.html + json.dumps(report.figures)
    assert measure(line[1], people(F=(9, 9), M=(160, 40)), group="sex")[0].groups.groups == []


def test_a_few_declines_reasons_cannot_be_found_by_subtraction(line):
    frame = people(A=(98, 2), B=(60, 40), C=(50, 50))
    groups = measure(line[1], frame, group="sex")[0].groups.groups
    assert {g.name: g.reasons for g in groups} == {"A": None, "B": None, "C": {"debt": 1.0}}


@given(st.lists(st.integers(0, 40), min_size=1, max_size=6))
def test_what_is_hidden_is_never_a_small_remainder(counts):
    counts = np.array(counts)
    hidden = too_few(counts)
    assert (counts[~hidden] >= 10).all()
    assert hidden.all() or not 0 < counts[hidden].sum() < 10


def test_spellings_of_a_group_are_one_and_a_blank_is_no_reference(line):
    frame = people(**{"Not male": (30, 20), " not\xa0male": (30, 20), "M": (80, 20), "": (40, 0)})
    groups = measure(line[1], frame, group="sex")[0].groups.groups
    assert [(group.name, group.rows) for group in groups] == [
        ("M", 100),
        ("Not male", 100),
        (None, 40),
    ]


def aged(harm_of, name="age", adverse="high"):
    """A regression that is exactly `harm_of(age) + debt`, with a cutoff of 1.25."""
    grid = [(age, debt) for age in (20, 30, 50, 61, 62, 70) for debt in (0, 1)]
    X = pd.DataFrame(grid * 25, columns=[name, "debt"], dtype=float)
    sign = 1 if adverse == "high" else -1
    y = sign * (harm_of(X[name]) + X["debt"])
    settings = {"num_leaves": 2, "learning_rate": 1, "verbosity": -1, "num_threads": 1}
    model, *copies = (
        lightgbm.train(settings, lightgbm.Dataset(X, y * k), 60) for k in (1, 0.99, 1.01)
    )
    return X, TriadExplainer(model, X, replicas=copies, adverse=adverse, cutoff=sign * 1.25)


@pytest.mark.parametrize("adverse", ["high", "low"])
def test_elderly_applicants_may_not_score_worse_than_the_best_younger_age(adverse):
    # They do better than the young and as well as most, but worse than those of 50.
    X, explainer = aged(lambda age: 0.5 * (age < 25) + 0.5 * (age != 50), adverse=adverse)
    evidence, findings = measure(explainer, X, age="age")
    rule = evidence.age_rule
    assert (40 < rule.favoured_age < 56, rule.shortfall) == (True, approx(0.5, abs=1e-3))
    assert (rule.scored_worse, rule.would_be_approved) == (100, 50)
    assert [(g.name, g.rows) for g in evidence.ages.groups] == [
        ("under 62", 200),
        ("62 and over", 100),
    ]
    assert next(iter(findings)) == "elderly_scored_worse"
    assert "age_cited" in findings
    assert "age_untested" not in findings
    assert "age_untested" in measure(explainer, X)[1]


def test_favouring_the_elderly_is_no_finding():
    X, explainer = aged(lambda age: 1.0 * (age < 62), name="years")
    evidence, findings = measure(explainer, X, age="years")
    assert (evidence.age_rule.shortfall, evidence.age_rule.scored_worse) == (0, 0)
    assert evidence.ages.groups[1].ratio.value == 2
    assert not {"elderly_scored_worse", "approval_disparity"} & findings.keys()


def test_age_need_not_be_a_feature_but_must_be_in_years(line):
    frame = people(young=(160, 40), old=(30, 30))
    years = frame["sex"].map({"young": 61.9, "old": 62})
    evidence, findings = measure(line[1], frame.assign(age=years), age="age")
    assert (evidence.age_rule, evidence.ages.groups[1].ratio.value) == (None, 0.5 / 0.8)
    assert "'62 and over'" in findings["approval_disparity"].headline
    for wrong in -365 * years, 365 * years, frame["sex"], None:
        with pytest.raises(DataError, match="ages in years"):
            measure(line[1], frame.assign(age=wrong), age="age")


def test_only_a_persons_age_is_taken_for_age():
    assert all(map(names_age, ["AGE", "person_age", "applicantAge", "Age (years)", "DAYS_BIRTH"]))
    assert not any(map(names_age, ["CLAGE", "account_age", "age_of_oldest_trade", "mortgage"]))


def test_a_prohibited_basis_is_the_first_finding():
    X = TRAINING[["debt"]].assign(CODE_GENDER=(TRAINING["accounts"] > 0) * 1.0)
    first = next(iter(measure(line_on(X, TRAINING["bad"])[1], X)[1].values()))
    assert (first.id, first.level) == ("prohibited_basis", "resolve")
    assert "'CODE_GENDER', whose name says sex" in first.headline
