"""Scored rows as the table of a CSV or Parquet file, with a line per applicant.

Column types follow from the fields and never from the values, so every chunk has the same types.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from triad_server.engine import fields
from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import Choice, Digests, Field, Kind, OneOf, Text, TextList
from triad_server.engine.prepared import PreparedModel
from triad_server.portfolio.scoring import ScoredChunk

Columns = Iterator[tuple[str, pa.Array]]

_TYPES = {"number": pa.float64(), "integer": pa.int64(), "flag": pa.bool_()}


def wide_table(
    digests: Digests, scored: ScoredChunk, max_reasons: int, with_features: bool
) -> pa.Table:
    """Make a chunk's table. A failed row has only its row, id, error and digests."""
    decisions, n_rows = scored.decisions, len(scored.rows)
    answers = _arrays(fields.PER_APPLICANT, decisions)
    answers |= _reason_columns(decisions, max_reasons)
    answers |= _feature_columns(decisions) if with_features else ()
    errors = [decisions.errors.get(at) for at in range(n_rows)]
    if decisions.errors:
        failed = np.array([error is not None for error in errors])
        answer_of_row = pa.array((~failed).cumsum() - 1, mask=failed)
        answers = {name: column.take(answer_of_row) for name, column in answers.items()}
    return pa.table(
        {
            "row": pa.array(scored.rows, pa.int64()),
            "id": pa.array(scored.ids, pa.string()),
            **answers,
            "error": pa.array([error and str(error) for error in errors], pa.string()),
            **{name: pa.repeat(text, n_rows) for name, text in digests._asdict().items()},
        }
    )


def _arrays(table: Iterable[Field], decisions: Decisions) -> dict[str, pa.Array]:
    model, columns = decisions.model, _columns(table, decisions)
    return {name: _array(model, kind, values) for name, kind, values in columns}


def _reason_columns(decisions: Decisions, max_reasons: int) -> Columns:
    """Yield the columns of each rank, which are null in a row that has fewer reasons."""
    row_starts, arrays = decisions.reasons.row_starts, _arrays(fields.PER_REASON, decisions)
    for rank in range(max_reasons):
        at = row_starts[:-1] + rank
        chosen = pa.array(at, mask=at >= row_starts[1:])
        for name, array in arrays.items():
            yield f"reason_{rank + 1}_{name}", array.take(chosen)


def _feature_columns(decisions: Decisions) -> Columns:
    model, columns = decisions.model, _columns(fields.PER_FEATURE, decisions)
    for at, feature in enumerate(model.schema.names):
        for name, kind, values in columns:
            # The prefix keeps a feature's name from equalling another column or starting a formula.
            yield f"feature_{feature}_{name}", _array(model, kind, values[:, at])


def _columns(table: Iterable[Field], decisions: Decisions) -> list[tuple[str, Kind, Any]]:
    return list(fields.columns((field for field in table if field.in_wide), decisions))


def _array(model: PreparedModel, kind: Kind, values: Any) -> pa.Array:
    if isinstance(kind, TextList):
        starts, positions = values
        return pa.ListArray.from_arrays(starts, _array(model, Text(kind.among), positions))
    if isinstance(kind, OneOf):
        return pa.array(kind.values).take(values)
    if isinstance(kind, Choice | Text):
        labels = kind.labels if isinstance(kind, Choice) else list(kind.among(model))
        return pa.array(labels, pa.string()).take(values.astype(np.intp))
    return pa.array(values, _TYPES[kind])
