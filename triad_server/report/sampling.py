"""A seeded sample of bounded size, and rows in blocks small enough to explain at once."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from triad_server.errors import DataError
from triad_server.model.arrays import Ints
from triad_server.report.applicants import MOST_LABELS, Advance, ApplicantReader, Applicants

BLOCK_ROWS = 2048


@dataclass(frozen=True, eq=False)
class Sample:
    """A uniform sample of a file's rows, each with its own weight.

    `applicants` are in random order, so the first n of any subset are a fair sample of that subset.
    `readable` counts the whole file's rows, and `outcome_rows` those with each value of the target.
    """

    applicants: Applicants
    readable: int
    outcome_rows: Ints


def draw_sample(
    reader: ApplicantReader, size: int, random: np.random.Generator, advance: Advance
) -> Sample:
    """Draw a uniform sample in one pass: each row gets a random key, and the smallest keys stay."""
    kept: Applicants | None = None
    keys, readable, outcome_rows = np.empty(0), 0, np.zeros(MOST_LABELS, dtype=np.intp)
    for chunk in reader.chunks(advance):
        readable += len(chunk)
        outcome_rows += np.bincount(chunk.outcome[chunk.outcome >= 0], minlength=MOST_LABELS)
        keys = np.concatenate((keys, random.random(len(chunk))))
        best = np.argsort(keys, kind="stable")[:size]
        kept, keys = (kept.joined(chunk) if kept else chunk)[best], keys[best]
    if kept is None and reader.weightless:
        raise DataError(f"the weight '{reader.weight}' is 0 in every row that can be read")
    if kept is None:
        cause = f"for one, {reader.first_error}" if reader.first_error else "there are none"
        raise DataError(f"none of the rows can be read; {cause}")
    return Sample(kept, readable, outcome_rows[: len(reader.outcomes.names)])


def blocks_of(applicants: Applicants, size: int = BLOCK_ROWS) -> Iterator[Applicants]:
    return (applicants[start : start + size] for start in range(0, len(applicants), size))
