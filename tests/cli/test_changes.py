"""`triad changes`, and the lever's curve of `triad waterfall`."""

import json
from pathlib import Path

import pandas as pd
import pytest

from tests.support.levers import applicants, explainer_with

X = applicants({}, {"loan": 900}, {"income": None}, {"loan": 600, "term": "=long"}, {"late": 1})
COMMAND = "changes m.triad in.csv --out"


@pytest.fixture(autouse=True)
def files(triad, monkeypatch):
    monkeypatch.setattr("triad_server.portfolio.change_files._PART_ROWS", 2)
    explainer_with().save("m.triad")
    X.assign(ID=["=1", "b", "c", "d", "e"], rules=["", "FRAUD", "", "", ""]).to_csv(
        "in.csv", index=False
    )


def test_each_format_has_the_plans(triad):
    outcome = triad(f"{COMMAND} out.csv")
    assert outcome.status == 0 and "5 rows answered" in outcome.out
    assert "by status: proved_least 3, none_within_three 1, already_approved 1" in outcome.err
    assert "a plan for 3 declines; for 1, every plan needs a missing value" in outcome.err
    csv = pd.read_csv("out.csv", dtype=str, keep_default_na=False)
    columns = ["row", "id", "plan", "field", "current", "low", "high", "intervals", "levels"]
    assert csv[columns].to_numpy().tolist() == [
        ["0", "'=1", "", "", "", "", "", "", ""],
        ["1", "b", "1", "loan", "900", "100", "500", "", ""],
        ["2", "c", "1", "income", "", "31", "80", "31 to 80", ""],
        ["3", "d", "1", "loan", "600", "100", "500", "", ""],
        ["3", "d", "1", "term", "'=long", "", "", "", "short"],
        ["4", "e", "", "", "", "", "", "", ""],
    ]
    assert set(csv["digest"]) == {explainer_with().digest}

    triad(f"{COMMAND} out.parquet")
    parquet, frame = pd.read_parquet("out.parquet"), explainer_with().what_would_change(X)
    assert [name for name in parquet if name in frame] == list(frame)
    assert parquet["value"][[1, 4]].tolist() == ["500", "short"]
    assert list(parquet["intervals"][2]) == [{"low": 31, "high": 80}]

    triad(f"{COMMAND} out.jsonl")
    lines = list(map(json.loads, Path("out.jsonl").read_text().splitlines()))
    assert [line["id"] for line in lines] == ["=1", "b", "c", "d", "e"]
    loan, term = lines[3]["plans"][0]["changes"]
    assert (loan["number"], term["level"]) == (500, "short")
    assert lines[4]["status"] == "CHANGE_STATUS_NONE_WITHIN_THREE"


def test_a_bad_row_fails_alone(triad):
    X.astype({"loan": object}).replace({600: "much"}).to_csv("in.csv", index=False)
    outcome = triad(f"{COMMAND} out.csv")
    assert outcome.status == 1 and "1 of 5 rows could not be answered" in outcome.err
    written = pd.read_csv("out.csv")
    assert written["error"].notna().tolist() == written["status"].isna().tolist()
    assert written["row"][written["error"].notna()].tolist() == [3]


@pytest.mark.parametrize(
    ("flags", "planned"),
    [
        ("--lever loan=down", [1]),
        ("--lever loan --lever term --level term=short", [1, 3]),
        ("--least loan=550", [2]),
        ("--level term==long", [1, 2]),
        ("--cutoff 1.5", [3]),
        ("--policy-codes rules", [2, 3]),
    ],
)
def test_flags_narrow_the_search(triad, flags, planned):
    assert triad(f"{COMMAND} out.csv {flags}").status == 0
    assert pd.read_csv("out.csv").dropna(subset="plan")["row"].unique().tolist() == planned


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--lever late", "not a lever"),
        ("--most late=0", "not a lever"),
        ("--lever loan=up", "wider"),
        ("--lever loan=sideways", "'down'"),
        ("--least loan=few", "--least takes FIELD=NUMBER"),
        ("--lever term --most loan=5", "which --lever leaves out"),
        ("--cutoff nan", "finite"),
    ],
)
def test_a_wrong_flag_is_refused_and_nothing_is_written(triad, flags, words):
    triad(f"{COMMAND} out.csv {flags}").refused(words)
    assert not list(Path().glob("*out*"))


def test_a_bundle_without_levers_or_a_cutoff_says_what_to_do(triad):
    for explainer, advice in (
        (explainer_with(()), "[levers]"),
        (explainer_with(cutoff=None), "--cutoff"),
    ):
        explainer.save("m.triad")
        outcome = triad(f"{COMMAND} out.csv")
        assert outcome.status == 0 and advice in outcome.err


def test_a_waterfall_adds_a_levers_curve(triad):
    command = "waterfall m.triad in.csv --row 1 --out w.svg --lever"
    assert triad(f"{command} loan").status == 0
    assert "loan at 500, or anywhere from 100 to 500" in Path("w.svg").read_text()
    triad(f"{command} late").refused("not a lever")
