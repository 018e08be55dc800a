"""The table of letters, and the findings about false ones."""

import html
import json
from dataclasses import replace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support.portfolios import make_portfolio
from tests.support.reports import applicants, line_on, measure
from triad_server import TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.data.imputed import has_a_fill
from triad_server.reasons.catalog import Catalog, FeatureCodes
from triad_server.reasons.rule_set import RuleSet

TRAINING = applicants(1000)
X, BAD = TRAINING[["debt", "accounts"]], TRAINING["bad"]


def test_each_use_of_a_code_is_that_of_the_letters_themselves(exact_bundle, portfolio):
    explainer, frame = TriadExplainer.load(exact_bundle), portfolio[0]
    result = explainer.explain(frame)
    reasons = result.reasons()
    reasons = reasons[result.decisions["declined"].to_numpy()[reasons["row"]]]
    letters = {cited.code: cited for cited in measure(explainer, frame, sample=300)[0].letters}

    def uses_of(feature, **wanted):
        own = reasons[reasons["code"].str.startswith(feature)]
        own = own[(own[list(wanted)] == pd.Series(wanted)).all(axis=1)]
        (code,) = set(own["code"])
        uses = [use for use in letters[code].uses if wanted.items() <= vars(use).items()]
        return uses, frame[feature].iloc[own["row"]].sort_values()

    (debt,), values = uses_of("debt ratio", direction="high", group="A")
    assert debt.letters == len(values)
    assert [debt.low, debt.high] == [float(f"{value:.2g}") for value in values.iloc[[4, -5]]]
    assert "lowest_quarter" not in debt.places
    (income,), values = uses_of("income", subtype="missing")
    assert (income.named, income.low, income.letters) == (["(missing)"], None, len(values))
    (job,), values = uses_of("job", group="A")
    assert job.named[0] == values.mode()[0]


def test_no_applicants_own_value_is_shown():
    explainer = line_on(X * 1000 + 5000, BAD)[1]
    crowd = pd.DataFrame({"debt": np.linspace(6601, 7499, 40), "accounts": 4900.0})
    crowd.loc[39, "debt"] = 987_654
    loner = pd.DataFrame({"debt": [4000.0], "accounts": [76_543.0]})
    report = explainer.report(pd.concat([crowd, loner]))
    codes = {each["code"]: each["uses"] for each in report.figures["letters"]["codes"]}
    assert [(use["low"], use["high"]) for use in codes["debt"] if use["letters"]] == [(6700, 7400)]
    (use,) = codes["accounts"]
    assert (use["letters"], use["low"], use["places"]) == (None, None, ["highest_quarter"])
    text = (report.html + json.dumps(report.figures["letters"])).replace(",", "")
    assert not any(value in text for value in ("987654", "990000", "76543", "77000"))


def test_years_are_not_rounded_to_centuries():
    frame = X.assign(debt=(2010 + 3 * X["debt"]).round())
    letters = measure(line_on(frame, BAD)[1], frame)[0].letters
    use = next(cited for cited in letters if cited.code == "debt").uses[0]
    assert 2010 <= use.low < use.high <= 2022


@pytest.fixture(scope="module")
def valley():
    """Both no accounts and many are bad, and the one wording speaks of many."""
    frame = pd.DataFrame({"accounts": np.resize(np.arange(10.0), 500)})
    y = 2.0 * (frame["accounts"] == 9) + 1.0 * (frame["accounts"] == 0)
    settings = {"num_leaves": 2, "learning_rate": 1, "verbosity": -1, "num_threads": 1}
    model, *copies = (
        lightgbm.train(settings, lightgbm.Dataset(frame, y * k), 9) for k in (1, 0.99, 1.01)
    )
    codes = {"MANY": "Too many open accounts", "NONE": "No record of accounts"}

    def explainer(cutoff, either_way=False):
        entry = FeatureCodes("MANY", "NONE", either_way=True)
        if not either_way:
            entry = FeatureCodes(None, "NONE", high_code="MANY")
        catalog = Catalog(codes, {"accounts": entry})
        return TriadExplainer(
            model, frame, replicas=copies, adverse="high", cutoff=cutoff, catalog=catalog
        )

    return frame, explainer


def test_too_many_accounts_for_none_shows_at_a_glance(valley):
    frame, explainer = valley
    evidence, findings = measure(explainer(0.5, either_way=True), frame)
    (cited,) = evidence.letters
    assert cited.wording == "Too many open accounts"
    assert {(u.direction, u.low, u.high, *u.places, u.letters) for u in cited.uses} == {
        ("high", 9, 9, "highest_quarter", 50),
        ("low", 0, 0, "lowest_quarter", 50),
    }
    assert findings["wording_at_both_ends"].level == "review"


