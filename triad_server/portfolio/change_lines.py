"""Counteroffers as a line for each change: the columns that frames and result files share."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd

from triad_server.changes.answers import Counteroffer
from triad_server.changes.sentences import plan_sentence
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import TriadError
from triad_server.model.arrays import Floats
from triad_server.model.encoding import level_text

ColumnKind = Literal["whole", "number", "text", "number or level", "levels", "intervals"]


class _Line(NamedTuple):
    """One line's cells, in the order of the columns."""

    row: int
    plan: int | None = None
    field: str | None = None
    value: float | str | None = None
    low: float | None = None
    high: float | None = None
    status: str | None = None
    current: float | str | None = None
    approved_share: float | None = None
    intervals: list[tuple[float, ...]] | None = None
    levels: list[str] | None = None
    shift: float | None = None
    text: str | None = None
    raw_score: float | None = None
    plan_raw_score: float | None = None


def _kinds(value: ColumnKind) -> dict[str, ColumnKind]:
    """Give the kind of each cell of a `_Line`, in its order, except for the two raw scores."""
    kinds: dict[str, ColumnKind] = {"row": "whole", "plan": "whole", "field": "text"}
    kinds |= {"value": value, "low": "number", "high": "number", "status": "text", "current": value}
    kinds |= {"approved_share": "number", "intervals": "intervals", "levels": "levels"}
    kinds |= {"shift": "number", "text": "text"}
    return {name: kinds[name] for name in _Line._fields[:-2]}


_WITH_LEVELS, _WITHOUT_LEVELS = _kinds("number or level"), _kinds("number")


def change_columns(
    model: PreparedModel,
    answers: Sequence[Counteroffer | TriadError],
    given: pd.DataFrame,
    encoded: Floats,
) -> dict[str, tuple[ColumnKind, Any]]:
    """Give each column's kind and cells. The kinds follow from the bundle, and not from the cells.

    `row` is the position among the `answers`. `given` and `encoded` have the applicants' fields.
    """
    lines = list(_lines(model, answers, given, encoded))
    *cells, before, after = zip(*lines, strict=True) if lines else [()] * len(_Line._fields)
    kinds = _WITH_LEVELS if model.has_a_categorical_lever else _WITHOUT_LEVELS
    columns: dict[str, tuple[ColumnKind, Any]] = dict(
        zip(kinds, zip(kinds.values(), cells, strict=True), strict=True)
    )
    raw = np.array(before + after, np.float64)
    with np.errstate(invalid="ignore"):  # A line without a plan has NaN for the plan's score.
        scores = {"raw_score": raw} | model.scales(raw)
    for prefix, half in ("", slice(len(lines))), ("plan_", slice(len(lines), None)):
        for name, each in scores.items():
            columns[prefix + name] = "number", each[half]
    return columns


def _lines(
    model: PreparedModel,
    answers: Sequence[Counteroffer | TriadError],
    given: pd.DataFrame,
    encoded: Floats,
) -> Iterator[_Line]:
    """Yield at least one line for each applicant."""

    def current(row: int, field: str) -> float | str | None:
        if math.isnan(number := encoded.item(row, at := model.schema.positions[field])):
            return None
        # An unseen level has no code from which to tell its text.
        return level_text(given.iat[row, at]) if model.schema.fields[at].categorical else number

    for row, answer in enumerate(answers):
        if isinstance(answer, TriadError):
            yield _Line(row)
            continue
        status = str(answer.status)
        if not answer.plans:
            yield _Line(row, status=status, raw_score=answer.raw_score)
        for number, plan in enumerate(answer.plans, start=1):
            text = plan_sentence(plan)
            for change in plan.changes:
                yield _Line(
                    row,
                    number,
                    change.field,
                    change.value,
                    change.low,
                    change.high,
                    status,
                    current(row, change.field),
                    change.approved_share,
                    list(map(tuple, change.intervals)) if change.intervals else None,
                    list(change.levels) or None,
                    plan.shift,
                    text,
                    answer.raw_score,
                    plan.raw_score,
                )
