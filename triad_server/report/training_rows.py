"""Whether a file is the bundle's training data, on which any model looks better than it is.

The bundle's fingerprint is no use here: it needs all rows in memory, and the fit's weights.
The ends of each range and the profile's counts can be checked chunk by chunk, and need neither.
"""

from typing import Literal

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Floats

TrainingRows = Literal["same", "included", "no sign"]
# Any file may reach the end of a range that is a cap, such as 0 or 100. So a longer file includes
# the training rows only if this many ends are each reached by exactly one row.
_LONE_ENDS = 4
# Two readers of one file can differ in a number's last bit, and put it in the next slot.
_STRAY_SHARE = 0.002


class TrainingRowsCheck:
    def __init__(self, model: PreparedModel) -> None:
        self._model, self._rows = model, 0
        ends = [(support.low, support.high) for support in model.reference.support]
        self._ends = _as_float32(np.array(ends).T)
        self._rows_at_ends = np.zeros(self._ends.shape, dtype=np.intp)
        # By feature and slot: training's rows less this file's, if the bundle has a profile.
        self._unmatched = [(f, f.profile.rows.copy()) for f in model.facts if f.profile]

    def add(self, rows: Floats) -> None:
        self._rows += len(rows)
        self._rows_at_ends += (_as_float32(rows) == self._ends[:, None]).sum(axis=1)
        if self._rows <= self._model.provenance.training_rows:
            for values, (facts, unmatched) in zip(rows.T, self._unmatched, strict=False):
                assert facts.profile
                np.subtract.at(unmatched, facts.profile.slots_of(values, facts.specials), 1)

    def verdict(self) -> TrainingRows:
        """Say whether the file is the training data, or a longer file that includes all of it."""
        at_ends = self._rows_at_ends[np.isfinite(self._ends)]
        training_rows = self._model.provenance.training_rows
        if self._rows < training_rows or not at_ends.all():
            return "no sign"
        if self._rows > training_rows:
            return "included" if (at_ends == 1).sum() >= _LONE_ENDS else "no sign"
        strays = max((np.abs(unmatched).sum() for _, unmatched in self._unmatched), default=0)
        return "same" if strays <= _STRAY_SHARE * training_rows else "no sign"


def _as_float32(values: Floats) -> Floats:
    """Round to float32, which hides a difference in a float64's last bit."""
    with np.errstate(over="ignore"):
        return values.astype(np.float32).astype(np.float64)
