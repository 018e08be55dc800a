"""The array types that pass between the parts. Every real number is a float64."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

LARGEST_FLOAT = float(np.finfo(np.float64).max)


def starts_of(counts: Ints | list[int]) -> Ints:
    """Find where lists of these lengths start when laid end to end, and append the total."""
    return np.concatenate(([0], np.cumsum(counts))).astype(np.intp)


def largest_within(rising: Callable[[Floats], Floats], limits: Floats) -> Floats:
    """Find for each limit the largest finite x with `rising(x) <= limit`, or else minus infinity.

    Inverting the function by algebra could land one float away, on the wrong side of a threshold.
    So this function bisects the floats themselves, whose bits sort as integers do.
    """

    def as_floats(ranks: NDArray[np.int64]) -> Floats:
        return np.copysign(np.abs(ranks).view(np.float64), ranks)

    infinity = np.float64(np.inf).view(np.int64)
    low, high = np.full(len(limits), -infinity), np.full(len(limits), infinity)
    for _ in range(64):
        middle = (low >> 1) + (high >> 1) + (low & high & 1)
        with np.errstate(all="ignore"):
            within = rising(as_floats(middle)) <= limits
        low, high = np.where(within, middle, low), np.where(within, high, middle)
    return as_floats(low)
