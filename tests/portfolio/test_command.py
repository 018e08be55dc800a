"""Bad rows, ids, notes, spreadsheets and the safety of the output file."""

import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

from tests.support.processes import run_triad, wait_until
from triad_server import TriadError, TriadExplainer, fit_lgbm_gam
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.catalog import Catalog, FeatureCodes
from triad_server.reasons.rulebook import Rulebook

MESSY = """Book of loans
id,income,debt ratio,late,job,noise
a,20000,0.5,0,office,0.1
,,,,,
b,secret,0.5,0,office,0.1
c,20000,0.5,0,office,0.1,9
d,20000,inf,0,office,0.1
e,,0.9,2,self,0.1
"""
FORMATS = ["csv", "parquet", "jsonl"]


def failed_line(kind):
    return {"row", "id", "error", "digest", "modelDigest" if kind == "jsonl" else "model_digest"}


def lines_of(path):
    """Each line without its empty cells."""
    if path.suffix == ".csv":
        with path.open(encoding="utf-8", newline="") as file:
            lines = list(csv.DictReader(file))
    elif path.suffix == ".jsonl":
        lines = map(json.loads, path.read_bytes().splitlines())
    else:
        lines = pq.read_table(path).to_pylist()
    return [{key: cell for key, cell in line.items() if cell not in ("", None)} for line in lines]


@pytest.fixture
def messy(tmp_path):
    (tmp_path / "messy.csv").write_text(MESSY)
    return tmp_path / "messy.csv"


@pytest.fixture
def wrong_score_at_777(monkeypatch):
    """The guard's own scorer disagrees with the channels where the income is 777."""
    true = ScoringModel.raw_scores
    monkeypatch.setattr(
        ScoringModel, "raw_scores", lambda self, rows: true(self, rows) + (rows[:, 0] == 777)
    )


@pytest.mark.parametrize("kind", FORMATS)
def test_bad_rows_stay_in_place_without_numbers(triad, exact_bundle, messy, kind):
    out = messy.with_name(f"out.{kind}")
    result = triad("explain", exact_bundle, messy, "--out", out)
    lines = lines_of(out)
    assert [int(line["row"]) for line in lines] == [0, 2, 3, 4, 5]
    assert [line["id"] for line in lines] == list("abcde")
    assert [set(line) for line in lines[1:4]] == [failed_line(kind)] * 3
    assert "error" not in lines[0] | lines[4]
    assert "'income'" in str(lines[1]["error"])
    assert result.exit_code == 1
    for told in "3 of 5 rows", "skipped 1 empty row", "1 line above the header", "placeholder":
        assert told in result.stderr
    assert "secret" not in result.output + str(lines)


@pytest.mark.usefixtures("wrong_score_at_777")
@pytest.mark.parametrize("kind", FORMATS)
def test_a_row_that_fails_the_guard_gives_no_numbers(triad, exact_bundle, applicants, data, kind):
    applicants.loc[9, "income"] = 777
    applicants.to_csv(data, index=False)
    out = data.with_name(f"out.{kind}")
    assert triad("explain", exact_bundle, data, "--out", out, "--channels").exit_code == 1
    (failed,) = [line for line in lines_of(out) if "error" in line]
    assert set(failed) == failed_line(kind)
    assert failed["id"] == "009"
    assert "TRIAD reconciliation failed" in str(failed["error"])
    with pytest.raises(TriadError, match="reconciliation failed"):
        triad("waterfall", exact_bundle, data, "--row", 9, "--out", data.with_name("w.png"))
    assert not data.with_name("w.png").exists()


