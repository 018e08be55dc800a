"""A seeded sample of bounded size, and rows in blocks small enough to explain at once."""

from collections.abc import Iterator

import numpy as np

from triad_server.errors import DataError
from triad_server.report.applicants import Advance, ApplicantReader, Applicants

BLOCK_ROWS = 2048


def draw_sample(
    reader: ApplicantReader, size: int, random: np.random.Generator, advance: Advance
) -> Applicants:
    """Draw a uniform sample in one pass: each row gets a random key, and the smallest keys stay.

    The sample is in random order, so the first n of any subset are a fair sample of that subset.
    """
    kept: Applicants | None = None
    keys = np.empty(0)
    for chunk in reader.chunks(advance):
        keys = np.concatenate((keys, random.random(len(chunk))))
        best = np.argsort(keys, kind="stable")[:size]
        kept, keys = (kept.joined(chunk) if kept else chunk)[best], keys[best]
    if kept is None and reader.weightless:
        raise DataError(f"the weight '{reader.weight}' is 0 in every row that can be read")
    if kept is None:
        cause = f"for one, {reader.first_error}" if reader.first_error else "there are none"
        raise DataError(f"none of the rows can be read; {cause}")
    return kept


def blocks_of(applicants: Applicants) -> Iterator[Applicants]:
    return (applicants[at : at + BLOCK_ROWS] for at in range(0, len(applicants), BLOCK_ROWS))
