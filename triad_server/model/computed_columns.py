"""Columns that are computed from other columns: by a formula, or by looking up a combination."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from triad_server.errors import ModelError
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints
from triad_server.model.curves import Curve
from triad_server.model.expressions import Expression

if TYPE_CHECKING:
    from triad_server.model.columns import Column


@dataclass(frozen=True, eq=False)
class Lookup:
    """A value for each row of `combinations`, and `default` for any other combination of inputs.

    A combination may hold NaN, which matches a missing input.
    """

    combinations: Floats
    values: Floats
    default: float

    def __post_init__(self) -> None:
        fitting = self.combinations.ndim == 2 and len(self.combinations) == len(self.values) > 0
        if not fitting or len(self._index[0]) < len(self.values):
            raise ModelError("a lookup needs exactly one value for each of its combinations")

    def evaluate(self, inputs: Floats) -> Floats:
        (keys, order), wanted = self._index, _keys_of(inputs)
        found = keys.searchsorted(wanted).clip(max=len(keys) - 1)
        return np.where(keys[found] == wanted, self.values[order[found]], self.default)

    @lazy
    def _index(self) -> tuple[NDArray[np.void], Ints]:
        return np.unique(_keys_of(self.combinations), return_index=True)


@dataclass(frozen=True, eq=False)
class ComputedColumn:
    """An input of the predictor that is a function of some ordinary columns.

    It may be the logarithm of one feature, or a statistic of several features' combined levels.
    Its contribution is shared equally among the features of its `inputs`.
    """

    inputs: tuple["Column", ...]
    function: Expression | Lookup | Curve

    def __post_init__(self) -> None:
        if isinstance(self.function, Lookup):
            read = list(range(self.function.combinations.shape[1]))
        else:
            read = [0] if isinstance(self.function, Curve) else self.function.inputs
        if not self.inputs or read != list(range(len(self.inputs))):
            raise ModelError("a computed column's function must read each of its inputs")

    @property
    def features(self) -> list[int]:
        return sorted({column.feature for column in self.inputs})

    @property
    def signature(self) -> object:
        """Return a key that is equal for two columns only if they are made in the same way."""
        return self.function, *(column.signature for column in self.inputs)

    def behind(self, inputs: Sequence["Column"]) -> "ComputedColumn":
        return replace(self, inputs=tuple(column.behind(inputs) for column in self.inputs))

    def read(self, rows: Floats) -> Floats:
        """Compute the column for some encoded rows."""
        inputs = np.column_stack([column.of(rows[:, column.feature]) for column in self.inputs])
        values = self.function.evaluate(inputs)
        if not isinstance(self.function, Expression):
            return values
        # The logarithm of 0 must not pass for a blank, which adds nothing to a linear model. As
        # infinity it makes the score infinite, and the guard refuses the row.
        return np.where(np.isnan(values) & ~np.isnan(inputs).any(axis=1), np.inf, values)


def _keys_of(inputs: Floats) -> NDArray[np.void]:
    """Turn each row into one sortable key. Every NaN gets the same bits, and so do 0 and -0."""
    canonical = np.ascontiguousarray(np.fmax(inputs, -np.inf) + 0.0)
    return canonical.view(f"V{canonical.itemsize * inputs.shape[1]}")[:, 0]
