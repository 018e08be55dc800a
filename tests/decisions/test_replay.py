"""`triad replay`, on a record that format 1's first server wrote. Never rewrite that fixture."""

import json
import re
import shutil
import subprocess
import sys
import tracemalloc
from pathlib import Path

import duckdb
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.processes import run_triad
from tests.support.records import chained, files_of, gzipped, records_in, run_replay
from triad_server.decisions import files, replay
from triad_server.decisions.entries import FORMAT
from triad_server.errors import InputError

ROOT = Path(__file__).parents[2]
FIXTURES = ROOT / "tests/fixtures"
SAMPLE = FIXTURES / "record-1"
LINES = files_of(SAMPLE)[0].read_bytes().splitlines(keepends=True)
# The sample's batch holds these applicants, whose scores there are LightGBM's own.
ANSWERS = json.loads((FIXTURES / "answers.json").read_text())


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(SAMPLE, tmp_path / "record")


def rewrite(folder, lines, keep_seal=False):
    (path,) = files_of(folder)
    path.write_bytes(b"".join(lines))
    if not keep_seal:
        path.with_suffix(".seal").unlink(missing_ok=True)


def forged(old, new):
    """The first line with a change, and a hash that fits."""
    assert old in LINES[0]
    return chained([LINES[0].replace(old, new)])


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_every_format_replays_without_the_modelling_libraries(number):
    absent = "pandas", "pyarrow", "lightgbm", "typer", "rich"
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({absent})); import triad_server.__main__"
    )
    command = [sys.executable, "-c", script, "replay", FIXTURES / f"record-{number}"]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")
    assert "11 found: 10 reproduced, 0 different, 1 refused." in result.stdout


def test_the_sample_holds_the_librarys_scores_and_its_page_names_every_member():
    records = records_in(SAMPLE)
    batch = [record for record in records if record["request_id"] == "batch"]
    assert [record["inputs"] for record in batch] == ANSWERS["applicants"]
    scores = ANSWERS["bundles"]["format-1-gam.triad"]["library_scores"]
    assert [record["answer"]["raw_score"] for record in batch] == pytest.approx(scores, abs=1e-12)
    page = (ROOT / "docs/decision-record.md").read_text()
    names = [*records[0], *records[0]["options"], *records[0]["features"], *records[-1]["error"]]
    assert [name for name in names if f"`{name}`" not in page] == []


def test_a_letter_is_found_by_its_request_and_shown_as_sent(capsys):
    status, printed = run_replay(capsys, SAMPLE, "--request-id", "single")
    assert status == 0 and "1 found" in printed and "0.479" not in printed
    assert "declined, with a raw score of -0.409726" in printed
    assert "reason 1  NO_INCOME: No income on file" in printed
    printed = run_replay(capsys, SAMPLE, "--request-id", "batch", "--row", "1", "--inputs")[1]
    assert "1 found" in printed and '"income": 6137.0' in printed


def test_records_are_found_by_time(capsys):
    times = [record["time"] for record in records_in(SAMPLE)]
    printed = run_replay(capsys, SAMPLE, "--since", times[1], "--until", times[3])[1]
    assert re.findall(r'request "(\w+)"', printed) == ["streamed", "infinite"]
    day = ["--since", "2027-01-01T01:00+14:00", "--until", "2027-01-01"]
    assert "11 found" in run_replay(capsys, SAMPLE, *day)[1]
    for none in (["--since", "2027-01-01"], ["--until", "2026-12-31"], ["--request-id", "singl"]):
        with pytest.raises(InputError, match="has no record that matches"):
            run_replay(capsys, SAMPLE, *none)


def test_the_commands_exit_statuses(folder):
    rewrite(folder, LINES[1:])
    asked = ([folder], [SAMPLE, "--request-id", "nobody"], [folder / "absent"])
    assert [run_triad("replay", *each).returncode for each in asked] == [1, 2, 2]


