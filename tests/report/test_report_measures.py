"""Each measurement of the report, against the public frames, the library or hand arithmetic."""

from dataclasses import replace
from types import SimpleNamespace

import lightgbm
import numpy as np
import pandas as pd
import pytest
from pytest import approx

from tests.support.portfolios import rows_of_last_bands
from triad_server import TriadExplainer, channel_mass
from triad_server.bundle.file import load
from triad_server.data import open_table
from triad_server.errors import DataError, InputError, ReconciliationError
from triad_server.reasons.catalog import Catalog, SpecialValue
from triad_server.report.agreement import agreement
from triad_server.report.applicants import ApplicantReader, ReportColumns
from triad_server.report.evidence import ReportEvidence
from triad_server.report.findings import findings_in
from triad_server.report.sampling import draw_sample


@pytest.fixture
def measure(tmp_path):
    def run(source, frame, cutoff=None, sample=20_000):
        if isinstance(source, TriadExplainer):
            source.save(tmp_path / "model.triad")
            source = load(tmp_path / "model.triad").model
        reader = ApplicantReader(source, frame, ReportColumns())
        evidence = ReportEvidence(source, reader, cutoff, sample, 0)
        return evidence, {finding.headline for finding in findings_in(source, evidence)}

    return run


def lists_of(explainer, frame, rows):
    return explainer.explain(frame).reasons().groupby("row")["code"].agg(list).loc[rows]


def test_totals_cover_every_row_however_small_the_sample(measure, exact_bundle, portfolio):
    X, explainer = portfolio[0], TriadExplainer.load(exact_bundle)
    evidence = measure(explainer, X, sample=200)[0]
    totals = evidence.totals
    result = explainer.explain(X)
    reasons = result.reasons()
    reasons = reasons[result.decisions["declined"].to_numpy()[reasons["row"]]]
    on_missing = (reasons["subtype"] == "missing").groupby(reasons["row"])

    assert (totals.explained.rows, totals.explained.failed) == (len(X), 0)
    assert totals.largest_error < 1e-12
    assert totals.channel_mass == approx(channel_mass(result).to_numpy())
    assert totals.declines.rows == (result.scores["raw_score"] > 0).sum()
    assert totals.missing_any.rows == on_missing.any().sum() > 0
    assert totals.missing_first.rows == on_missing.first().sum()
    assert totals.missing_only.rows == on_missing.all().sum()
    kinds = [reasons["group"] == "A", *(reasons["subtype"] == s for s in ("missing", "density"))]
    assert totals.declines.subtypes.tolist() == [*(kind.sum() for kind in kinds), 0]
    assert {cited.code for cited in evidence.letters} == set(reasons["code"])
    for cited in evidence.letters:
        own = reasons[reasons["code"] == cited.code]
        counts = len(own), (own["rank"] == 1).sum()
        assert [cited.letters, cited.first] == [None if 0 < n < 10 else n for n in counts]


