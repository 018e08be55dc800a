"""The applicants against whom a reason is measured."""

import math
from dataclasses import dataclass

import numpy as np

from triad_server.errors import InputError
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.profile import ScoreBands
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rule_set import RuleSet


@dataclass(frozen=True, eq=False)
class Baseline:
    """Each term's mean over the baseline's rows, and over the rows where the term is observed."""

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


def baselines_of(
    bands: ScoreBands, policy: ReasonPolicy | None, rules: RuleSet, rows_name: str
) -> dict[str, Baseline]:
    baselines = {"all": Baseline.of_bands(bands, slice(None))}
    if policy and policy.cutoff is not None:
        near = bands_near_cutoff(bands, policy, rules, rows_name)
        baselines["cutoff"] = Baseline.of_bands(bands, near)
    return baselines


def bands_near_cutoff(
    bands: ScoreBands, policy: ReasonPolicy, rules: RuleSet, rows_name: str = "rows"
) -> Ints:
    """Choose the fewest whole bands, just on the approved side, that hold enough rows."""
    declined, n_rows = (policy.declined(bands.lowest), policy.declined(bands.highest)), bands.n_rows
    approved = np.flatnonzero(~np.logical_or(*declined))
    most_approved_rows = bands.rows[~np.logical_and(*declined)].sum()
    if most_approved_rows < rules.baseline_rows or not 0 < len(approved) < len(bands.rows):
        n_approved = round((1 - declined_share(bands, policy)) * n_rows)
        ends = bands.lowest[0], bands.highest[-1]
        raise _unusable(policy, rules, f"{n_approved} {rows_name}", n_rows, *ends)
    nearest = approved[::-1] if policy.adverse == "high" else approved
    return nearest[: bands.rows[nearest].cumsum().searchsorted(_rows_wanted(n_rows, rules)) + 1]


def declined_share(bands: ScoreBands, policy: ReasonPolicy) -> float:
    """Estimate the share of the bands' rows that the cutoff declines.

    In the one band that the cutoff divides, the scores are taken to be evenly spread.
    """
    assert policy.cutoff is not None
    declined = policy.declined(bands.lowest), policy.declined(bands.highest)
    shares = np.logical_and(*declined).astype(np.float64)
    for at in np.flatnonzero(np.logical_xor(*declined)):
        worst = bands.highest[at] if policy.adverse == "high" else bands.lowest[at]
        shares[at] = abs(worst - policy.cutoff) / (bands.highest[at] - bands.lowest[at])
    return float(np.average(shares, weights=bands.rows))


def rows_near_cutoff(raw_scores: Floats, policy: ReasonPolicy, rules: RuleSet) -> Ints:
    """Choose the rows just on the approved side, in a file that stands in for the training rows."""
    approved, n_rows = np.flatnonzero(~policy.declined(raw_scores)), len(raw_scores)
    if not rules.baseline_rows <= len(approved) < n_rows:
        ends = raw_scores.min(), raw_scores.max()
        raise _unusable(policy, rules, f"{len(approved)} rows", n_rows, *ends)
    nearest = np.argsort(-policy.sign * raw_scores[approved], kind="stable")
    return approved[nearest[: _rows_wanted(n_rows, rules)]]


def _rows_wanted(n_rows: int, rules: RuleSet) -> int:
    return max(rules.baseline_rows, math.ceil(rules.baseline_share * n_rows))


def _unusable(
    policy: ReasonPolicy, rules: RuleSet, approved: str, rows: int, low: float, high: float
) -> InputError:
    fewest = max(rules.baseline_rows, math.ceil(rows / 100))
    return InputError(
        f"the cutoff approves {approved} of {rows}. It must decline some, and "
        f"approve enough to compare an applicant with: about {fewest}, or more where scores tie. "
        f"Raw scores run from {low:.3g} to {high:.3g}, and {policy.adverse} is adverse. A plain "
        "cutoff is a raw score, not points or a probability"
    )
