"""A record as the data of `explain` and `compare`, and a file's columns of rules and decisions."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from tests.service.harness import InProcess, failure
from tests.service.test_notice import BAD, CATALOG, GOOD
from tests.support.portfolios import columns_of
from tests.support.records import files_of, gzipped, records_in, run_replay
from triad_server import TriadExplainer
from triad_server.wire.generated.v1 import service_pb2 as pb

FIXTURES = Path(__file__).parents[1] / "fixtures"
ODD_VALUES = [
    {"job": job, "late": late, "noise": noise}
    for job, late, noise in [
        ("N/A", True, 1.234),
        ("pilot", "2", 1e-300),
        (1.0, " 1.000 ", -1e22),
        (None, "NaN", 0.1 + 0.2),
        ("Of fice", False, "1e3"),
        ("1,000", "N/A", 5e-324),
    ]
]


@pytest.fixture(scope="module")
def served(gam, portfolio, tmp_path_factory):
    """A folder with two bundles and the first one's record; and the live answers by their ids."""
    folder = tmp_path_factory.mktemp("served")
    for name, cutoff in ("old", 0.0), ("new", 0.5):
        explainer = TriadExplainer(
            gam, portfolio[0], adverse="high", cutoff=cutoff, catalog=CATALOG
        )
        explainer.save(folder / f"{name}.triad")
    with InProcess(folder / "old.triad", folder / "record") as server:

        def explain(values, name, **options):
            sent = pb.ExplainRequest(features=values, request_id=name, **options)
            return server.stub.Explain.future(sent)

        live = [explain(BAD, "declined").result(), explain(GOOD, "approved").result()]
        live += [explain(GOOD, "rule", policy_codes=["TOO_YOUNG", "BANKRUPT"]).result()]
        live += [explain(BAD | odd, f"odd-{at}").result() for at, odd in enumerate(ODD_VALUES)]
        for name in "SHADOW", "WHAT_IF", "RETRY":
            explain(BAD, name, purpose=f"PURPOSE_{name}").result()
        failure(explain({}, "refused"))
        batch = pb.BatchExplainRequest(columns=columns_of(portfolio[0][:60]), request_id="batch")
        live += server.stub.BatchExplain(batch).results
    return folder, {each.decision_id: each.explanation for each in live}


@pytest.fixture
def answers(served, tmp_path):
    shutil.copytree(served[0], tmp_path, dirs_exist_ok=True)
    return dict(served[1])


def written(name):
    return pd.read_csv(name, dtype=str, keep_default_na=False)


@pytest.mark.parametrize("form", ["folder", "file", "gzipped file"])
def test_explain_gives_each_live_call_the_answer_that_the_server_gave(triad, answers, form):
    erased = list(answers)[-1]
    assert triad(f"record erase record --decision-id {erased}").status == 0
    del answers[erased]
    (path,) = files_of(Path("record"))
    data = "record" if form == "folder" else path if form == "file" else gzipped(path)
    result = triad(f"explain old.triad {data} --out out.csv")
    assert result.status == 0, result.err
    for skipped in "3 lines of shadow, what-if or retry calls", "1 error", "1 erased line":
        assert f"note: skipped {skipped}\n" in result.err
    rows = written("out.csv")
    assert list(rows["id"]) == list(answers)
    for (_, row), answer in zip(rows.iterrows(), answers.values(), strict=True):
        assert float(row["raw_score"]) == pytest.approx(answer.raw_score, abs=1e-12)
        assert row["declined"].lower() == str(answer.declined).lower()
        codes = filter(None, row.filter(regex=r"^reason_\d+_code$"))
        assert list(codes) == [reason.code for reason in answer.reasons]
    assert list(rows.loc[2, ["reason_1_code", "reason_2_code"]]) == ["TOO_YOUNG", "BANKRUPT"]


def test_compare_tries_a_challenger_on_the_live_calls_that_the_score_decided(triad, answers):
    result = triad("compare old.triad new.triad record --out c.html --json c.json")
    assert result.status == 0 and "skipped 1 decline by a policy rule" in result.err
    from_record = json.loads(Path("c.json").read_text())
    lines = [r for r in records_in(Path("record")) if r["decision_id"] in answers]
    assert from_record["rows"]["compared"] == len(lines) - 1 == 68
    since = next(r["time"] for r in lines if r["request_id"] == "batch")
    triad(f"compare old.triad new.triad record --since {since} --out c.html --json c.json")
    inputs = [r["inputs"] for r in lines if r["request_id"] == "batch"]
    pd.DataFrame(inputs).to_csv("batch.csv", index=False)
    triad("compare old.triad new.triad batch.csv --out f.html --json f.json")
    assert Path("c.json").read_text() == Path("f.json").read_text()


