"""Rotation, and what becomes of a file when things go wrong around it."""

import errno
import json
import os
import shutil
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.records import files_of, records_in
from triad_server.bundle.file import Bundle
from triad_server.decisions.folder import RecordFolder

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
    assert seals == [{"lines": n, "hash": hashes[at]} for n, at in ((3, 2), (1, 3), (2, 5))]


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
