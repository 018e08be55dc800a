"""A seeded sample of bounded size, and rows in blocks small enough to explain at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.errors import DataError
from triad_server.model.arrays import Floats, Ints
from triad_server.report.applicants import MOST_LABELS, Advance, ApplicantReader, Applicants

BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Sample:
    """`applicants` are in random order, so the first n of any subset are a fair sample of it too.

    `readable` counts the whole file's rows, and `outcome_rows` those with each value of the target.
    """

    applicants: Applicants
    readable: int
    outcome_rows: Ints

    @property
    def rows(self) -> Floats:
        return self.applicants.rows

    @property
    def raw_scores(self) -> Floats:
        return self.applicants.raw_scores


def draw_sample(
    reader: ApplicantReader, size: int, random: np.random.Generator, advance: Advance
) -> Sample:
    """A uniform sample in one pass: each row draws a random key, and the smallest keys stay."""
    kept: Applicants | None = None
    keys, readable, outcome_rows = np.empty(0), 0, np.zeros(MOST_LABELS, dtype=np.intp)
    for chunk in reader.chunks(advance):
        readable += len(chunk)
        outcome_rows += np.bincount(chunk.outcome[chunk.outcome >= 0], minlength=MOST_LABELS)
        keys = np.concatenate((keys, random.random(len(chunk))))
        best = np.argsort(keys, kind="stable")[:size]
        kept, keys = (kept.joined(chunk) if kept else chunk)[best], keys[best]
    if kept is None:
        cause = f"for one, {reader.first_error}" if reader.first_error else "there are none"
        raise DataError(f"none of the rows can be read; {cause}")
    return Sample(kept, readable, outcome_rows[: len(reader.outcomes.names)])


def in_blocks(rows: Floats, size: int = BLOCK_ROWS) -> Iterator[Floats]:
    return (rows[start : start + size] for start in range(0, len(rows), size))


def reconciled_only(
    model: PreparedModel, rows: Floats, explained: Explained
) -> tuple[Floats, Explained]:
    """The rows that pass the guard, and their channels."""
    if explained.reconciled.all():
        return rows, explained
    return rows[explained.reconciled], model.explain(rows[explained.reconciled])
