"""A decision record as a table of applicants, so that another bundle is tried on real traffic."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from triad_server.bundle.file import Bundle
from triad_server.data import ReadOptions, Table
from triad_server.data.source import Batch, FormatReader, IsLevel, counted
from triad_server.decisions.files import Segment, lines_of, segment_of, segments, unread_files
from triad_server.decisions.reading import Erased, Flaw, Record, Search, read_segment
from triad_server.decisions.values import unspelled
from triad_server.errors import DataError
from triad_server.model.encoding import level_text

# The columns that a record has beside the features.
DECISION_ID, POLICY_CODES = "decision_id", "policy_codes"
_OWN_COLUMNS = DECISION_ID, "request_id", "row_id", POLICY_CODES, "expected_declined"


def is_record(path: Path) -> bool:
    """Say whether a path is a record's folder, or one of its files of lines."""
    if path.is_dir():
        return bool(segments(path))
    if not (segment_of(path) and path.is_file()):
        return False
    return any(line.text.startswith(b'{"format":') for line in islice(lines_of(path), 1))


class RecordedApplicants(FormatReader):
    """The applicants of a record's live calls that were answered, as the record stood when opened.

    Where `bundle`'s model has answered, the calls to models of other names are left out. So are the
    applicants whom a policy rule declined, unless `with_policy_declines` is set.
    """

    unit = "applicant"

    def __init__(
        self,
        path: Path,
        bundle: Bundle,
        times: tuple[datetime | None, datetime | None],
        with_policy_declines: bool,
    ) -> None:
        self._path, self.notes = path, {}
        self._search = Search(since=times[0], until=times[1])
        self._with_policy_declines = with_policy_declines
        # Each file's last line that was read. A server may add more between two passes.
        self._last_lines: dict[Segment, int] = {}
        calls, features, own_names = self._survey(bundle.model_digest)
        self._models = own_names or set(calls)
        others = sum(count for name, count in calls.items() if name not in self._models)
        self._note_skipped(others, "applicant", " of other models")
        if not self._models:
            skipped = "".join(f"; {note}" for note in self.notes.values())
            pairs = zip(("from", "before"), times, strict=True)
            ends = " and ".join(f"{word} {time.isoformat()}" for word, time in pairs if time)
            window = ends and f" in the time window {ends}"
            raise DataError(f"{path} has no live call that was answered{window}{skipped}")
        self._features = sorted(set[str]().union(*(features[name] for name in self._models)))
        self.columns = [*self._features, *_OWN_COLUMNS]

    def table_for(self, bundle: Bundle) -> Table:
        options = ReadOptions(decimal=".", missing=tuple(bundle.model.missing_spellings))
        return Table(self._path, self, options)

    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]:
        names = {at: self.columns[at] for at in columns}
        needed = {name for at, name in names.items() if at < len(self._features)}
        total, applicants = sum(self._last_lines.values()), self._applicants()
        while some := list(islice(applicants, size)):
            rows, faults = np.array([row for row, _, _ in some]), {}
            for at, (_, place, cells) in enumerate(some):
                if absent := needed - cells.keys():
                    faults[at] = f"at {place}, was answered by a model without '{min(absent)}'"
            texts = {
                at: pa.array([cells.get(name) for _, _, cells in some], pa.large_string())
                for at, name in names.items()
            }
            yield Batch(texts, rows, rows, faults, (rows[-1] + 1) / total)

    def _survey(self, model_digest: str) -> tuple[Counter[str], dict[str, set[str]], set[str]]:
        """Count each model's applicants, list its features, and name those with this digest."""
        calls, skipped, own_names = Counter[str](), Counter[tuple[str, str]](), set[str]()
        features: dict[str, set[str]] = {}
        own_cutoffs, one = 0, None if self._path.is_dir() else segment_of(self._path)
        for name in [] if one else unread_files(self._path):
            self.notes[name] = f"{name} is not read; unpack any lines into the record's own folder"
        for segment in filter(self._search.may_be_in, [one] if one else segments(self._path)):
            for found in read_segment(segment, self._search):
                if isinstance(found, Flaw):
                    skipped["erased line", ""] += isinstance(found, Erased)
                    skipped["damaged place", "; see triad replay"] += not found.harmless
                    continue
                self._last_lines[segment], members = found.number, found.members
                if not found.intact:
                    continue
                if members["model_digest"] == model_digest:
                    own_names.add(members["model"])
                if why := self._reason_to_skip(members):
                    skipped[why] += 1
                else:
                    calls[members["model"]] += 1
                    features.setdefault(members["model"], set()).update(members["inputs"])
                    own_cutoffs += members["options"]["cutoff"] is not None
        for (what, words), count in skipped.items():
            self._note_skipped(count, what, words)
        if own_cutoffs:
            self.notes["cutoff"] = (
                f"{counted(own_cutoffs, 'applicant')} came with the caller's own cutoff, which is "
                "not used here: each bundle applies its own"
            )
        return calls, features, own_names & calls.keys()

    def _reason_to_skip(self, members: dict[str, Any]) -> tuple[str, str] | None:
        """Return a noun for a line that is left out, and the words that follow the noun."""
        if not Search(purpose="live").wants(members):
            return "line", " of shadow, what-if or retry calls"
        if "counteroffer" in members:
            return "line", " of searches for a counteroffer"
        if not members["answer"]:
            return "error", ""
        if members["options"].get(POLICY_CODES) and not self._with_policy_declines:
            return "decline", " by a policy rule, which no bundle changes"
        return None

    def _applicants(self) -> Iterator[tuple[int, str, dict[str, str | None]]]:
        """Yield each applicant's place and cells, after a number that counts all lines from 0."""
        first_row = 0
        for segment, last_line in self._last_lines.items():
            for found in read_segment(segment, self._search):
                if not (isinstance(found, Record) and found.intact and found.number <= last_line):
                    continue
                members = found.members
                if not self._reason_to_skip(members) and members["model"] in self._models:
                    yield first_row + found.number - 1, found.place, _cells(members)
            first_row += last_line


def _cells(members: dict[str, Any]) -> dict[str, str | None]:
    options, row = members["options"], members["row"]
    # A line from before there were decision ids is known by its request and row.
    older_id = members["request_id"] + ("" if row is None else f"/{row}")
    own = (
        members.get(DECISION_ID, older_id),
        members["request_id"],
        members.get("row_id"),
        ";".join(options.get(POLICY_CODES, ())),
        options.get("expected_declined"),
    )
    inputs = {name: unspelled(value) for name, value in members["inputs"].items()}
    values = dict(zip(_OWN_COLUMNS, own, strict=True)) | inputs
    return {name: _text(value) for name, value in values.items()}


def _text(value: Any) -> str | None:
    is_blank = value is None or (isinstance(value, float) and np.isnan(value))
    return None if is_blank else level_text(value)