def test_a_level_that_the_encoder_refuses_fails_its_row_alone(triad, tmp_path):
    X = pd.DataFrame({"grade": pd.Categorical(["1", "01", "A", "B"] * 100)})
    fitted = fit_lgbm_gam(X, np.arange(400) % 2, n_bags=2, n_rounds=5, categorical=["grade"])
    bundle, data, out = tmp_path / "m.triad", tmp_path / "in.csv", tmp_path / "out.jsonl"
    TriadExplainer(fitted, X, adverse="high").save(bundle)
    data.write_text("id,grade\na,A\nb,1.0\n")
    assert triad("explain", bundle, data, "--out", out).exit_code == 1
    good, bad = lines_of(out)
    assert "rawScore" in good
    assert bad["error"]["reason"] == "ERROR_REASON_FEATURE_INVALID"
    assert (bad["error"]["code"], bad["error"]["metadata"]) == (3, {"feature": "grade"})


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("kind", FORMATS)
def test_chunks_with_no_answer_or_no_reason_fit_the_others(triad, exact_bundle, data, kind):
    header, *rest = data.read_text().splitlines()
    failing, blameless = ["x,0.5,0,office,0,"] * 21, ["90000,0.02,0,office,0,"] * 21
    data.write_text("\n".join([header, *failing, *blameless, *rest]))
    out = data.with_name(f"out.{kind}")
    triad("explain", exact_bundle, data, "--out", out)
    lines = lines_of(out)
    assert [int(line["row"]) for line in lines] == list(range(102))
    assert ["error" in line for line in lines] == [True] * 21 + [False] * 81
    assert not any("reasons" in line or "reason_1_code" in line for line in lines[:42])
    assert kind != "parquet" or pq.ParquetFile(out).num_row_groups > 1


def test_the_id_is_the_named_column_or_one_plainly_called_id(triad, exact_bundle, applicants, data):
    def first_id(*flags):
        result = triad("explain", exact_bundle, data, "--out", data.with_name("o.jsonl"), *flags)
        return lines_of(data.with_name("o.jsonl"))[0].get("id"), "'ID'" in result.stderr

    assert first_id() == ("000", True)
    assert first_id("--id", "JOB") == (applicants["job"][0], False)
    with pytest.raises(TriadError, match="no column 'account'"):
        first_id("--id", "account")
    applicants.rename(columns={"ID": "paid"}).to_csv(data, index=False)
    assert first_id() == (None, False)


def test_signs_of_the_wrong_file_are_told(triad, exact_bundle, applicants, data):
    out = data.with_name("out.csv")
    notes = triad("explain", exact_bundle, data, "--out", out).stderr
    assert "'job' is a level that training never saw in 1 of 60 rows" in notes
    assert notes.count("; check") == 1  # One income out of range is no sign.
    wrong = applicants.assign(job="OFFICE", late=np.nan, noise=50.0)
    wrong.to_csv(data, index=False)
    result = triad("explain", exact_bundle, data, "--out", out)
    assert result.exit_code == 0
    assert "'job' is a level that training never saw in 60 of 60 rows" in result.stderr
    assert "'noise' is outside its training range in 60 of 60 rows" in result.stderr
    assert "'late' is missing in every row" in result.stderr


def test_formulas_stay_text_and_names_cannot_collide(triad, portfolio, tmp_path):
    X, y = portfolio
    X = X.set_axis(["=1+1", "row", "error", "Id", "row_I"], axis=1)
    catalog = Catalog(
        {"@CODE": "-2+3"}, dict.fromkeys(X, FeatureCodes("@CODE", "@CODE")), either_way=True
    )
    bundle, data, out = tmp_path / "m.triad", tmp_path / "in.csv", tmp_path / "out.csv"
    fitted = fit_lgbm_gam(X, y, n_bags=2, n_rounds=40)
    TriadExplainer(fitted, X, adverse="high", catalog=catalog).save(bundle)
    risky = ["=SUM(A1)", "+1", "-A1", "@x", "\uff1d1", "'=SUM(A1)"]
    safe = ["-17", "a=b", "'quoted"]
    X[X["=1+1"].isna()].head(9).assign(key=risky + safe).to_csv(data, index=False)

    triad("explain", bundle, data, "--out", out, "--id", "key", "--channels", "--max-reasons", 99)
    header, lines = next(csv.reader(out.read_text().splitlines())), lines_of(out)
    assert [line["id"] for line in lines] == ["'" + text for text in risky] + safe
    assert {(x["reason_1_code"], x["reason_1_text"]) for x in lines} == {("'@CODE", "'-2+3")}
    assert all(line["reason_1_features"].startswith("'=1+1") for line in lines)
    assert float(lines[0]["intercept"]) < 0
    assert len(set(header)) == len(header)
    assert all(name[0].isalpha() for name in header)
    assert "reason_5_code" in header and "reason_6_code" not in header

    assert triad("explain", bundle, data, "--out", out).stderr.count("'Id'") == 0
    assert "id" not in lines_of(out)[0]


def test_the_input_is_never_the_output(triad, exact_bundle, data):
    before, link = data.read_bytes(), data.with_name("link.csv")
    link.symlink_to(data)
    for given, out in (data, data), (data, link), (link, data):
        with pytest.raises(TriadError, match="one of the inputs"):
            triad("explain", exact_bundle, given, "--out", out)
    assert data.read_bytes() == before


