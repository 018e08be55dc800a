"""The erasure of one person's values from a record, beside the servers that write it.

A line is overwritten in place by one of the same length, so that a server can go on appending.
The new lines are first saved beside the file. If a crash tears an overwrite, readers use the saved
line, and the next erasure or prune finishes the work.
"""

import gzip
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from triad_server.decisions import chain
from triad_server.decisions.entries import FORMAT, timestamp
from triad_server.decisions.files import (
    Line,
    Segment,
    is_gzipped,
    lines_of,
    locked,
    noting_failure,
    replacing_like,
    segments,
    sync_folder,
    taking_turns,
    unread_files,
)
from triad_server.decisions.holds import holds_in
from triad_server.decisions.reading import MALFORMED, Search
from triad_server.decisions.seals import may_grow, seal_abandoned
from triad_server.errors import InputError

_GZIP = b"\x1f\x8b"


@dataclass
class Erasure:
    """The places of the lines that were erased now or before, and what may still hold values."""

    erased: list[str] = field(default_factory=list)
    erased_before: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def erase(folder: Path, search: Search, whole_batch: bool = False) -> Erasure:
    """Erase the wanted lines. Change none if one is under a legal hold, or is a batch-mate's."""
    with taking_turns(folder, to_change=True):
        seal_abandoned(folder)
        remove_partial_copies(folder)
        plan = _Plan(search, holds_in(folder))
        problems = plan.result.problems
        for segment in segments(folder):
            with noting_failure(segment, problems):
                finish_erasure(segment)
                if search.may_be_in(segment):
                    plan.add(segment)
        if len(plan.rows) > 1 and not (whole_batch or search.row_id):
            raise InputError(
                f"that request is a batch of {len(plan.rows):,} applicants, so nothing was erased; "
                "name one with --row, --row-id or --decision-id, or pass --whole-batch"
            )
        for segment, changes in plan.changes.items():
            with noting_failure(segment, problems):
                changes.make(segment)
                plan.result.erased += changes.places
        problems += [f"{name}: it was not searched" for name in unread_files(folder)]
        return plan.result


def finish_erasure(segment: Segment) -> None:
    """Put a planned erasure's lines into each copy of its file. Repeating this does no harm."""
    if planned := segment.planned_lines():
        for path in segment.copies():
            _change(path, planned)
        segment.planned_erasure.unlink()
        sync_folder(segment.folder)


def remove_partial_copies(folder: Path) -> None:
    """Remove any gzipped copy that a killed erasure was writing: it has other people's values."""
    for path in folder.glob(".*.partial"):
        with suppress(FileNotFoundError), path.open("rb") as file:
            if file.read(len(_GZIP)) == _GZIP:
                path.unlink()


@dataclass
class _Changes:
    """One segment's erased lines by their hash, its copies with a torn line, and their places."""

    lines: dict[bytes, bytes] = field(default_factory=dict)
    torn_files: list[Path] = field(default_factory=list)
    places: list[str] = field(default_factory=list)

    def make(self, segment: Segment) -> None:
        if self.lines:
            with replacing_like(segment.planned_erasure, segment.copies()[0]) as scratch:
                scratch.write_bytes(b"\n".join(self.lines.values()))
            finish_erasure(segment)
        for path in self.torn_files:
            _change(path, {}, cut_torn_line=True)


class _Plan:
    """What an erasure will change in each segment."""

    def __init__(self, search: Search, holds: dict[str, Search]) -> None:
        self._search, self._holds, self._time = search, holds, timestamp()
        self.changes: defaultdict[Segment, _Changes] = defaultdict(_Changes)
        self.rows: set[int] = set()
        self.result = Erasure()

    def add(self, segment: Segment) -> None:
        needle, is_open = self._search.needle, may_grow(segment)
        for path in segment.copies():
            for line in (line for line in lines_of(path) if needle in line.text):
                place = f"{path.name}:{line.number}"
                if not line.is_torn:
                    self._add_line(segment, line, place)
                elif is_open or self._holds:
                    why = "its file is still open" if is_open else "a legal hold may cover it"
                    self.result.problems.append(f"{place}: the line is unfinished, and {why}")
                else:
                    # No caller got this line's answer, and no hash covers it.
                    self.changes[segment].torn_files.append(path)
                    self.changes[segment].places.append(place)

    def _add_line(self, segment: Segment, line: Line, place: str) -> None:
        try:
            members = orjson.loads(line.text)
            if not self._search.wants(members):
                return
            is_known = members["format"] <= FORMAT
        except MALFORMED:
            members, is_known = {}, False
        if not (is_known and line.stated_hash and chain.is_intact(line.previous_hash, line.text)):
            problem = "the line is damaged, and erasing it would hide that, or has a newer format"
            self.result.problems.append(f"{place}: {problem}")
        elif "erased" in members:
            self.result.erased_before.append(place)
        elif hold := next((name for name, held in self._holds.items() if held.wants(members)), ""):
            raise InputError(f"{place} is under the legal hold '{hold}', so nothing was erased")
        else:
            erased = chain.erased(line.previous_hash, line.text, members["row"], self._time)
            self.changes[segment].lines[line.stated_hash] = erased
            self.changes[segment].places.append(place)
            self.rows |= {members["row"]} - {None}


def _change(path: Path, planned: dict[bytes | None, bytes], cut_torn_line: bool = False) -> None:
    if is_gzipped(path):
        with replacing_like(path, path) as scratch, gzip.open(scratch, "wb", 6) as packed:
            packed.writelines(_changed_lines(path, planned, cut_torn_line))
        return
    # The lock keeps a server from taking back a line between its reading and its overwriting.
    with path.open("rb+") as file, locked(file.fileno()):
        for line in lines_of(path):
            if line.stated_hash in planned:
                file.seek(line.offset)
                # Should an editor have shortened the line since, the next line must not be touched.
                file.write(planned[line.stated_hash].ljust(len(line.text))[: len(line.text)])
                file.flush()
            elif line.is_torn and cut_torn_line:
                file.truncate(line.offset)
        os.fsync(file.fileno())


def _changed_lines(
    path: Path, planned: dict[bytes | None, bytes], cut_torn_line: bool
) -> Iterator[bytes]:
    for line in lines_of(path):
        if not line.is_torn:
            yield planned.get(line.stated_hash, line.text) + b"\n"
        elif not cut_torn_line:
            yield line.text
