"""Signs that a model was trained behind an imputer of which TRIAD was not told."""

import numpy as np

from triad_server.model.arrays import Floats
from triad_server.model.schema import Feature

# Up to this share of blanks may lie, by chance, outside the rows that trained the model.
_STRAY_MISSING = 0.01
# A fill stands out only among many different values, where it is far commoner than any other.
_FEWEST_VALUES, _LEAST_ROWS, _TIMES_THE_NEXT = 20, 10, 3
# A fill lies this near to the median, as a share of the rows, or to the mean, in deviations.
_NEAR = 0.05


def has_blanks_that_were_filled(feature: Feature, missing_share: float) -> bool:
    """Tell whether a feature that training never saw missing has too many blanks for chance."""
    return feature.fill is None and missing_share > _STRAY_MISSING


def has_a_fill(numbers: Floats) -> bool:
    """Tell whether many rows share one value at the others' median or mean, as after an imputer.

    Zero, the least value and the greatest are common for honest reasons, so they do not count.
    """
    values, rows = np.unique(numbers, return_counts=True)
    if len(values) < _FEWEST_VALUES:
        return False
    rows[[0, -1]] = rows[values == 0] = 0
    second, first = np.argsort(rows)[-2:]
    if rows[first] < max(
        _LEAST_ROWS, _STRAY_MISSING * len(numbers), _TIMES_THE_NEXT * rows[second]
    ):
        return False
    fill = values[first]
    others = numbers[numbers != fill]
    at_median = abs(np.mean(others < fill) - 0.5) <= _NEAR
    return bool(at_median or abs(fill - others.mean()) <= _NEAR * others.std())


def how_to_declare(feature: str) -> str:
    return f"--impute '{feature}=VALUE', or impute={{...}} in Python"
