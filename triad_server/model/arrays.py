"""The array types that pass between the parts. Every real number is a float64."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.intp]
Bools = NDArray[np.bool_]

LARGEST_FLOAT = float(np.finfo(np.float64).max)


def starts_of(counts: Ints | list[int]) -> Ints:
    """Where each of several runs starts when they are laid end to end, then their total length."""
    return np.concatenate(([0], np.cumsum(counts))).astype(np.intp)
