"""Where a value stands among the training rows. The replicas have no say in any of this."""

from enum import IntEnum

import numpy as np

from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.profile import FeatureProfile

# A direction needs this much to be gained by moving, and this many times more one way.
LEAST_GAIN = 0.005
DECISIVE_RATIO = 3
# Standard errors by which the rest of the score must be worse, to bear a value out.
BORNE_OUT_ERRORS = 3
# Replicas agree on a level with a handful of rows, so a count must say that it is thin.
RARE_ROWS = 30
# A value is unusual when fewer training rows than both of these are as extreme.
UNUSUAL_ROWS, UNUSUAL_SHARE = 100, 0.02


class Direction(IntEnum):
    NONE = 0
    HIGH = 1
    LOW = 2


def directions_of(profile: FeatureProfile, values: Floats, sign: float, score_unit: float) -> Ints:
    """Whether each ordinary value of a numeric feature is too high, too low, or neither.

    A value is too high when the applicant would gain by having a lower one, and hardly by having a
    higher one. Each other bin counts by its share of the rows. That is never said of a value in
    the lowest quarter, which a reader would not recognise as high. Too low is the reverse.
    """
    bins = slice(1, profile.axis.size - 1)
    harm, rows = sign * profile.contribution[bins], profile.rows[bins]
    # From the bin of each row of this table, to the bin of each column.
    gain = np.maximum(0, harm[:, None] - harm) * rows / max(rows.sum(), 1)
    own = profile.axis.edges.searchsorted(values)
    by_lowering, by_raising = np.tril(gain).sum(axis=1)[own], np.triu(gain).sum(axis=1)[own]

    in_lowest_quarter, in_highest_quarter = outer_quarters(profile, values)
    matters = by_lowering + by_raising >= LEAST_GAIN * score_unit
    too_high = matters & (by_lowering >= DECISIVE_RATIO * by_raising) & ~in_lowest_quarter
    too_low = matters & (by_raising >= DECISIVE_RATIO * by_lowering) & ~in_highest_quarter
    return np.select([too_high, too_low], [Direction.HIGH, Direction.LOW], Direction.NONE)


def outer_quarters(profile: FeatureProfile, values: Floats) -> tuple[Bools, Bools]:
    """Which numbers are in the lowest quarter, and the highest. Ties take their middle rank."""
    below, tied, above = _ranks(profile, values)
    quarter = (below + tied + above) / 4
    return below + tied / 2 <= quarter, above + tied / 2 <= quarter


def borne_out(profile: FeatureProfile, slots: Ints, sign: float) -> Bools:
    """Whether people with such a value are worse risks on their other features too."""
    excess = sign * (profile.rest[slots] - profile.observed_rest)
    is_worse: Bools = excess > BORNE_OUT_ERRORS * profile.rest_error[slots]
    return is_worse


def borne_out_with_worse_values(profile: FeatureProfile, slots: Ints, sign: float) -> Bools:
    """The same test, on each ordinary slot together with those that count against one more.

    One bin often has too few rows to show a real difference, which would leave the group of a
    common value to the replicas' seed.
    """
    ordinary = slice(1, profile.axis.size - 1)
    benefit = -sign * profile.contribution[ordinary]
    worst_first = benefit.argsort()
    precision = profile.rest_error[ordinary][worst_first] ** -2.0
    excess = sign * (profile.rest[ordinary][worst_first] - profile.observed_rest)
    is_worse = (excess * precision).cumsum() > BORNE_OUT_ERRORS * np.sqrt(precision.cumsum())
    of_slot = np.zeros(len(profile.rows), dtype=np.bool_)
    of_slot[ordinary] = is_worse[benefit[worst_first].searchsorted(benefit, "right") - 1]
    return of_slot[slots]


def rows_as_extreme(profile: FeatureProfile, values: Floats) -> Ints:
    """The training rows with each number or one further out, on its nearer side of the range."""
    below, tied, above = _ranks(profile, values)
    return tied + np.minimum(below, above)


def are_unusual(training_rows: Ints, n_rows: int) -> Bools:
    return (training_rows < UNUSUAL_ROWS) & (training_rows < UNUSUAL_SHARE * n_rows)


def _ranks(profile: FeatureProfile, values: Floats) -> tuple[Ints, Ints, Ints]:
    """The training rows below each value, about level with it, and above it."""
    cell, up_to = profile.rank_cuts.searchsorted(values), profile.rank_rows.cumsum()
    tied = profile.rank_rows[cell]
    return up_to[cell] - tied, tied, up_to[-1] - up_to[cell]
