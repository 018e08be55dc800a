"""The rows of a data file, taken through the same pipeline as the server's."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from triad_server.data import Chunk, Table
from triad_server.data.frames import encode_frame
from triad_server.data.source import loose_name
from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.errors import InputError
from triad_server.model.arrays import Bools, Ints
from triad_server.model.encoding import RowErrors
from triad_server.reasons.ranking import Reasons

_CHUNK_ROWS = 8192
# A wide model gets shorter chunks, so that memory does not grow with the features either.
_CHUNK_CELLS = 131_072
# In JSON a cell is some 150 bytes of text, copied several times.
_JSON_CHUNK_CELLS = 32_768


@dataclass(frozen=True, eq=False)
class Scored:
    """The answers for one chunk of a file.

    `rows` are the records' numbers in the file, and `progress` is the share of it read so far.
    `errors` is keyed by position in the chunk. Those rows have numbers too, which must not be
    shown.
    """

    rows: Ints
    ids: list[str | None]
    explained: Explained
    reasons: Reasons
    errors: RowErrors
    progress: float

    @property
    def failed(self) -> Bools:
        return np.isin(np.arange(len(self.rows)), list(self.errors))


def plain_id_column(table: Table, model: PreparedModel) -> str | None:
    """The one column that is named id, in any case, and is no feature."""
    features = {table.find(name) for name in model.schema.names if loose_name(name) == "id"}
    named = [name for name in table.columns if loose_name(name) == "id" and name not in features]
    return named[0] if len(named) == 1 else None


def score_table(
    model: PreparedModel, table: Table, id_column: str | None, max_reasons: int, for_json: bool
) -> Iterator[Scored]:
    """Check the whole file's columns now, and explain each chunk only when it is asked for."""

    def score(chunk: Chunk) -> Scored:
        rows, refused = encode_frame(chunk.frame, model.encoders)
        explained = model.explain(rows)
        return Scored(
            chunk.rows,
            [None] * len(rows) if id_column is None else chunk.carried[id_column],
            explained,
            model.reasons(explained, max_reasons),
            explained.failures() | refused | chunk.errors,
            chunk.progress,
        )

    carry = [] if id_column is None else [id_column]
    return map(score, _chunks(model, table, carry, _JSON_CHUNK_CELLS if for_json else _CHUNK_CELLS))


def explain_row(model: PreparedModel, table: Table, row: int) -> tuple[Explained, list[str | None]]:
    """One record alone, by the number that `score_table` gives it, and its cells as written."""
    last = -1
    for chunk in _chunks(model, table, [], _CHUNK_CELLS):
        if (last := int(chunk.rows[-1])) < row:
            continue
        at = int(chunk.rows.searchsorted(row))
        if chunk.rows[at] != row:
            raise InputError(f"row {row} holds no applicant: it is empty, or repeats the header")
        rows, refused = encode_frame(chunk.frame.iloc[[at]], model.encoders)
        if error := chunk.errors.get(at) or refused.get(0):
            raise InputError(f"row {row} cannot be explained: {error}")
        return model.explain(rows), chunk.as_written(at)
    raise InputError(f"there is no row {row}: the rows run from 0 to {last}")


def _chunks(model: PreparedModel, table: Table, carry: list[str], cells: int) -> Iterator[Chunk]:
    size = min(_CHUNK_ROWS, max(1, cells // len(model.schema)))
    return table.chunks(model.schema.features, carry=carry, size=size)
