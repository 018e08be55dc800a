"""Statistics of one applicant's values that skip the blanks, as pandas does along a row.

Each takes an array of operand by row, and does pandas' arithmetic in pandas' order, since a tree
may split on the last bit. Bundles store these names, so none may ever change its meaning.
"""

from collections.abc import Callable
from functools import reduce

import numpy as np

from triad_server.model.arrays import Floats


def _count(values: Floats) -> Floats:
    return np.asarray((~np.isnan(values)).sum(axis=0), np.float64)


def _sum(values: Floats) -> Floats:
    # NumPy's own sum would add one row in another order than many.
    return np.asarray(reduce(np.add, np.where(np.isnan(values), 0.0, values)))


def _mean(values: Floats) -> Floats:
    return _sum(values) / _count(values)


def _variance(values: Floats) -> Floats:
    count = _count(values)
    return _sum((_mean(values) - values) ** 2) / np.where(count > 1, count - 1, np.nan)


def _median(values: Floats) -> Floats:
    # Blanks sort last, so a row that has no value finds only blanks.
    ordered, count = np.sort(values, axis=0), _count(values).astype(np.intp)
    lower, upper = np.take_along_axis(ordered, np.stack(((count - 1) // 2, count // 2)), axis=0)
    return np.asarray((lower + upper) / 2)


ROW_STATISTICS: dict[str, Callable[[Floats], Floats]] = {
    "sum": _sum,
    "product": lambda values: reduce(np.multiply, np.where(np.isnan(values), 1.0, values)),
    "mean": _mean,
    "smallest": np.fmin.reduce,
    "largest": np.fmax.reduce,
    "median": _median,
    "count": _count,
    "var": _variance,
    "std": lambda values: np.sqrt(_variance(values)),
}