def test_another_models_calls_are_left_out_and_older_lines_have_ids(triad, answers):
    shutil.copytree(FIXTURES / "record-1", "record", dirs_exist_ok=True)
    result = triad(f"explain {FIXTURES}/format-1-gam.triad record --out out.csv")
    assert f"skipped {len(answers)} applicants of other models" in result.err
    assert "came with the caller's own cutoff" in result.err
    assert list(written("out.csv")["id"][:4]) == ["single", "streamed", "batch/0", "batch/1"]


def test_mistakes_with_a_record_are_named(triad, answers):
    explain = "explain old.triad record"
    triad(f"{explain} --out record/out.jsonl").refused("inside the record's folder")
    triad(f"{explain} --out o.csv --until 2001-01-01").refused(
        "answered in the time window before 2001-01-01T00:00"
    )
    triad(f"{explain} --out o.csv --since May").refused("write 2026-03-01")
    triad(f"{explain} --out o.csv --decimal ,").refused("do not apply to a decision record")
    triad("explain old.triad a.csv --out o.csv --since 2001-01-01").refused("a.csv is none")


@pytest.mark.parametrize(
    ("request_id", "letter"),
    [
        ("declined", "ready to send"),
        ("RETRY", "ready to send"),
        ("approved", "none: no notice was due"),
        ("odd-4", "none: it was held"),
        ("SHADOW", "none: this was a shadow call"),
        ("WHAT_IF", "none: this was a what-if call"),
    ],
)
def test_replay_shows_only_a_letter_as_a_letter(served, request_id, letter, capsys):
    status, printed = run_replay(capsys, served[0] / "record", "--request-id", request_id)
    assert status == 0 and f"  letter    {letter}\n" in printed
    assert ("  reason" in printed) == (letter == "ready to send")


def test_replay_finds_calls_by_their_purpose(served, capsys):
    printed = run_replay(capsys, served[0] / "record", "--purpose", "what-if")[1]
    assert "1 found" in printed and 'request "WHAT_IF"' in printed


def test_explain_reads_the_rules_that_fired_and_the_lenders_decisions(triad, answers):
    cases = [
        (BAD, "", "true"),
        (GOOD, "", "0"),
        (GOOD, " TOO_YOUNG; BANKRUPT;", "1"),
        (BAD, "BANKRUPT", ""),
        (GOOD, "", "TRUE"),
        (GOOD, "FRAUD", "1"),
        (GOOD, "", "maybe"),
    ]
    rows = [values | {"rules": rules, "said": said} for values, rules, said in cases]
    pd.DataFrame(rows).to_csv("a.csv", index=False)
    flags = "--policy-codes rules --expected-declined said --max-reasons 1"
    result = triad(f"explain old.triad a.csv --out out.csv {flags}")
    assert result.status == 1 and "3 of 7 rows could not be explained" in result.err
    out = written("out.csv")
    assert list(out["notice"]) == ["ready", "not_due", "ready", "ready", "", "", ""]
    assert list(out.loc[2, ["reason_1_code", "reason_2_code"]]) == ["TOO_YOUNG", "BANKRUPT"]
    model_reason = next(iter(answers.values())).reasons[0].code
    assert list(out.loc[3, ["reason_1_code", "reason_2_code"]]) == ["BANKRUPT", model_reason]
    causes = (
        "expected_declined is not what",
        "not in the catalog's policy_codes",
        "must be true or 1",
    )
    assert [cause in text for cause, text in zip(causes, out["error"][4:], strict=True)] == [
        True
    ] * 3


def test_a_search_for_a_counteroffer_is_no_applicant_to_explain_again(triad):
    sample = FIXTURES / "record-2-searches"
    (bundle,) = sample.glob("bundles/*.triad")
    result = triad(f"explain {bundle} {sample} --out out.csv")
    assert result.status == 0 and "3 lines of searches for a counteroffer" in result.err
    assert written("out.csv")["id"].tolist() == [records_in(sample)[0]["decision_id"]]
