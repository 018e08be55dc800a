"""One aggregate description of the training rows, the same in both modes. It holds no record."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.model.arrays import Floats, Ints
from triad_server.model.grid import slots_of
from triad_server.model.link import Link
from triad_server.model.terms import Axis


@dataclass(frozen=True, eq=False)
class FeatureProfile:
    """One feature, slot by slot: missing, the bins or levels, unknown, then each special value.

    For a slot's training rows, `contribution` is the feature's mean contribution, `rest` the mean
    of the rest of the score, and `rest_error` the standard error of that. `observed_rest` is the
    mean of the rest over all rows that have a value.

    `rank_cuts` divide a numeric feature's ordinary values more finely, most of all in the tails,
    and `rank_rows` counts the rows between them.
    """

    axis: Axis
    rows: Ints
    contribution: Floats
    rest: Floats
    rest_error: Floats
    observed_rest: float
    rank_cuts: Floats
    rank_rows: Ints

    def slots_of(self, values: Floats, specials: Sequence[float]) -> Ints:
        return profile_slots(self.axis, values, specials)


@dataclass(frozen=True, eq=False)
class ScoreBands:
    """The training rows in bands of rising raw score. Equal scores share a band.

    The last three arrays are band by term: each term's mean, its mean where it is observed, and
    the weight of the rows where it is.
    """

    lowest: Floats
    highest: Floats
    rows: Ints
    weight: Floats
    overall: Floats
    where_observed: Floats
    observed_weight: Floats

    def score_unit(self, link: Link) -> float:
        return link.score_unit((self.lowest + self.highest) / 2, self.weight)


@dataclass(frozen=True, eq=False)
class Profile:
    features: Sequence[FeatureProfile]
    bands: ScoreBands

    @property
    def n_rows(self) -> int:
        return int(self.bands.rows.sum())


def profile_slots(axis: Axis, values: Floats, specials: Sequence[float]) -> Ints:
    slots = slots_of(axis.keys, values)
    for slot, special in enumerate(specials, start=axis.size):
        slots[values == special] = slot
    return np.asarray(slots)