def test_wording_approved_for_the_other_end_is_told_from_no_reason(valley):
    frame, explainer = valley
    # Training's letters cited only many accounts. A stricter cutoff declines those with none too.
    evidence, findings = measure(explainer(1.5).with_policy(cutoff=0.5), frame)
    assert "50 notices are held" in findings["wording_for_other_end"].headline
    assert "'accounts'" in findings["wording_for_other_end"].action
    assert not {"no_reason", "wording_without_end", "older_rules"} & findings.keys()
    assert (evidence.notices.ready, evidence.notices.not_due) == (50, 400)


def test_held_letters_are_counted_by_end_with_the_line_to_write(valley):
    frame, explainer = valley
    strict = explainer(1.5).with_policy(cutoff=0.5)
    report = strict.report(frame.assign(w=1 + 2 * (frame["accounts"] == 0)), weight="w")
    notices = report.figures["notices"]
    assert (notices["held"], notices["held_share"]) == (50, 3 / 4)
    assert notices["cautions"]["no_wording"] == {"rows": 50, "held": 50, "share": 3 / 4}
    line = 'low_code = "CODE"'
    assert notices["lacking_wording"] == [
        {"feature": "accounts", "end": "low", "line": line, "letters": 50, "share": 3 / 4}
    ]
    assert line in html.unescape(report.html)
    (few,) = measure(strict, frame[:90])[0].notices.lacking_wording
    assert (few.end, few.letters, few.share) == ("low", 9, None)


def test_a_comparison_shows_whose_notice_changes(valley):
    frame, explainer = valley
    lenient = explainer(1.5)
    weighted = frame.assign(w=1 + 2 * (frame["accounts"] == 0))
    change = lenient.compare(lenient.with_policy(cutoff=0.5), weighted, weight="w")
    assert change.figures["notices"] == {
        "changed": 50,
        "changed_share": 150 / 600,
        "held_old": 0,
        "held_new": 50,
        "newly_held": 50,
        "no_longer_held": 0,
        "moves": [{"old": "not_due", "new": "hold", "rows": 50, "share": 150 / 600}],
    }
    assert "The notice is newly held for 50 applicants, and no longer held for 0." in change.summary
    assert "<td>Not due</td><td>Held</td>" in change.html


def with_older_rules(explainer, has_profile=True):
    """The bundle as an older release built it, with a lone code that says nothing of its end."""
    model = explainer._model
    reference = replace(model.reference, rule_set=RuleSet(frozenset()))
    if not has_profile:
        reference = replace(reference, profile=None, citations=0 * reference.citations)
    catalog = replace(model.catalog, features={"accounts": FeatureCodes("MANY", "NONE")})
    return TriadExplainer._of_model(replace(model, reference=reference, catalog=catalog))


def test_an_older_bundle_does_not_pass_with_a_wording_that_names_no_end(valley):
    frame, explainer = valley
    assert "resolve" not in {each.level for each in measure(explainer(1.5), frame)[1].values()}
    evidence, findings = measure(with_older_rules(explainer(1.5)), frame)
    assert findings["wording_without_end"].level == findings["older_rules"].level == "resolve"
    assert "triad upgrade" in findings["older_rules"].action
    assert evidence.totals.share_helping_alone is evidence.letters[0].uses[0].helps_alone is None


def test_without_a_profile_one_wording_at_both_ends_is_grave(valley):
    frame, explainer = valley
    old = with_older_rules(explainer(0.5, either_way=True), has_profile=False)
    evidence, findings = measure(old, frame)
    assert evidence.training_rows == "same"
    assert findings["wording_at_both_ends"].level == "resolve"


def test_a_misspelt_level_holds_approvals_too_and_is_never_named(exact_bundle, portfolio):
    explainer, frame = TriadExplainer.load(exact_bundle), portfolio[0][:300].astype({"job": object})
    misspelt = frame["job"].dropna().index[:60]
    frame.loc[misspelt, "job"] = frame.loc[misspelt, "job"].str.swapcase()
    report = explainer.report(frame)
    notices, served = report.figures["notices"], explainer.explain(frame).decisions
    assert notices["cautions"]["misspelt_level"]["held"] == 60
    assert notices["held"] == (served["notice"] == "hold").sum() > notices["held_declines"]
    assert notices["misspelt"] == ["job"]
    assert "misspelt_level" in [finding.id for finding in report.findings]
    assert not any(f">{level}" in report.html for level in frame.loc[misspelt, "job"])


