"""Many lookups evaluated at once, since a model of combinations may have hundreds."""

import math
from collections.abc import Sequence

import numpy as np

from triad_server.model.arrays import Floats, starts_of
from triad_server.model.computed_columns import Lookup
from triad_server.model.grid import Grid

_MOST_KEYS = 2**62


class LookupReader:
    """An evaluator of lookups in a fixed number of NumPy calls.

    Each input's value has a slot, and a combination's key is the number whose digits are those
    slots. Each lookup has a range of keys to itself, so one search serves them all.
    """

    def __init__(self, lookups: Sequence[Lookup]) -> None:
        grids = list(map(_slot_keys, lookups))
        self._grid = Grid([keys for grid in grids for keys in grid])
        self._first_inputs = starts_of([len(grid) for grid in grids])[:-1]
        strides = [[math.prod(map(len, grid[:at])) for at in range(len(grid))] for grid in grids]
        self._strides = np.concatenate(strides)
        self._first_keys = starts_of([math.prod(map(len, grid)) for grid in grids])[:-1]
        keys = [
            first + (Grid(grid).locate(each.combinations) - Grid(grid).starts) @ np.array(own)
            for each, grid, own, first in zip(
                lookups, grids, strides, self._first_keys, strict=True
            )
        ]
        order = np.argsort(held := np.concatenate(keys))
        self._keys = np.append(held[order], _MOST_KEYS)
        self._values = np.append(np.concatenate([each.values for each in lookups])[order], np.nan)
        self._defaults = np.array([each.default for each in lookups])

    @staticmethod
    def fits(lookup: Lookup, n_lookups: int) -> bool:
        """Tell whether a lookup's keys fit its share of a 64-bit integer."""
        return math.prod(map(len, _slot_keys(lookup))) < _MOST_KEYS // n_lookups

    def evaluate(self, inputs: Floats) -> Floats:
        """Compute row by lookup. `inputs` has the inputs of all the lookups, side by side."""
        digits = (self._grid.locate(inputs) - self._grid.starts) * self._strides
        keys = np.add.reduceat(digits, self._first_inputs, axis=1) + self._first_keys
        found = self._keys.searchsorted(keys)
        return np.where(self._keys[found] == keys, self._values[found], self._defaults)


def _slot_keys(lookup: Lookup) -> list[Floats]:
    """Give each value of each input a slot of its own, with other slots for the values between."""
    distinct = (np.unique(np.fmax(values, -np.inf)) for values in lookup.combinations.T)
    return [np.unique([-np.inf, *own, *np.nextafter(own, -np.inf), np.inf]) for own in distinct]