def test_a_users_mistake_exits_2_with_one_message(exact_bundle, data):
    result = run_triad("explain", exact_bundle, data, "--out", data.with_name("out.xlsx"))
    assert result.returncode == 2
    assert result.stderr.startswith("error: --out must end in .csv or .parquet or .jsonl")


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("kind", FORMATS)
def test_an_interrupted_run_leaves_the_old_file(triad, exact_bundle, data, kind, monkeypatch):
    out, calls, true = data.with_name(f"out.{kind}"), iter(range(5, -1, -1)), Rulebook.reasons

    def interrupted(*arguments):
        if not next(calls):
            raise KeyboardInterrupt
        return true(*arguments)

    out.write_text("old")
    monkeypatch.setattr(Rulebook, "reasons", interrupted)
    assert triad("explain", exact_bundle, data, "--out", out).exit_code == 130
    assert out.read_text() == "old"
    assert set(data.parent.iterdir()) == {data, out}


def test_a_terminated_run_leaves_no_scratch_file(exact_bundle, data):
    stalled = (
        "import time, triad_server.portfolio.output as output, triad_server.cli.main as cli;"
        "output.json_lines = lambda *_: time.sleep(60); cli.main()"
    )
    arguments = ["explain", exact_bundle, data, "--out", data.with_name("out.jsonl")]
    with subprocess.Popen([sys.executable, "-c", stalled, *arguments]) as process:
        wait_until(lambda: list(data.parent.glob(".*.partial")))
        process.terminate()
    assert process.returncode == 128 + signal.SIGTERM
    assert list(data.parent.iterdir()) == [data]


@pytest.mark.usefixtures("small_chunks")
def test_a_row_that_fails_the_guard_gets_no_waterfall(triad, exact_bundle, data, monkeypatch):
    true = ScoringModel.raw_scores
    monkeypatch.setattr(
        ScoringModel, "raw_scores", lambda m, rows: true(m, rows) + (len(rows) == 1)
    )
    with pytest.raises(RuntimeError, match="TRIAD reconciliation failed"):
        triad("waterfall", exact_bundle, data, "--row", 0, "--out", data.with_name("w.png"))
    assert not data.with_name("w.png").exists()


def test_a_waterfall_counts_rows_as_explain_does(triad, exact_bundle, messy):
    messy.write_text(MESSY + "f,30000,0.1,0,sales,0\n" * 5 + "g,9000,0.7,3,sales,0\n")
    out, svg = messy.with_name("out.csv"), messy.with_name("w.svg")
    triad("explain", exact_bundle, messy, "--out", out)
    for line in lines_of(out)[4], lines_of(out)[-1]:
        triad("waterfall", exact_bundle, messy, "--row", line["row"], "--out", svg)
        assert f"Row {line['row']}: raw score {float(line['raw_score']):.2f}" in svg.read_text()
    for row, why in (1, "no applicant"), (2, "feature 'income'"), (12, "from 0 to 11"):
        with pytest.raises(TriadError, match=why):
            triad("waterfall", exact_bundle, messy, "--row", row, "--out", svg)
    triad("waterfall", exact_bundle, messy, "--row", 0, "--out", messy.with_name("w.PNG"))
    assert messy.with_name("w.PNG").read_bytes().startswith(b"\x89PNG")


def test_a_waterfall_shows_cells_as_written_and_every_output_names_its_bundle(
    triad, exact_bundle, data
):
    data.write_text('income;debt ratio;late;job;noise\nN/A;0,50;2;"$x$ pilot";1e-3\n')
    svg, png, out = (data.with_name(name) for name in ("w.svg", "w.png", "out.csv"))
    for picture in svg, png:
        triad("waterfall", exact_bundle, data, "--row", 0, "--out", picture)
    for text in "N/A", "0,50", "$x$ pilot", "1e-3", "reason 1":
        assert f">{text}</text>" in svg.read_text()
    printed = triad("explain", exact_bundle, data, "--out", out).stdout
    explainer = TriadExplainer.load(exact_bundle)
    for name in "digest", "model_digest":
        digest = getattr(explainer, name)
        assert pd.read_csv(out)[name].tolist() == [digest]
        for content in printed.encode(), svg.read_bytes(), png.read_bytes():
            assert f"{name} {digest}".encode() in content
