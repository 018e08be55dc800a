"""Find the slot of every value in a table of rows with one binary search."""

from collections.abc import Sequence

import numpy as np

from triad_server.model.arrays import Floats, Ints, starts_of

# With this many rows, a short search for each column beats one long search for them all.
_MANY_ROWS = 256
# With few keys and this many values for each, comparing with every key beats a binary search.
_FEW_KEYS, _MANY_VALUES_A_KEY = 64, 1024


class Grid:
    """Slots for several columns, numbered end to end.

    A column's keys rise from minus infinity, the slot of NaN, to infinity. A value belongs to the
    first key that is at least as large. NumPy orders complex numbers by their real part first, so
    column + value * i finds both at once, and a lone applicant pays for one call, not one a column.
    """

    def __init__(self, keys: Sequence[Floats]) -> None:
        sizes = [len(column) for column in keys]
        self.starts = starts_of(sizes)[:-1]
        self._keys_by_column = keys
        self._columns = np.arange(len(keys), dtype=np.float64)
        self._keys = np.repeat(self._columns, sizes).astype(np.complex128)
        self._keys.imag = np.concatenate(keys)

    def locate(self, values: Floats) -> Ints:
        if len(values) >= _MANY_ROWS:
            slots = np.array(list(map(slots_of, self._keys_by_column, values.T)))
            by_row: Ints = np.add(slots.T, self.starts, order="C")
            return by_row
        queries = np.empty(values.shape, dtype=np.complex128)
        queries.real = self._columns
        np.fmax(values, -np.inf, out=queries.imag)
        return self._keys.searchsorted(queries)


def slots_of(keys: Floats, values: Floats) -> Ints:
    """The same search, for one column."""
    if len(keys) > _FEW_KEYS or values.size < _MANY_VALUES_A_KEY * len(keys):
        return keys.searchsorted(np.fmax(values, -np.inf))
    values, below = np.ascontiguousarray(values), np.zeros(values.shape, dtype=np.uint8)
    for key in keys:
        below += (values > key).view(np.uint8)
    return below.astype(np.intp)


def points_of(keys: Floats) -> Floats:
    """An encoded value that lies in each slot."""
    return np.concatenate(([np.nan], keys[1:]))
