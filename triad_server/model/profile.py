"""One aggregate description of the training rows, the same in both modes. It holds no record."""

from collections.abc import Sequence
from dataclasses import dataclass

from triad_server.model.arrays import Floats, Ints
from triad_server.model.grid import slots_of
from triad_server.model.link import Link
from triad_server.model.terms import Axis


@dataclass(frozen=True, eq=False)
class FeatureProfile:
    """One feature, slot by slot: missing, the bins or levels, unknown, then each special value.

    `rows` and `weight` count a slot's training rows. `contribution` is the feature's mean
    contribution in the slot. `rest` is the mean of the rest of the score there, and `rest_error` is
    the standard error of that mean. `observed_rest` is the same mean over all rows with a value.

    `rank_cuts` divide a numeric feature's ordinary values more finely, above all in the tails, and
    `rank_rows` counts the rows between the cuts. `whole_numbers` says that every ordinary training
    value was a whole number, and is None where that was not measured. `common_values` has the
    median of the rows between each two cuts, where several rows share that value, and else NaN.
    """

    axis: Axis
    rows: Ints
    weight: Floats
    contribution: Floats
    rest: Floats
    rest_error: Floats
    observed_rest: float
    rank_cuts: Floats
    rank_rows: Ints
    whole_numbers: bool | None
    common_values: Floats

    def slots_of(self, values: Floats, specials: Sequence[float]) -> Ints:
        return profile_slots(self.axis, values, specials)


@dataclass(frozen=True, eq=False)
class ScoreBands:
    """The training rows in bands of rising raw score. Equal scores share a band.

    The last three arrays are band by term: each term's mean, its mean over the rows where
    the term is observed, and the summed weight of those rows.
    """

    lowest: Floats
    highest: Floats
    rows: Ints
    weight: Floats
    overall: Floats
    where_observed: Floats
    observed_weight: Floats

    @property
    def n_rows(self) -> int:
        return int(self.rows.sum())

    def score_unit(self, link: Link) -> float:
        return link.score_unit((self.lowest + self.highest) / 2, self.weight)


@dataclass(frozen=True, eq=False)
class Profile:
    features: Sequence[FeatureProfile]
    bands: ScoreBands


def profile_slots(axis: Axis, values: Floats, specials: Sequence[float]) -> Ints:
    slots = slots_of(axis.keys, values)
    for slot, special in enumerate(specials, start=axis.size):
        slots[values == special] = slot
    return slots
