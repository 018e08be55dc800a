"""`triad record`, on the saved records of both formats."""

import gzip
import json
import os
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from pathlib import Path
from threading import Event

import pytest

from tests.support.records import chained, files_of, gzipped, records_in, run_record, run_replay
from triad_server.decisions import chain, erasing, pruning
from triad_server.decisions.files import lines_of
from triad_server.decisions.folder import RecordFolder
from triad_server.decisions.reading import Search
from triad_server.errors import InputError

FIXTURES = Path(__file__).parents[1] / "fixtures"
PERSONAL = {"salt", "options", "inputs", "answer", "features", "error"}
ROW_1 = "--request-id", "batch", "--row", 1
EVERYTHING = "--before", "2100-01-01"


class Crash(BaseException):
    pass


def crash(*_, **__):
    raise Crash


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def folder(request, tmp_path):
    return shutil.copytree(FIXTURES / f"record-{request.param}", tmp_path / "record")


@pytest.fixture
def two_days(tmp_path):
    """A file of 31 December and one of 1 January, each with a bundle of its own."""
    for name in ("record-1", "record-2"):
        shutil.copytree(FIXTURES / name, tmp_path / "record", dirs_exist_ok=True)
    return tmp_path / "record"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lines_in(path):
    data = path.read_bytes()
    return (gzip.decompress(data) if path.suffix == ".gz" else data).splitlines(keepends=True)


@pytest.mark.parametrize("pack", [Path, gzipped], ids=["plain", "gzipped"])
def test_one_line_loses_its_values_and_every_other_stays_proved(folder, pack, capsys):
    files_of(folder)[0].chmod(0o600)
    path, _ = pack(files_of(folder)[0]), pack(*folder.glob("*.seal"))
    before, others = lines_in(path), contents(folder)
    assert run_record(capsys, "erase", folder, *ROW_1)[0] == 0
    after = lines_in(path)
    assert after[:4] + after[5:] == before[:4] + before[5:] and len(after[4]) == len(before[4])
    left, was = json.loads(after[4]), json.loads(before[4])
    assert left.keys() - {"erased", "erasure_hash"} == was.keys() - PERSONAL
    assert all(left[name] == was[name] for name in was.keys() - PERSONAL)
    assert contents(folder) | {path: b""} == others | {path: b""}
    assert path.stat().st_mode & 0o777 == 0o600
    status, printed = run_replay(capsys, folder)
    assert status == 0 and "10 found: 9 reproduced, 0 different, 1 refused" in printed
    status, printed = run_replay(capsys, folder, *ROW_1)
    assert status == 0 and f":5: the applicant's values were erased at {left['erased']}" in printed
    status, printed = run_record(capsys, "erase", folder, *ROW_1)
    assert status == 0 and "Lines erased: 0. Erased before: 1." in printed


@pytest.mark.parametrize(
    "change",
    [
        lambda lines: lines[:3] + lines[4:],
        lambda lines: chained([lines[0].replace(b"single", b"forged"), *lines[1:4]]) + lines[4:],
        lambda lines: [*lines[:4], lines[4].replace(b'"row":1', b'"row":2'), *lines[5:]],
    ],
    ids=["the line before is gone", "the lines before are forged", "its header is altered"],
)
def test_an_erased_line_hides_no_tampering(folder, change, capsys):
    run_record(capsys, "erase", folder, *ROW_1)
    (path,) = files_of(folder)
    path.write_bytes(b"".join(change(lines_in(path))))
    status, printed = run_replay(capsys, folder, "--quiet")
    assert status == 1 and re.search(r"DAMAGED: \S+jsonl:[45]: the line was altered", printed)


def test_a_line_of_format_2_cannot_pose_as_an_erased_one_of_format_1(two_days, capsys):
    old, new = files_of(two_days)
    seal = json.loads(new.with_suffix(".seal").read_text())
    new.with_suffix(".seal").write_text(json.dumps(seal | {"format": 2}))
    *lines, last = lines_in(new)
    lines = chained([lines[0].replace(b"single", b"forged"), *lines[1:]])
    posing = lines_in(old)[0][:-67] + last[-67:-1]
    posing = chain.erased(json.loads(lines[-1])["hash"].encode(), posing, None, "2027-01-02")
    new.write_bytes(b"".join([*lines, posing, b"\n"]))
    status, printed = run_replay(capsys, two_days, "--quiet")
    assert status == 1 and "not those that it had when it was sealed" in printed


