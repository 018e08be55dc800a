"""Numbers such as 99999999 that stand for "unknown", and that nobody has declared."""

from collections.abc import Collection

import numpy as np

from triad_server import notices
from triad_server.engine.rare_levels import FEWEST_LEVEL_ROWS
from triad_server.model.arrays import Floats, Ints
from triad_server.model.encoding import level_text
from triad_server.model.expressions import NEARLY_INFINITE

# A bureau often has several codes side by side, such as 997, 998 and 999.
_MOST_CODES_AT_AN_END = 4
# The gap before a code is this many times the distance from the median to the last ordinary value.
_TIMES_THE_TAIL = 10


def warn_of_stray_codes(name: str, numbers: Floats, declared: Collection[float] = ()) -> None:
    """Warn of a feature's undeclared codes, which letters would call too high or too low."""
    undeclared = numbers[~np.isin(numbers, list(declared))]
    if codes := [level_text(code) for code in stray_codes(undeclared)]:
        notices.warn(
            f"'{name}' is {' or '.join(codes)} in several rows, far beyond its other values. If "
            "that is a code, such as for unknown, letters would cite it as an amount. List it "
            f"under `special` in the catalog, or, for `triad fit`, pass --missing {codes[0]}"
        )


def stray_codes(numbers: Floats) -> list[float]:
    """List the values that lie far beyond the rest, and are too common to be anyone's own."""
    values, rows = np.unique(numbers[np.abs(numbers) < NEARLY_INFINITE], return_counts=True)
    lowest = [0.0 - code for code in _highest_codes(-values[::-1], rows[::-1])]
    return sorted([*lowest, *_highest_codes(values, rows)])


def _highest_codes(values: Floats, rows: Ints) -> list[float]:
    """Find the codes at the top of the sorted distinct `values`, whose counts are `rows`."""
    for first in range(max(len(values) - _MOST_CODES_AT_AN_END, 2), len(values)):
        middle, last, beyond = map(float, values[[(first - 1) // 2, first - 1, first]])
        if beyond - last > _TIMES_THE_TAIL * (last - middle):
            return [float(code) for code in values[first:][rows[first:] >= FEWEST_LEVEL_ROWS]]
    return []
