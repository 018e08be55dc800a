"""Who counts as declined in a report, and which applicants stand for each baseline."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError
from triad_server.model.arrays import Bools, Floats
from triad_server.reasons.baselines import NEAR_CUTOFF_ROWS, bands_near_cutoff, rows_near_cutoff
from triad_server.reasons.policy import BaselineName, ReasonPolicy
from triad_server.report.sampling import Sample

ASSUMED_SHARE = 0.2
BASELINE_ROWS = 1000


@dataclass(frozen=True)
class DeclineRule:
    """Who counts as declined. `policy` is the bundle's, with a cutoff from `source`.

    It only picks the rows that the report measures. Their reasons stay those that the bundle
    serves.
    """

    policy: ReasonPolicy
    source: Literal["bundle", "given", "assumed"]


def check_cutoff(policy: ReasonPolicy, cutoff: float | None) -> ReasonPolicy:
    """The policy with the user's cutoff, if there is one."""
    if cutoff is None:
        return policy
    if policy.cutoff not in (None, cutoff):
        raise InputError(
            f"the bundle has its own cutoff, {policy.cutoff:g}, on which its reasons depend; "
            "leave out --cutoff, or build a bundle with the other one"
        )
    return replace(policy, cutoff=cutoff)


def decline_rule(policy: ReasonPolicy, cutoff: float | None, raw_scores: Floats) -> DeclineRule:
    if policy.cutoff is not None:
        return DeclineRule(policy, "bundle")
    if cutoff is not None:
        return DeclineRule(check_cutoff(policy, cutoff), "given")
    worst_approved = np.quantile(policy.sign * raw_scores, 1 - ASSUMED_SHARE, method="lower")
    return DeclineRule(replace(policy, cutoff=policy.sign * float(worst_approved)), "assumed")


def baseline_rows(
    model: PreparedModel, sample: Sample, rule: DeclineRule, name: BaselineName
) -> Floats | None:
    """A bundle holds no applicant, so the sample stands in. None where too few are near enough."""
    if name == "all":
        return sample.rows[:BASELINE_ROWS]
    scores, profile = sample.raw_scores, model.reference.profile
    try:
        if profile is None:
            near = np.sort(rows_near_cutoff(scores, rule.policy))
        else:
            bands = bands_near_cutoff(profile.bands, rule.policy)
            low, high = profile.bands.lowest[bands.min()], profile.bands.highest[bands.max()]
            near = np.flatnonzero((scores >= low) & (scores <= high))
            if len(near) < NEAR_CUTOFF_ROWS:
                near = np.sort(rows_near_cutoff(scores, rule.policy))
    except InputError:
        return None
    return sample.rows[near[:BASELINE_ROWS]]


def missing_terms(model: PreparedModel, rows: Floats) -> Bools:
    """Row by term: whether any of the term's features is missing."""
    missing = model.states.read(rows).missing
    return model.attribution.membership.over_features(np.logical_or, missing)