def test_the_sample_is_drawn_from_the_whole_file(exact_bundle, portfolio, tmp_path):
    frame = portfolio[0].sample(20_000, replace=True, random_state=0).assign(noise=range(20_000))
    frame.to_parquet(tmp_path / "long.parquet")
    table, random = open_table(tmp_path / "long.parquet"), np.random.default_rng(0)
    reader = ApplicantReader(load(exact_bundle).model, table, ReportColumns())
    places = draw_sample(reader, 2000, random, id).rows[:, -1]
    assert len(set(places)) == 2000
    assert np.bincount((places // 5000).astype(int)) == approx([500] * 4, abs=70)
    assert places[:400].mean() == approx(10_000, abs=1000)


@pytest.mark.parametrize("adverse", ["high", "low"])
def test_without_a_cutoff_the_worst_fifth_is_declined(measure, gam, portfolio, adverse):
    explainer = TriadExplainer(gam, portfolio[0], adverse=adverse)
    evidence, findings = measure(explainer, portfolio[0])
    scores = explainer.explain(portfolio[0]).scores["raw_score"].sort_values()
    assert evidence.rule.policy.cutoff == scores.iloc[-301 if adverse == "high" else 300]
    assert "There is no cutoff, so the worst-scoring 20% count as declined." in findings


def test_a_cutoff_cannot_override_the_bundles(measure, exact_bundle, portfolio):
    with pytest.raises(InputError, match="its own cutoff, 0"):
        measure(load(exact_bundle).model, portfolio[0], cutoff=1.0)


def test_declines_without_a_reason_are_counted(measure, scorecard):
    X, fit = scorecard
    model = fit("high", 0.5)._model
    model = replace(model, policy=replace(model.policy, cutoff=None, baseline="all"))
    # This cutoff declines everyone. Those at the best value of every feature have no reason.
    evidence, findings = measure(model, X, cutoff=-3)
    best = ((X["a"] == 0) & (X["b"] == 0)).sum()
    assert evidence.totals.without_reason == evidence.notices.cautions["no_reason"].held == best
    assert f"{best} notices are held, because there is no true reason." in findings
    assert evidence.notices.cautions["no_decision"].rows == 0


def test_rows_that_fail_the_guard_reach_no_other_figure(measure, exact_bundle, portfolio):
    model, X = load(exact_bundle).model, portfolio[0]

    def off_where(wrong):
        scorer = replace(model.scorer)
        vars(scorer)["raw_scores"] = lambda rows: model.scorer.raw_scores(rows) + 0.5 * wrong(rows)
        return replace(model, scorer=scorer)

    evidence, findings = measure(off_where(lambda rows: np.isnan(rows[:, 0])), X)
    failed = X["income"].isna().sum()
    assert (evidence.totals.explained.failed, evidence.totals.explained.rows) == (
        failed,
        len(X) - failed,
    )
    assert evidence.totals.largest_error < 1e-12
    assert evidence.totals.explained.missing[0] == 0
    assert f"{failed} rows failed the guard." in findings
    with pytest.raises(ReconciliationError):
        measure(off_where(lambda rows: 1), X)


def test_unreadable_rows_are_counted_by_feature(measure, exact_bundle, portfolio):
    model, X = load(exact_bundle).model, portfolio[0].copy()
    X.loc[:2, "late"] = np.inf
    evidence, findings = measure(model, X)
    assert (evidence.unreadable, evidence.totals.explained.rows) == ({"late": 3}, len(X) - 3)
    assert "3 rows could not be read." in findings
    with pytest.raises(DataError, match="none of the rows can be read"):
        measure(model, X[:3])


def test_agreement_by_hand():
    def reasons(*lists):
        cells = [(row, *each) for row, own in enumerate(lists) for each in enumerate(own)]
        row, rank, code = np.array(cells).T
        return SimpleNamespace(row=row, rank=rank, code=code, status=lists)

    ours = reasons([1, 2], [1, 2], [0], [3, 4], [])
    theirs = reasons([1, 2], [2, 1], [0, 5, 6], [4], [1])
    assert vars(agreement(ours, theirs, np.ones(5))) == {
        "same_first": 2 / 4,
        "first_still_cited": 3 / 4,
        "kept": 3.5 / 4,
        "same_set": 2 / 4,
    }
    weighted = agreement(ours, theirs, np.array([4.0, 1, 1, 2, 9]))
    assert list(vars(weighted).values()) == [5 / 8, 6 / 8, 7 / 8, 5 / 8]


@pytest.mark.parametrize("stored", [True, False])
def test_overlap_is_that_of_two_explainers(measure, gam, portfolio, stored):
    X = portfolio[0]
    near = TriadExplainer(gam, X, adverse="high", cutoff=0.0)
    everyone = TriadExplainer(gam, X, adverse="high", cutoff=0.0, baseline="all")
    declined = np.flatnonzero(near.explain(X).decisions["declined"])
    pairs = list(zip(lists_of(near, X, declined), lists_of(everyone, X, declined), strict=True))
    bundle = near if stored else TriadExplainer(gam, X, adverse="high")
    overlap = measure(bundle, X, cutoff=0.0)[0].overlap
    assert overlap.same_first == approx(np.mean([a[0] == b[0] for a, b in pairs]))
    assert overlap.same_set == approx(np.mean([set(a) == set(b) for a, b in pairs]))
    assert overlap.same_set < 1
    served, other = zip(*(pair if stored else pair[::-1] for pair in pairs), strict=True)
    kept = [np.isin(ours, theirs).mean() for ours, theirs in zip(served, other, strict=True)]
    assert overlap.kept == approx(np.mean(kept))


def test_each_replica_is_measured_against_its_own_baseline(measure):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(800, 3)), columns=list("abc"))
    y = X["a"] * (1 + X["b"]) + X["b"] + X["c"] + random.normal(size=800)
    settings = {"num_leaves": 6, "verbosity": -1, "num_threads": 1}
    picks = [slice(None), *random.integers(800, size=(2, 800))]
    served, *replicas = (
        lightgbm.train(settings, lightgbm.Dataset(X.iloc[at], y.iloc[at]), 25) for at in picks
    )
    scores = served.predict(X)
    near = rows_of_last_bands(scores, 0.8, band_rows=25, wanted=50)

    def first_reasons(booster):
        values = booster.predict(X, pred_contrib=True)[:, :-1]
        gaps = (values - values[near].mean(axis=0))[scores > 0.8]
        return np.where(gaps.max(axis=1) > 0, gaps.argmax(axis=1), -1)

    explainer = TriadExplainer(served, X, replicas=replicas, adverse="high", cutoff=0.8)
    stability = measure(explainer, X)[0].stability
    expected = [np.mean(first_reasons(each) == first_reasons(served)) for each in replicas]
    assert not stability.drawn
    assert [replica.same_first for replica in stability.replicas] == approx(expected)
    assert max(expected) < 1
    assert np.average(stability.stays_first, weights=stability.leads) == approx(np.mean(expected))


