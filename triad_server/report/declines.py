"""Who counts as declined in a report, and which applicants stand for each baseline."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError
from triad_server.model.arrays import Bools, Floats
from triad_server.reasons.baselines import NEAR_CUTOFF_ROWS, rows_near_cutoff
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


def baseline_rows(sample: Sample, rule: DeclineRule, name: BaselineName) -> Floats | None:
    """Sampled rows that stand in for a baseline's applicants, whom a bundle does not hold.

    None for the cutoff's baseline if too few of the sample are approved.
    """
    if name == "all":
        return sample.rows[:BASELINE_ROWS]
    if np.count_nonzero(~rule.policy.declined(sample.raw_scores)) < NEAR_CUTOFF_ROWS:
        return None
    return sample.rows[np.sort(rows_near_cutoff(sample.raw_scores, rule.policy))[:BASELINE_ROWS]]


def missing_terms(model: PreparedModel, rows: Floats) -> Bools:
    """Row by term: whether any of the term's features is missing."""
    missing = model.states.read(rows).missing
    return model.attribution.membership.over_features(np.logical_or, missing)
