"""`triad compare` and `TriadExplainer.compare`, on linear models that can be worked by hand."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LinearRegression, LogisticRegression

from tests.support.scorecards import PDO, fit_card
from triad_server import TriadError, TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.catalog import Catalog, FeatureCodes

FIXTURES = Path(__file__).parents[1] / "fixtures"
# Every column has a mean of 0, so a contribution is a weight times a value, and so is a gap.
_HALF = np.random.default_rng(0).uniform(-4, 4, (300, 3))
TRAINING = pd.DataFrame(np.vstack((_HALF, -_HALF)), columns=list("abc"))


def linear(
    weights,
    cutoff=1.0,
    adverse="high",
    wording=None,
    spread=1e-4,
    kind=LogisticRegression,
    intercept=0.0,
):
    X = TRAINING[list(weights)]

    def model(factor):
        fitted = kind().fit(X, X.iloc[:, 0] > 0)
        fitted.coef_[...], fitted.intercept_ = (
            factor * np.array([*weights.values()]),
            0 * fitted.intercept_ + intercept,
        )
        return fitted

    codes = {"A": "Too much a", "B": "Too much b", "C": "Too much c", "NONE": "No file"}
    features = {name: FeatureCodes(name.upper(), "NONE") for name in weights}
    catalog = Catalog(codes | (wording or {}), features, either_way=True)
    replicas = [model(1), model(1 + spread)]
    options = {"adverse": adverse, "cutoff": cutoff, "baseline": "all", "catalog": catalog}
    return TriadExplainer(model(1), X, replicas=replicas, **options)


@pytest.fixture(scope="module")
def old():
    return linear({"a": 1, "b": 1})


@pytest.fixture(scope="module")
def new():
    return linear({"a": 0.5, "c": 1})


@pytest.fixture(scope="module")
def book():
    kinds = [
        # a, b, c, rows, bad rows. The old score is a + b, the new a / 2 + c, and over 1 declines.
        (0, 0, 0, 40, 2),  # Approved by both.
        (0, 0, 2, 20, 10),  # Newly declined, for C.
        (0, 2, 0, 10, 1),  # Newly approved. It was declined for B.
        (3, 0, 0, 12, 6),  # A, and A again.
        (1, 2, 3, 18, 9),  # B and A, then C and A.
    ]
    rows = [(*x, "Bad" if at < bad else "Good") for *x, n, bad in kinds for at in range(n)]
    return pd.DataFrame(rows, columns=[*"abc", "outcome"]).sample(frac=1, random_state=0)


def run(triad, old, new, data="rows.csv", flags=""):
    old.save("old.triad")
    new.save("new.triad")
    done = triad(f"compare old.triad new.triad {data} --out c.html --json c.json {flags}")
    assert done.status == 0, done.err
    page = Path("c.html").read_text(encoding="utf-8")
    assert not re.search(r"\b(nan|inf|None)\b|<script|https?:", page)
    return json.loads(Path("c.json").read_text(), parse_constant=pytest.fail), page, done


def test_swaps_letters_and_shifts_by_hand(triad, old, new, book):
    book.assign(id="APP-1").to_csv("rows.csv", index=False)
    figures, page, done = run(triad, old, new, flags="--target OUTCOME --adverse bad")
    assert figures == old.compare(new, book, target="outcome", adverse="Bad").figures
    for side, explainer in ("old", old), ("new", new):
        digests = figures[side]["digest"], figures[side]["model_digest"]
        assert digests == (explainer.digest, explainer.model_digest)
        assert all(digest in page for digest in digests)
    assert "APP-1" not in page
    assert "30 of 100 applicants (30.0%): 20 newly declined, and 10 newly approved" in done.out

    decisions = figures["decisions"]
    for name, rows, bad in (
        *(("approved_by_both", 40, 2), ("newly_declined", 20, 10), ("newly_approved", 10, 1)),
        *(("declined_by_both", 30, 15), ("approved_by_old", 60, 12), ("approved_by_new", 50, 3)),
    ):
        assert (decisions[name]["rows"], decisions[name]["bad_rate"]["value"]) == (rows, bad / rows)
    # Wilson's interval for 10 of 20 is 1/2 ± z / (2 √(20 + z²)).
    rate = decisions["newly_declined"]["bad_rate"]
    assert (rate["low"], rate["high"]) == approx((0.2993, 0.7007), abs=1e-4)

    letters = figures["letters"]
    assert [letters[key] for key in ("compared", "changed", "codes", "order")] == [30, 18, 18, 0]
    assert (
        letters["moves"]
        == letters["first_reason_moves"]
        == [{"old": "B", "new": "C", "letters": 18}]
    )
    cited = {use["code"]: (use["old"], use["new"]) for use in letters["citations"]}
    assert cited == {"A": (30, 30), "B": (28, 0), "C": (0, 38)}

    shifts = {shift["feature"]: shift for shift in figures["shifts"]["features"]}
    assert (figures["shifts"]["scale"], list(shifts)) == ("log-odds", list("cba"))
    # The means of a, b and c are 0.54, 0.56 and 0.94.
    assert [shifts[name]["mean"]["total"] for name in "abc"] == approx([-0.27, -0.56, 0.94])
    assert shifts["c"]["mean_newly_declined"] == approx(
        {"I": 2, "D": 0, "M": 0, "total": 2}, abs=1e-6
    )
    assert shifts["b"]["mean_newly_approved"]["total"] == approx(-2)
    assert (shifts["a"]["share_old"]["total"], shifts["c"]["share_old"]) == (approx(54 / 110), None)
    overall = (20 * 2 + 10 * 2 + 12 * 1.5 + 18 * 0.5) / 100
    assert figures["shifts"]["overall"]["mean_absolute"]["total"] == approx(overall)
    assert figures["changes"]["features"] == [
        {"name": "b", "old": "numeric", "new": None},
        {"name": "c", "old": None, "new": "numeric"},
    ]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({}, {}),
        ({"weights": {"a": 3, "b": 1}}, {"order": 18}),
        ({"spread": 20}, {"group": 40}),
        ({"wording": {"B": "<b>Far</b> too much"}}, {"wording": 28}),
        ({"weights": {"a": 3, "b": 1}, "wording": {"B": "Other"}}, {"order": 18, "wording": 10}),
    ],
)
def test_each_kind_of_change_to_a_letter(old, book, change, expected):
    comparison = old.compare(linear(**{"weights": {"a": 1, "b": 1}} | change), book)
    letters, changes = comparison.figures["letters"], comparison.figures["changes"]
    kinds = {kind: letters[kind] for kind in ("codes", "order", "group", "wording")}
    assert kinds == dict.fromkeys(kinds, 0) | expected
    assert letters["changed"] == sum(expected.values())
    assert {each["name"]: each["new"] for each in changes["wording"]} == change.get("wording", {})
    assert "<b>Far" not in comparison.html


def test_a_new_code_for_a_feature_is_paired_with_its_old_one(old, book):
    codes, entries = {"C": "Too much a", "NONE": "No file"}, {"a": FeatureCodes("C", "NONE")}
    new = linear({"a": 1}, 0.5).with_catalog(Catalog(codes, entries, either_way=True))
    figures = old.compare(new, book).figures
    moves = {(move["old"], move["new"]): move["letters"] for move in figures["letters"]["moves"]}
    assert moves == {("A", "C"): 30, ("B", None): 18}
    assert figures["changes"]["catalog"] == [{"name": "features.a.code", "old": "A", "new": "C"}]


def test_a_shift_of_the_intercept_alone_is_told(old, book):
    figures = old.compare(linear({"a": -1, "b": -1}, -1, "low", intercept=-1.5), book).figures
    assert figures["shifts"]["intercept"] == approx(1.5)
    assert figures["shifts"]["overall"]["mean_absolute"]["total"] == approx(0)
    assert figures["decisions"]["newly_declined"]["rows"] == 60


def test_a_feature_in_another_unit_is_told(old, new, book):
    assert "never saw" not in repr(old.compare(new, book))
    comparison = old.compare(new, book.assign(c=100 * book["c"]))
    assert [comparison.figures[side]["out_of_range"] for side in ("old", "new")] == [{}, {"c": 38}]
    assert "new bundle's training never saw many of these values of 'c'" in repr(comparison)


def test_names_stay_text(portfolio):
    X, y = portfolio[0][:400].add_prefix("<u>"), portfolio[1][:400]
    old, new = (
        TriadExplainer(fit_lgbm_gam(rows, y, 2, n_rounds=20), rows, adverse="high")
        for rows in (X.iloc[:, 1:], X.iloc[:, :-1])
    )
    rows = X.assign(**{"<u>y": np.where(y, "<u>bad", "good")}).astype({"<u>late": object})
    rows.loc[0, "<u>late"] = "secret"
    page = old.compare(new, rows, target="<u>y", adverse="<u>bad").html
    assert not re.search("<u>|secret", page)
    for text in "The value of &lt;u&gt;late", "&lt;u&gt;y is &lt;u&gt;bad", "for &lt;u&gt;income":
        assert text in page


def test_a_change_of_policy_alone(old, book):
    figures = old.compare(old.with_policy(cutoff=2.5, max_reasons=1), book).figures
    assert (figures["changes"]["model"], figures["decisions"]["changed"]) == (False, 10)
    changed = {each["name"]: (each["old"], each["new"]) for each in figures["changes"]["policy"]}
    assert changed == {"cutoff": (1, 2.5), "max_reasons": (4, 1)}
    assert figures["letters"]["moves"] == [{"old": "A", "new": None, "letters": 18}]


def test_a_mirrored_score_changes_nothing_and_unlike_scales_are_not_subtracted(old, book):
    mirrored = old.compare(linear({"b": -1, "a": -1}, -1, "low"), book).figures
    assert mirrored["shifts"]["overall"]["mean_absolute"]["total"] == approx(0)
    points = linear({"a": -50, "b": -50}, -50, "low", kind=LinearRegression)
    comparison = old.compare(points, book)
    for figures in mirrored, comparison.figures:
        assert figures["decisions"]["changed"] == figures["letters"]["changed"] == 0
    assert comparison.figures["shifts"]["scale"] is None
    for shift in comparison.figures["shifts"]["features"]:
        assert shift["mean"] is shift["mean_absolute"] is None
        assert shift["share_old"] == approx(shift["share_new"])
    assert "unlike scales" in comparison.html


@pytest.mark.filterwarnings("ignore:::optbinning")
def test_a_scorecards_points_are_compared_as_its_log_odds(exact_bundle, gam, portfolio):
    X, y = portfolio
    card = fit_card(X, y, **PDO)
    new = TriadExplainer(fit_bagged(card, X, y, 2), X, adverse="low", cutoff_probability=0.5)
    figures = TriadExplainer.load(exact_bundle).compare(new, X[:200]).figures
    before, after = gam.booster.predict(X[:200], raw_score=True), card.decision_function(X[:200])
    assert figures["decisions"]["newly_declined"]["rows"] == ((after > 0) & (before <= 0)).sum()
    shifts = figures["shifts"]
    assert shifts["scale"] == "log-odds"
    mean = shifts["intercept"] + shifts["overall"]["mean"]["total"]
    assert mean == approx((after - before).mean())


def test_a_bundle_without_a_cutoff_declines_as_many_as_the_other(old):
    bare, flipped = linear({"a": 2, "b": 2}, None), linear({"a": -1, "b": -1}, None, "low")
    declines = int((TRAINING["a"] + TRAINING["b"] > 1).sum())
    for first, second, sources, declined in (
        (old, bare, ["bundle", "matched"], declines),
        (flipped, old, ["matched", "bundle"], declines),
        (bare, flipped, ["assumed", "matched"], 120),
    ):
        comparison = first.compare(second, TRAINING)
        assert [comparison.figures[side]["cutoff_source"] for side in ("old", "new")] == sources
        decisions = comparison.figures["decisions"]
        assert (decisions["changed"], decisions["declined_by_both"]["rows"]) == (0, declined)
        assert "assumed" in repr(comparison)


@pytest.mark.parametrize("chunk", [7, 8192])
def test_rows_that_a_bundle_cannot_score_are_counted(old, new, book, monkeypatch, chunk):
    monkeypatch.setattr("triad_server.report.applicants._CHUNK_ROWS", chunk)
    blank = [book[:n].assign(**{name: np.nan}) for name, n in (("b", 30), ("a", 3), ("c", 20))]
    mixed = pd.concat([blank[0], book[:50], blank[1], book[50:], blank[2]])
    figures, clean = old.compare(new, mixed).figures, old.compare(new, book).figures
    counts = {"only_old_scores": 20, "only_new_scores": 30, "neither_scores": 3}
    assert figures["rows"] == {"total": 153, "compared": 100, "failed_guard": 0, **counts}
    assert figures["new"]["unscored"] == [{"feature": "c", "rows": 20}, {"feature": "a", "rows": 3}]
    assert (figures["decisions"], figures["letters"]) == (clean["decisions"], clean["letters"])
    with pytest.raises(TriadError, match=r"no row can be scored by both.*under the new.*'c'"):
        old.compare(new, blank[2])


def test_a_row_that_fails_the_guard_is_counted_and_fails_the_command(
    triad, old, new, book, monkeypatch
):
    pd.concat([book, book[:2].assign(a=0.777)]).to_csv("rows.csv", index=False)
    old.save("old.triad")
    new.save("new.triad")
    true = ScoringModel.raw_scores
    monkeypatch.setattr(ScoringModel, "raw_scores", lambda m, x: true(m, x) + (x[:, 0] == 0.777))
    assert triad("compare old.triad new.triad rows.csv --out c.html --json c.json").status == 1
    rows = json.loads(Path("c.json").read_text())["rows"]
    assert (rows["compared"], rows["failed_guard"]) == (100, 2)


def test_no_rate_or_mean_is_about_a_few_applicants(old, new, book):
    fewer = book.drop(book.query("a == 0 and b == 2").index[:1])
    figures = old.compare(new, fewer, target="outcome", adverse="Bad").figures
    hidden = [
        k for k, v in figures["decisions"].items() if isinstance(v, dict) and not v["bad_rate"]
    ]
    assert hidden == ["newly_approved", "approved_by_new"]
    assert figures["shifts"]["overall"]["mean_newly_approved"] is None
    few = old.compare(new, book.query("c == 3")[:9]).figures
    assert (few["shifts"], few["letters"]["changed"]) == (None, 9)
    assert few["letters"]["moves"] == [{"old": "B", "new": "C", "letters": None}]


def test_each_bundle_reads_the_file_with_its_own_types_and_blanks(triad, portfolio):
    X, y = portfolio
    X.assign(bad=y).to_csv("rows.csv", index=False, na_rep="-999")
    fit = "fit rows.csv --target bad --adverse 1 --cutoff 0 --bags 2"
    assert triad(f"{fit} --out a.triad").status == 0
    assert triad(f"{fit} --out b.triad --missing=-999 --categorical late").status == 0
    declined = []
    for name in "ab":
        triad(f"explain {name}.triad rows.csv --out o.csv")
        declined.append(pd.read_csv("o.csv")["declined"])
    figures, _, _ = run(triad, TriadExplainer.load("a.triad"), TriadExplainer.load("b.triad"))
    assert figures["decisions"]["newly_declined"]["rows"] == (declined[1] & ~declined[0]).sum() > 0
    assert figures["changes"]["features"] == [
        {"name": "late", "old": "numeric", "new": "categorical"}
    ]
    assert figures["changes"]["policy"] == [{"name": "missing", "old": None, "new": ["-999"]}]
    (income,) = (each for each in figures["shifts"]["features"] if each["feature"] == "income")
    assert income["share_old"]["M"] == 0 < income["mean"]["M"]


@pytest.mark.parametrize("kind", ["gam", "boosted", "ebm"])
def test_a_bundle_of_format_1_against_renamed_features(triad, portfolio, kind):
    X, y = portfolio[0][:300], portfolio[1][:300]
    X.to_parquet("rows.parquet", row_group_size=70)
    old = TriadExplainer.load(FIXTURES / f"format-1-{kind}.triad")
    renamed = X.rename(columns={"debt ratio": "Debt_Ratio"})
    new = TriadExplainer(fit_lgbm_gam(renamed, y, 2, n_rounds=20), renamed, adverse="high")
    figures, _, _ = run(triad, old, new, "rows.parquet")
    assert (figures["old"]["digest"], figures["rows"]["compared"]) == (old.digest, 300)
    assert sorted(each["feature"] for each in figures["shifts"]["features"]) == sorted(X)
    assert figures["changes"]["features"] == []


def test_mistakes_are_refused_and_nothing_is_written(triad, old, new, book):
    book.to_csv("rows.json", index=False)
    book.drop(columns="c").to_csv("narrow.csv", index=False)
    book.to_csv("rows.csv", index=False)
    old.save("old.triad")
    new.save("new.html")
    for rest, cause in (
        ("rows.csv --out new.html", "one of the inputs"),
        ("rows.json --out c.html --json rows.json", "--json rows.json is one of the inputs"),
        ("rows.csv --out c.html --json c.html", "--json must end in .json"),
        ("narrow.csv --out c.html", "no column 'c'"),
        ("rows.csv --out c.html --target outcome", "go together"),
        ("rows.csv --out c.html --target outcome --adverse 1", "must be a value of the target"),
    ):
        triad(f"compare old.triad new.html {rest}").refused(cause)
    assert not Path("c.html").exists()
    with pytest.raises(TriadError, match="different features"):
        old.compare(new, np.zeros((20, 2)))
