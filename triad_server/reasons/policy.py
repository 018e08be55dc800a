"""The lender's settings for declines, reasons and points."""

import math
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from triad_server.errors import InputError
from triad_server.model.arrays import Bools, Floats

Adverse = Literal["high", "low"]
BaselineName = Literal["all", "cutoff"]


@dataclass(frozen=True)
class PointsScale:
    """`base_score` points at `base_odds` good outcomes per adverse one. More points are better."""

    base_score: float
    base_odds: float
    points_to_double: float

    def __post_init__(self) -> None:
        positive = 0 < self.base_odds < math.inf and 0 < self.points_to_double < math.inf
        if not (positive and math.isfinite(self.base_score)):
            raise InputError("a points scale needs positive base odds and points to double them")

    def points(self, adverse_log_odds: Floats) -> Floats:
        doublings = (-adverse_log_odds - math.log(self.base_odds)) / math.log(2)
        return self.base_score + self.points_to_double * doublings


@dataclass(frozen=True)
class ReasonPolicy:
    """A lender's settings.

    Only an older bundle has a `min_insufficient_share`. A missing value then needs the larger of
    the two shares to be a reason.
    """

    adverse: Adverse
    cutoff: float | None = None
    baseline: BaselineName = "all"
    max_reasons: int = 4
    min_gap: float = 0.01
    min_share: float = 0.05
    min_insufficient_share: float = 0.0
    points: PointsScale | None = None

    def __post_init__(self) -> None:
        if self.adverse not in ("high", "low"):
            raise InputError("adverse must be 'high' or 'low': the bad end of the raw score")
        if self.baseline not in ("all", "cutoff"):
            raise InputError("the baseline must be 'all' or 'cutoff'")
        if self.cutoff is None and self.baseline == "cutoff":
            raise InputError("the cutoff baseline needs a cutoff")
        if self.cutoff is not None and not math.isfinite(self.cutoff):
            raise InputError("the cutoff must be a finite raw score")
        if not 1 <= self.max_reasons < 2**31:
            raise InputError("max_reasons must be at least 1")
        shares_fit = 0 <= self.min_share <= 1 and 0 <= self.min_insufficient_share <= 1
        if not (shares_fit and 0 <= self.min_gap < math.inf):
            raise InputError("min_gap cannot be negative, and min_share lies between 0 and 1")

    @property
    def sign(self) -> float:
        """Return the factor, 1 or -1, that makes a raw score larger when it is more adverse."""
        return 1.0 if self.adverse == "high" else -1.0

    def with_cutoff(self, cutoff: float) -> "ReasonPolicy":
        """Set the cutoff. A policy that had no cutoff also switches to the cutoff's baseline."""
        baseline = "cutoff" if self.cutoff is None else self.baseline
        return replace(self, cutoff=cutoff, baseline=baseline)

    def declined(self, raw_scores: Floats) -> Bools:
        """Mark the declines. A score equal to the cutoff is approved, as are all without one."""
        if self.cutoff is None:
            return np.zeros(len(raw_scores), dtype=np.bool_)
        return raw_scores > self.cutoff if self.adverse == "high" else raw_scores < self.cutoff
