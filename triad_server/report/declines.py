"""Who counts as declined in a report, and which applicants stand for each baseline."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from triad_server.engine.deciding import Decisions, decide
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError
from triad_server.model.arrays import Floats
from triad_server.reasons.baselines import bands_near_cutoff, rows_near_cutoff
from triad_server.reasons.policy import BaselineName, ReasonPolicy
from triad_server.report.applicants import Applicants

ASSUMED_SHARE = 0.2
BASELINE_ROWS = 1000


@dataclass(frozen=True)
class DeclineRule:
    """Who counts as declined. `policy` is the bundle's, with a cutoff from `source`.

    A "matched" cutoff declines as many applicants as another bundle does.
    """

    policy: ReasonPolicy
    source: Literal["bundle", "given", "assumed", "matched"]

    def decide(self, model: PreparedModel, applicants: Applicants) -> Decisions:
        """Decide as the server does. A bundle without a cutoff is sent `expected_declined`."""
        if self.source == "bundle":
            return decide(model, applicants.rows)
        declined = self.policy.declined(applicants.raw_scores).tolist()
        return decide(model, applicants.rows, expected_declined=declined)


def check_cutoff(policy: ReasonPolicy, cutoff: float | None) -> ReasonPolicy:
    """Give the policy the user's cutoff, if any. Refuse one that differs from the bundle's."""
    if cutoff is None:
        return policy
    if policy.cutoff not in (None, cutoff):
        raise InputError(
            f"the bundle has its own cutoff, {policy.cutoff:g}, on which its reasons depend; "
            "leave out --cutoff, or build a bundle with the other one"
        )
    return replace(policy, cutoff=cutoff)


def decline_rule(
    policy: ReasonPolicy, cutoff: float | None, raw_scores: Floats, weights: Floats
) -> DeclineRule:
    if policy.cutoff is not None:
        return DeclineRule(policy, "bundle")
    if cutoff is not None:
        return DeclineRule(check_cutoff(policy, cutoff), "given")
    return DeclineRule(declining(ASSUMED_SHARE, policy, raw_scores, weights), "assumed")


def declining(
    share: float, policy: ReasonPolicy, raw_scores: Floats, weights: Floats
) -> ReasonPolicy:
    """Set a cutoff that declines the worst-scoring `share` of the weight, or less for ties."""
    order = np.argsort(-policy.sign * raw_scores)
    worst_first = policy.sign * raw_scores[order]
    # The margin keeps roundoff from losing the row that completes the share exactly.
    count = weights[order].cumsum().searchsorted(share * weights.sum() * (1 + 1e-10), "right")
    worst_approved = np.append(worst_first, np.nextafter(worst_first[-1], -np.inf))[count]
    return replace(policy, cutoff=policy.sign * float(worst_approved))


def baseline_applicants(
    model: PreparedModel, sample: Applicants, deciding: ReasonPolicy, name: BaselineName
) -> Applicants | None:
    """Pick sampled applicants to stand for a baseline, since a bundle holds no applicant.

    Return None where too few are approved near the cutoff.
    """
    if name == "all":
        return sample[:BASELINE_ROWS]
    scores, profile = sample.raw_scores, model.population.profile
    rule_set = model.reference.rule_set
    try:
        if profile:
            bands = bands_near_cutoff(profile.bands, deciding, rule_set)
            low, high = profile.bands.lowest[bands.min()], profile.bands.highest[bands.max()]
            near = np.flatnonzero((scores >= low) & (scores <= high))
        if not profile or len(near) < rule_set.baseline_rows:
            near = np.sort(rows_near_cutoff(scores, deciding, rule_set))
    except InputError:
        return None
    return sample[near[:BASELINE_ROWS]]