def test_a_forged_erasure_in_format_1_is_noted_beside_the_line_that_it_hides(two_days, capsys):
    path = files_of(two_days)[0]
    lines = lines_in(path)
    (forged,) = chained([lines[0].replace(b"single", b"forged")])
    cover = chain.erased(json.loads(forged)["hash"].encode(), lines[1][:-1], None, "2027-01-02")
    path.write_bytes(b"".join([forged, cover, b"\n", *lines[2:]]))
    printed = run_replay(capsys, two_days, "--request-id", "forged")[1]
    assert re.search(r"jsonl:2: .* the seal no longer proves the lines before it", printed)


def test_a_planned_erasure_cannot_stand_in_for_an_altered_line(folder, capsys):
    (path,) = files_of(folder)
    (folder / f".{path.stem}.erasing").write_bytes(lines_in(path)[0])
    path.write_bytes(path.read_bytes().replace(b"single", b"forged"))
    status, printed = run_replay(capsys, folder, "--quiet")
    assert status == 1 and ":1: the line was altered" in printed


def test_a_file_that_cannot_be_changed_is_not_reported_as_erased_or_removed(
    folder, monkeypatch, capsys
):
    def refuse(*_):
        raise PermissionError(13, "Permission denied")

    monkeypatch.setattr(pruning, "_remove", refuse)
    status, printed = run_record(capsys, "prune", folder, *EVERYTHING)
    assert status == 1 and printed.startswith("Files removed: 0.")
    monkeypatch.setattr(erasing, "_change", refuse)
    status, printed = run_record(capsys, "erase", folder, *ROW_1)
    assert status == 1 and printed.startswith("Lines erased: 0.")


def test_a_line_that_is_taken_back_during_its_erasure_costs_nobody_else_theirs(
    tmp_path, monkeypatch
):
    """The server's write fails once the erasure has read the line, and another line follows it."""
    first, failed, later = (
        b'{"format":2,"time":"2027-01-01T00:00:00Z","request_id":"%b","row":null,"options":{}'
        % name
        for name in (b"a", b"b", b"c")
    )
    writer = RecordFolder(tmp_path, 2**20)
    writer.append([first], [], sync=True)
    written, line_read, served = Event(), Event(), Event()

    def fail_once_the_line_is_read(bundles):
        if isinstance(bundles, set):
            written.set()
            line_read.wait(10)
            raise OSError(28, "No space left on device")

    def serve():
        with pytest.raises(OSError, match="No space"):
            writer.append([failed], set(), sync=False)
        writer.append([later], [], sync=False)
        served.set()

    def slow_lines(path):
        for line in lines_of(path):
            if line.number == 2 and any(tmp_path.glob(".*.erasing")):
                line_read.set()
                served.wait(0.3)
            yield line

    monkeypatch.setattr(writer, "_keep", fail_once_the_line_is_read)
    monkeypatch.setattr(erasing, "lines_of", slow_lines)
    with ThreadPoolExecutor() as pool:
        serving = pool.submit(serve)
        written.wait(10)
        erasing.erase(tmp_path, Search(request_id="b"))
        serving.result()
    writer.close()
    assert [each["request_id"] for each in records_in(tmp_path)] == ["a", "c"]


def test_both_a_file_and_its_gzipped_copy_are_erased_and_other_copies_are_named(folder, capsys):
    (path,) = files_of(folder)
    backup = shutil.copy(path, f"{path}.bak")
    packed = gzipped(path)
    shutil.copy(backup, path)
    (folder / "archive").mkdir()
    shutil.copy(packed, folder / "archive")
    status, printed = run_record(capsys, "erase", folder, *ROW_1)
    assert lines_in(path) == lines_in(packed) and b'"erased"' in lines_in(path)[4]
    assert status == 1 and ".jsonl.bak: it was not searched" in printed and "archive/" in printed
    assert "10 found" in run_replay(capsys, folder)[1]


def test_a_damaged_line_or_gzip_file_is_reported_and_left(folder, capsys):
    (path,) = files_of(folder)
    path.write_bytes(damaged := path.read_bytes().replace(b"0.479", b"0.478"))
    status, printed = run_record(capsys, "erase", folder, "--request-id", "single")
    assert (status, path.read_bytes()) == (1, damaged) and ":1: the line is damaged" in printed
    packed = gzipped(path)
    packed.write_bytes(packed.read_bytes()[:-20])
    kept = contents(folder)
    for command in (
        ("erase", folder, "--request-id", "x"),
        ("prune", folder, "--before", "2020-01-01"),
    ):
        status, printed = run_record(capsys, *command)
        assert status == 1 and "compressed, and damaged or incomplete" in printed
    assert contents(folder) == kept and run_replay(capsys, folder)[0] == 1


