"""Scored rows as the table of a CSV or Parquet file, with a line per applicant.

Column types follow from the fields and never from the values, so every chunk has the same ones.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from triad_server.engine import fields
from triad_server.engine.fields import Choice, Digests, Field, Kind, Results, Text, TextList
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Bools
from triad_server.portfolio.scoring import Scored

Columns = Iterator[tuple[str, pa.Array]]
_TYPES = {"number": pa.float64(), "integer": pa.int64(), "flag": pa.bool_()}


def wide_table(
    model: PreparedModel, digests: Digests, scored: Scored, max_reasons: int, with_features: bool
) -> pa.Table:
    """A failed row has its row, id, error and digests, and nothing else."""
    results, failed = Results(model, scored.explained, scored.reasons), scored.failed
    errors = (scored.errors.get(at) for at in range(len(failed)))
    return pa.table(
        {
            "row": pa.array(scored.rows, pa.int64()),
            "id": pa.array(scored.ids, pa.string()),
            **dict(_applicant_columns(results, failed)),
            **dict(_reason_columns(results, max_reasons, failed)),
            **dict(_feature_columns(results, failed) if with_features else ()),
            "error": pa.array([error and str(error) for error in errors], pa.string()),
            **{name: pa.repeat(text, len(failed)) for name, text in digests._asdict().items()},
        }
    )


def _applicant_columns(results: Results, failed: Bools) -> Columns:
    for name, kind, values in _columns(fields.PER_APPLICANT, results):
        yield name, _array(results.model, kind, values, failed)


def _reason_columns(results: Results, max_reasons: int, failed: Bools) -> Columns:
    """Columns for each rank, which are null in a row that has fewer reasons."""
    row_starts = results.reasons.row_starts
    arrays = {
        name: _array(results.model, kind, values)
        for name, kind, values in _columns(fields.PER_REASON, results)
    }
    for rank in range(max_reasons):
        at = row_starts[:-1] + rank
        chosen = pa.array(at, mask=failed | (at >= row_starts[1:]))
        for name, array in arrays.items():
            yield f"reason_{rank + 1}_{name}", array.take(chosen)


def _feature_columns(results: Results, failed: Bools) -> Columns:
    """With its prefix, no feature's name can equal another column's or start a formula."""
    model, columns = results.model, _columns(fields.PER_FEATURE, results)
    for at, feature in enumerate(model.schema.names):
        for name, kind, values in columns:
            yield f"feature_{feature}_{name}", _array(model, kind, values[:, at], failed)


def _columns(table: Iterable[Field], results: Results) -> list[tuple[str, Kind, Any]]:
    return list(fields.columns((field for field in table if field.in_wide), results))


def _array(model: PreparedModel, kind: Kind, values: Any, null: Bools | None = None) -> pa.Array:
    if isinstance(kind, TextList):
        starts, positions = values
        texts = _array(model, Text(kind.among), positions)
        return pa.ListArray.from_arrays(
            starts, texts, mask=None if null is None else pa.array(null)
        )
    if isinstance(kind, Choice | Text):
        labels = kind.labels if isinstance(kind, Choice) else list(kind.among(model))
        return pa.array(labels, pa.string()).take(pa.array(values.astype(np.intp), mask=null))
    return pa.array(values, _TYPES[kind], mask=null)
