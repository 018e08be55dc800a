"""The search that finds the slot of a value: its bin, its level, or the slot for missing.

A column's keys rise from minus infinity, the key of the slot for NaN, to infinity. A value belongs
to the first slot whose key is at least as large as the value.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, Ints, starts_of

# From this many values, looking them up by bucket beats a binary search.
_MANY_VALUES = 512
# Values are looked up in blocks of about this many, which stay in the processor's cache.
_BLOCK_VALUES = 16_384
_BUCKETS_A_KEY = 8
# Buckets lie within this distance of zero, and span at least its inverse, so nothing overflows.
_FARTHEST = 1e150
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
        if values.size < _MANY_VALUES or len(values) == 1:
            return self._search(self._columns[None].repeat(len(values), axis=0), values)
        slots, step = np.empty(values.shape, np.intp), _BLOCK_VALUES // values.shape[1] + 1
        for start in range(0, len(values), step):
            block = np.fmax(values[start : start + step], -np.inf, order="C")
            found, is_further = self._buckets.lowest_slots(block)
            row, column = np.divmod(np.flatnonzero(is_further), values.shape[1])
            found[row, column] = self._search(self._columns[column], block[row, column])
            slots[start : start + step] = found
        return slots

    def _search(self, queries: NDArray[np.complex128], values: Floats) -> Ints:
        """Search for the values. `queries` comes in holding each value's column."""
        np.fmax(values, -np.inf, out=queries.imag)
        return self._keys.searchsorted(queries)

    @lazy
    def _buckets(self) -> "KeyBuckets":
        return KeyBuckets(self._keys_by_column)


class KeyBuckets:
    """Each column's range cut into buckets of equal width, with the first slot of each bucket.

    A binary search is slow because the processor cannot predict its branches. Arithmetic finds a
    value's bucket with no branch, and few buckets hold more than one key.
    """

    def __init__(self, keys: Sequence[Floats]) -> None:
        # The outermost keys can be outliers, which would crowd all the others into one bucket.
        inner = [own[1:-1] if len(own) > 2 else np.zeros(1) for own in keys]
        ends = [(own[len(own) // 16], own[-1 - len(own) // 16]) for own in inner]
        self._low, self._high = np.clip(ends, -_FARTHEST, _FARTHEST).T.copy()
        counts = np.array([_BUCKETS_A_KEY * len(own) for own in keys])
        self._scale = (counts - 1) / np.maximum(self._high - self._low, 1 / _FARTHEST)
        self._first_bucket = starts_of(counts)[:-1]
        self._keys = np.concatenate(keys)
        column = np.arange(len(keys)).repeat([len(own) for own in keys])
        self._first_slot = self._of(self._keys, column).searchsorted(np.arange(counts.sum()))

    def lowest_slots(self, values: Floats) -> tuple[Ints, Bools]:
        """Find the lowest slot that each value can have, and whether its own slot is further on."""
        slots = self._first_slot.take(self._of(values, slice(None)))
        slots += self._keys.take(slots) < values
        return slots, self._keys.take(slots) < values

    def _of(self, values: Floats, column: Ints | slice) -> Ints:
        """Number the values' buckets. A larger value never has an earlier bucket."""
        low = self._low[column]
        distance = np.minimum(np.maximum(values, low), self._high[column]) - low
        buckets: Ints = (distance * self._scale[column]).astype(np.intp)
        return buckets + self._first_bucket[column]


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
