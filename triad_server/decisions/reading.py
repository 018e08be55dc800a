"""The search for records in a folder, a line at a time, which checks each file's hashes too."""

import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import orjson

from triad_server.decisions import chain
from triad_server.decisions.entries import FORMAT
from triad_server.decisions.folder import SEAL_SUFFIX, SUFFIX
from triad_server.errors import InputError

_REQUIRED = {
    "format", "time", "request_id", "rpc", "triad_version", "model", "digest", "model_digest",
    "placeholder", "options", "row", "inputs", "answer", "features", "error",
}  # fmt: skip


@dataclass(frozen=True)
class Record:
    """One line. `intact` says that its hashes are right for its text and for the line before."""

    place: str
    members: dict[str, Any]
    intact: bool


@dataclass(frozen=True)
class Flaw:
    """Something to report about a file. A crash or an erasure leaves a `harmless` flaw."""

    place: str
    problem: str
    harmless: bool = False


@dataclass(frozen=True)
class Search:
    """Which records to find. `since` is included and `until` is not."""

    request_id: str | None = None
    row: int | None = None
    since: datetime | None = None
    until: datetime | None = None

    def wants(self, members: dict[str, Any]) -> bool:
        time = datetime.fromisoformat(members["time"])
        return (
            self.request_id in (None, members["request_id"])
            and self.row in (None, members["row"])
            and (self.since is None or self.since <= time)
            and (self.until is None or time < self.until)
        )

    def may_be_in(self, file: Path) -> bool:
        """Say whether a file can hold a wanted record, from the day in the file's name.

        A decision made just before midnight may be written just after.
        """
        if not (named := re.match(r"\d{4}-\d\d-\d\d(?=T)", file.name)):
            return True
        too_early = self.since and named[0] < _day(self.since)
        return not (too_early or (self.until and named[0] > _day(self.until + timedelta(hours=1))))


def read(folder: Path, search: Search) -> Iterator[Record | Flaw]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the one that was given to --record")
    names = {p.with_suffix(SUFFIX) for p in folder.iterdir() if p.suffix in (SUFFIX, SEAL_SUFFIX)}
    for path in filter(search.may_be_in, sorted(names)):
        try:
            yield from _read_file(path, search)
        except FileNotFoundError:
            yield Flaw(path.name, "the file was removed, and its seal was left")
        except OSError as error:
            yield Flaw(path.name, f"cannot be read: {error.strerror}")


def _read_file(path: Path, search: Search) -> Iterator[Record | Flaw]:
    # The seal is read first, as a running server may add lines and then seal the file meanwhile.
    seal_path = path.with_suffix(SEAL_SUFFIX)
    seal = seal_path.read_bytes() if seal_path.exists() else None
    # Parsing a line costs more than hashing it, so a line that lacks the wanted id is not parsed.
    needle = b"" if search.request_id is None else orjson.dumps(search.request_id)
    previous, count = chain.START, 0
    with path.open("rb") as file:
        for number, raw in enumerate(file, start=1):
            if not (line := raw.removeprefix(BOM_UTF8).strip()):
                continue
            place = f"{path.name}:{number}"
            if not (checked := chain.check(previous, line)):
                if raw.endswith(b"\n"):
                    yield Flaw(place, "the line is not a record, or was altered")
                else:
                    yield Flaw(place, "the last line is unfinished, as a crash leaves it", True)
                continue
            if not checked.intact:
                yield Flaw(place, "the line was altered, or one before it was removed or moved")
            previous, count = checked.stated_hash, count + 1
            if needle in line:
                yield from _parsed(line, place, checked.intact, search)
    if seal is not None and not _fits(seal, count, previous):
        yield Flaw(path.name, "its lines are not those that it had when it was sealed")


def _parsed(line: bytes, place: str, intact: bool, search: Search) -> Iterator[Record | Flaw]:
    try:
        members = orjson.loads(line)
        if members["format"] > FORMAT:
            yield Flaw(place, f"the record has format {members['format']}: use a newer TRIAD")
        elif "erased" in members:
            if search.wants(members):
                yield Flaw(
                    place, f"the applicant's values were erased at {members['erased']}", True
                )
        elif _REQUIRED - members.keys():
            yield Flaw(place, f"the record lacks '{min(_REQUIRED - members.keys())}'")
        elif search.wants(members):
            yield Record(place, members, intact)
    except (ValueError, LookupError, TypeError):
        yield Flaw(place, "the line cannot be read as a record")


def _fits(seal: bytes, lines: int, last_hash: bytes) -> bool:
    try:
        stated = orjson.loads(seal)
        return bool(stated["lines"] == lines and stated["hash"] == last_hash.decode())
    except (ValueError, LookupError, TypeError):
        return False


def _day(time: datetime) -> str:
    return time.astimezone(UTC).date().isoformat()