@pytest.mark.parametrize(
    ("lines", "places"),
    [
        ([LINES[0], LINES[1].replace(b"streamed", b"streamer"), *LINES[2:]], [":2"]),
        (LINES[1:], [":1", ""]),
        (LINES[:4] + LINES[5:], [":5", ""]),
        (LINES[:-1], [""]),
        ([*LINES[:-1], LINES[-1][:-9]], [""]),
        ([*LINES[:5], *LINES[4:]], [":6", ""]),
        ([LINES[1], LINES[0], *LINES[2:]], [":1", ":2", ":3"]),
        ([LINES[0], LINES[1][:99] + b"\n", *LINES[2:]], [":2", ":3", ""]),
    ],
    ids=["altered", "first gone", "middle gone", "last gone", "cut", "added", "moved", "torn"],
)
def test_damage_is_shown_where_it_is(folder, lines, places, capsys):
    rewrite(folder, lines, keep_seal=True)
    status, printed = run_replay(capsys, folder, "--request-id", "batch")
    assert (status, re.findall(r"DAMAGED: \S+jsonl(:\d+)?: ", printed)) == (1, places)


def test_a_search_that_finds_nothing_says_if_the_files_are_damaged(folder, capsys):
    rewrite(folder, LINES[1:])
    with pytest.raises(InputError, match="unless it is in a damaged place"):
        run_replay(capsys, folder, "--request-id", "single")


@pytest.mark.parametrize("pack", [lambda path: path, gzipped])
def test_a_search_by_id_checks_the_files_that_hold_the_id(folder, pack, capsys, monkeypatch):
    monkeypatch.setattr(files, "_PIECE_BYTES", LINES[0].index(b'"single"') + 3)
    (other := folder / "other.jsonl").write_bytes(LINES[1])
    for path in files_of(folder):
        pack(path)
    status, printed = run_replay(capsys, folder, "--request-id", "single")
    assert status == 0 and "1 reproduced" in printed and other.name not in printed
    for search in [], ["--request-id", "streamed"]:
        status, printed = run_replay(capsys, folder, *search)
        assert status == 1 and f"DAMAGED: {other.name}" in printed
    (folder / "cut.jsonl.gz").write_bytes(b"not gzip")
    status, printed = run_replay(capsys, folder, "--request-id", "single")
    assert status == 1 and "DAMAGED: cut.jsonl.gz: cannot be read" in printed


def test_a_removed_file_is_missed_by_its_seal(folder, capsys):
    shutil.copy(files_of(folder)[0].with_suffix(".seal"), folder / "earlier.seal")
    status, printed = run_replay(capsys, folder)
    assert status == 1 and "earlier.jsonl: the file was removed" in printed


def test_a_torn_last_line_loses_nothing_before_it(folder, capsys):
    for cut in (1, 200, -40, -2):
        rewrite(folder, [*LINES[:3], LINES[3][:cut]])
        status, printed = run_replay(capsys, folder)
        assert status == 0 and "3 reproduced" in printed and "unfinished" in printed


def test_a_file_that_an_editor_saved_unchanged_is_intact(folder, capsys):
    rewrite(folder, [b"\xef\xbb\xbf", b"\r\n\r\n".join(map(bytes.strip, LINES))], keep_seal=True)
    assert run_replay(capsys, folder)[0] == 0


@pytest.mark.parametrize(
    ("old", "new", "shown"),
    [
        (b"No income on", b"Age on", 'reasons[0].text was "Age on file", and is now "No income on'),
        (b'"declined":true', b'"declined":false', "answer.declined was false, and is now true"),
        (b'"declined":true,', b"", "answer.declined was null, and is now true"),
        (b'"oov":[false', b'"oov":[true', "features.oov[0] was true, and is now false"),
        (
            b'"income":null',
            b'"income":9e4',
            "was an answer, and is now ERROR_REASON_SCORE_MISMATCH",
        ),
        (b'"placeholder":false', b'"placeholder":true', "placeholder was true, and is now false"),
        (b',"digest":"d', b',"digest":"0', "there is no such file"),
        (b',"digest":"d', b',"digest":"../d', "the record's digest is malformed"),
    ],
)
def test_a_forgery_with_new_hashes_still_differs(folder, old, new, shown, capsys):
    rewrite(folder, forged(old, new))
    status, printed = run_replay(capsys, folder, "--quiet")
    assert status == 1 and shown in printed and "DAMAGED" not in printed


