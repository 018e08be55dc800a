"""The search that finds the slot of a value: its bin, its level, or the slot for missing.

A column's keys rise from minus infinity, the key of the slot for NaN, to infinity. A value belongs
to the first slot whose key is at least as large as the value.
"""

from collections.abc import Sequence

import numpy as np

from triad_server.model.arrays import Floats, Ints, starts_of

# From this many rows, a short search for each column beats one long search for all the columns.
_MANY_ROWS = 256
# With few keys and this many values for each, comparing with every key beats a binary search.
_FEW_KEYS, _MANY_VALUES_A_KEY = 64, 1024


class Grid:
    """The slots of several columns, numbered end to end. `starts` has each column's first slot.

    NumPy orders complex numbers by their real part first. So a search for column + value * i finds
    both at once, and a few rows pay for one NumPy call, not for one call per column.
    """

    def __init__(self, keys: Sequence[Floats]) -> None:
        sizes = [len(column) for column in keys]
        self._keys_by_column, self.starts = keys, starts_of(sizes)[:-1]
        self._columns = np.arange(len(keys), dtype=np.complex128)
        self._keys = self._columns.repeat(sizes)
        self._keys.imag = np.concatenate(keys)

    def locate(self, values: Floats) -> Ints:
        """Find the slot of each value in a table of row by column."""
        if len(values) >= _MANY_ROWS:
            slots = np.array(list(map(slots_of, self._keys_by_column, values.T)))
            by_row: Ints = np.add(slots.T, self.starts, order="C")
            return by_row
        queries = self._columns[None].repeat(len(values), axis=0)
        np.fmax(values, -np.inf, out=queries.imag)
        return self._keys.searchsorted(queries)


def slots_of(keys: Floats, values: Floats) -> Ints:
    """Find the slots of some values of one column."""
    values = np.fmax(values, -np.inf)
    if values.size < _MANY_VALUES_A_KEY * len(keys) or len(keys) > _FEW_KEYS:
        return keys.searchsorted(values)
    keys_below = np.zeros(values.shape, dtype=np.uint8)
    for key in keys:
        keys_below += (values > key).view(np.uint8)
    return keys_below.astype(np.intp)


def points_of(keys: Floats) -> Floats:
    """Pick an encoded value that lies in each slot."""
    return np.concatenate(([np.nan], keys[1:]))
