"""Rates with their intervals, and the rules for counts too small to show."""

from dataclasses import dataclass

import numpy as np
from scipy.stats import binomtest

from triad_server.model.arrays import Bools, Ints

CONFIDENCE = 0.95
# A figure about fewer applicants would come close to being about one of them.
FEWEST_SHOWN = 10


@dataclass(frozen=True)
class Estimate:
    """A value and its 95% interval."""

    value: float
    low: float
    high: float


def rate_of(count: int, rows: int, confidence: float = CONFIDENCE) -> Estimate | None:
    """With Wilson's interval. None for too few rows."""
    if rows < FEWEST_SHOWN:
        return None
    low, high = binomtest(int(count), int(rows)).proportion_ci(confidence, method="wilson")
    return Estimate(float(count / rows), float(low), float(high))


def too_few(counts: Ints, least: int = FEWEST_SHOWN) -> Bools:
    """Which parts of a published total must be hidden.

    They are the small ones, and then the next smallest, until the total less the parts that are
    shown is no longer small.
    """
    hidden = counts < least
    for at in np.argsort(counts, kind="stable"):
        hidden[at] |= 0 < counts[hidden].sum() < least
    return hidden


def shown(count: int) -> int | None:
    """None for a count that is too small to show. A count of nobody tells of nobody."""
    return None if 0 < count < FEWEST_SHOWN else count
