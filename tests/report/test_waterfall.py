import io
import pickle
import subprocess
import sys
from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from matplotlib import rc_context
from matplotlib.colors import to_hex

from triad_server import TriadError, TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.bundle.file import load
from triad_server.engine.deciding import decide
from triad_server.engine.fields import Digests
from triad_server.reasons.catalog import Catalog, FeatureCodes, SpecialValue
from triad_server.report.waterfall import Case, draw_waterfall, picture

ORANGE, BLUE = "#d55e00", "#0072b2"
AWKWARD = ["$a$ over $\\frac{", "Доход_%^&<b>", "年収", "bell\x07", "long_" * 40 + "end", "W" * 80]


def draw(model, explained, most):
    decision = replace(explained, model=model, rulebook=model.policy and model.rulebook)
    return draw_waterfall(Case(decision, Digests("a", "b"), [None] * 5, 0), most)


def line_of(figure, name):
    """The texts left of the plot on a feature's line, from right to left, without its name."""
    cells = [t for t in figure.axes[0].texts if t.get_position()[0] == 0 and t.get_va() == "center"]
    (y,) = [text.get_position()[1] for text in cells if text.get_text() == name]
    return [t.get_text() for t in cells if t.get_position()[1] == y and t.get_text() != name]


def segments(figure):
    return [patch for patch in figure.axes[0].patches if patch.get_label() in ("I", "D", "M")]


def texts(figure):
    return [text.get_text() for text in (*figure.texts, *figure.axes[0].texts)]


def check_walks(figure, start, end):
    """Each segment starts where the one before it ended."""
    for segment in segments(figure):
        assert segment.get_x() == pytest.approx(start)
        start += segment.get_width()
    assert start == pytest.approx(end)


@pytest.fixture(scope="module")
def model(exact_bundle):
    return load(exact_bundle).model


@pytest.fixture
def explained(model):
    return decide(model, np.array([[np.nan, 0.1, 40, 0, 0]]))


@pytest.fixture(scope="module")
def wide():
    random = np.random.default_rng(0)
    names = [*AWKWARD, *(f"x{at}" for at in range(94))]
    X = pd.DataFrame(random.normal(size=(400, 100)), columns=names)
    y = (X.iloc[:, :6].sum(axis=1) > 0).astype(int)
    return TriadExplainer(fit_lgbm_gam(X, y, n_bags=2, n_rounds=40), X, adverse="high").explain(
        X.head(1) + 1
    )


@pytest.mark.parametrize("most", [1, 3, 5, 10**9])
def test_bars_walk_from_the_intercept_to_the_score_however_folded(model, explained, most):
    figure = draw(replace(model, policy=None), explained, most)
    check_walks(figure, model.attribution.intercept, explained.raw_scores[0])
    for name, total in zip("IDM", explained.summary.totals[:, 0], strict=True):
        widths = [each.get_width() for each in segments(figure) if each.get_label() == name]
        assert sum(widths) == pytest.approx(total)
    folded = {1: ["5 features"], 3: ["3 other features"]}.get(most, [])
    assert [text for text in texts(figure) if text.endswith("features")] == folded


def test_opposite_channels_take_two_lanes_and_are_not_folded_away(model, explained):
    explained.parts.channels[:] = 0.01
    explained.parts.channels[:, 0, 4] = 2, -0.5, -1.5
    figure = draw(replace(model, policy=None), explained, 2)
    out, back, further = segments(figure)[:3]
    assert [each.get_width() for each in (out, back, further)] == [2, -1.5, -0.5]
    assert back.get_y() == further.get_y() == pytest.approx(out.get_y() + out.get_height())
    assert "noise" in texts(figure)


@pytest.mark.parametrize("adverse", ["high", "low"])
def test_i_is_solid_d_hatched_m_gray_and_orange_is_adverse(model, explained, adverse):
    model = replace(model, policy=replace(model.policy, adverse=adverse))
    figure = draw(model, explained, 20)
    assert {each.get_label() for each in segments(figure)} == set("IDM")
    for each in segments(figure):
        name, worse = each.get_label(), (each.get_width() > 0) == (adverse == "high")
        colour = to_hex(each.get_edgecolor() if name == "D" else each.get_facecolor())
        assert colour == ("#999999" if name == "M" else ORANGE if worse else BLUE)
        assert bool(each.get_hatch()) == (name == "D")
    assert figure.axes[0].get_xlabel().endswith("worse →" if adverse == "high" else "better →")
    declined = (explained.raw_scores[0] > 0) == (adverse == "high")
    assert figure.texts[-1].get_text().startswith("declined" if declined else "approved")


def test_marks_cutoff_and_mode_are_shown_where_known(model, explained, approximate_bundle):
    figure = draw(model, explained, 20)
    height = {text.get_text(): text.get_position()[1] for text in figure.axes[0].texts}
    assert (height["missing"], height["oov"]) == (height["income"], height["late"])
    assert "cutoff 0.00" in height
    assert "1 missing\n1 oov" in texts(draw(replace(model, policy=None), explained, 1))
    other = load(approximate_bundle).model
    shown = " ".join(texts(draw(other, decide(other, np.zeros((1, 5))), 20)))
    assert "approximate mode" in shown
    assert "cutoff" not in shown


def test_no_bars_are_refused(model, explained):
    with pytest.raises(TriadError, match="from 1 to 300"):
        draw(model, explained, 0)


@pytest.mark.filterwarnings("ignore:Glyph")
@pytest.mark.parametrize("most", [20, 100])
def test_with_100_features_no_text_overlaps_or_leaves_the_picture(wide, most):
    figure = wide.waterfall(0, most)
    check_walks(figure, wide.intercept, wide.scores["raw_score"][0])
    parts = (*figure.texts, *figure.axes[0].texts, *figure.legends, figure.axes[0])
    boxes = [part.get_window_extent() for part in parts]
    assert all(figure.bbox.contains(*box.min) and figure.bbox.contains(*box.max) for box in boxes)
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


