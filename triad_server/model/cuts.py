"""Cuts between a feature's training values, placed so that none is an applicant's own value."""

import numpy as np

from triad_server.model.arrays import Floats

SLOT_QUANTILES = np.array([0.5, 2, *range(5, 100, 5), 98, 99.5]) / 100
_FEWEST_IN_A_LINES_BIN = 5


def cuts_at(ordered: Floats, shares: Floats) -> Floats:
    """A cut just above each of these quantiles of some sorted values.

    A value that many rows share, enough to be two of the quantiles, gets a cut below it too.
    """
    if not len(ordered):
        return np.empty(0)
    quantiles, counts = np.unique(
        ordered[((len(ordered) - 1) * shares).astype(int)], return_counts=True
    )
    return np.union1d(cuts_above(ordered, quantiles), cuts_below(ordered, quantiles[counts > 1]))


def line_cuts(ordered: Floats) -> Floats:
    """Quantile cuts that leave a few rows in every bin.

    On a line, a bin's mean contribution gives away its mean value, which must be no one person's.
    """
    cuts, kept, start = cuts_at(ordered, SLOT_QUANTILES), [], 0
    for cut, end in zip(cuts, ordered.searchsorted(cuts, "right"), strict=True):
        if min(end - start, len(ordered) - end) >= _FEWEST_IN_A_LINES_BIN:
            kept.append(cut)
            start = end
    return np.array(kept, dtype=np.float64)


def cuts_above(ordered: Floats, values: Floats) -> Floats:
    """A cut between each of these training values and the next larger one, if there is one."""
    return _cuts_before(ordered, ordered.searchsorted(values, "right"))


def cuts_below(ordered: Floats, values: Floats) -> Floats:
    return _cuts_before(ordered, ordered.searchsorted(values, "left"))


def _cuts_before(ordered: Floats, places: np.typing.NDArray[np.intp]) -> Floats:
    places = np.unique(places[(places > 0) & (places < len(ordered))])
    pairs = zip(ordered[places - 1].tolist(), ordered[places].tolist(), strict=True)
    return np.array([_roundest_between(low, high) for low, high in pairs], dtype=np.float64)


def _roundest_between(low: float, high: float) -> float:
    """An exact midpoint would give away one value to someone who knows the other."""
    middle = low / 2 + high / 2
    for digits in range(17):
        if low < (rounded := float(f"{middle:.{digits}e}")) < high:
            return rounded
    return low  # The two are neighbouring floats.
