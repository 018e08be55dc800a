"""A data file as encoded rows: chunk by chunk, or as a seeded sample of bounded size."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from triad_server.data import Table
from triad_server.data.frames import encode_frame
from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.errors import DataError, TriadError
from triad_server.model.arrays import Floats

# A progress callback. It is given the share of the work done since it was last called.
Advance = Callable[[float], None]
BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Sample:
    """`rows` are in random order, so the first n of any subset are a fair sample of it too.

    `unreadable` counts rows by the feature at fault, and under None those that are malformed.
    """

    rows: Floats
    raw_scores: Floats
    readable: int
    unreadable: Counter[str | None]


def readable_rows(
    model: PreparedModel, table: Table, advance: Advance
) -> Iterator[tuple[Floats, list[TriadError]]]:
    """Each chunk's good rows, and an error for each of its others."""
    done = 0.0
    for chunk in table.chunks(model.schema.features):
        rows, errors = encode_frame(chunk.frame, model.encoders)
        errors |= chunk.errors
        yield np.delete(rows, list(errors), axis=0), list(errors.values())
        advance(chunk.progress - done)
        done = chunk.progress


def draw_sample(
    model: PreparedModel, table: Table, size: int, random: np.random.Generator, advance: Advance
) -> Sample:
    """A uniform sample in one pass: each row draws a random key, and the smallest keys stay."""
    kept, keys = np.empty((0, len(model.schema))), np.empty(0)
    readable, unreadable, example = 0, Counter[str | None](), None
    for rows, errors in readable_rows(model, table, advance):
        readable += len(rows)
        unreadable.update(error.metadata.get("feature") for error in errors)
        example = example or next(iter(errors), None)
        keys = np.concatenate((keys, random.random(len(rows))))
        best = np.argsort(keys, kind="stable")[:size]
        kept, keys = np.concatenate((kept, rows))[best], keys[best]
    if not readable:
        raise DataError(f"none of the rows can be read; for one, {example}")
    return Sample(kept, model.scorer.raw_scores(kept), readable, unreadable)


def in_blocks(rows: Floats, size: int = BLOCK_ROWS) -> Iterator[Floats]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def reconciled_only(
    model: PreparedModel, rows: Floats, explained: Explained
) -> tuple[Floats, Explained]:
    """The rows that pass the guard, and their channels."""
    if explained.reconciled.all():
        return rows, explained
    return rows[explained.reconciled], model.explain(rows[explained.reconciled])
