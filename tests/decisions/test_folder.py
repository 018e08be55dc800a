"""Rotation, and what becomes of a file when things go wrong around it."""

import errno
import json
import os
import shutil
import stat
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from tests.support.records import files_of, records_in
from triad_server.bundle import file as bundle_file
from triad_server.bundle.file import Bundle
from triad_server.decisions.folder import RecordFolder
from triad_server.errors import InputError

BUNDLE = Bundle(None, "d" * 64, "", b"its bytes")


def append(folder, *numbers):
    folder.append([b'{"n":%d' % number for number in numbers], [BUNDLE], sync=True)


def numbers_by_file(path):
    return [[json.loads(line)["n"] for line in f.read_text().splitlines()] for f in files_of(path)]


def full(*_):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_files_rotate_by_size_and_by_day_and_are_sealed(tmp_path):
    start = datetime(2026, 2, 28, 23, 59, 56, tzinfo=UTC)
    clock = (start + timedelta(seconds=n) for n in range(9))
    # A line has 207 bytes, so the third passes the size.
    with closing(RecordFolder(tmp_path, 500, clock.__next__)) as folder:
        for number in range(6):
            append(folder, number)
    assert numbers_by_file(tmp_path) == [[0, 1, 2], [3], [4, 5]]
    assert [f.name[:10] for f in files_of(tmp_path)] == ["2026-02-28", "2026-02-28", "2026-03-01"]
    hashes = [record["hash"] for record in records_in(tmp_path)]
    seals = [json.loads(f.with_suffix(".seal").read_text()) for f in files_of(tmp_path)]
    assert seals == [
        {"lines": n, "hash": hashes[at], "format": 2} for n, at in ((3, 2), (1, 3), (2, 5))
    ]


@pytest.mark.parametrize("remove", ["the file", "its contents", "the folder"])
def test_nothing_is_written_into_a_file_that_was_taken_away(tmp_path, remove):
    with closing(RecordFolder(path := tmp_path / "record", 10**6)) as folder:
        append(folder, 0)
        (file,) = files_of(path)
        if remove == "the file":
            file.rename(tmp_path / "archived")
        elif remove == "its contents":
            file.write_bytes(b"")
        else:
            shutil.rmtree(path)
        append(folder, 1)
    assert [record["n"] for record in records_in(path)] == [1]
    assert (path / "bundles" / f"{BUNDLE.digest}.triad").read_bytes() == BUNDLE.data


def test_a_torn_line_that_cannot_be_cut_off_stays_its_files_last(tmp_path, monkeypatch):
    write = os.write
    with closing(RecordFolder(tmp_path, 10**6)) as folder:
        append(folder, 0)
        with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
            patched.setattr(os, "write", lambda to, data: full(write(to, data[:4])))
            patched.setattr(os, "ftruncate", full)
            append(folder, 1)
        append(folder, 2)
    first, second = (file.read_bytes() for file in files_of(tmp_path))
    assert first.endswith(b'"}\n{"n"') and json.loads(second)["n"] == 2


def test_no_line_is_written_before_its_bundle(tmp_path, monkeypatch):
    with closing(RecordFolder(tmp_path, 10**6)) as folder:
        with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
            patched.setattr("pathlib.Path.write_bytes", full)
            append(folder, 0)
        assert not list((tmp_path / "bundles").iterdir())
        append(folder, 1)
    assert numbers_by_file(tmp_path) == [[1]]


@pytest.mark.parametrize("when", ["between writes", "during a write"])
def test_no_line_is_lost_when_the_open_file_is_replaced_by_its_copy(tmp_path, when, monkeypatch):
    write = os.write

    def replace_file():
        monkeypatch.setattr(os, "write", write)
        shutil.copy(file, tmp_path / "copy").replace(file)

    with closing(RecordFolder(tmp_path, 10**6)) as folder:
        append(folder, 0)
        (file,) = files_of(tmp_path)
        if when == "between writes":
            replace_file()
        else:
            monkeypatch.setattr(os, "write", lambda *given: replace_file() or write(*given))
        append(folder, 1)
    assert numbers_by_file(tmp_path) == [[0], [1]]
    assert json.loads(file.with_suffix(".seal").read_text())["lines"] == 1


@pytest.mark.parametrize("restarts", [False, True])
@pytest.mark.parametrize("left", [None, b"", b"its", b"its Bytes"])
def test_a_kept_bundle_that_is_removed_or_damaged_is_written_again(tmp_path, left, restarts):
    path = tmp_path / "bundles" / f"{BUNDLE.digest}.triad"
    with closing(RecordFolder(tmp_path, 10**6)) as first:
        append(first, 0)
        if left is None:
            shutil.rmtree(path.parent)
        else:
            path.write_bytes(left)
            os.utime(path, (0, 0))  # The clock of files may not have ticked since the last write.
        with closing(RecordFolder(tmp_path, 10**6) if restarts else first) as folder:
            append(folder, 1)
    assert path.read_bytes() == BUNDLE.data


def test_a_line_whose_bundle_cannot_be_written_again_is_taken_back(tmp_path, monkeypatch):
    with closing(RecordFolder(tmp_path, 10**6)) as folder:
        append(folder, 0)
        shutil.rmtree(tmp_path / "bundles")
        monkeypatch.setattr("pathlib.Path.write_bytes", full)
        with pytest.raises(OSError, match="No space"):
            append(folder, 1)
    assert numbers_by_file(tmp_path) == [[0]]


def test_another_sound_file_of_the_same_digest_is_left_alone(tmp_path):
    real = bundle_file.load(Path(__file__).parents[1] / "fixtures/format-1-gam.triad")
    for bundle in real, Bundle(None, real.digest, "", b"other bytes"):
        with closing(RecordFolder(tmp_path, 10**6)) as folder:
            folder.append([b'{"n":0'], [bundle], sync=True)
    assert [path.read_bytes() for path in (tmp_path / "bundles").iterdir()] == [real.data]


@pytest.mark.parametrize("step", ["pathlib.Path.write_bytes", "os.fsync", "pathlib.Path.replace"])
def test_a_folder_that_takes_no_write_is_refused_at_the_start(tmp_path, step, monkeypatch):
    (tmp_path / "bundles").mkdir()
    monkeypatch.setattr(step, full)
    with pytest.raises(InputError, match=r"cannot keep the record in .*: No space left"):
        RecordFolder(tmp_path, 10**6)
    assert list(tmp_path.rglob("*")) == [tmp_path / "bundles"]


@pytest.mark.parametrize("umask", [0, 0o077])
@pytest.mark.parametrize(("group_read", "modes"), [(False, {0o600, 0o700}), (True, {0o640, 0o750})])
def test_files_get_their_mode_with_no_chmod(tmp_path, group_read, modes, umask, monkeypatch):
    for name in ("chmod", "fchmod"):
        monkeypatch.setattr(os, name, lambda *_, **__: pytest.fail("some volumes refuse chmod"))
    before = os.umask(umask)
    try:
        with closing(RecordFolder(tmp_path / "new", 1, group_read=group_read)) as folder:
            append(folder, 0)
            append(folder, 1)
            assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.rglob("*")} == modes
    finally:
        os.umask(before)
