"""Counteroffers as a line for each change: the columns that frames and result files share."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from triad_server.changes.answers import Counteroffer
from triad_server.changes.sentences import plan_sentence
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import TriadError
from triad_server.model.arrays import Floats
from triad_server.model.encoding import level_text

ColumnKind = Literal["whole", "number", "text", "number or level", "levels", "intervals"]
Line = dict[str, Any]
_SCORES = "raw_score", "plan_raw_score"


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
    levers = {lever.field for lever in model.catalog.levers}
    has_levels = any(field.categorical for field in model.schema.fields if field.name in levers)
    value: ColumnKind = "number or level" if has_levels else "number"
    kinds: dict[str, ColumnKind] = {"row": "whole", "plan": "whole", "field": "text"}
    kinds |= {"value": value, "low": "number", "high": "number", "status": "text", "current": value}
    kinds |= {"approved_share": "number", "intervals": "intervals", "levels": "levels"}
    kinds |= {"shift": "number", "text": "text"}
    columns: dict[str, tuple[ColumnKind, Any]] = {
        name: (kind, [line.get(name) for line in lines]) for name, kind in kinds.items()
    }
    raw = np.array([line.get(name) for name in _SCORES for line in lines], np.float64)
    with np.errstate(invalid="ignore"):  # A line without a plan has NaN for the plan's score.
        scores = {"raw_score": raw} | model.scales(raw)
    for prefix, half in ("", slice(len(lines))), ("plan_", slice(len(lines), None)):
        columns |= {prefix + name: ("number", each[half]) for name, each in scores.items()}
    return columns


def _lines(
    model: PreparedModel,
    answers: Sequence[Counteroffer | TriadError],
    given: pd.DataFrame,
    encoded: Floats,
) -> Iterator[Line]:
    """Yield at least one line for each applicant, without the columns that would be empty."""

    def current(row: int, field: str) -> float | str | None:
        if math.isnan(number := encoded[row, at := model.schema.positions[field]]):
            return None
        # An unseen level has no code from which to tell its text.
        return level_text(given.iat[row, at]) if model.schema.fields[at].categorical else number

    for row, answer in enumerate(answers):
        if isinstance(answer, TriadError):
            yield {"row": row}
            continue
        applicant = {"row": row, "status": str(answer.status), "raw_score": answer.raw_score}
        if not answer.plans:
            yield applicant
        for number, plan in enumerate(answer.plans, start=1):
            of_plan = {"plan": number, "shift": plan.shift, "text": plan_sentence(plan)}
            of_plan |= applicant | {"plan_raw_score": plan.raw_score}
            for change in plan.changes:
                yield of_plan | {
                    **vars(change),
                    "current": current(row, change.field),
                    "intervals": list(map(tuple, change.intervals)) or None,
                    "levels": list(change.levels) or None,
                }