def test_lines_that_a_tool_has_reformatted_are_not_overlooked(folder, capsys):
    (path,) = files_of(folder)
    path.write_text("".join(f"{json.dumps(json.loads(line))}\n" for line in lines_in(path)))
    status, printed = run_record(capsys, "erase", folder, *ROW_1)
    assert status == 1 and ":5: the line is damaged" in printed
    run_record(capsys, "hold", folder, "case", *ROW_1)
    printed = run_record(capsys, "prune", folder, *EVERYTHING)[1]
    assert "Files removed: 0. Bundles removed: 0." in printed


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "name the person's records"),
        (["--row", 1], "name the person's records"),
        (["--request-id", ""], "an id is empty"),
        (["--request-id", "singl"], "has no record that matches"),
        (["--request-id", "batch"], "is a batch of [0-9] applicants"),
    ],
)
def test_an_erasure_that_names_no_one_person_changes_nothing(folder, flags, message, capsys):
    before = contents(folder)
    with pytest.raises(InputError, match=message):
        run_record(capsys, "erase", folder, *flags)
    assert contents(folder) == before


def test_a_whole_batch_is_erased_when_that_is_asked_for(folder, capsys):
    run_record(capsys, "erase", folder, "--request-id", "batch", "--whole-batch")
    records = list(map(json.loads, lines_in(files_of(folder)[0])))
    assert ["erased" in r for r in records] == [r["request_id"] == "batch" for r in records]
    assert run_replay(capsys, folder)[0] == 0


@pytest.mark.parametrize("written", [slice(0), slice(512), slice(512, None), slice(None)])
def test_an_erasure_torn_by_a_crash_is_no_damage_and_is_finished(
    folder, written, monkeypatch, capsys
):
    def tear(path, planned):
        lines = list(map(bytearray, lines_in(path)))
        lines[4][written] = (b"%b\n" % tuple(planned.values()))[written]
        path.write_bytes(b"".join(lines))
        raise Crash

    with monkeypatch.context() as patched, pytest.raises(Crash):
        patched.setattr(erasing, "_change", tear)
        run_record(capsys, "erase", folder, *ROW_1)
    (folder / ".0123.partial").write_bytes(gzip.compress(b"the start of a copy"))
    status, printed = run_replay(capsys, folder)
    assert status == 0 and "9 reproduced" in printed and "erasure was interrupted" in printed
    assert run_record(capsys, "erase", folder, *ROW_1)[0] == 0
    assert "inputs" not in json.loads(lines_in(files_of(folder)[0])[4])
    assert not list(folder.glob(".*")) and run_replay(capsys, folder)[0] == 0


@pytest.mark.parametrize("pack", [Path, gzipped], ids=["plain", "gzipped"])
def test_a_killed_servers_file_is_sealed_and_its_torn_line_erased(folder, pack, capsys):
    (path,) = files_of(folder)
    path.with_suffix(".seal").unlink()
    (folder / f".{path.stem}.open").touch()
    lines = lines_in(path)
    path.write_bytes(b"".join(lines[:1]) + lines[1][:900])
    path = pack(path)
    assert run_record(capsys, "erase", folder, "--request-id", "streamed")[0] == 0
    assert lines_in(path) == lines[:1]
    status, printed = run_replay(capsys, folder)
    assert status == 0 and "its server left no seal, so it was sealed at" in printed
    seal = json.loads(next(folder.glob("*.seal")).read_text())
    assert (seal["lines"], seal["hash"]) == (1, json.loads(lines[0])["hash"])


def test_a_file_with_no_lock_and_no_seal_counts_as_open_until_its_day_is_over(folder, capsys):
    """A server that writes format 1 takes no lock."""
    (path,) = files_of(folder)
    path.with_suffix(".seal").unlink()
    path = path.rename(folder / f"{datetime.now(UTC):%Y-%m-%d}T000000.000000Z-0.jsonl")
    assert "may still be writing" in run_record(capsys, "prune", folder, *EVERYTHING)[1]
    assert not list(folder.glob("*.seal"))
    path.rename(folder / "2020-01-01T000000.000000Z-0.jsonl")
    run_record(capsys, "prune", folder, "--before", "2020-01-01")
    assert [path.name[:10] for path in folder.glob("*.seal")] == ["2020-01-01"]


