"""Weights in a report and a comparison, against scikit-learn, repeated rows and simulation."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score, roc_curve

from tests.support.portfolios import make_portfolio
from tests.support.reports import applicants, line_on, measure
from triad_server import TriadExplainer, fit_bagged
from triad_server.cli.compare import compare
from triad_server.cli.flags import ReadFlags
from triad_server.cli.recorded import PeriodFlags
from triad_server.cli.report import report
from triad_server.errors import DataError
from triad_server.report.rates import WeightedCount, rate_of

FEATURES, BAD = ["debt", "accounts"], {"target": "bad", "adverse": "1"}


def undersampled(n, seed):
    """Every bad row, and one good row in eight at eight times the weight."""
    frame = applicants(n, seed)
    frame = frame[(frame["bad"] == 1) | (frame.index % 8 == 0)].reset_index(drop=True)
    return frame.assign(w=np.where(frame["bad"], 1.0, 8.0))


@pytest.fixture(scope="module")
def weighted():
    frame = undersampled(20_000, seed=0)
    X, y, weights = frame[FEATURES], frame["bad"], frame["w"]
    model = LogisticRegression().fit(X, y, weights)
    fitted = fit_bagged(model, X, y, n_bags=2, sample_weight=weights)
    return model, TriadExplainer(fitted, X, adverse="high", cutoff=0.0)


def portfolio_with_weights():
    X, y = make_portfolio(700, seed=3)
    sex, age = np.resize(["F", "M"], 700), np.resize([30, 45, 70], 700)
    weights = 1 + 2 * (X["income"].isna() & (sex == "F")) + (y == 0) + X.index % 2
    return X.assign(bad=y, sex=sex, age=age, w=weights)


def shares_in(figures, path=""):
    """Every fractional figure by its path, except the ends of intervals."""
    if isinstance(figures, list):
        figures = {
            str(e.get("code", at)) if isinstance(e, dict) else at: e for at, e in enumerate(figures)
        }
    if isinstance(figures, dict):
        inner = (
            shares_in(v, f"{path}/{k}") for k, v in figures.items() if k not in ("low", "high")
        )
        return {name: value for each in inner for name, value in each.items()}
    return {path: figures} if isinstance(figures, float) else {}


@pytest.mark.parametrize("bundle", ["exact_bundle", "approximate_bundle"])
def test_a_whole_weight_gives_the_figures_of_so_many_copies(request, bundle):
    explainer, frame = (
        TriadExplainer.load(request.getfixturevalue(bundle)),
        portfolio_with_weights(),
    )
    columns = {**BAD, "group": "sex", "age": "age"}
    ours = shares_in(explainer.report(frame, weight="w", **columns).figures)
    copies = shares_in(
        explainer.report(frame.loc[frame.index.repeat(frame["w"])], **columns).figures
    )
    # These use random draws, or pick a baseline or a step of the score by its number of rows.
    by_rows = "/fidelity", "/stability", "/other_baseline", "/outcomes/codes"
    exact = [name for name in ours if not name.startswith(by_rows)]
    sections = {"data", "letters", "notices", "groups", "ages", "outcomes", "drift", "features"}
    assert {name.split("/")[1] for name in exact} == sections
    assert {name: ours[name] for name in exact} == approx({name: copies[name] for name in exact})
    rest = [name for name in ours if name.startswith(("/stability", "/outcomes/codes"))]
    assert [ours[name] for name in rest] == approx([copies[name] for name in rest], abs=0.06)


def test_a_comparison_gives_the_figures_of_so_many_copies(exact_bundle, approximate_bundle):
    old, new = map(TriadExplainer.load, (exact_bundle, approximate_bundle))
    frame = portfolio_with_weights()
    made = old.compare(new, frame, weight="w", **BAD)
    ours = shares_in(made.figures)
    copies = shares_in(old.compare(new, frame.loc[frame.index.repeat(frame["w"])], **BAD).figures)
    assert {"/new/cutoff/raw_score", "/letters/changed_share", "/decisions/changed_share"} <= set(
        ours
    )
    assert ours == approx({name: copies[name] for name in ours})
    assert "by weight" in made.summary[0]


def test_auc_ks_and_calibration_are_scikit_learns(weighted):
    (model, explainer), frame = weighted, undersampled(8000, seed=1)
    evidence, findings = measure(explainer, frame, weight="w", **BAD)
    outcomes, risk = evidence.outcomes, model.predict_proba(frame[FEATURES])[:, 1]
    false_rate, true_rate, _ = roc_curve(frame["bad"], risk, sample_weight=frame["w"])
    assert outcomes.auc.value == approx(roc_auc_score(frame["bad"], risk, sample_weight=frame["w"]))
    assert outcomes.ks.value == approx((true_rate - false_rate).max())
    assert outcomes.overall.bad_rate.value == approx(np.average(frame["bad"], weights=frame["w"]))
    assert outcomes.overall.predicted == approx(np.average(risk, weights=frame["w"]))
    assert evidence.declined_share == approx(np.average(risk > 0.5, weights=frame["w"]))
    assert evidence.training_decline_rate == approx(evidence.declined_share, abs=0.02)
    assert not {"miscalibrated", "drift", "weights_not_given"} & findings.keys()


def test_a_weighted_model_that_is_wrong_is_still_found(weighted):
    frame = undersampled(8000, seed=1)
    assert (
        "miscalibrated"
        in measure(weighted[1], frame.assign(w=frame["w"] ** 2), weight="w", **BAD)[1]
    )
    for weight in "w", None:
        findings = measure(weighted[1], frame.assign(debt=frame["debt"] + 2), weight=weight)[1]
        assert "'debt'" in findings["drift"].headline


@pytest.mark.parametrize("frame", [undersampled(8000, seed=1), applicants(3000, seed=1)])
def test_without_weights_a_sound_weighted_model_gets_no_false_finding(weighted, frame):
    evidence, findings = measure(weighted[1], frame, **BAD)
    assert "weights_not_given" in findings
    assert not {"miscalibrated", "auc_fell", "drift", "reason_not_borne_out"} & findings.keys()
    assert evidence.outcomes.overall.miscalibrated is None
    assert "give --weight" in " ".join(weighted[1].compare(weighted[1], frame).summary)


def test_drift_compares_weights_with_weights_where_the_bundle_has_them():
    def tilted(seed):
        """Nine in ten of the rows with little debt are dropped, and the rest weigh ten."""
        frame = applicants(12_000, seed)
        frame = frame[(frame["debt"] > 0) | (frame.index % 10 == 0)]
        return frame.assign(w=np.where(frame["debt"] > 0, 1.0, 10.0))

    X, y, weights = (tilted(0)[columns] for columns in (FEATURES, "bad", "w"))
    model = LogisticRegression().fit(X, y, weights)
    fitted = fit_bagged(model, X, y, n_bags=2, sample_weight=weights)
    explainer, population = TriadExplainer(fitted, X, adverse="high"), applicants(3000, seed=1)
    for frame in tilted(1), population.assign(w=1):
        for weight in "w", None:
            assert measure(explainer, frame, weight=weight)[0].drift.feature_psi["debt"] < 0.05
    assert "'debt'" in measure(explainer, tilted(1).assign(w=1), weight="w")[1]["drift"].headline

    # An older bundle has only rows for its features' slots.
    for feature in explainer._model.reference.profile.features:
        feature.weight[:] = feature.rows
    made = explainer.report(tilted(1), weight="w")
    assert made.figures["drift"]["feature_psi"]["debt"] < 0.05
    assert "assumes that both were sampled alike" in made.html


def test_intervals_are_as_wide_as_the_spread_between_samples(weighted):
    estimates = []
    for seed in range(1, 61):
        frame = undersampled(2000, seed)
        frame["sex"] = np.where(frame["accounts"] > 0, "F", "M")
        evidence = measure(weighted[1], frame, sample=100, weight="w", group="sex", **BAD)[0]
        outcomes, women = evidence.outcomes, evidence.groups.groups[1]
        estimates.append([outcomes.auc, outcomes.ks, outcomes.declined.bad_rate, women.ratio])
    for figure in zip(*estimates, strict=True):
        width = np.mean([each.high - each.low for each in figure])
        assert width == approx(2 * 1.96 * np.std([each.value for each in figure]), rel=0.25)


def test_the_scale_of_the_weights_changes_nothing(weighted):
    frame = undersampled(3000, seed=1)
    small, large = (
        measure(weighted[1], frame.assign(w=frame["w"] * scale), weight="w", **BAD)[0].outcomes
        for scale in (1e-6, 1e6)
    )
    assert vars(small.auc) == approx(vars(large.auc))
    assert vars(small.overall.bad_rate) == approx(vars(large.overall.bad_rate))


def test_a_band_that_lacks_the_heavy_outcome_is_not_taken_for_certain():
    # 30 bad rows of weight 1, where a good row would weigh 20, are worth 1.5 rows: n / (n + z²).
    all_bad = WeightedCount(np.array([[0.0] * 3, [30.0] * 3]))
    assert rate_of(all_bad, unseen_weight=20).low == approx(1.5 / (1.5 + 1.959964**2))


def test_the_commands_read_weights_from_a_file_and_leave_out_zeros(weighted, tmp_path, capsys):
    frame, explainer = undersampled(2000, seed=1).round(4), weighted[1]
    frame["w"] *= 125.25 * (frame.index >= 7)
    bundle, data, out, figures = (
        tmp_path / name for name in ("m.triad", "d.csv", "r.html", "r.json")
    )
    explainer.save(bundle)
    frame.rename(columns={"w": "W"}).to_csv(data, sep=";", decimal=",", index=False)
    kept = frame[7:].rename(columns={"w": "W"})
    report(bundle, data, out, ReadFlags(), json=figures, weight="w", **BAD)
    assert json.loads(figures.read_text()) == explainer.report(kept, weight="W", **BAD).figures
    assert "left out 7 rows of weight 0" in capsys.readouterr().err
    assert "Rows are weighted by W" in out.read_text(encoding="utf-8")
    compare(bundle, bundle, data, out, ReadFlags(), PeriodFlags(), json=figures, weight="w", **BAD)
    expected = explainer.compare(explainer, kept, weight="W", **BAD).figures
    assert json.loads(figures.read_text()) == expected


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize("value", [None, -1, np.inf, 1e200, "heavy"])
def test_a_weight_that_cannot_be_used_is_refused_by_its_row(weighted, tmp_path, value, in_file):
    data = applicants(50).assign(w=pd.Series([1] * 9 + [value] + [1] * 40, dtype=object))
    if in_file:
        data.to_csv(data := tmp_path / "d.csv", index=False)
    with pytest.raises(DataError, match="the weight 'w' is unusable in row 9"):
        weighted[1].report(data, weight="w")


def test_weights_that_are_all_zero_or_the_target_are_refused(weighted):
    with pytest.raises(DataError, match="is 0 in every row"):
        weighted[1].report(applicants(50).assign(w=0), weight="w")
    with pytest.raises(DataError, match="both the target and the weight"):
        weighted[1].report(applicants(50), weight="bad", **BAD)


def test_an_assumed_cutoff_declines_a_fifth_of_the_weight():
    frame = undersampled(3000, seed=1)
    explainer = line_on(frame[FEATURES], frame["bad"], cutoff=None)[1]
    assert measure(explainer, frame, weight="w")[0].declined_share == approx(0.2, abs=0.003)
