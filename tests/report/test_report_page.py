"""The page and the command, for each kind of model."""

import base64
import io
import re
from html.parser import HTMLParser

import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingRegressor
from matplotlib.image import imread
from pytest import approx

from tests.support.processes import run_triad
from triad_server import TriadExplainer, fit_lgbm_gam
from triad_server.bundle.file import load
from triad_server.cli.flags import ReadFlags
from triad_server.cli.report import report
from triad_server.data import open_table
from triad_server.errors import InputError, ReconciliationError
from triad_server.method import guard
from triad_server.model.schema import Feature
from triad_server.model.terms import Axis
from triad_server.reasons.catalog import Catalog, SpecialValue
from triad_server.report import charts
from triad_server.report.applicants import ApplicantReader, ReportColumns
from triad_server.report.evidence import ReportEvidence
from triad_server.report.findings import findings_in
from triad_server.report.page import render_page
from triad_server.report.shapes import Bins, FeatureShape, Surface
from triad_server.report.templating import percent


def text_of(page):
    pieces, parser = [], HTMLParser()
    parser.handle_data = pieces.append
    parser.feed(page.partition("</style>")[2])
    return " ".join(" ".join(pieces).split())


def report_on(bundle, frame, folder, cutoff=None, sample=20_000):
    if isinstance(bundle, TriadExplainer):
        bundle.save(folder / "model.triad")
        bundle = folder / "model.triad"
    frame.to_parquet(folder / "rows.parquet")
    loaded = load(bundle)
    reader = ApplicantReader(loaded.model, open_table(folder / "rows.parquet"), ReportColumns())
    evidence = ReportEvidence(loaded.model, reader, cutoff, sample, 0)
    findings = findings_in(loaded.model, evidence)
    page = render_page(loaded, evidence, findings, "model.triad", "rows.parquet")
    assert not re.search(r"\b(nan|inf)\b|[MHV ]-?nan", re.sub(r'"data:[^"]*"', "", page))
    return evidence, text_of(page)


def test_the_command_tells_what_it_read_and_holds_no_record(exact_bundle, portfolio, tmp_path):
    frame = portfolio[0].assign(id=[f"APP-{at}" for at in range(1500)]).astype({"late": object})
    frame.loc[0, "late"] = "a secret"
    data, out = tmp_path / "rows.csv", tmp_path / "report.html"
    data.write_text("Applications\n" + frame.to_csv(index=False, sep=";"))
    done = run_triad("report", exact_bundle, data, "--out", out)
    assert done.returncode == 0, done.stderr
    assert "note: skipped 1 line above the header" in done.stderr
    assert "1 row could not be read." in done.stdout
    page = out.read_text(encoding="utf-8")
    assert load(exact_bundle).digest in page
    assert "A bad value of late 1" in text_of(page)
    assert "skipped 1 line above the header" in page
    assert not re.search("APP-|secret|<script|https?:", page)

    report(exact_bundle, data, tmp_path / "again.html", ReadFlags())
    assert (tmp_path / "again.html").read_text(encoding="utf-8") == page


def test_no_input_or_earlier_report_is_lost(exact_bundle, portfolio, tmp_path):
    data, out = tmp_path / "rows.html", tmp_path / "report.html"
    portfolio[0].to_csv(data, index=False)
    (tmp_path / "link.html").symlink_to(data)
    for target in (data, exact_bundle, tmp_path / "link.html"):
        with pytest.raises(InputError, match="is one of the inputs"):
            report(exact_bundle, data, target, ReadFlags())
    with pytest.raises(InputError, match=r"must end in \.html"):
        report(exact_bundle, data, tmp_path / "other.csv", ReadFlags())
    out.write_text("earlier")
    with pytest.raises(InputError, match="its own cutoff"):
        report(exact_bundle, data, out, ReadFlags(), cutoff=2.0)
    assert out.read_text() == "earlier"


def test_a_failed_guard_is_reported_and_fails_the_command(
    exact_bundle, portfolio, tmp_path, monkeypatch
):
    loaded, data, out = load(exact_bundle), tmp_path / "rows.csv", tmp_path / "report.html"
    monkeypatch.setattr("triad_server.bundle.file.load", lambda _: loaded)
    monkeypatch.setattr(guard, "reconciles", lambda summary, intercept, scores: scores < 1)
    portfolio[0].to_csv(data, index=False)
    with pytest.raises(ReconciliationError, match="leaves out"):
        report(exact_bundle, data, out, ReadFlags())
    assert "rows failed the guard" in out.read_text(encoding="utf-8")


def test_a_feature_with_many_levels_shows_the_commonest(tmp_path):
    levels = [f"branch {at:02}" for at in range(30)]
    X = pd.DataFrame({"branch": pd.Categorical(np.repeat(levels, np.arange(20, 50)))})
    y = X["branch"].cat.codes % 3 + np.random.default_rng(0).normal(size=len(X))
    explainer = TriadExplainer(fit_lgbm_gam(X, y, n_bags=2, n_rounds=5), X, adverse="high")
    evidence, text = report_on(explainer, X, tmp_path)
    (shape,) = evidence.shapes.features
    assert shape.labels == ["(missing)", *levels[14:], "(unseen)"]
    assert shape.named.n.tolist() == [0, *range(34, 50), 0]
    assert "The 16 commonest of 30 levels." in text


def test_approximate_mode_says_what_is_sampled(approximate_bundle, portfolio, tmp_path):
    evidence, text = report_on(approximate_bundle, portfolio[0], tmp_path, sample=400)
    assert evidence.totals.explained.rows == 400
    assert "A random 400 of 1,500" in text
    assert "Binned contributions" in text
    assert "This cutoff is assumed" in text


