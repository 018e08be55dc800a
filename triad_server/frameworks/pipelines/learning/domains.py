"""What the steps take in each field: its levels or its range, a blank, and an unseen level."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from triad_server.errors import DataError
from triad_server.frameworks.library_frames import plain_levels, unseen_level
from triad_server.frameworks.pipelines.fields import feature_of_levels
from triad_server.frameworks.pipelines.learning.black_box import (
    BlackBox,
    LooksAtOtherRows,
    StepsFail,
    differing,
)
from triad_server.frameworks.pipelines.learning.constants import Constants
from triad_server.frameworks.pipelines.learning.dependence import MOST_NUMERIC_LEVELS, sample_of
from triad_server.frameworks.pipelines.learning.pieces import FARTHEST
from triad_server.frameworks.refusals import SEND_AS_NUMBER
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, largest_within
from triad_server.model.columns import NO_SCORE
from triad_server.model.curves import ROUNDINGS
from triad_server.model.encoding import FeatureEncoder, level_text
from triad_server.model.schema import Feature

_TRAINING_POINTS, _MOST_KNOTS, _MOST_STRICT_TRIALS, _FEWEST_TRIAL_ROWS = 300, 2000, 64, 200
_MOST_DIGITS = 8
# A share of a gap that lands on no round number.
_ODD_SHARE = 0.381966011250105
_LADDER = np.concatenate((10.0 ** np.arange(-6, 16), _ODD_SHARE * 3.0 ** np.arange(-9, 33)))
# Texts that sort before and after any likely level.
_FIRST_TEXT, _LAST_TEXT = "!!", "~~"


@dataclass(frozen=True, eq=False)
class Domain:
    """A field as a feature. It has `levels`, or else the steps run on it from `low` to `high`.

    `code_for_missing` is a number that some columns take for a blank, and others do not.
    """

    feature: Feature
    levels: Sequence[object] = ()
    low: float = -FARTHEST
    high: float = FARTHEST
    code_for_missing: float | None = None

    def as_encoded(self, values: Floats) -> Floats:
        """Round made-up values to those that a caller can send, and make the marker a blank."""
        if self.feature.text_form:
            values = self.feature.text_form.rounded_down(values)
        return values if self.feature.categorical else self._encoder.with_blanks(values)

    @property
    def steps(self) -> Floats:
        """List values to try for a field that moves in steps. Any other field has none."""
        steps = self.feature.text_form.steps if self.feature.text_form else np.empty(0)
        return self.as_encoded(steps[(self.low <= steps) & (steps <= self.high)])

    @lazy
    def _encoder(self) -> FeatureEncoder:
        return FeatureEncoder(self.feature)


@dataclass(frozen=True, eq=False)
class FieldProbe:
    """The study of one field. `own` marks the final model's features that come from it alone.

    `runs_everywhere` says that the steps are known to run on all the field's `unusual_values`.
    `at_constants` has the final model's rows from `rows_at_constants`, if there are any.
    """

    box: BlackBox
    name: str
    own: Bools
    constants: Constants
    runs_everywhere: bool
    at_constants: Floats | None

    def domain(self, stays_numeric: bool) -> Domain:
        """Study the field. One that feeds a derived feature `stays_numeric`, even if coded."""
        column, blank = self.box.data[self.name], self.box.blanks[self.name]
        marker = None if pd.isna(blank) else level_text(blank)
        present = column.dropna() if marker is None else column[column.notna() & (column != blank)]
        if _holds_numbers(column):
            found = self._of_numbers(np.unique(present.to_numpy(np.float64)), stays_numeric)
        else:
            found = self._of_levels(_levels_in(present))
        takes_missing = len(present) < len(column) or self._takes_a_blank(present, found)
        marker = marker or found.feature.missing_marker
        feature = replace(found.feature, takes_missing=takes_missing, missing_marker=marker)
        if parsed := self.box.parsed.get(self.name):
            marker = parsed.missing_marker or marker
            feature = replace(feature, text_form=parsed.form, missing_marker=marker)
        return replace(found, feature=feature)

    def within_training(self, domain: Domain) -> Domain:
        values = self.box.data[self.name]
        return replace(domain, low=float(values.min()), high=float(values.max()))

    def _rows(self, values: Sequence[object] | Floats) -> Floats:
        return self.box.rows({self.name: values})

    def _answer(self, values: Sequence[object] | Floats) -> Floats | None:
        """Get the field's own columns, or None unless the model has a score for every value."""
        with suppress(StepsFail):
            if NO_SCORE not in (rows := self._rows(values)[:, self.own]):
                return rows
        return None

    def _takes_a_blank(self, present: "pd.Series[Any]", domain: Domain) -> bool:
        """Tell whether a blank, which training never had, always gives one and the same result.

        It does not if it is filled from another field, or with a statistic of the other rows.
        """
        like, results = sample_of(self.box)[:64], []
        crowds = present.drop_duplicates().iloc[[0, -1]].tolist()
        if not domain.feature.categorical:  # Values beyond training's also move an extreme.
            crowds = np.clip([present.min() - 1.0, present.max() + 1.0], domain.low, domain.high)
        for crowd in crowds:
            values = [None] * len(like) + [crowd] * (2 * len(self.box.anchors) + 1)
            try:
                rows = self.box.rows({self.name: values}, np.resize(like, len(values)))
            except StepsFail:
                return False
            results.append(rows[: len(like), self.own])
        rows = np.vstack(results)
        return NO_SCORE not in rows and not differing(rows, rows[:1]).any()

    def _of_numbers(self, values: Floats, stays_numeric: bool) -> Domain:
        grid = grid_of(values, self.constants)
        if not len(values):
            return Domain(Feature(self.name), (), *usable_range(self._rows, grid, 0, 0))
        may_be_levels = len(values) <= MOST_NUMERIC_LEVELS and self.name not in self.box.parsed
        try:
            low, high = -FARTHEST, FARTHEST
            # Where fields mix, a value may have run only because the other field was blank.
            if stays_numeric or not self.runs_everywhere:
                low, high = usable_range(self._rows, grid, values[0], values[-1])
        except StepsFail:
            if not may_be_levels or self._runs(_between(values)):
                raise
            return self._of_levels(self._as_levels(values))
        if may_be_levels and not stays_numeric and self._is_looked_up(values, low, high):
            return self._of_levels(self._as_levels(values))
        code = self._code_for_missing(low, high)
        if code is not None and self._is_same_as_blank(code):
            return Domain(Feature(self.name, missing_marker=level_text(code)), (), low, high)
        return Domain(Feature(self.name), (), low, high, code)

    def _is_same_as_blank(self, value: float) -> bool:
        """Compare all the columns, since a flag or a ratio may read a code before it is blanked."""
        like = sample_of(self.box)
        with suppress(StepsFail):
            pair = (self.box.rows({self.name: [each] * len(like)}, like) for each in (value, None))
            return not differing(*pair).any()
        return False

    def _runs(self, values: Floats) -> bool:
        with suppress(StepsFail):
            self._rows(values)
            return True
        return False

    def _is_looked_up(self, values: Floats, low: float, high: float) -> bool:
        """Tell whether the numbers are codes: every other number is treated in one other way."""
        others = np.append(_between(values), np.append(_LADDER, -_LADDER) * np.pi)
        others = others[(low <= others) & (others <= high)]
        rows = self._rows(np.append(values, others))[:, self.own]
        known, unknown = rows[: len(values)], rows[len(values) :]
        if not (len(unknown) and self.own.any()) or differing(unknown, unknown[:1]).any():
            return False
        # One level can be the reference that a one-hot group leaves out.
        return sum(not differing(row[None], unknown[:1]).any() for row in known) <= 1

    def _code_for_missing(self, low: float, high: float) -> float | None:
        """Find the one value, such as -999, that the steps pick out and turn into a blank."""
        values, trials = _around_constants(self.constants, low, high)
        with suppress(StepsFail):
            is_whole_range = self.runs_everywhere and (low, high) == (-FARTHEST, FARTHEST)
            known = self.at_constants if is_whole_range else None
            rows = (self._rows(trials) if known is None else known)[:, self.own]
            below, at, above = np.split(rows[1:], 3)
            is_blank = np.isclose(at, rows[0], rtol=0, atol=0, equal_nan=True)
            # A flag such as `x == 0` also picks a value out. Here a rising or falling column does.
            with np.errstate(invalid="ignore"):
                is_near = np.abs(at - below) <= 10 * np.abs(above - below)
                is_cut_out = np.isfinite(above - below) & (above != below) & ~is_near
            if len(found := values[(is_blank & is_cut_out).any(axis=1)]) == 1:
                return float(found[0])
        return None

    def _as_levels(self, values: Floats) -> list[object]:
        return [int(value) if value.is_integer() else value for value in values.tolist()]

    def _of_levels(self, levels: list[object]) -> Domain:
        """Add the levels that only the steps know, and see whether all other values are alike."""
        beside, others = self._named(levels)
        is_boolean = any(isinstance(level, bool) for level in levels)
        strangers = [] if is_boolean else _strangers([*levels, *beside])
        unseen = self._answer(strangers) if strangers else None
        named: list[object] = []
        takes_unseen = False
        if unseen is None:
            if strangers and all(self._answer([each]) is None for each in strangers[:3]):
                named = [v for v in beside[:_MOST_STRICT_TRIALS] if self._answer([v]) is not None]
        elif (rows := self._answer([*strangers, *beside, *others])) is not None:
            pairs = zip([*beside, *others], rows[len(strangers) :], strict=True)
            named = [value for value, row in pairs if differing(unseen[:1], row[None]).any()]
            # The steps may search text for a constant, so texts that contain one are tried too.
            unseen = self._answer([*strangers, *_strangers([*named, *levels])])
            takes_unseen = unseen is not None and not differing(unseen, unseen[:1]).any()
            named = named if takes_unseen else []
        feature, typed = feature_of_levels(self.name, [*levels, *named])
        return Domain(replace(feature, takes_unseen=takes_unseen), typed)

    def _named(self, levels: Sequence[object]) -> tuple[list[object], list[object]]:
        """List the constants that could be levels: those grouped with these, and any others."""
        dtype, known = self.box.data[self.name].dtype, {*levels, self.box.blanks[self.name], ""}
        beside = plain_levels(dtype.categories if isinstance(dtype, pd.CategoricalDtype) else ())
        others: Sequence[object] = []
        if any(isinstance(level, str) for level in levels):
            beside += self.constants.texts_beside(levels)
            others = self.constants.texts
        elif not any(isinstance(level, bool) for level in levels):
            keys = self.constants.numbers_beside(np.array(levels, dtype=np.float64))
            beside += self._as_levels(np.append(keys, self.constants.numbers))
        beside = [value for value in dict.fromkeys(beside) if value not in known]
        known.update(beside)
        return beside, [value for value in others if value not in known]


