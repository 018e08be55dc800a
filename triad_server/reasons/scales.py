"""A raw score as a probability and as points, and a cutoff on any of the three scales."""

from dataclasses import dataclass, replace

import numpy as np

from triad_server.errors import InputError
from triad_server.model.arrays import LARGEST_FLOAT, Floats, largest_within
from triad_server.model.link import Link
from triad_server.reasons.policy import BaselineName, PointsScale, ReasonPolicy


def scales_of(raw_scores: Floats, link: Link, policy: ReasonPolicy) -> dict[str, Floats]:
    """Compute the adverse outcome's `probability`, and `points`, where the model has them."""
    scales = {}
    if link.gives_probability:
        scales["probability"], log_odds = link.odds(raw_scores, policy.sign)
        if policy.points:
            scales["points"] = policy.points.points(log_odds)
    if link.own_points and "points" not in scales:
        scales["points"] = link.own_points[0] + link.own_points[1] * raw_scores
    return scales


def require_odds_for_points(link: Link, policy: ReasonPolicy) -> None:
    if policy.points and not link.gives_probability:
        raise InputError(f"points need log-odds, and this model's link is {link.kind}")


@dataclass(frozen=True)
class PolicyChanges:
    """The settings that a user gave. None leaves a setting as it is."""

    cutoff: float | None = None
    cutoff_probability: float | None = None
    cutoff_points: float | None = None
    baseline: BaselineName | None = None
    points: tuple[float, float, float] | None = None
    max_reasons: int | None = None
    min_gap: float | None = None
    min_share: float | None = None

    def __post_init__(self) -> None:
        if [self.cutoff, self.cutoff_probability, self.cutoff_points].count(None) < 2:
            raise InputError("give the cutoff once: as a raw score, a probability or points")
        if self.cutoff_probability is not None and not 0 < self.cutoff_probability < 1:
            raise InputError("a cutoff probability lies between 0 and 1: write 30% as 0.3")

    def applied_to(self, policy: ReasonPolicy, link: Link) -> ReasonPolicy:
        if self.points:
            policy = replace(policy, points=PointsScale(*self.points))
        require_odds_for_points(link, policy)
        if self.cutoff is not None:
            policy = policy.with_cutoff(self.cutoff)
        on_scales = {"probability": self.cutoff_probability, "points": self.cutoff_points}
        for scale, value in on_scales.items():
            if value is not None:
                policy = policy.with_cutoff(_last_approved(scale, value, link, policy))
        if self.min_share is not None:  # A new share serves every reason, in an older bundle too.
            policy = replace(policy, min_share=self.min_share, min_insufficient_share=0.0)
        settings = {name: getattr(self, name) for name in ("baseline", "max_reasons", "min_gap")}
        return replace(policy, **{name: v for name, v in settings.items() if v is not None})


def _last_approved(scale: str, value: float, link: Link, policy: ReasonPolicy) -> float:
    """Find the most adverse raw score whose probability, or points, is no worse than `value`."""
    if scale not in scales_of(np.zeros(1), link, policy):
        remedy = "give its scale with --points" if link.gives_probability else "give a raw score"
        raise InputError(f"this model's score has no {scale}; for a cutoff, {remedy}")

    def on_scale(adverse_scores: Floats) -> Floats:
        return scales_of(policy.sign * adverse_scores, link, policy)[scale]

    # More points are better, except on the few scorecards that count the other way.
    low, high = on_scale(np.array([-1e6, 1e6]))
    worse = 1 if high > low else -1
    (last,) = largest_within(lambda scores: worse * on_scale(scores), np.array([worse * value]))
    if not abs(last) < LARGEST_FLOAT:
        raise InputError(f"every score is on one side of a cutoff of {value:g} as {scale}")
    return policy.sign * float(last) + 0.0
