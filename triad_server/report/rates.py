"""Weighted counts, rates with their intervals, and the rules for counts too small to show.

Weights are sampling weights: a row of weight 10 stands for ten applicants, but is still one
observation. So multiplying every weight by one number changes no figure and no interval.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.stats import norm

from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.monitoring.tally import Tally

CONFIDENCE = 0.95
# A figure about fewer applicants would come close to being about one of them.
FEWEST_SHOWN = 10


@dataclass(frozen=True, eq=False)
class WeightedCount:
    """One count, or an array of counts. Each has its rows, their weight and their squared weights.

    Shares are of `weight`, standard errors need `squares`, and the limits for privacy are on
    `rows`. The three are the last axis of `sums`.
    """

    sums: Floats

    @classmethod
    def zeros(cls, *shape: int) -> "WeightedCount":
        return cls(np.zeros((*shape, 3)))

    def add(self, weights: Floats, *at: Ints | Bools) -> None:
        """Count rows that have these weights. `at` gives each row's position on each axis."""
        powers = np.column_stack((np.ones(len(weights)), weights, weights**2))
        if at:
            np.add.at(self.sums, tuple(each.astype(np.intp) for each in at), powers)
        else:
            self.sums[:] += powers.sum(axis=0)

    def __getitem__(self, index: Any) -> "WeightedCount":
        return WeightedCount(self.sums[index])

    def total(self, axis: int = 0) -> "WeightedCount":
        return WeightedCount(self.sums.sum(axis=axis))

    def share_of(self, whole: "WeightedCount | Tally") -> Any:
        return self.weight / (whole.weight or 1)

    @property
    def rows(self) -> Any:
        rows = self.sums[..., 0]
        return rows.astype(np.intp) if rows.ndim else int(rows)

    @property
    def weight(self) -> Any:
        return self.sums.take(1, axis=-1)

    @property
    def squares(self) -> Any:
        return self.sums.take(2, axis=-1)


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


def z_score(confidence: float = CONFIDENCE) -> float:
    """Return the number of standard errors on each side of a normal interval."""
    return float(norm.ppf((1 + confidence) / 2))


def rate_and_sample_size(no_yes: WeightedCount, unseen_weight: float = 0) -> tuple[float, float]:
    """Return the weighted share of "yes" in a pair of counts, and its effective sample size.

    That many unweighted rows would give the rate the variance that it has, by Taylor
    linearisation. Where one of the two counts is empty, its rows are taken to weigh as much as the
    other's, or `unseen_weight` if that is more.
    """
    whole = no_yes.total()
    rate = float(no_yes[1].share_of(whole))
    of_no, of_yes = (
        count.squares / count.weight
        if count.rows
        else max(unseen_weight, whole.squares / whole.weight)
        for count in (no_yes[0], no_yes[1])
    )
    return rate, float(whole.weight / (rate * of_no + (1 - rate) * of_yes))


def rate_of(
    no_yes: WeightedCount, confidence: float = CONFIDENCE, unseen_weight: float = 0
) -> Estimate | None:
    """Estimate the share of "yes", with Wilson's interval. Return None for too few rows."""
    if no_yes.total().rows < FEWEST_SHOWN:
        return None
    rate, size = rate_and_sample_size(no_yes, unseen_weight)
    pull = z_score(confidence) ** 2 / size
    reach = math.sqrt(pull * rate * (1 - rate) + pull**2 / 4)
    low, high = ((rate + pull / 2 + way * reach) / (1 + pull) for way in (-1, 1))
    return Estimate(rate, low if rate > 0 else 0.0, high if rate < 1 else 1.0)


def too_few(counts: Ints, least: int = FEWEST_SHOWN) -> Bools:
    """Mark the parts of a published total that must be hidden.

    They are the small parts, and then the next smallest, until subtracting the shown parts from
    the total no longer leaves a small count.
    """
    hidden = counts < least
    for at in np.argsort(counts, kind="stable"):
        hidden[at] |= 0 < counts[hidden].sum() < least
    return hidden


def shown(count: int) -> int | None:
    """Return a count, or None if it is too small to show. Zero identifies nobody, and is shown."""
    return None if 0 < count < FEWEST_SHOWN else count