def test_another_bundle_under_the_kept_ones_name_is_noticed(folder, capsys):
    shutil.copy(FIXTURES / "format-1-ebm.triad", *(folder / "bundles").iterdir())
    status, printed = run_replay(capsys, folder, "--request-id", "single")
    assert status == 1 and "is not the bundle that answered" in printed
    assert "No income on file" in printed


def test_a_newer_format_is_named(folder, capsys):
    rewrite(folder, chained([LINES[0].replace(b'"format":1', b'"format":99'), LINES[1]]))
    status, printed = run_replay(capsys, folder)
    assert status == 1 and "format 99: use a newer TRIAD" in printed


def test_a_callers_text_stays_text(folder, capsys):
    hostile = json.dumps("\x1b[2J\n  replay    reproduced\u202e\x9b[red]é").encode()
    rewrite(folder, chained([re.sub(b'"single"|"No income on file"', lambda _: hostile, LINES[0])]))
    printed = run_replay(capsys, folder)[1]
    assert printed.replace("\n", "").isprintable() and "[red]é" in printed
    assert re.findall(r"^  replay +(\w+)", printed, re.MULTILINE) == ["DIFFERS"]


def test_no_member_of_any_type_crashes_it(folder, capsys):
    records = [json.loads(line) for line in LINES[:3]]
    values = st.sampled_from([None, True, -1, 1e308, 2**63, "", "NaN", [], [1], {}, {"text": [{}]}])

    @settings(max_examples=100)
    @given(st.data())
    def change_one(data):
        record = json.loads(json.dumps(data.draw(st.sampled_from(records))))
        parts = [record, *(each for each in record.values() if isinstance(each, dict))]
        part = data.draw(st.sampled_from(parts))
        part[data.draw(st.sampled_from(sorted(part)))] = data.draw(values)
        line = json.dumps(record, separators=(",", ":")).encode()
        rewrite(folder, chained([line, LINES[3]]))
        status, printed = run_replay(capsys, folder, "--inputs")
        assert status in (0, 1) and re.search(r"row 0\n(.+\n)+  replay +reproduced", printed)

    change_one()


def test_memory_does_not_grow_with_the_record(folder, capsys, monkeypatch):
    def peak(count):
        rewrite(folder, chained(LINES[3:4] * count))
        tracemalloc.start()
        try:
            assert run_replay(capsys, folder, "--quiet")[0] == 0
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    monkeypatch.setattr(replay, "_RECORDS_AT_ONCE", 32)
    peak(1)
    assert peak(640) - peak(96) < len(LINES[3]) * 544 / 4


