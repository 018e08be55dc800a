"""The search that finds the slot of a value: its bin, its level, or the slot for missing.

A column's keys rise from minus infinity, the key of the slot for NaN, to infinity. A value belongs
to the first slot whose key is at least as large as the value.
"""

from collections.abc import Sequence

import numpy as np

from triad_server.model.arrays import Floats, Ints, starts_of

# With few keys and this many values for each, comparing with every key beats a binary search.
_FEW_KEYS, _MANY_VALUES_A_KEY = 64, 1024


class Grid:
    """The slots of several columns, numbered end to end. `starts` has each column's first slot."""

    def __init__(self, keys: Sequence[Floats]) -> None:
        self._keys = keys
        self.starts = starts_of([len(column) for column in keys])[:-1]

    def locate(self, values: Floats) -> Ints:
        """Find the slot of each value in a table of row by column."""
        slots = np.array(list(map(_search, self._keys, np.fmax(values.T, -np.inf, order="C"))))
        by_row: Ints = np.add(slots.T, self.starts, order="C")
        return by_row


def slots_of(keys: Floats, values: Floats) -> Ints:
    """Find the slots of some values of one column."""
    return _search(keys, np.fmax(values, -np.inf))


def points_of(keys: Floats) -> Floats:
    """Pick an encoded value that lies in each slot."""
    return np.concatenate(([np.nan], keys[1:]))


def _search(keys: Floats, values: Floats) -> Ints:
    """Count the keys below each value. No value may be NaN."""
    if values.size < _MANY_VALUES_A_KEY * len(keys) or len(keys) > _FEW_KEYS:
        return keys.searchsorted(values)
    below = np.zeros(values.shape, dtype=np.uint8)
    for key in keys:
        below += (values > key).view(np.uint8)
    return below.astype(np.intp)
