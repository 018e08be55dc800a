"""The counteroffers for a data file: searched a few rows at a time, counted, and written."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from triad_server.bundle.file import Bundle
from triad_server.changes.answers import ChangeStatus, Counteroffer
from triad_server.changes.prospects import Prospect, prospect_of
from triad_server.changes.searching import what_would_change
from triad_server.data import Table
from triad_server.data.source import counted
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import TriadError
from triad_server.portfolio.change_lines import ColumnKind, change_columns
from triad_server.portfolio.json_lines import counteroffer_lines
from triad_server.portfolio.output import INTERVALS, write_results
from triad_server.portfolio.scoring import CarriedColumns, FilePart, read_parts
from triad_server.portfolio.summary import listed
from triad_server.reasons.levers import Lever

# One search can take a second, so the parts are short, to keep the progress bar moving.
_PART_ROWS = 128
_TYPES = {
    "whole": pa.int64(),
    "number": pa.float64(),
    "text": pa.string(),
    "levels": pa.list_(pa.string()),
    "intervals": INTERVALS,
}
_ADVICE = {
    ChangeStatus.NO_LEVERS: "the catalog has no [levers]; add some, and run triad reword",
    ChangeStatus.NO_CUTOFF: "there is no cutoff; give --cutoff, or set one with triad policy",
    ChangeStatus.LIMIT_REACHED: "limit_reached means that no plan was found, but one may exist",
}


class SearchedPart(NamedTuple):
    part: FilePart
    answers: Sequence[Counteroffer | TriadError]

    @property
    def progress(self) -> float:
        return self.part.progress


def search_table(
    model: PreparedModel,
    table: Table,
    carried: CarriedColumns,
    levers: Sequence[Lever],
    cutoff: float | None,
) -> Iterator[SearchedPart]:
    """Check the whole file's columns now, and search each part only when it is asked for."""

    def search(part: FilePart) -> SearchedPart:
        answers = what_would_change(
            model,
            part.encoded,
            refused=part.refused,
            levers=levers,
            cutoff=cutoff,
            policy_codes=part.policy_codes,
        )
        return SearchedPart(part, answers)

    return map(search, read_parts(model, table, carried, _PART_ROWS))


def write_changes(path: Path, bundle: Bundle, parts: Iterable[SearchedPart]) -> None:
    tables = (_table(bundle, *searched) for searched in parts)
    lines = (counteroffer_lines(bundle, *searched) for searched in parts)
    write_results(path, bundle, tables, lambda: lines)


def _table(
    bundle: Bundle, part: FilePart, answers: Sequence[Counteroffer | TriadError]
) -> pa.Table:
    cells = change_columns(bundle.model, answers, part.given, part.encoded)
    columns = {name: _array(*column) for name, column in cells.items()}
    positions = columns.pop("row")
    errors = [str(each) if isinstance(each, TriadError) else None for each in answers]
    return pa.table(
        {
            "row": pa.array(part.rows, pa.int64()).take(positions),
            "id": pa.array(part.ids, pa.string()).take(positions),
            **columns,
            "error": pa.array(errors, pa.string()).take(positions),
            **{
                name: pa.repeat(text, len(positions))
                for name, text in bundle.digests._asdict().items()
            },
        }
    )


def _array(kind: ColumnKind, cells: Any) -> pa.Array:
    if kind == "number or level":
        return pa.array(map(_as_text, cells), pa.string())
    return pa.array(cells, _TYPES[kind], from_pandas=True)  # NaN is null.


def _as_text(value: float | str | None) -> str | None:
    return np.format_float_positional(value, trim="-") if isinstance(value, float) else value


class ChangeSummary:
    """The counts of the parts that have been searched so far."""

    def __init__(self) -> None:
        self.statuses, self.failed, self.first_failure = Counter[ChangeStatus](), 0, ""
        self._fields, self._only_by_supplying = Counter[str](), 0

    def add(self, searched: SearchedPart) -> None:
        for row, answer in zip(searched.part.rows, searched.answers, strict=True):
            if isinstance(answer, TriadError):
                self.failed += 1
                self.first_failure = self.first_failure or f"row {row}: {answer}"
                continue
            self.statuses[answer.status] += 1
            self._fields.update(change.field for plan in answer.plans for change in plan.changes)
            self._only_by_supplying += prospect_of(answer) is Prospect.PLAN_IF_SUPPLIED

    def notes(self) -> Iterator[str]:
        """Yield the totals, and what to do about a lack of plans, for whoever ran the file."""
        counts = self.statuses
        if counts:
            yield "by status: " + ", ".join(f"{s} {counts[s]:,}" for s in ChangeStatus if counts[s])
        if with_plans := counts[ChangeStatus.PROVED_LEAST] + counts[ChangeStatus.VALID]:
            text = f"found a plan for {counted(with_plans, 'decline')}"
            supplying = f"; for {self._only_by_supplying:,}, every plan needs a missing value"
            yield text + supplying * bool(self._only_by_supplying)
            by_field = [f"'{name}' {count:,}" for name, count in self._fields.most_common()]
            yield f"changes by field: {listed(by_field)}"
        yield from (advice for status, advice in _ADVICE.items() if counts[status])
