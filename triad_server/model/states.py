"""What each input is, apart from what the model makes of it: observed, missing, special or new."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.grid import Grid, points_of
from triad_server.model.schema import Feature, Schema

# A feature's special values, encoded, each with whether it means missing.
Specials = Mapping[float, bool]


@dataclass(frozen=True)
class Support:
    """What training saw of one feature. Special values count toward neither range nor spread."""

    low: float
    high: float
    spread: float
    missing_seen: bool
    values_seen: tuple[float, ...]
    clean_value: float | None = None

    @classmethod
    def of(cls, feature: Feature, values: Floats, specials: Specials) -> "Support":
        absent = np.isnan(values)
        listed = np.array([*feature.codes, *specials], dtype=np.float64)
        seen = tuple(np.unique(listed[np.isin(listed, values)]).tolist())
        ordinary = values[~absent & ~np.isin(values, listed)]
        if feature.categorical or not len(ordinary):
            return cls(np.inf, -np.inf, 1.0, bool(absent.any()), seen)
        low, lower_quartile, upper_quartile, high = np.percentile(ordinary, [0, 25, 75, 100])
        spread = upper_quartile - lower_quartile or high - low or 1
        return cls(float(low), float(high), float(spread), bool(absent.any()), seen)


@dataclass(frozen=True, eq=False)
class InputStates:
    """A row per applicant and a column per feature.

    `state` numbers, end to end over features: observed, missing, then each special value.
    `trust` multiplies the support weight: 0 for what training never saw, less than 1 under decay.
    `clean` marks a value that is never a reason.
    """

    state: Ints
    missing: Bools
    oov: Bools
    trust: Floats
    clean: Bools


class StateReader:
    """Cuts each feature's values into runs that behave alike, so that reading is a table lookup."""

    def __init__(
        self, schema: Schema, support: Sequence[Support], specials: Sequence[Specials], decay: float
    ) -> None:
        runs = [_runs(*each) for each in zip(schema.features, support, specials, strict=True)]
        keys, state, missing, oov, trust = zip(*runs, strict=True)
        first_states = starts_of([2 + len(values) for values in specials])[:-1]
        self._grid = Grid(keys)
        self._state = np.concatenate(
            [s + first for s, first in zip(state, first_states, strict=True)]
        )
        self._missing, self._oov, self._trust = map(np.concatenate, (missing, oov, trust))
        self._low, self._high, self._spread = np.array(
            [(s.low, s.high, s.spread) for s in support]
        ).T
        self._clean = np.array([each.clean_value for each in support], dtype=np.float64)
        self._decay = decay

    def read(self, rows: Floats) -> InputStates:
        runs = self._grid.locate(rows)
        oov, trust = self._oov[runs], self._trust[runs]
        if self._decay and oov.any():
            outside = np.nonzero(oov & (trust > 0))
            values, feature = rows[outside], outside[1]
            with np.errstate(over="ignore"):
                distance = np.maximum(self._low[feature] - values, values - self._high[feature])
                trust[outside] = np.exp(-self._decay * distance / self._spread[feature])
        return InputStates(self._state[runs], self._missing[runs], oov, trust, rows == self._clean)


def _runs(
    feature: Feature, support: Support, specials: Specials
) -> tuple[Floats, Ints, Bools, Bools, Floats]:
    marks = np.array([support.low, support.high, *feature.codes, *specials], dtype=np.float64)
    marks = marks[np.isfinite(marks)]
    keys = np.unique(np.concatenate(([-np.inf, np.inf], marks, np.nextafter(marks, -np.inf))))
    points = points_of(keys)
    absent = np.isnan(points)
    state, missing = absent.astype(np.intp), absent.copy()
    for number, (value, means_missing) in enumerate(specials.items(), start=2):
        state[points == value], missing[points == value] = number, means_missing

    seen = np.where(absent, support.missing_seen, np.isin(points, support.values_seen))
    if feature.categorical:
        oov = ~seen
    else:
        oov = (points < support.low) | (points > support.high)
        seen[state == 0] = support.low <= support.high
    return keys, state, missing, oov & (state == 0), seen.astype(np.float64)