def test_the_pages_duckdb_queries(folder, monkeypatch):
    page = (ROOT / "docs/decision-record.md").read_text()
    view, outage = re.findall(r"^```sql\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    (first_look,) = re.findall(r"`(SELECT .*?)`", page)
    monkeypatch.chdir(folder.parent)
    during = [line.replace(b'"time":"2026-12-31T11', b'"time":"2026-03-01T10') for line in LINES]
    (folder / "empty.jsonl").touch()
    with duckdb.connect() as database:
        assert len(database.sql(f"SELECT request_id FROM ({first_look})").fetchall()) == len(LINES)
        (folder / "outage.jsonl").write_bytes(b"".join([*during, during[0][:700]]))
        database.execute(view)
        touched = [(r[2], r[3], r[5], r[7]) for r in database.sql(outage).fetchall()]
        assert database.sql(outage.replace("'income'", "'incme'")).fetchall() == []
        assert database.sql("SELECT count(*) FROM decisions").fetchall() == [(2 * len(LINES),)]
    # The single call and rows 0 and 3 sent null, and the streamed one NaN.
    records = records_in(SAMPLE)
    assert touched == [
        (r["request_id"], r["row"], True, [reason["code"] for reason in r["answer"]["reasons"]])
        for r in (records[at] for at in (0, 1, 3, 6))
    ]


def test_the_pages_queries_show_only_a_letter_as_a_letter(tmp_path, monkeypatch):
    page = (ROOT / "docs/decision-record.md").read_text()
    view, outage = re.findall(r"^```sql\n(.*?)^```", page, re.MULTILINE | re.DOTALL)
    letter = json.loads(files_of(FIXTURES / "record-2-erased")[1].read_text().splitlines()[0])
    lines = [
        letter
        | {"time": f"2026-03-01T10:00:0{at}Z", "request_id": f"{purpose} {notice}"}
        | {"purpose": purpose, "answer": letter["answer"] | {"notice": f"NOTICE_{notice}"}}
        for at, (purpose, notice) in enumerate(
            [(each, "READY") for each in ("live", "retry", "shadow", "what_if")]
            + [("live", "HOLD"), ("live", "NOT_DUE")]
        )
    ]
    (path := tmp_path / "record/a.jsonl").parent.mkdir()
    path.write_text("".join(f"{json.dumps(line)}\n" for line in lines))
    gzipped(path)
    monkeypatch.chdir(tmp_path)
    with duckdb.connect() as database:
        database.execute(view)
        found = [(row[2], *row[6:]) for row in database.sql(outage).fetchall()]
    codes = [reason["code"] for reason in letter["answer"]["reasons"]]
    assert codes and found == [
        ("live READY", True, codes),
        ("retry READY", True, codes),
        ("live HOLD", False, None),
        ("live NOT_DUE", False, None),
    ]


def test_a_saved_record_with_ids_and_an_erased_line_of_each_format_replays(capsys):
    sample = FIXTURES / "record-2-erased"
    status, printed = run_replay(capsys, sample)
    assert status == 0 and "15 found: 14 reproduced, 0 different, 1 refused" in printed
    assert "Damaged places in the files: 0. Erased: 2." in printed
    assert "letter    not stated: this record is older" in printed
    assert "were erased" in run_replay(capsys, sample, "--row-id", "loan-1")[1]
    page = (ROOT / "docs/decision-record.md").read_text()
    lines = [json.loads(line) for f in files_of(sample) for line in f.read_text().splitlines()]
    names = {name for line in lines for name in (*line, *line.get("options", ()))}
    assert [name for name in names if f"`{name}`" not in page] == []


def test_the_ends_of_the_calendar_are_times_like_any_other(capsys):
    for since, until in ("0001-01-01", "9999-12-31"), ("0001-01-01T00+14", "9999-12-31T23:59-12"):
        assert "11 found" in run_replay(capsys, SAMPLE, "--since", since, "--until", until)[1]
    for none in (["--since", "9999-12-31T23:59-12"], ["--until", "0001-01-01T00+14"]):
        with pytest.raises(InputError, match="has no record that matches"):
            run_replay(capsys, SAMPLE, *none)


@pytest.mark.parametrize(
    ("job", "cause"),
    [("N/A", "text that spells missing"), ("", "other accents, padding"), ("astronaut", None)],
)
def test_a_difference_that_a_correction_explains_is_given_its_cause(job, cause, folder, capsys):
    sent = json.dumps(json.loads(LINES[0])["inputs"]["job"])
    rewrite(folder, forged(f'"job":{sent}'.encode(), f'"job":"{job}"'.encode()))
    status, printed = run_replay(capsys, folder)
    causes = re.findall(r"^  cause +(.*)", printed, re.MULTILINE)
    assert status == 1 and "DIFFERS" in printed
    assert ["'job'" in text and cause in text for text in causes] == [True] * bool(cause)
