"""The rows of a data file, taken through the same pipeline as the server's."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from triad_server.data import Chunk, Table
from triad_server.data.frames import encode_frame
from triad_server.data.source import loose_name
from triad_server.engine.deciding import Decisions, decide
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError, TriadError
from triad_server.model.arrays import Floats, Ints
from triad_server.model.number_grammar import BOOLEANS, parse_number

_CHUNK_ROWS = 8192
# A model with many features gets shorter chunks, to save memory. But each column of a chunk has a
# fixed cost, so without a floor on the rows the time would grow with the square of the features.
_CHUNK_CELLS, _FEWEST_CHUNK_ROWS = 131_072, 1024
# A chunk is explained in parts of this many cells. In JSON a cell is some 150 bytes of text, copied
# several times.
_PART_CELLS, _JSON_PART_CELLS = 2**20, 32_768


@dataclass(frozen=True, eq=False)
class ScoredChunk:
    """The decisions on one chunk of a file.

    `rows` and `ids` cover the failed rows too. `rows` are the records' numbers in the file, and
    `progress` is the share of the file that has been read so far.
    """

    rows: Ints
    ids: list[str | None]
    decisions: Decisions
    progress: float


@dataclass(frozen=True, eq=False)
class FilePart:
    """Consecutive records of a file, ready for the engine. `rows` and `progress` are as above.

    `given` has the fields as they were read, and `refused` the errors of the bad rows by position.
    """

    rows: Ints
    ids: list[str | None]
    given: pd.DataFrame
    encoded: Floats
    refused: dict[int, TriadError]
    policy_codes: list[list[str]]
    expected_declined: list[bool | None]
    progress: float


class CarriedColumns(NamedTuple):
    """The names of a file's columns that are no features. Each is None if the file has none."""

    id: str | None = None
    policy_codes: str | None = None
    expected_declined: str | None = None


def plain_id_column(table: Table, model: PreparedModel) -> str | None:
    """Find the one column that is named id, in upper or lower case, and is not a feature."""
    features = {table.find(f.name) for f in model.schema.fields if loose_name(f.name) == "id"}
    named = [name for name in table.columns if loose_name(name) == "id" and name not in features]
    return named[0] if len(named) == 1 else None


def score_table(
    model: PreparedModel, table: Table, carried: CarriedColumns, max_reasons: int, for_json: bool
) -> Iterator[ScoredChunk]:
    """Check the whole file's columns now, and explain each chunk only when it is asked for."""
    size = max(1, (_JSON_PART_CELLS if for_json else _PART_CELLS) // len(model.schema))

    def score(part: FilePart) -> ScoredChunk:
        decisions = decide(
            model,
            part.encoded,
            refused=part.refused,
            max_reasons=max_reasons,
            policy_codes=part.policy_codes,
            expected_declined=part.expected_declined,
        )
        return ScoredChunk(part.rows, part.ids, decisions, part.progress)

    return map(score, read_parts(model, table, carried, size))


def read_parts(
    model: PreparedModel, table: Table, carried: CarriedColumns, size: int
) -> Iterator[FilePart]:
    """Check the whole file's columns now, and read `size` rows whenever a part is asked for."""
    return _parts(model, _chunks(model, table, list(filter(None, carried))), carried, size)


def _parts(
    model: PreparedModel, chunks: Iterator[Chunk], carried: CarriedColumns, size: int
) -> Iterator[FilePart]:
    done = 0.0
    for chunk in chunks:
        rows, refused = encode_frame(chunk.frame, model.encoders)
        blank: list[str | None] = [None] * len(rows)
        ids, code_cells, decision_cells = (
            chunk.carried[name] if name else blank for name in carried
        )
        codes = [
            [code.strip() for code in (cell or "").split(";") if code.strip()]
            for cell in code_cells
        ]
        expected, unclear = _decisions_in(decision_cells)
        unread = unclear | refused | chunk.errors
        for start in range(0, len(rows), size):
            part = slice(start, min(start + size, len(rows)))
            yield FilePart(
                rows=chunk.rows[part],
                ids=ids[part],
                given=chunk.frame.iloc[part],
                encoded=rows[part],
                refused={at - start: unread[at] for at in unread if start <= at < part.stop},
                policy_codes=codes[part],
                expected_declined=expected[part],
                progress=done + (chunk.progress - done) * part.stop / len(rows),
            )
        done = chunk.progress


def _decisions_in(cells: list[str | None]) -> tuple[list[bool | None], dict[int, TriadError]]:
    """Read a column of the lender's decisions. An empty cell gives none."""
    meanings: dict[str | None, bool | None] = {None: None}
    for cell in filter(None, set(cells)):
        if (number := BOOLEANS.get(cell.strip().lower(), parse_number(cell.strip()))) in (0, 1):
            meanings[cell] = bool(number)
    error = InputError("the expected decision must be true or 1 for a decline, or else false or 0")
    errors: dict[int, TriadError] = {
        at: error for at, c in enumerate(cells) if c and c not in meanings
    }
    return list(map(meanings.get, cells)), errors


def explain_row(model: PreparedModel, table: Table, row: int) -> tuple[Decisions, list[str | None]]:
    """Decide on one record, numbered as by `score_table`. Also return its cells as written."""
    last = -1
    for chunk in _chunks(model, table, []):
        if (last := int(chunk.rows[-1])) < row:
            continue
        at = int(chunk.rows.searchsorted(row))
        if chunk.rows[at] != row:
            raise InputError(f"row {row} holds no applicant: it is empty, or repeats the header")
        rows, refused = encode_frame(chunk.frame.iloc[[at]], model.encoders)
        if error := chunk.errors.get(at) or refused.get(0):
            raise InputError(f"row {row} cannot be explained: {error}")
        decisions = decide(model, rows)
        if decisions.errors:
            raise decisions.errors[0]
        return decisions, chunk.as_written(at)
    raise InputError(f"there is no row {row}: the rows run from 0 to {last}")


def _chunks(model: PreparedModel, table: Table, carry: list[str]) -> Iterator[Chunk]:
    size = min(_CHUNK_ROWS, max(_FEWEST_CHUNK_ROWS, _CHUNK_CELLS // len(model.schema)))
    return table.chunks(model.schema.fields, carry=carry, size=size)