def test_a_reason_that_helps_only_with_another_is_counted_by_weight():
    # Either fault alone earns the whole penalty of 2, and `a` costs 1 more. So for an applicant
    # with both, `a` helps alone, and `b` helps only once `a` is put right.
    frame = pd.DataFrame([(0, 0)] * 6 + [(1, 0), (0, 1), (0, 1), (1, 1)], columns=["a", "b"])
    frame = pd.concat([frame] * 40, ignore_index=True).astype(float)
    y = 2 * frame.max(axis=1) + frame["a"]
    settings = {"num_leaves": 4, "learning_rate": 1, "verbosity": -1, "num_threads": 1}
    model, *copies = (
        lightgbm.train(settings, lightgbm.Dataset(frame, y * k), 1) for k in (1, 0.99, 1.01)
    )
    explainer = TriadExplainer(model, frame, replicas=copies, adverse="high", cutoff=1.0)
    evidence = measure(explainer, frame.assign(w=1 + 4 * frame.min(axis=1)), weight="w")[0]
    totals = evidence.totals
    assert (totals.helping_alone.rows, totals.helping_with_others.rows) == (160, 40)
    assert totals.share_helping_alone == approx((3 + 5) / (3 + 5 + 5))
    by_feature = {use.feature: use.helps_alone for each in evidence.letters for use in each.uses}
    assert by_feature == approx({"a": 1, "b": 2 / 7})


@pytest.mark.parametrize("statistic", ["median", "mean"])
def test_a_feature_filled_in_before_training_looks_imputed(statistic):
    before = X.assign(debt=np.exp(X["debt"]).mask(X.index % 8 == 0))
    fill = before["debt"].agg(statistic)
    model, explainer = line_on(after := before.fillna(fill), BAD)
    evidence, findings = measure(explainer, after)
    assert evidence.look_imputed == ["debt"]
    assert "--impute 'debt=VALUE'" in findings["looks_imputed"].action
    declared = fit_bagged(model, before, BAD, n_bags=2, impute={"debt": fill})
    assert not measure(TriadExplainer(declared, before, adverse="high"), before)[0].look_imputed


def test_honest_spikes_do_not_look_imputed():
    random = np.random.default_rng(0)
    amounts, spike = random.lognormal(9, 0.5, 2000), random.random(2000) < 0.3
    honest = amounts.round(-3), amounts * ~spike, amounts.clip(0, 8000), random.poisson(30, 2000)
    assert not any(map(has_a_fill, honest))
    assert not has_a_fill(random.normal(size=2000) * ~spike)


def test_blanks_that_training_never_saw_and_drift_are_found(exact_bundle):
    explainer, frame = TriadExplainer.load(exact_bundle), make_portfolio(800, seed=2)[0]
    assert not {"drift", "unseen_missing", "looks_imputed"} & measure(explainer, frame)[1].keys()
    frame.loc[:39, "late"] = np.nan
    evidence, findings = measure(explainer, frame.assign(noise=frame["noise"].abs()))
    assert "for 40 applicants" in findings["unseen_missing"].headline
    assert (evidence.look_imputed, evidence.drift.drifted_features) == (["late"], ["noise"])
    assert "'noise'" in findings["drift"].headline
    assert "out_of_range" not in findings


def test_the_stability_of_groups_is_that_of_other_seeds():
    frame, y = make_portfolio(500)
    explainers = [
        TriadExplainer(
            fit_lgbm_gam(frame, y, n_rounds=40, seed=seed), frame, adverse="high", cutoff=-0.3
        )
        for seed in range(4)
    ]
    declined = np.flatnonzero(explainers[0].explain(frame).decisions["declined"])
    groups = [
        e.explain(frame).reasons().groupby("row")["group"].sum()[declined] for e in explainers
    ]
    kept = np.mean([(a == b).mean() for at, a in enumerate(groups) for b in groups[:at]])
    estimates = [measure(each, frame)[0].stability.same_groups for each in explainers]
    assert kept < 0.95
    assert np.mean(estimates) == approx(kept, abs=0.08)


def test_a_count_from_a_sample_says_so(approximate_bundle):
    explainer = TriadExplainer.load(approximate_bundle)
    frame = make_portfolio(300, seed=2)[0].assign(late=np.nan)
    for sample, count in (100, "100 applicants in a sample of 100 rows."), (300, "300 applicants."):
        assert measure(explainer, frame, sample)[1]["unseen_missing"].headline.endswith(count)


def test_the_report_says_whose_baselines_the_bundle_has():
    crowd = applicants(800, seed=1)[["debt", "accounts"]] + 1
    on_training = line_on(X, BAD)[1].report(crowd)
    on_applicants = line_on(X, BAD, applicants=crowd)[1].report(crowd)
    assert on_training.figures["population"] == {"name": "training rows", "rows": 1000}
    assert on_applicants.figures["population"] == {"name": "applicants", "rows": 800}
    assert "Measured against 800 applicants." in on_applicants.html
    assert "drift" in [finding.id for finding in on_training.findings]
    assert "drift" not in [finding.id for finding in on_applicants.findings]
