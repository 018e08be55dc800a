"""Seals, by which lines cut from a file's end are noticed, and the sealing of abandoned files."""

import fcntl
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import orjson

from triad_server.decisions import chain
from triad_server.decisions.entries import FORMAT, timestamp
from triad_server.decisions.files import Segment, lines_of, replacing_like, segments
from triad_server.errors import InputError

# A server writes only to a file of the current day. This allows for a stall, or a wrong clock.
_LATEST_WRITE = timedelta(hours=1)


def write_seal(segment: Segment, lines: int, last_hash: bytes, **members: object) -> None:
    """Seal a file, unless it has been taken away."""
    if copies := segment.copies():
        seal = {"lines": lines, "hash": last_hash.decode(), "format": FORMAT} | members
        with replacing_like(segment.seal, copies[0]) as scratch:
            scratch.write_bytes(orjson.dumps(seal) + b"\n")


def may_grow(segment: Segment) -> bool:
    """Say whether a server may still add lines to a file."""
    try:
        with segment.lock.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except OSError:
        # No lock tells: the file is closed, its server wrote format 1, or the volume has no locks.
        earliest_open_day = (datetime.now(UTC) - _LATEST_WRITE).date().isoformat()
        return not segment.seals() and (segment.day or earliest_open_day) >= earliest_open_day
    return False


def seal_abandoned(folder: Path) -> list[str]:
    """Seal the files that servers left when they were killed, and return their names.

    A file that cannot be read or sealed is left for the next time.
    """
    with_locks = (Segment(folder, lock.stem[1:]) for lock in folder.glob(".*.open"))
    sealed = []
    for segment in sorted({*segments(folder), *with_locks}):
        with suppress(OSError, InputError):
            if may_grow(segment):
                continue
            if (copies := segment.copies()) and not segment.seals():
                _seal_as_found(segment, copies[0])
                sealed.append(copies[0].name)
            segment.lock.unlink(missing_ok=True)
    return sealed


def _seal_as_found(segment: Segment, path: Path) -> None:
    count, last_hash, format_ = 0, chain.START, FORMAT
    for line in lines_of(path):
        if line.stated_hash:
            count, last_hash = count + 1, line.stated_hash
            format_ = 1 if chain.is_format_1(line.text) else format_
    write_seal(segment, count, last_hash, format=format_, sealed_late=timestamp())