def unusual_values(column: "pd.Series[Any]", constants: Constants) -> list[list[object]]:
    """List a blank, and values that training may lack, in groups that the steps may fail on."""
    trials: list[list[object]] = [[None]]
    if _holds_numbers(column):
        grid = grid_of(np.unique(column.dropna().to_numpy(np.float64)), constants)
        trials += [grid[grid > 0].tolist(), grid[grid <= 0].tolist()]
    elif pd.api.types.infer_dtype(column) == "string":
        trials.append([_LAST_TEXT, *constants.texts])
    # A value may matter only beside certain values of the other fields, so it is repeated.
    return [values * (1 + _FEWEST_TRIAL_ROWS // len(values)) for values in trials]


def rows_at_constants(box: BlackBox, names: Iterable[str], constants: Constants) -> Floats | None:
    """Try the code's constants in all these numeric fields at once, which saves a call for each."""
    trials = _around_constants(constants, -FARTHEST, FARTHEST)[1]
    if numeric := [name for name in names if _holds_numbers(box.data[name])]:
        with suppress(StepsFail):
            return box.rows(dict.fromkeys(numeric, trials))
    return None


def _around_constants(constants: Constants, low: float, high: float) -> tuple[Floats, Floats]:
    """Return the constants in a range, and the trials: a blank, then below, at and above each."""
    values = constants.numbers
    step = 1e-6 * np.maximum(np.abs(values), 1)
    usable = (low <= values - step) & (values + step <= high)
    values, step = values[usable], step[usable]
    return values, np.concatenate(([np.nan], values - step, values, values + step))


def grid_of(values: Floats, constants: Constants) -> Floats:
    """Choose the first points to try for a number, given its distinct values in training."""
    values = values if len(values) else np.zeros(1)
    low, high = values[0], values[-1]
    some = values[np.unique(np.linspace(0, len(values) - 1, _TRAINING_POINTS).astype(np.intp))]
    reach = (high - low) * np.linspace(0, 1, 12)[1:] * (1 - _ODD_SHARE / 10)
    far = np.concatenate((low - reach, high + reach, _LADDER, -_LADDER))
    odd = np.concatenate((_between(some), far, np.linspace(low, high, 64)))
    named = np.append(constants.numbers, [0.0, 1.0, -1.0])
    marked = [named, np.nextafter(named, -np.inf), np.nextafter(named, np.inf), _between(named)]
    keys = constants.numbers_beside(values)
    marked += [keys, _between(keys)]
    for knots in constants.number_tables:
        spans = low <= knots[0] and knots[-1] <= high and knots[-1] - knots[0] > (high - low) / 2
        if spans and len(knots) <= _MOST_KNOTS:
            inner = [knots[:-1] + share * np.diff(knots) for share in (0.25, 0.5, 0.75)]
            marked += [knots, np.nextafter(knots, -np.inf), np.nextafter(knots, np.inf), *inner]
    rounded = [rounding(np.append(odd[::8], far)) for rounding in ROUNDINGS.values()]
    ends = [-FARTHEST, FARTHEST]
    grid: Floats = np.unique(np.concatenate((some, odd, ends, *marked, *rounded)) + 0.0)
    return grid[np.abs(grid) <= FARTHEST]


def usable_range(
    run: Callable[[Floats], object], grid: Floats, low: float, high: float
) -> tuple[float, float]:
    """Widen the training range to all the numbers on which `run` does not fail."""

    def runs(values: Floats) -> bool:
        try:
            run(values)
        except LooksAtOtherRows:
            raise
        except StepsFail:
            return False
        return True

    def end(outward: Floats, sign: int) -> float:
        """Find the last usable number, given rising distances along one direction."""
        good, bad = 0, len(outward) - 1
        if runs(sign * outward):
            return sign * FARTHEST
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if runs(sign * outward[: middle + 1]) else (good, middle)

        def fails(at: Floats) -> Floats:
            is_good = at[0] <= outward[good] or (at[0] < outward[bad] and runs(sign * at))
            return np.array([float(not is_good)])

        return sign * float(largest_within(fails, np.zeros(1))[0]) + 0.0

    if runs(grid):
        return -FARTHEST, FARTHEST
    run(grid[(low <= grid) & (grid <= high)])
    return end(np.append(-low, -grid[grid < low][::-1]), -1), end(
        np.append(high, grid[grid > high]), 1
    )


def _between(values: Floats) -> Floats:
    values = np.unique(values)
    between: Floats = values[:-1] + _ODD_SHARE * np.diff(values)
    return between


def _holds_numbers(column: "pd.Series[Any]") -> bool:
    numeric = ("floating", "integer", "mixed-integer-float", "empty")
    return pd.api.types.infer_dtype(column) in numeric


def _levels_in(column: "pd.Series[Any]") -> list[object]:
    with suppress(TypeError):  # A cell holds a list or the like.
        levels = plain_levels(column.unique())
        if not any(isinstance(level, date | timedelta) for level in levels):
            return levels
    raise DataError(f"column '{column.name}' holds neither numbers nor text. {SEND_AS_NUMBER}")


def _strangers(levels: Sequence[object]) -> list[object]:
    """Make up unseen levels. Some resemble known ones, as steps may tidy, search or parse text."""
    texts, unseen = [level for level in levels if isinstance(level, str)], unseen_level(levels)
    made_up: list[object] = [unseen]
    if isinstance(unseen, int | float):
        lowest = min(level for level in levels if isinstance(level, int | float))
        made_up += [lowest - 1, unseen + 1000, lowest + _ODD_SHARE]
    else:
        made_up += [_FIRST_TEXT, _LAST_TEXT, "7", "1234.5"]
        for text in texts[:_TRAINING_POINTS]:
            made_up += [text.upper(), text.lower(), text + _LAST_TEXT, _FIRST_TEXT + text]
            made_up += [text[:1] + separator + text[1:] for separator in "_-"]
            for digit in islice(re.finditer(r"\d", text), _MOST_DIGITS):
                other = str((int(digit[0]) + 1) % 10)
                made_up.append(text[: digit.start()] + other + text[digit.end() :])
    known = set(levels)
    return [value for value in dict.fromkeys(made_up) if value not in known]
