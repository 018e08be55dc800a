"""The values that a derived feature can have when its inputs move in steps, as dates do."""

from collections.abc import Mapping

import numpy as np

from triad_server.frameworks.training import spread_sample
from triad_server.model.arrays import Floats
from triad_server.model.expressions import Expression

# Months differ in length, so one training row reaches only some differences of two months.
_MOST_BASES, _MOST_POINTS = 96, 1_000_000


class Sweeps:
    """The results of giving some training `rows` every one of the `steps` of each input in turn."""

    def __init__(self, expression: Expression, rows: Floats, steps: Mapping[int, Floats]) -> None:
        fields = np.concatenate([np.full(len(own), at) for at, own in steps.items()])
        self._fields, self._steps = fields, np.concatenate(list(steps.values()))
        self._bases = spread_sample(rows, min(_MOST_BASES, 1 + _MOST_POINTS // len(fields)))
        points = np.arange(len(self._bases) * len(fields)).reshape(len(self._bases), -1)
        values = np.concatenate([expression.evaluate(self._rows_at(own)) for own in points])
        values, self._points = np.unique(values, return_index=True)
        values = values[~np.isnan(values)]
        self._borders = values[:-1] / 2 + values[1:] / 2

    def rows_nearest(self, targets: Floats) -> Floats:
        """Make, for each target, the row whose derived value is the nearest."""
        return self._rows_at(self._points[self._borders.searchsorted(targets)])

    def _rows_at(self, points: np.typing.NDArray[np.intp]) -> Floats:
        base, step = np.divmod(points, len(self._steps))
        rows: Floats = self._bases[base]
        rows[np.arange(len(rows)), self._fields[step]] = self._steps[step]
        return rows
