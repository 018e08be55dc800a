"""The state of each input, whatever the model makes of it: observed, missing, special or unseen."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.grid import Grid, points_of
from triad_server.model.schema import MISSPELT_LEVEL, Feature, Schema

# Maps each of a feature's encoded special values to whether that value means missing.
Specials = Mapping[float, bool]


@dataclass(frozen=True)
class Support:
    """What training saw of one feature. Special values count toward neither range nor spread.

    `values_seen` lists the levels and special values that training had. `clean_value` is the value
    of a clean record, such as no delinquencies, which is never given as a reason.
    """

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
        is_listed = np.isin(values, listed)
        seen = tuple(np.unique(listed[np.isin(listed, values[is_listed])]).tolist())
        ordinary = values[~absent & ~is_listed]
        if feature.categorical or not len(ordinary):
            return cls(np.inf, -np.inf, 1.0, bool(absent.any()), seen)
        lower_quartile, upper_quartile = np.percentile(ordinary, [25, 75], overwrite_input=True)
        low, high = ordinary.min(), ordinary.max()
        spread = upper_quartile - lower_quartile or high - low or 1
        return cls(float(low), float(high), float(spread), bool(absent.any()), seen)


@dataclass(frozen=True, eq=False)
class Intervals:
    """One feature's values, cut into intervals whose values all have the same state.

    Each array has an entry per interval. `keys` holds the interval's largest value. `special`
    is the index of its special value among the feature's special values, or else -1. `oov` (out of
    vocabulary) marks an unseen level, or a number outside the training range. `seen` says whether
    training had that level, special value or blank; for a number, whether it had any number.
    """

    keys: Floats
    special: Ints
    missing: Bools
    oov: Bools
    seen: Bools

    @classmethod
    def of(
        cls, feature: Feature, support: Support, specials: Specials, cuts: Floats
    ) -> "Intervals":
        """Cut a feature's values wherever their state changes, and also at `cuts`."""
        marks = np.array([support.low, support.high, *feature.codes, *specials], dtype=np.float64)
        marks = np.append(marks[np.isfinite(marks)], [MISSPELT_LEVEL] * feature.categorical)
        below = np.nextafter(marks, -np.inf)
        keys = np.unique(np.concatenate(([-np.inf, np.inf], marks, below, cuts)))
        points = points_of(keys)
        blank = np.isnan(points)
        special, missing = np.full(len(keys), -1), blank.copy()
        for index, (value, means_missing) in enumerate(specials.items()):
            special[points == value], missing[points == value] = index, means_missing

        ordinary = ~blank & (special < 0)
        seen = np.where(blank, support.missing_seen, np.isin(points, support.values_seen))
        if feature.categorical:
            return cls(keys, special, missing, ordinary & ~seen, seen)
        seen[ordinary] = support.low <= support.high
        outside = (points < support.low) | (points > support.high)
        return cls(keys, special, missing, ordinary & outside, seen)

    @property
    def points(self) -> Floats:
        """Pick an encoded value in each interval. The first is NaN."""
        return points_of(self.keys)

    @property
    def ordinary(self) -> Bools:
        """Mark the intervals that are neither missing nor special."""
        ordinary: Bools = ~self.missing & (self.special < 0)
        return ordinary


class DerivedBlanks:
    """The rule that a derived feature counts as missing if it rests on a blank or special value.

    The model still scores the number, as it would an imputed one. But a ratio of a fill, or of a
    code such as -999, is no fact about the applicant, and no letter may call it too high or too
    low. A result that is one of the derived feature's own special values keeps that meaning.
    """

    def __init__(self, schema: Schema, specials: Sequence[Collection[float]]) -> None:
        self._specials = [list(each) for each in specials]
        # Any other derived feature is NaN already whenever this rule would make it so.
        self._expressions = {
            at: each
            for at, each in schema.expressions.items()
            if each.inputs != each.required_inputs or any(specials[field] for field in each.inputs)
        }
        inputs = {field for each in self._expressions.values() for field in each.inputs}
        self._special_inputs = [(field, one) for field in inputs for one in specials[field]]

    def applied_to(self, rows: Floats) -> Floats:
        if not self._expressions:
            return rows
        rows, is_unknown = rows.copy(order="K"), np.isnan(rows)
        for field, special in self._special_inputs:
            is_unknown[:, field] |= rows[:, field] == special
        for at, expression in self._expressions.items():
            unknown = expression.stand_ins(rows, is_unknown)
            for special in self._specials[at]:
                unknown &= rows[:, at] != special
            rows[unknown, at] = np.nan
        return rows


class InputStates(NamedTuple):
    """The state of each input, in arrays of applicant by feature.

    `interval` numbers the value's interval, with all features' intervals laid end to end. `trust`
    multiplies the support weight: 0 for what training never saw, and less than 1 under decay.
    """

    interval: Ints
    missing: Bools
    oov: Bools
    trust: Floats


class StateReader:
    """A lookup of the state of every value in some encoded rows."""

    def __init__(
        self,
        intervals: Sequence[Intervals],
        support: Sequence[Support],
        decay: float,
        blanks: DerivedBlanks | None = None,
    ) -> None:
        self._blanks = blanks
        self._grid = Grid([each.keys for each in intervals])
        self.sizes = [len(each.keys) for each in intervals]
        self._missing = np.concatenate([each.missing for each in intervals])
        # Whether each interval is a special value. `InputStates.interval` indexes this array.
        self.special = np.concatenate([each.special >= 0 for each in intervals])
        self._oov = np.concatenate([each.oov for each in intervals])
        self._trust = np.concatenate([each.seen for each in intervals]).astype(np.float64)
        self._low, self._high, self._spread = np.array(
            [(s.low, s.high, s.spread) for s in support]
        ).T
        self._decay = decay

    def read(self, rows: Floats) -> InputStates:
        intervals = self._grid.locate(self._blanks.applied_to(rows) if self._blanks else rows)
        oov, trust = self._oov[intervals], self._trust[intervals]
        if self._decay and np.count_nonzero(oov):
            outside = np.nonzero(oov & (trust > 0))
            values, feature = rows[outside], outside[1]
            with np.errstate(over="ignore"):
                distance = np.maximum(self._low[feature] - values, values - self._high[feature])
                trust[outside] = np.exp(-self._decay * distance / self._spread[feature])
        return InputStates(intervals, self._missing[intervals], oov, trust)