@pytest.mark.parametrize("pack", [Path, gzipped], ids=["plain", "gzipped"])
def test_old_days_go_with_the_bundles_that_only_they_need(two_days, pack, capsys):
    kept = sorted(p.name for p in (FIXTURES / "record-2").rglob("*.*") if p.suffix != ".jsonl")
    _, new = map(pack, files_of(two_days))
    before = contents(two_days)
    for flags in ["--before", "2026-12-31"], ["--before", "2027-01-01", "--dry-run"]:
        status, printed = run_record(capsys, "prune", two_days, *flags)
        assert (status, contents(two_days)) == (0, before)
    assert "Files to remove: 1. Bundles to remove: 1." in printed
    assert run_record(capsys, "prune", two_days, "--before", "2027-01-01")[0] == 0
    assert sorted(path.name for path in contents(two_days) if path != new) == kept
    status, printed = run_replay(capsys, two_days)
    assert status == 0 and "11 found: 10 reproduced" in printed


def test_lines_that_were_moved_aside_keep_every_bundle(two_days, capsys):
    (two_days / "archive").mkdir()
    shutil.move(files_of(two_days)[0], two_days / "archive")
    status, printed = run_record(capsys, "prune", two_days, *EVERYTHING)
    assert status == 1 and "it was not read" in printed
    assert (files_of(two_days), len(list(two_days.glob("bundles/*.triad")))) == ([], 2)


@pytest.mark.parametrize("removals", range(3))
def test_a_prune_that_crashes_leaves_no_damage_and_is_finished(
    two_days, removals, monkeypatch, capsys
):
    steps = iter([os.unlink] * removals)

    def unlink(path):
        next(steps, crash)(path)

    with monkeypatch.context() as patched, pytest.raises(Crash):
        patched.setattr(pruning, "seal_abandoned", do_nothing := lambda _: [])
        patched.setattr(Path, "unlink", unlink)
        patched.setattr(pruning, "_restore_bundles", do_nothing)
        run_record(capsys, "prune", two_days, "--before", "2027-01-01")
    assert run_replay(capsys, two_days)[0] == 0
    run_record(capsys, "prune", two_days, "--before", "2027-01-01")
    assert len(contents(two_days)) == 3 and run_replay(capsys, two_days)[0] == 0


def test_a_bundle_that_a_new_line_names_during_a_prune_is_kept(two_days, monkeypatch, capsys):
    late_line = lines_in(files_of(two_days)[0])[0]

    def write_after_the_files_were_read(folder):
        (folder / "2100-01-01T000000.000000Z-0.jsonl").write_bytes(late_line)
        return []

    monkeypatch.setattr(pruning, "unread_files", write_after_the_files_were_read)
    assert "Bundles removed: 1." in run_record(capsys, "prune", two_days, *EVERYTHING)[1]
    status, printed = run_replay(capsys, two_days)
    assert status == 0 and "1 found: 1 reproduced" in printed


@pytest.mark.parametrize(
    ("flags", "held_days"),
    [([], 2), (["--until", "2027-01-01"], 1), ([*ROW_1, "--until", "2027-01-01"], 1)],
)
def test_a_legal_hold_stops_both_commands_until_it_is_released(two_days, flags, held_days, capsys):
    gzipped(files_of(two_days)[0])
    run_record(capsys, "hold", two_days, "case-7", *flags)
    before = contents(two_days)
    with pytest.raises(InputError, match="under the legal hold 'case-7', so nothing was erased"):
        run_record(capsys, "erase", two_days, *ROW_1)
    with pytest.raises(InputError, match="covers other records"):
        run_record(capsys, "hold", two_days, "case-7", "--request-id", "another")
    assert contents(two_days) == before
    printed = run_record(capsys, "prune", two_days, *EVERYTHING)[1]
    assert printed.count("it is under the legal hold 'case-7'") == held_days
    assert f"{10 * held_days} reproduced" in run_replay(capsys, two_days)[1]
    run_record(capsys, "release", two_days, "case-7")
    run_record(capsys, "prune", two_days, *EVERYTHING)
    assert contents(two_days) == {}


@pytest.mark.parametrize("text", ["", "[]", '{"request": "a"}', '{"since": 1}', '{"row_id": 7}'])
def test_a_hold_that_cannot_be_read_stops_a_prune(two_days, text, capsys):
    (two_days / "case.hold").write_text(text)
    with pytest.raises(InputError, match=r"case\.hold is damaged"):
        run_record(capsys, "prune", two_days, *EVERYTHING)
    assert len(files_of(two_days)) == 2
