"""Rows that the training library scored, which TRIAD must score alike.

The guard cannot see a wrongly encoded input, since both of its sides read the same encoded row. The
check rows can, because the library was given the values as the modeller's data had them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from triad_server.errors import ModelError
from triad_server.method import guard
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder, RowErrors, stack_columns

TOLERANCE = 1e-9


@dataclass(frozen=True, eq=False)
class CheckRows:
    """Made-up applicants, as a caller would send them, and what the training library made of them.

    In approximate mode, `contributions` has the library's TreeSHAP values for the first few rows,
    as row by model by feature. It is NaN where the library gave no values that can be trusted.
    """

    values: Sequence[Sequence[Any]]
    raw_scores: Floats
    scored_by: str
    contributions: Floats | None = None

    def encoded(self, encoders: Sequence[FeatureEncoder]) -> tuple[Floats, RowErrors]:
        columns = zip(encoders, zip(*self.values, strict=True), strict=True)
        return stack_columns(encoder.encode_column(column) for encoder, column in columns)


def require_agreement(
    theirs: Floats, ours: Floats, rounding: Floats | float, scored_by: str, rows: str
) -> None:
    if wrong := np.count_nonzero(~guard.agrees(theirs, ours, TOLERANCE, rounding)):
        raise ModelError(
            f"TRIAD's score differs from that of {scored_by} on {wrong} of {len(ours)} {rows}, so "
            "the two read some input differently"
        )