def test_draws_stand_in_for_absent_replicas(measure, exact_bundle, portfolio):
    model = load(exact_bundle).model
    model.attribution.terms[0].replica_f = None
    stability = measure(model, portfolio[0])[0].stability
    assert stability.drawn
    assert 0.5 < stability.mean.same_first < 1


@pytest.fixture(scope="module")
def scorecard():
    """A regression that is exactly 3a + b, less 2 where c is missing. `idle` is never used."""
    grid = [(a, b, c, 1.0) for a in (0, 0, 0, 1) for b in (0, 1) for c in (0, 0, 0, 0, np.nan)]
    X = pd.DataFrame(grid * 25, columns=["a", "b", "c", "idle"], dtype=float)

    def fit(adverse, cutoff):
        sign = 1 if adverse == "high" else -1
        y = sign * (3 * X["a"] + X["b"] - 2 * X["c"].isna())
        settings = {"num_leaves": 2, "learning_rate": 1, "verbosity": -1, "num_threads": 1}
        model = lightgbm.train(settings, lightgbm.Dataset(X, y), 3)
        copies = [lightgbm.train(settings, lightgbm.Dataset(X, y * k), 3) for k in (0.99, 1.01)]
        return TriadExplainer(model, X, replicas=copies, adverse=adverse, cutoff=sign * cutoff)

    return X, fit


@pytest.mark.parametrize("adverse", ["high", "low"])
def test_fidelity_and_missing_advantage_by_hand(measure, scorecard, adverse):
    X, fit = scorecard
    # Just under 0.5 are the applicants with all zeros, so resetting a gains 3, and b gains 1.
    evidence, findings = measure(fit(adverse, 0.5), X)
    scores = 3 * X["a"] + X["b"] - 2 * X["c"].isna()
    declines = X[scores > 0.5]
    first, every = evidence.fidelity.resets[0], evidence.fidelity.resets[-1]
    assert evidence.fidelity.declines == len(declines)
    assert first.cited.gain == approx(np.where(declines["a"], 3, 1).mean(), abs=1e-5)
    assert every.cited.gain == approx((3 * declines["a"] + declines["b"]).mean(), abs=1e-5)
    assert every.cited.approved == 1
    # One of the three used features, at random.
    assert first.random.gain == approx(scores[scores > 0.5].mean() / 3, abs=0.08)
    assert "The first reason fails the fidelity test." not in findings

    helped = {each.feature: each for each in evidence.missing_advantages}
    assert list(helped) == ["c"]
    assert (helped["c"].on_file, helped["c"].if_blanked) == approx((2, 2), abs=1e-5)
    assert (helped["c"].blank_rows, helped["c"].seen_in_training) == (200, True)
    # LightGBM takes a blank that it never saw for 0, which rescues the quarter with a = 1. That
    # matters only once the field does come blank.
    evidence = measure(fit(adverse, 0.5), X.assign(a=X["a"].mask(X.index == 0)))[0]
    helped = {each.feature: each for each in evidence.missing_advantages}
    assert (helped["a"].on_file, helped["a"].seen_in_training) == (None, False)
    assert helped["a"].if_blanked == approx(3 / 4, abs=0.15)