@pytest.mark.parametrize(
    ("rows", "cutoff", "finding"),
    [(1, None, "declines no row"), (300, 99.0, "declines no row"), (300, -99.0, "declines every")],
)
def test_what_cannot_be_measured_says_so(
    approximate_bundle, portfolio, tmp_path, rows, cutoff, finding
):
    evidence, text = report_on(approximate_bundle, portfolio[0][:rows], tmp_path, cutoff)
    assert evidence.overlap is None
    assert finding in text
    assert "Not measured" in text


@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_special_values_have_their_own_slots(portfolio, tmp_path, mode):
    X, y = portfolio[0].copy(), portfolio[1]
    X.loc[:99, "late"] = -9
    plain = Catalog.from_names(list(X))
    catalog = Catalog(
        {**plain.codes, "NF": "No file"},
        plain.features,
        (SpecialValue(-9, "NF", missing=True),),
        either_way=True,
    )
    fitted = fit_lgbm_gam(X, y, n_bags=2, n_rounds=30, monotone={"late": 1})
    explainer = TriadExplainer(fitted, X, adverse="high", catalog=catalog, mode=mode)
    evidence, text = report_on(explainer, X, tmp_path)
    late = next(shape for shape in evidence.shapes.features if shape.feature == "late")
    channels = explainer.explain(X[:1]).channels.set_index("feature")
    assert late.labels == ["-9 (missing)", "(missing)"]
    assert late.named.f[0] == approx(channels.loc["late", ["I", "D", "M"]].sum())
    assert np.nansum([*late.named.n, *late.numeric.n]) == len(X)
    assert "A monotone constraint orders special codes" in text
    assert "placeholder" not in text


@pytest.mark.filterwarnings("ignore:.*(Interactions with 3|Missing values detected)")
def test_an_ebm_regression_with_a_pair_and_a_triple(portfolio, tmp_path):
    X = portfolio[0][["job", "late", "debt ratio"]]
    y = 1e6 * (X["debt ratio"] * (1 + X["late"]) + portfolio[1])
    ebm = ExplainableBoostingRegressor(
        interactions=[(0, 2), (0, 1, 2)],
        outer_bags=2,
        max_rounds=30,
        max_interaction_bins=16,
        n_jobs=1,
    ).fit(X, y)
    evidence, text = report_on(TriadExplainer(ebm, X, adverse="low"), X, tmp_path)
    assert "Blue is adverse" in text

    (pair,) = (each for each in evidence.shapes.surfaces if not each.where)
    assert pair.cells.f == approx(ebm.term_scores_[3].T, abs=1e-3)
    slices = [each for each in evidence.shapes.surfaces if each.where]
    assert (len(slices), slices[0].where) == (3, "late is from -∞ to 0.5")
    assert slices[0].share == approx((X["late"] == 0).mean())
    assert slices[0].cells.f == approx(ebm.term_scores_[4][:, 1].T, abs=1e-3)

    debt = next(shape for shape in evidence.shapes.features if shape.feature == "debt ratio")
    counts = np.bincount(debt.edges.searchsorted(X["debt ratio"], side="right"))
    assert debt.numeric.n.tolist() == counts.tolist()
    assert len(counts) == 256
    assert debt.numeric.f[0] == approx(
        np.average(ebm.term_scores_[2][1:5], weights=ebm.bin_weights_[2][1:5])
    )


def test_a_shape_is_drawn_to_its_scale():
    run = Bins(np.array([-1.0, 1.0]), np.array([0.0, 0.25]), np.array([30.0, 10.0]))
    never_missing = Bins(*np.zeros((3, 1)))
    chart = charts.shape_chart(
        FeatureShape("x", 1, 0.2, ["(missing)"], never_missing, run, np.ones(1), [])
    )
    y = {tick.text: approx(tick.at, abs=0.06) for tick in chart.scores}

    def numbers(path):
        return list(map(float, re.findall(r"[\d.]+", path)))

    _, low, border, high, _ = numbers(chart.line)
    assert (low, high, border) == (y["\N{MINUS SIGN}1"], y["1"], chart.edges[0].at)
    assert high < low
    _, top, _, bottom, _ = numbers(chart.band)[5:]
    assert (top, bottom, numbers(chart.empty)[1]) == (y["2"], y["0"], y["0"])
    thick, thin = (charts.COUNTS_BOTTOM - numbers(p)[1] for p in (chart.counts, chart.thin_counts))
    assert thick == approx(3 * thin, rel=0.01)


def test_a_heat_map_puts_the_first_axis_across_and_the_second_up():
    axes = tuple(Axis(Feature(name), np.zeros(1)) for name in "xy")
    f = np.zeros((4, 4))
    f[2, 1], f[0, 2] = 1, -1
    surface = Surface("x & y", 1, axes, Bins(f, f**2, f**2), "", 1)
    image = charts.surface_chart(surface).maps[0].image
    pixels = imread(io.BytesIO(base64.b64decode(image.partition(",")[2])))[30::60, 30::60]
    redness = (pixels[..., 0] - pixels[..., 2]).round(1)
    assert np.sign(redness).tolist() == [[-1, 0, 0], [0, 0, 1], [0, 0, 0]]


def test_rounding_never_hides_a_few_rows():
    shown = list(map(percent, (0, 1e-6, 0.25, 1 - 1e-6, 1)))
    assert shown == ["0.0%", "<0.1%", "25.0%", ">99.9%", "100.0%"]
