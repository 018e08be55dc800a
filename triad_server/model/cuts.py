"""Cuts between a feature's training values, placed so that none is an applicant's own value."""

import numpy as np

from triad_server.model.arrays import Floats, Ints

SLOT_QUANTILES = np.array([0.5, 2, *range(5, 100, 5), 98, 99.5]) / 100
_FEWEST_IN_A_LINES_BIN = 5


def cuts_at(ordered: Floats, shares: Floats) -> Floats:
    """Place a cut just above each of these quantiles of some sorted values.

    A value so common that it is two of the quantiles gets a cut below it too.
    """
    if not len(ordered):
        return np.empty(0)
    quantiles, counts = np.unique(
        ordered[((len(ordered) - 1) * shares).astype(int)], return_counts=True
    )
    return np.union1d(cuts_above(ordered, quantiles), cuts_below(ordered, quantiles[counts > 1]))


def line_cuts(ordered: Floats) -> Floats:
    """Place quantile cuts for a linear term, leaving a few rows in every bin.

    In a linear term, a bin's mean contribution gives away the bin's mean value. With one row in the
    bin, that would be an applicant's own value.
    """
    cuts, kept, start = cuts_at(ordered, SLOT_QUANTILES), [], 0
    for cut, end in zip(cuts, ordered.searchsorted(cuts, "right"), strict=True):
        if min(end - start, len(ordered) - end) >= _FEWEST_IN_A_LINES_BIN:
            kept.append(cut)
            start = end
    return np.array(kept, dtype=np.float64)


def cuts_above(ordered: Floats, values: Floats) -> Floats:
    """Place a cut between each of these training values and the next larger one, if any."""
    return _cuts_before(ordered, ordered.searchsorted(values, "right"))


def cuts_below(ordered: Floats, values: Floats) -> Floats:
    return _cuts_before(ordered, ordered.searchsorted(values, "left"))


def _cuts_before(ordered: Floats, indices: Ints) -> Floats:
    indices = np.unique(indices[(indices > 0) & (indices < len(ordered))])
    pairs = zip(ordered[indices - 1].tolist(), ordered[indices].tolist(), strict=True)
    return np.array([_roundest_between(low, high) for low, high in pairs], dtype=np.float64)


def _roundest_between(low: float, high: float) -> float:
    """Pick a round number between two values. Their midpoint and either would reveal the other."""
    middle = low / 2 + high / 2
    for digits in range(17):
        if low < (rounded := float(f"{middle:.{digits}e}")) < high:
            return rounded
    return low  # The two are neighbouring floats.