def test_a_special_value_that_means_missing_is_not_counted_as_a_blank(measure):
    # A blank takes 1 off the score, and the code adds 4. `never_blank` has only the code.
    grid = [(a, b) for a in (0, 0, np.nan, 99) for b in (0, 1, 1, 99)]
    X = pd.DataFrame(grid * 25, columns=["a", "never_blank"], dtype=float)
    y = 4 * (X["a"] == 99) - X["a"].isna() + 3 * (X["never_blank"] == 1)
    settings = {"num_leaves": 16, "learning_rate": 1, "verbosity": -1, "num_threads": 1}
    model, *copies = (
        lightgbm.train(settings, lightgbm.Dataset(X, y * k), 1) for k in (1, 0.99, 1.01)
    )
    catalog = replace(Catalog.from_names(list(X)), special=(SpecialValue(99, "a_MISSING", True),))
    explainer = TriadExplainer(model, X, replicas=copies, adverse="high", cutoff=2, catalog=catalog)
    (helped,) = measure(explainer, X)[0].missing_advantages
    assert (helped.feature, helped.blank_rows) == ("a", 100)
    assert (helped.on_file, helped.if_blanked) == approx((1, 1), abs=1e-5)


def test_fidelity_and_missing_advantage_are_weighted(scorecard):
    X, fit = scorecard
    model, weights = fit("high", 0.5)._model, 1 + 9 * X["a"]
    frame = X.assign(w=weights, a=X["a"].mask(X.index == 0))
    reader = ApplicantReader(model, frame, ReportColumns(weight="w"))
    evidence = ReportEvidence(model, reader, None, 20_000, 0)
    declined = 3 * X["a"] + X["b"] - 2 * X["c"].isna() > 0.5
    gain = np.average(np.where(X["a"], 3, 1), weights=weights * declined)
    assert evidence.fidelity.resets[0].cited.gain == approx(gain, abs=1e-5)
    helped = {each.feature: each.if_blanked for each in evidence.missing_advantages}
    assert helped["a"] == approx(3 * 10 / 13, abs=0.15)


def test_reasons_that_point_the_wrong_way_fail_the_fidelity_test(measure, exact_bundle, portfolio):
    model = load(exact_bundle).model
    vars(model)["rulebook"] = replace(model, policy=replace(model.policy, adverse="low")).rulebook
    assert "The first reason fails the fidelity test." in measure(model, portfolio[0])[1]


def test_an_unused_feature_is_not_called_noise(measure, scorecard, tmp_path):
    X, fit = scorecard
    fit("high", 0.5).save(tmp_path / "card.triad")
    model = load(tmp_path / "card.triad").model
    evidence, findings = measure(replace(model, tau2=model.tau2 * [1, 0, 1, 1]), X)
    assert (evidence.noise_terms, evidence.unused_features) == (["b"], ["idle"])
    assert "The model has 1 term with no well-supported effect." in findings
    assert [shape.feature for shape in evidence.shapes.features] == ["a", "c", "b"]


def test_binned_values_are_means_of_lightgbms_own(measure, approximate_bundle, portfolio):
    model, X = load(approximate_bundle).model, portfolio[0]
    values = lightgbm.Booster(model_str=model.native.content.decode()).predict(X, pred_contrib=True)
    shapes = {shape.feature: shape for shape in measure(model, X)[0].shapes.features}
    income, own = shapes["income"], pd.Series(values[:, 0])
    bins = own.groupby(pd.cut(X["income"], [-np.inf, *income.edges, np.inf]))
    assert income.numeric.f == approx(bins.mean().to_numpy())
    assert income.numeric.n.tolist() == bins.size().tolist()
    assert income.named.f == approx([own[X["income"].isna()].mean()])
    assert (income.edges % 100 == 0).all()

    # Values that fewer than five rows have share a bin with the next value.
    late, counts = shapes["late"].numeric, X["late"].value_counts().sort_index()
    last = len(late.n) - 1
    assert late.n.tolist() == [*counts[:last], counts[last:].sum()]
    assert counts.min() < 5 <= late.n.min()
    assert counts[last + 1 :].sum() < 5
