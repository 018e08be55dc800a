"""Rows that the training library scored, which TRIAD must score alike.

The guard cannot see a wrongly encoded input, since both of its sides read the same row. These rows
can, because the library was given values as the modeller's data had them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from triad_server.errors import ModelError
from triad_server.method import guard
from triad_server.method.approximate import ApproximateAttribution
from triad_server.method.attribution import Attribution
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder, stack_columns

TOLERANCE = 1e-9
# How far TreeSHAP that is worked in float32 may be off, as a share of the largest row's values.
_FLOAT32_TREESHAP = 1e-4


@dataclass(frozen=True, eq=False)
class CheckRows:
    """Made-up applicants, as a caller would send them, and what the training library made of them.

    `contributions` is row by model by feature, for the first rows, in approximate mode. It is NaN
    where the library gave none that can be trusted.
    """

    values: Sequence[Sequence[Any]]
    raw_scores: Floats
    scored_by: str
    contributions: Floats | None = None

    def encoded(self, encoders: Sequence[FeatureEncoder]) -> Floats:
        columns = zip(encoders, zip(*self.values, strict=True), strict=True)
        rows, errors = stack_columns(encoder.encode_column(column) for encoder, column in columns)
        if errors:
            raise ModelError(f"a check row cannot be encoded: {next(iter(errors.values()))}")
        return rows


def require_agreement(
    theirs: Floats, ours: Floats, rounding: float, scored_by: str, rows: str
) -> None:
    if wrong := np.count_nonzero(~guard.agrees(theirs, ours, TOLERANCE, rounding)):
        raise ModelError(
            f"TRIAD's score differs from that of {scored_by} on {wrong} of {len(ours)} {rows}, so "
            "the two read some input differently"
        )


def replay_scores(check: CheckRows, raw_scores: Floats, rounding: float) -> None:
    require_agreement(check.raw_scores, raw_scores, rounding, check.scored_by, "check rows")


def replay_contributions(
    check: CheckRows, rows: Floats, attribution: Attribution, rounding: float
) -> None:
    if not isinstance(attribution, ApproximateAttribution) or check.contributions is None:
        return
    roundings = np.array([rounding, *(replica.rounding for replica in attribution.replicas)])
    sizes = np.abs(np.nan_to_num(check.contributions)).sum(axis=2, keepdims=True)
    roundings += np.where(roundings > 0, _FLOAT32_TREESHAP * sizes.max(axis=(0, 2)), 0)
    # A lone row and a batch take different paths through the kernel.
    for count in (1, len(check.contributions)):
        theirs = check.contributions[:count]
        error = np.abs(attribution.shap.of(rows[:count]) - theirs)
        allowed = TOLERANCE + guard.ROUNDOFF * sizes[:count] + roundings[:, None]
        if not ((error <= allowed) | np.isnan(theirs)).all():
            raise ModelError("TRIAD's TreeSHAP differs from the library's own on the check rows")
