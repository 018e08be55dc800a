"""The channels of every value that a feature can have, worked out once, for a lone row to look up.

Decomposing takes some thirty NumPy calls, however few the rows. The table holds what those same
calls give, so the numbers are the same to the last bit, and the guard checks them as ever.
"""

from collections.abc import Callable, Sequence

import numpy as np

from triad_server.method.attribution import Attribution
from triad_server.method.channels import Decomposition
from triad_server.method.exact import ExactAttribution
from triad_server.model.arrays import Floats
from triad_server.model.grid import Grid, points_of
from triad_server.model.states import InputStates, Runs

# A larger table would slow a model's loading. A model that wide gains little from one.
_MOST_CELLS = 100_000

Decompose = Callable[[Floats], Decomposition]


class ChannelTable:
    """`keys` cut each feature's values into slots within which its channels do not change."""

    def __init__(self, keys: Sequence[Floats], decompose: Decompose) -> None:
        self._grid, longest = Grid(keys), max(map(len, keys))
        # A row for each slot. The features that have fewer slots repeat theirs.
        rows = np.column_stack([np.resize(points_of(each), longest) for each in keys])
        parts, firsts = decompose(rows), np.unique(self._grid.locate(rows), return_index=True)[1]
        states = parts.states
        numbers = (*parts.channels, parts.weight, parts.term_contribution, states.trust)
        self._numbers = np.array([each.take(firsts) for each in numbers])
        self._run = states.run.take(firsts)
        self._missing, self._oov = states.missing.take(firsts), states.oov.take(firsts)

    def look_up(self, rows: Floats) -> Decomposition | None:
        """None if a value is outside the training range, where support fades with the distance."""
        slots = self._grid.locate(rows)
        if np.count_nonzero(oov := self._oov.take(slots)):
            return None
        numbers = self._numbers.take(slots, 1)
        states = InputStates(self._run.take(slots), self._missing.take(slots), oov, numbers[5])
        weight = numbers[3]
        return Decomposition(numbers[:3], weight, states, numbers[4], weight)


def table_of(
    attribution: Attribution, runs: Sequence[Runs], decompose: Decompose
) -> ChannelTable | None:
    """None unless each feature has one term of its own, and that is a step function."""
    if not (isinstance(attribution, ExactAttribution) and attribution.membership.one_to_one):
        return None
    if any(term.slope is not None for term in attribution.terms):
        return None
    pairs = zip(attribution.terms, runs, strict=True)
    keys = [np.union1d(term.axes[0].keys, own.keys) for term, own in pairs]
    return ChannelTable(keys, decompose) if len(keys) * max(map(len, keys)) <= _MOST_CELLS else None