@pytest.mark.filterwarnings("ignore:Glyph")
def test_names_stay_text_whatever_the_users_style(wide):
    with rc_context({"text.usetex": True, "figure.constrained_layout.use": True}):
        figure = wide.waterfall(0, 30)
    shown = set(ElementTree.parse(io.BytesIO(picture(figure, "svg"))).getroot().itertext())
    assert {*AWKWARD[:3], "bell"} <= shown
    assert any(text.startswith("…") and text.endswith("long_end") for text in shown)
    assert figure._repr_png_().startswith(b"\x89PNG")


@pytest.fixture(scope="module")
def disputed(portfolio):
    """A model behind an imputer, with a special value, and two features under one code."""
    X, y = portfolio
    X = X.assign(late=X["late"].mask(X.index % 9 == 0, -9))
    booster = fit_lgbm_gam(X.fillna({"income": 5000}), y, n_bags=2, n_rounds=60).booster
    codes = {"DEBT": "Owes $5 or $6 " + "and more " * 30, "OTHER": "Other", "NONE": "No file"}
    features = dict.fromkeys(X, FeatureCodes("OTHER", "NONE"))
    features |= dict.fromkeys(["debt ratio", "late"], FeatureCodes("DEBT", "NONE"))
    catalog = Catalog(codes, features, (SpecialValue(-9, "NONE", True),), either_way=True)
    fitted = fit_bagged(booster, X, y, 2, impute={"income": 5000})
    return TriadExplainer(fitted, X, adverse="high", cutoff=-1, catalog=catalog)


def test_values_are_shown_as_given_even_if_the_frame_changes_later(disputed):
    X = pd.DataFrame({"income": [1.0, None], "debt ratio": [0, 0.123456789], "late": [0, -9]})
    X = X.assign(job=["self", "$a$ \\frac{ <b>"], noise=np.float32([0, 0.1]))
    result = disputed.explain(X)
    X.loc[1, "debt ratio"] = 0.5
    figure = result.waterfall(1)
    assert line_of(figure, "income")[0] == "missing\nimputed as 5000"
    assert line_of(figure, "debt ratio") == ["0.123456789"]
    assert line_of(figure, "late")[:2] == ["special, missing", "-9"]
    assert line_of(figure, "job")[:2] == ["oov", "$a$ \\frac{ <b>"]
    assert line_of(figure, "noise")[0] == "0.1"
    shown = "\n".join(ElementTree.parse(io.BytesIO(picture(figure, "svg"))).getroot().itertext())
    for text in "$a$ \\frac{ <b>", disputed.digest, disputed.model_digest:
        assert text in shown


@pytest.mark.parametrize(("cutoff", "max_reasons"), [(None, 0), (None, 1), (1.0, 0)])
def test_cited_features_are_ranked_and_never_folded(disputed, portfolio, cutoff, max_reasons):
    X = portfolio[0].head(3).assign(**{"debt ratio": [0.95, 0.1, 0.9], "late": [2, 0, 1]})
    result = disputed.explain(X, cutoff=cutoff)
    reasons = result.reasons(max_reasons)
    assert max(map(len, reasons["features"])) > 1
    for row in range(3):
        figure, own = result.waterfall(row, 1, max_reasons), reasons[reasons["row"] == row]
        check_walks(figure, result.intercept, result.scores["raw_score"][row])
        cited = {name: f"reason {r.rank}" for r in own.itertuples() for name in r.features}
        assert {name: line_of(figure, name)[-1] for name in cited} == cited
        assert sum(text.startswith("reason ") for text in texts(figure)) == len(cited)
        shown = "\n".join(texts(figure))
        assert all(f"{r.rank}. {r.text[:13]}" in shown for r in own.itertuples())
        assert ("cutoff 1.0" if cutoff else "cutoff \N{MINUS SIGN}1.0") in shown
        assert ("declined  ·" in shown) == result.decisions["declined"][row]


def test_a_pickled_result_still_names_its_bundle(exact_bundle, portfolio):
    explainer = TriadExplainer.load(exact_bundle)
    result = pickle.loads(pickle.dumps(explainer.explain(portfolio[0].head(2))))
    assert explainer.digest in " ".join(texts(result.waterfall()))


def test_pyplot_is_left_alone():
    code = "import sys, triad_server.report.waterfall; sys.exit('matplotlib.pyplot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_the_notice_policy_rules_and_the_models_verdicts_are_shown(model):
    codes = {**model.catalog.codes, "BANKRUPT": "Bankruptcy"}
    catalog = replace(model.catalog, codes=codes, policy_codes=("BANKRUPT",), placeholder=False)
    model = replace(model, catalog=catalog)

    def shown(row, *fired):
        decision = decide(model, np.array([row]), policy_codes=[fired])
        return "\n".join(texts(draw_waterfall(Case(decision, Digests("a", "b"), [None] * 5, 0), 5)))

    bad, good = [np.nan, 0.9, 4, 0, 0], [90_000, 0.05, 0, 0, 0]
    by_both, by_rule, approved = shown(bad, "BANKRUPT"), shown(good, "BANKRUPT"), shown(good)
    for text in by_both, by_rule:
        assert "declined  ·  notice ready" in text
        assert "1. Bankruptcy  (BANKRUPT; policy rule)" in text
    assert "policy rules first" in by_both and "; helps alone)" in by_both
    assert "gap" not in by_rule
    assert "approved  ·  no notice due" in approved and "Key factors" in approved
    assert "Cautions: unseen missing" in shown([90_000, 0.05, np.nan, 0, 0])
