"""Columns that mix several fields. Each must be a function of one derived feature."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from triad_server.frameworks.pipelines.learning.black_box import StepsFail
from triad_server.frameworks.pipelines.learning.blanks import nearly_blank_rows
from triad_server.frameworks.pipelines.learning.domains import Domain
from triad_server.frameworks.pipelines.learning.sweeps import Sweeps
from triad_server.frameworks.training import spread_sample
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, largest_within
from triad_server.model.columns import NO_SCORE
from triad_server.model.expressions import Expression

if TYPE_CHECKING:
    from triad_server.frameworks.pipelines.learning.study import Study

_WAYS_TO_A_VALUE, _DRIVER_TRIALS, _TRAINING_BASES = 6, 32, 4
_BASE_QUANTILES = 0, 0.02, 0.1, 0.9, 0.98, 1
_EVIDENCE_ROWS, _MOST_BINS = 3000, 32
# Beyond any floor or cap that the user's code is likely to put on a field.
_EXTREME_SIZES = 1e-3, 1e9


@dataclass(frozen=True, eq=False)
class _Driver:
    """One way to move a derived feature: from the row `base`, by one field within some range."""

    base: Floats
    field: int
    low: float
    high: float

    def rows_for(self, expression: Expression, targets: Floats) -> Floats:
        """Solve for the field by bisection."""
        rows = np.tile(self.base, (len(targets), 1))

        def derived(values: Floats) -> Floats:
            rows[:, self.field] = values.clip(self.low, self.high)
            return expression.evaluate(rows)

        sign = np.sign(np.nan_to_num(self._rise(expression))) or 1.0
        found = largest_within(lambda values: sign * derived(values), sign * targets)
        rows[:, self.field] = found.clip(self.low, self.high)
        return rows

    def _rise(self, expression: Expression) -> float:
        ends = np.tile(self.base, (2, 1))
        ends[:, self.field] = self.low, self.high
        return float(np.diff(expression.evaluate(ends))[0])


@dataclass(frozen=True, eq=False)
class Steering:
    """A finder of values for the fields that give a derived feature any chosen value.

    `rows` are the encoded training rows, and `domains` the fields'.
    """

    expression: Expression
    domains: Sequence[Domain]
    rows: Floats

    def rows_for(self, targets: Floats) -> tuple[Floats, Bools]:
        """Make a row for each target, and mark the targets that could be reached."""
        if sweeps := self._sweeps:
            rows = sweeps.rows_nearest(targets)
            return rows, self.expression.evaluate(rows) == targets
        rows, reached = np.tile(self.rows[0], (len(targets), 1)), np.zeros(len(targets), bool)
        for driver in self._drivers:
            if len(left := np.flatnonzero(~reached)):
                rows[left], reached[left] = self._driven(driver, targets[left])
        return rows, reached

    def nearest(self, targets: Floats) -> Floats:
        """Move each target to the nearest value that the feature can have."""
        sweeps = self._sweeps
        return self.expression.evaluate(sweeps.rows_nearest(targets)) if sweeps else targets

    @lazy
    def _sweeps(self) -> Sweeps | None:
        """Sweep the inputs if all of them move in steps, since bisection would then hit nothing."""
        steps = {at: self.domains[at].steps for at in self._numeric_inputs}
        usable = self.rows[~np.isnan(self.expression.evaluate(self.rows))]
        if not (steps and len(usable) and all(map(len, steps.values()))):
            return None
        return Sweeps(self.expression, usable, steps)

    @lazy
    def _numeric_inputs(self) -> list[int]:
        return [at for at in self.expression.inputs if not self.domains[at].feature.categorical]

    def _driven(self, driver: _Driver, targets: Floats) -> tuple[Floats, Bools]:
        """Make a driver's rows, and mark those that hit their target exactly."""
        rows = driver.rows_for(self.expression, targets)
        for at in self.expression.inputs:
            rows[:, at] = self.domains[at].as_encoded(rows[:, at])
        return rows, self.expression.evaluate(rows) == targets

    @lazy
    def _drivers(self) -> list[_Driver]:
        """Choose drivers that between them reach each of many likely values in several ways.

        Where the inputs are capped, one driver covers only a part of the range.
        """
        known = self.expression.evaluate(self.rows)
        usable = self.rows[~np.isnan(known)]
        if not len(usable):
            return []
        numeric = self._numeric_inputs
        bases = list(usable[:: max(1, len(usable) // _TRAINING_BASES)][:_TRAINING_BASES])
        for ends in np.quantile(np.nan_to_num(usable[:, numeric]), _BASE_QUANTILES, axis=0):
            bases.append(usable[0].copy())
            bases[-1][numeric] = [
                np.clip(end, *self._range(at)) for end, at in zip(ends, numeric, strict=True)
            ]
        # With the other inputs at 1 or 0, a ratio or a difference can be any float at all.
        for plain in 0.0, 1.0:
            bases.insert(0, usable[0].copy())
            bases[0][numeric] = [np.clip(plain, *self._range(at)) for at in numeric]
        if self.expression.skips_blanks:
            # With the other inputs blank, a mean or an extreme is the one input that is left.
            bases.insert(0, usable[0].copy())
            bases[0][[at for at in numeric if self.domains[at].feature.takes_missing]] = np.nan
        drivers = [
            _Driver(base, at, low, self._range(at)[1])
            for base in bases
            for at in numeric[:3]
            for low in dict.fromkeys((self._range(at)[0], max(self._range(at)[0], 1e-15)))
        ]
        trials = np.nanquantile(known, np.linspace(0, 1, _DRIVER_TRIALS)) * np.pi / 3
        trials = np.append(trials, np.linspace(trials[0], trials[-1], _DRIVER_TRIALS))
        hits = [self._driven(each, trials)[1] for each in drivers]
        chosen, ways = [], np.zeros(len(trials))
        for at in np.argsort([-each.sum() for each in hits], kind="stable"):
            if (ways[hits[at]] < _WAYS_TO_A_VALUE).any():
                chosen.append(drivers[at])
                ways += hits[at]
        return chosen

    def _range(self, field: int) -> tuple[float, float]:
        return self.domains[field].low, self.domains[field].high


class Misfit(NamedTuple):
    """How badly a column follows a formula. Misfits compare as tuples, and smaller is better.

    `breaks` leaves out the made-up rows with an infinite step, since those can get an error.
    """

    breaks: float
    breaks_with_infinities: float
    has_other_blanks: bool
    falls: bool
    is_curved: bool


@dataclass(frozen=True, eq=False)
class Evidence:
    """A mixed column's `values` for some encoded `rows`. The first `n_real` are training rows.

    The others have blanks, zeros, and negative and extreme numbers. Without those, a mean could not
    be told from a sum, nor a guarded ratio from a plain one. The column has no score for the
    `unscored` rows.
    """

    rows: Floats
    values: Floats
    n_real: int
    unscored: Floats

    @classmethod
    def of(cls, study: "Study", column: int, fields: Sequence[int]) -> "Evidence":
        rows = spread_sample(study.rows, _EVIDENCE_ROWS)
        values = spread_sample(study.box.training_rows[:, column], _EVIDENCE_ROWS)
        n_real = len(rows)
        usual = study.awkward_rows(fields, np.nan_to_num(rows[0, fields[:2]]).tolist())
        extreme = study.awkward_rows(fields, _EXTREME_SIZES)
        for trials in usual, extreme, nearly_blank_rows(study, fields):
            with suppress(StepsFail):
                values = np.append(values, study.final_rows(trials, fields)[:, column])
                rows = np.vstack((rows, trials))
        is_scored = values != NO_SCORE
        return cls(rows[is_scored], values[is_scored], n_real, rows[~is_scored])

    def misfit(self, expression: Expression) -> Misfit:
        derived, values = expression.evaluate(self.rows), self.values
        kept = expression.infinite_steps(self.rows) == 0
        kept[: self.n_real] = True
        known = np.isfinite(derived) & np.isfinite(values)
        if not (known.any() and np.ptp(derived[known]) and len(np.unique(values)) > 1):
            return Misfit(np.inf, np.inf, True, True, True)
        # A flag for a missing feature is constant wherever the feature is known.
        is_flag = not np.ptp(values[known])
        correlation = 0 if is_flag else np.corrcoef(derived[known], values[known])[0, 1]
        breaks = _breaks(derived[kept], values[kept]) + _stray_blanks(derived[kept], values[kept])
        if np.isnan(derived[kept]).any():
            # A missing feature has a score then, so it must not stand for a row that has none.
            is_missing = np.isnan(expression.evaluate(self.unscored))
            breaks += (is_missing & (expression.infinite_steps(self.unscored) == 0)).sum()
        return Misfit(
            breaks,
            _breaks(derived, values),
            bool((np.isnan(derived) != np.isnan(values)).any()),
            _falls(derived[known], values[known]),
            bool(correlation < 1 - 1e-12),
        )


def source_among(study: "Study", column: int, fields: Sequence[int]) -> int | None:
    """Find the derived feature that reads all these fields, and that the column follows best."""
    expressions = study.schema.expressions
    candidates = [at for at, each in expressions.items() if set(fields) <= set(each.inputs)]
    if len(candidates) < 2:
        return next(iter(candidates), None)
    evidence = Evidence.of(study, column, fields)
    return min(candidates, key=lambda at: evidence.misfit(expressions[at]))


def may_follow_a_derived_feature(study: "Study", column: int, field: int) -> bool:
    """Tell whether, in training, a column is a function of a feature derived from this field."""
    return any(
        not _breaks(study.rows[:, at], study.box.training_rows[:, column])
        for at, expression in study.schema.expressions.items()
        if field in expression.inputs
    )


def _breaks(derived: Floats, values: Floats) -> float:
    """Count the signs that a column is not a function of a feature.

    Such a function has one value where the feature is missing. Elsewhere it seldom changes
    direction, or else it is binned, and seldom returns to a value that it has left.
    """
    extra_fills = len(np.unique(values[np.isnan(derived)])[1:])
    known = np.isfinite(derived) & np.isfinite(values)
    order = np.argsort(derived[known], kind="stable")
    derived, values = derived[known][order], values[known][order]
    rises, sizes = np.diff(values), np.abs(values)
    # A difference that should be 0 has the rounding error of the column's usual values.
    moves = np.abs(rises) > 1e-9 * np.maximum(sizes[1:], np.median(sizes) if len(sizes) else 0)
    turns = min((rises[moves] < 0).sum(), (rises[moves] > 0).sum())
    if (n_values := len(np.unique(values))) <= _MOST_BINS:
        turns = min(turns, max(moves.sum() - n_values, 0))
    return float(turns + extra_fills + (moves & (np.diff(derived) == 0)).sum())


def _stray_blanks(derived: Floats, values: Floats) -> float:
    """Count the signs that a column's blanks come from a guard that the feature lacks.

    A function of the feature may be blank too, as a logarithm is, but only over whole ranges.
    """
    order = np.argsort(derived, kind="stable")[: np.count_nonzero(~np.isnan(derived))]
    flips = np.diff(np.isnan(values[order]))
    return float(max(flips.sum() - 2, 0) + (flips & (np.diff(derived[order]) == 0)).sum())


def _falls(derived: Floats, values: Floats) -> bool:
    """Tell whether a column mostly falls as a feature rises, as for a ratio that is upside down."""
    return bool(np.sign(np.diff(values[np.argsort(derived, kind="stable")])).sum() < 0)
