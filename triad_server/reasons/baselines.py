"""The applicants against whom a reason is measured, and each feature's gap to them."""

import math
from dataclasses import dataclass

import numpy as np

from triad_server.errors import InputError
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.membership import Membership
from triad_server.model.states import InputStates, Support
from triad_server.reasons.policy import ReasonPolicy

# A gap this small is roundoff, such as a value's distance from the mean of its own copies.
NEGLIGIBLE = 1e-9
NEAR_CUTOFF_SHARE = 0.05
NEAR_CUTOFF_ROWS = 50
CLEAN_SHARE = 0.25


@dataclass(frozen=True, eq=False)
class Baseline:
    """Each term's mean over the baseline rows, and over those of them where it is observed."""

    overall: Floats
    where_observed: Floats

    @classmethod
    def of(cls, f: Floats, term_missing: Bools, weights: Floats) -> "Baseline":
        overall = np.average(f, axis=0, weights=weights)
        observed = weights[:, None] * ~term_missing
        mass = observed.sum(axis=0)
        means = np.divide((f * observed).sum(axis=0), mass, out=overall.copy(), where=mass > 0)
        return cls(overall, means)

    def where(self, rows: Bools, other: "Baseline") -> "Baseline":
        """A baseline per row: `other` on the given rows."""
        return Baseline(
            np.where(rows[:, None], other.overall, self.overall),
            np.where(rows[:, None], other.where_observed, self.where_observed),
        )


def rows_near_cutoff(raw_scores: Floats, policy: ReasonPolicy) -> Ints:
    """The training rows that were only just approved."""
    approved = np.flatnonzero(~policy.declined(raw_scores))
    if not NEAR_CUTOFF_ROWS <= len(approved) < len(raw_scores):
        raise InputError(
            f"the cutoff approves {len(approved)} training rows of {len(raw_scores)}; it must "
            f"approve {NEAR_CUTOFF_ROWS} and decline some. A cutoff is a raw score, not points or "
            "a probability; these run from "
            f"{raw_scores.min():.3g} to {raw_scores.max():.3g}, and {policy.adverse} is adverse"
        )
    wanted = max(NEAR_CUTOFF_ROWS, math.ceil(NEAR_CUTOFF_SHARE * len(raw_scores)))
    return approved[np.argsort(-policy.sign * raw_scores[approved], kind="stable")[:wanted]]


def clean_value(values: Floats, adverse: Floats, support: Support) -> float | None:
    """A feature's clean record, such as no delinquencies, given its observed values.

    It is an end of the range that many applicants share, and that helps them on average.
    Interactions can still give it an adverse TreeSHAP value, which would be no true reason.
    """
    for end in (support.low, support.high):
        at_end = values == end
        common = at_end.any() and at_end.mean() >= CLEAN_SHARE
        if common and adverse[at_end].mean() < adverse.mean() - NEGLIGIBLE:
            return end
    return None


def gap_shares(missing: Bools, membership: Membership) -> Floats:
    """A term's gap goes to its missing members, or to all of them when none is missing."""
    if membership.one_to_one:
        return membership.equal_share
    absent = membership.from_features(missing).astype(np.float64)
    count = membership.from_terms(membership.to_terms(np.add, absent))
    return np.where(count > 0, absent / np.maximum(count, 1), membership.equal_share)


def feature_gaps(
    f: Floats, states: InputStates, baseline: Baseline, sign: float, membership: Membership
) -> Floats:
    """Row by feature; positive is adverse.

    An observed value counts against an applicant only if it is also worse than other observed
    values. Otherwise, where being missing helps, a clean record would be cited as derogatory.
    """
    shares = gap_shares(states.missing, membership)
    gaps = membership.share_out(sign * (f - baseline.overall), shares)
    among_observed = membership.share_out(sign * (f - baseline.where_observed), shares)
    counts = states.missing | (among_observed > NEGLIGIBLE) & ~states.clean
    return np.where(counts, gaps, np.minimum(gaps, 0))
