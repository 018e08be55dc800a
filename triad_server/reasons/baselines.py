"""The applicants against whom a reason is measured."""

import math
from dataclasses import dataclass

import numpy as np

from triad_server.errors import InputError
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.profile import ScoreBands
from triad_server.reasons.policy import ReasonPolicy

NEAR_CUTOFF_SHARE = 0.05
NEAR_CUTOFF_ROWS = 50


@dataclass(frozen=True, eq=False)
class Baseline:
    """Each term's mean over the baseline rows, and over those of them where it is observed."""

    overall: Floats
    where_observed: Floats

    @classmethod
    def of(cls, f: Floats, term_missing: Bools, weights: Floats) -> "Baseline":
        return cls._pooled(f, weights, f, weights[:, None] * ~term_missing)

    @classmethod
    def of_bands(cls, bands: ScoreBands, chosen: Ints | slice) -> "Baseline":
        means, observed = bands.overall[chosen], bands.where_observed[chosen]
        return cls._pooled(means, bands.weight[chosen], observed, bands.observed_weight[chosen])

    @classmethod
    def _pooled(
        cls, means: Floats, weights: Floats, observed: Floats, observed_weights: Floats
    ) -> "Baseline":
        overall, mass = np.average(means, axis=0, weights=weights), observed_weights.sum(axis=0)
        sums = (observed * observed_weights).sum(axis=0)
        return cls(overall, np.divide(sums, mass, out=overall.copy(), where=mass > 0))


def baselines_of(bands: ScoreBands, policy: ReasonPolicy | None) -> dict[str, Baseline]:
    baselines = {"all": Baseline.of_bands(bands, slice(None))}
    if policy and policy.cutoff is not None:
        baselines["cutoff"] = Baseline.of_bands(bands, bands_near_cutoff(bands, policy))
    return baselines


def bands_near_cutoff(bands: ScoreBands, policy: ReasonPolicy) -> Ints:
    """The fewest whole bands, just on the approved side, that make a baseline."""
    declined = policy.declined(bands.lowest), policy.declined(bands.highest)
    whole = np.flatnonzero(~np.logical_or(*declined))
    at_most = int(bands.rows[~np.logical_and(*declined)].sum())
    if at_most < NEAR_CUTOFF_ROWS or not 0 < len(whole) < len(bands.rows):
        approved = round((1 - declined_share(bands, policy)) * bands.rows.sum())
        raise _unusable(policy, approved, int(bands.rows.sum()), bands.lowest[0], bands.highest[-1])
    nearest = whole[::-1] if policy.adverse == "high" else whole
    enough = bands.rows[nearest].cumsum().searchsorted(_rows_wanted(int(bands.rows.sum())))
    return nearest[: enough + 1]


def declined_share(bands: ScoreBands, policy: ReasonPolicy) -> float:
    """Of the training rows. In the band that the cutoff divides, they count as evenly spread."""
    assert policy.cutoff is not None
    declined = policy.declined(bands.lowest), policy.declined(bands.highest)
    shares = np.logical_and(*declined).astype(np.float64)
    for at in np.flatnonzero(np.logical_xor(*declined)):
        worst = bands.highest[at] if policy.adverse == "high" else bands.lowest[at]
        shares[at] = abs(worst - policy.cutoff) / (bands.highest[at] - bands.lowest[at])
    return float(np.average(shares, weights=bands.rows))


def rows_near_cutoff(raw_scores: Floats, policy: ReasonPolicy) -> Ints:
    """The same choice among single rows, for a file that stands in for the training rows."""
    approved = np.flatnonzero(~policy.declined(raw_scores))
    if not NEAR_CUTOFF_ROWS <= len(approved) < len(raw_scores):
        raise _unusable(policy, len(approved), len(raw_scores), raw_scores.min(), raw_scores.max())
    nearest = np.argsort(-policy.sign * raw_scores[approved], kind="stable")
    return approved[nearest[: _rows_wanted(len(raw_scores))]]


def _rows_wanted(n_rows: int) -> int:
    return max(NEAR_CUTOFF_ROWS, math.ceil(NEAR_CUTOFF_SHARE * n_rows))


def _unusable(
    policy: ReasonPolicy, approved: int, rows: int, low: float, high: float
) -> InputError:
    fewest = max(NEAR_CUTOFF_ROWS, math.ceil(rows / 100))
    return InputError(
        f"the cutoff approves {approved} training rows of {rows}. It must decline some, and "
        f"approve enough to compare an applicant with: about {fewest}, or more where scores tie. "
        f"Raw scores run from {low:.3g} to {high:.3g}, and {policy.adverse} is adverse. A plain "
        "cutoff is a raw score, not points or a probability"
    )
