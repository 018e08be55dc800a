"""Where a value stands among the training rows. The replicas have no say in any of this."""

from enum import IntEnum

import numpy as np

from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.profile import FeatureProfile
from triad_server.reasons.rule_set import Rule, RuleSet


class Direction(IntEnum):
    NONE = 0
    HIGH = 1
    LOW = 2


def directions_of(
    profile: FeatureProfile, values: Floats, sign: float, score_unit: float, rules: RuleSet
) -> Ints:
    """Say whether each ordinary value of a numeric feature is too high, too low, or neither.

    A value is too high when the applicant would gain by having a lower value, and hardly gain by
    having a higher one. Each other bin counts by its share of the training rows. A value in the
    lowest quarter is never called too high, as a reader would not recognise it as high. "Too low"
    is the mirror image.
    """
    bins = slice(1, profile.axis.size - 1)
    harm, rows = sign * profile.contribution[bins], profile.rows[bins]
    # gain[i, j] is what an applicant gains by moving from bin i to bin j.
    gain = np.maximum(0, harm[:, None] - harm) * rows / max(rows.sum(), 1)
    own = profile.axis.edges.searchsorted(values)
    by_lowering, by_raising = np.tril(gain).sum(axis=1)[own], np.triu(gain).sum(axis=1)[own]
    in_lowest_quarter, in_highest_quarter = outer_quarters(profile, values)
    matters = by_lowering + by_raising >= rules.least_gain * score_unit
    too_high = matters & (by_lowering >= rules.decisive_ratio * by_raising) & ~in_lowest_quarter
    too_low = matters & (by_raising >= rules.decisive_ratio * by_lowering) & ~in_highest_quarter
    if Rule.NO_DIRECTION_WHERE_FLAT in rules:
        # Here the bins that are worse count too, and only the rows on that side are weighed.
        surplus = (harm[:, None] - harm - rules.least_gain * score_unit) * rows
        too_high &= np.tril(surplus, -1).sum(axis=1)[own] > 0
        too_low &= np.triu(surplus, 1).sum(axis=1)[own] > 0
    return np.select([too_high, too_low], [Direction.HIGH, Direction.LOW], Direction.NONE)


def outer_quarters(profile: FeatureProfile, values: Floats) -> tuple[Bools, Bools]:
    """Mark the numbers in the lowest quarter, and in the highest. Ties take their middle rank."""
    below, tied, above = _ranks(profile, values)
    quarter = (below + tied + above) / 4
    return below + tied / 2 <= quarter, above + tied / 2 <= quarter


def borne_out(profile: FeatureProfile, slots: Ints, sign: float, rules: RuleSet) -> Bools:
    """Say whether the applicants in each slot are worse risks on their other features too."""
    excess = sign * (profile.rest[slots] - profile.observed_rest)
    is_worse: Bools = excess > rules.borne_out_errors * profile.rest_error[slots]
    return is_worse


def borne_out_with_worse_values(
    profile: FeatureProfile, slots: Ints, sign: float, rules: RuleSet
) -> Bools:
    """Apply `borne_out` to each ordinary slot, pooled with all the slots that are more adverse.

    One bin often has too few rows to show a real difference, and the group of a common value
    would then depend on the replicas' seed.
    """
    ordinary = slice(1, profile.axis.size - 1)
    benefit = -sign * profile.contribution[ordinary]
    worst_first = benefit.argsort()
    precision = profile.rest_error[ordinary][worst_first] ** -2.0
    excess = sign * (profile.rest[ordinary][worst_first] - profile.observed_rest)
    is_worse = (excess * precision).cumsum() > rules.borne_out_errors * np.sqrt(precision.cumsum())
    of_slot = np.zeros(len(profile.rows), dtype=np.bool_)
    of_slot[ordinary] = is_worse[benefit[worst_first].searchsorted(benefit, "right") - 1]
    return of_slot[slots]


def rows_as_extreme(profile: FeatureProfile, values: Floats) -> Ints:
    """Count the training rows that have each number, or one further out in the nearer tail."""
    below, tied, above = _ranks(profile, values)
    return tied + np.minimum(below, above)


def _ranks(profile: FeatureProfile, values: Floats) -> tuple[Ints, Ints, Ints]:
    """Count the training rows below each value, about equal to it, and above it."""
    cell, up_to = profile.rank_cuts.searchsorted(values), profile.rank_rows.cumsum()
    tied = profile.rank_rows[cell]
    return up_to[cell] - tied, tied, up_to[-1] - up_to[cell]
