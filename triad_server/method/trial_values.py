"""Values that stand for a feature's training rows, to try in place of an applicant's own."""

from dataclasses import dataclass

import numpy as np

from triad_server.model.arrays import Floats, Ints
from triad_server.model.profile import FeatureProfile
from triad_server.model.states import Support

# The what-if walk of the trees gives each value one bit of a signed 64-bit integer, and shifts it.
N_TRIAL_VALUES = 62


@dataclass(frozen=True, eq=False)
class TrialValues:
    """One feature's ordinary training values, pooled into at most N_TRIAL_VALUES groups.

    Group i has `rows[i]` training rows, whose values run from above `bottoms[i]` up to `tops[i]`.
    `values[i]` stands for them. The groups are in rising order, and the arrays are padded with
    groups that have no rows.
    """

    values: Floats
    rows: Floats
    bottoms: Floats
    tops: Floats

    @classmethod
    def of(cls, profile: FeatureProfile, support: Support) -> "TrialValues":
        feature = profile.axis.feature
        groups = _level_groups(profile) if feature.categorical else _number_groups(profile, support)
        padding = np.array([[np.nan], [0], [np.inf], [np.inf]])
        return cls(*np.hstack((groups, padding.repeat(N_TRIAL_VALUES - groups.shape[1], axis=1))))

    def neighbours(self, values: Floats) -> tuple[Ints, Ints]:
        """Count the groups that lie wholly below each value, and those that are not above it."""
        return self.tops.searchsorted(values), self.bottoms.searchsorted(values)


def _level_groups(profile: FeatureProfile) -> Floats:
    """Give each of the commonest levels a group of its own."""
    codes = np.array(profile.axis.feature.codes, dtype=np.float64)
    rows = profile.rows[1 : 1 + len(codes)]
    kept = np.sort(np.argsort(-rows, kind="stable")[: min(N_TRIAL_VALUES, np.count_nonzero(rows))])
    return np.array([codes[kept], rows[kept], codes[kept] - 0.5, codes[kept]])


def _number_groups(profile: FeatureProfile, support: Support) -> Floats:
    """Pool the profile's cells, which lie between its rank cuts, into groups of like size."""
    rows, cuts = profile.rank_rows, profile.rank_cuts
    if not rows.any():
        return np.empty((4, 0))
    bottoms, tops = np.append(-np.inf, cuts), np.append(cuts, np.inf)
    # A profile holds a cell's own value only where several applicants share it. The first and the
    # last cell have nothing but the extremes.
    middles = np.append(support.low, cuts) / 2 + np.append(cuts, support.high) / 2
    middles[[0, -1]] = support.low, support.high
    if profile.whole_numbers:
        middles = np.rint(middles).clip(np.floor(bottoms) + 1, np.floor(tops))
    values = np.where(np.isnan(profile.common_values), middles, profile.common_values)

    rows_up_to, firsts = rows.cumsum(), np.arange(len(rows))
    if len(rows) > N_TRIAL_VALUES:
        group = (2 * rows_up_to - rows) * N_TRIAL_VALUES // (2 * rows_up_to[-1] + 1)
        firsts = np.flatnonzero(np.diff(group, prepend=-1))
    lasts = np.append(firsts[1:], len(rows)) - 1
    group_rows = np.add.reduceat(rows, firsts)
    medians = rows_up_to.searchsorted(rows_up_to[lasts] - group_rows / 2).clip(firsts, lasts)
    return np.array([values[medians], group_rows, bottoms[firsts], tops[lasts]])
