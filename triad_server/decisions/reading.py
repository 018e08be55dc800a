"""The search for records in a folder, a line at a time, which checks each file's hashes too."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import orjson

from triad_server.decisions import chain
from triad_server.decisions.entries import FORMAT, purpose_of
from triad_server.decisions.files import (
    Segment,
    contains,
    lines_of,
    segments,
    taking_turns,
    unpacked,
    unread_files,
)

_REQUIRED = {
    "format", "time", "request_id", "rpc", "triad_version", "model", "digest", "model_digest",
    "placeholder", "options", "row", "inputs", "answer", "features", "error",
}  # fmt: skip
_UNTIED = (
    "this line of format 1 was erased, so the seal no longer proves the lines before it; "
    "check that the erasure is one of yours"
)
# What an altered line can raise, where a member is not of its documented type.
MALFORMED = (ValueError, LookupError, TypeError, AttributeError, OverflowError)


@dataclass(frozen=True)
class Record:
    """One line. `intact` says that its hashes are right for its text and for the line before."""

    file_name: str
    number: int
    members: dict[str, Any]
    intact: bool

    @property
    def place(self) -> str:
        return f"{self.file_name}:{self.number}"


@dataclass(frozen=True)
class Flaw:
    """Something to report about a file. A crash or an erasure leaves a `harmless` flaw."""

    place: str
    problem: str
    harmless: bool = False


@dataclass(frozen=True)
class Erased(Flaw):
    """The note that a wanted record was erased."""

    harmless: bool = True


@dataclass(frozen=True)
class Search:
    """Which records to find. `since` is included and `until` is not."""

    request_id: str | None = None
    decision_id: str | None = None
    row_id: str | None = None
    row: int | None = None
    purpose: str | None = None
    since: datetime | None = None
    until: datetime | None = None

    @property
    def ids(self) -> dict[str, str]:
        ids = {name: getattr(self, name) for name in ("decision_id", "row_id", "request_id")}
        return {name: value for name, value in ids.items() if value is not None}

    @property
    def needle(self) -> bytes:
        """Return text that every wanted line has, so that other lines need not be parsed."""
        return next(map(orjson.dumps, self.ids.values()), b"")

    def wants(self, members: dict[str, Any]) -> bool:
        time = datetime.fromisoformat(members["time"])
        return (
            all(members.get(name) == value for name, value in self.ids.items())
            and self.row in (None, members["row"])
            and self.purpose in (None, purpose_of(members))
            and (self.since is None or self.since <= time)
            and (self.until is None or time < self.until)
        )

    def may_be_in(self, segment: Segment) -> bool:
        """Say whether a file can hold a wanted record, from the day in the file's name.

        A decision made just before midnight may be written just after.
        """
        if not (day := segment.day):
            return True
        too_early = self.since and day < _day(self.since)
        return not (too_early or (self.until and day > _day(self.until + timedelta(hours=1))))


def read(folder: Path, search: Search) -> Iterator[Record | Flaw]:
    """Find the wanted records, and check the files that hold them.

    A search by id passes over the files that lack the id. If it finds nothing, it checks those
    files too, because the record may be in a damaged place.
    """
    with taking_turns(folder, to_change=False):
        for name in unread_files(folder):
            yield Flaw(name, "it is not read; unpack any lines into the record's own folder", True)
        passed_over, is_found = [], False
        for segment in filter(search.may_be_in, segments(folder)):
            if _lacks(segment, search.needle):
                passed_over.append(segment)
                continue
            for each in read_segment(segment, search):
                is_found = is_found or isinstance(each, Record | Erased)
                yield each
        if not is_found:
            for segment in passed_over:
                yield from read_segment(segment, search)


def _lacks(segment: Segment, needle: bytes) -> bool:
    """Say whether a file is known to lack some text. A removed or unreadable file is not."""
    with suppress(OSError):
        if needle and (copies := segment.copies()):
            return not contains(copies[0], needle)
    return False


def read_segment(segment: Segment, search: Search) -> Iterator[Record | Flaw]:
    name = segment.path.name
    try:
        if copies := segment.copies():
            name = copies[0].name
            yield from _read_file(segment, copies[0], search)
        elif segment.seals():
            yield Flaw(name, "the file was removed, and its seal was left")
    except OSError as error:
        yield Flaw(name, f"cannot be read: {error.strerror}")


def _read_file(segment: Segment, path: Path, search: Search) -> Iterator[Record | Flaw]:
    # The seal is read first, as a running server may add lines and then seal the file meanwhile.
    seal, planned = _seal_of(segment), segment.planned_lines()
    if planned:
        yield Flaw(path.name, "an erasure was interrupted; run `triad record erase` again", True)
    needle, last_hash, count, has_format_1 = search.needle, chain.START, 0, False
    for line in lines_of(path):
        place = f"{path.name}:{line.number}"
        if line.is_torn:
            yield Flaw(place, "the last line is unfinished, as a crash leaves it", True)
        elif not line.stated_hash:
            yield Flaw(place, "the line is not a record, or was altered")
        else:
            text = planned.get(line.stated_hash, line.text)
            if not (intact := chain.is_intact(line.previous_hash, text)):
                yield Flaw(place, "the line was altered, or one before it was removed or moved")
            last_hash, count = line.stated_hash, count + 1
            if chain.is_format_1(text):
                has_format_1 = True
                # This bears on other people's lines, so it is said whatever the search.
                if chain.is_erased(text):
                    yield Flaw(place, _UNTIED, True)
            if needle in text:
                yield from _parsed(text, Record(path.name, line.number, {}, intact), search)
    if seal is None:
        return
    # A line that posed as an erased one of format 1 would hide changes to the lines before it.
    is_posing = has_format_1 and seal.get("format", 1) != 1
    if is_posing or (seal.get("lines"), seal.get("hash")) != (count, last_hash.decode()):
        yield Flaw(path.name, "its lines are not those that it had when it was sealed")
    elif time := seal.get("sealed_late"):
        yield Flaw(path.name, f"its server left no seal, so it was sealed at {time}", True)


def _parsed(text: bytes, record: Record, search: Search) -> Iterator[Record | Flaw]:
    """Fill in a record's members from its line, and yield it if it is wanted."""
    members, place = record.members, record.place
    try:
        members.update(orjson.loads(text))
        if members["format"] > FORMAT:
            yield Flaw(place, f"the record has format {members['format']}: use a newer TRIAD")
        elif "erased" in members:
            if search.wants(members):
                yield Erased(place, f"the applicant's values were erased at {members['erased']}")
        elif _REQUIRED - members.keys():
            yield Flaw(place, f"the record lacks '{min(_REQUIRED - members.keys())}'")
        elif search.wants(members):
            yield record
    except MALFORMED:
        yield Flaw(place, "the line cannot be read as a record")


def _seal_of(segment: Segment) -> dict[str, Any] | None:
    """Return the seal's members, of which a damaged seal has none, or None if there is no seal."""
    if not (seals := segment.seals()):
        return None
    with unpacked(seals[0]) as file:
        try:
            return dict(orjson.loads(file.read()))
        except MALFORMED:
            return {}


def _day(time: datetime) -> str:
    return time.astimezone(UTC).date().isoformat()
