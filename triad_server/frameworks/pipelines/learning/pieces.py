"""Learning one column of one number, in pieces whose ends are found by bisection.

A table holds the points that have been tried, each labelled with its piece. Wherever two neighbours
have different labels, the table asks for points between them, until they are adjacent floats.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise

import numpy as np

from triad_server.frameworks.pipelines.learning import formulas
from triad_server.frameworks.pipelines.learning.formulas import (
    Fitter,
    Formula,
    Points,
    are_same,
    runs_of,
)
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.columns import NO_SCORE, AnyColumn, Column, Scaling
from triad_server.model.computed_columns import ComputedColumn
from triad_server.model.curves import ROUNDINGS, Curve, formula_values

# Nothing is probed past this size, which is beyond the overflow of any integer type. The outermost
# piece is taken to go on from there.
FARTHEST = 1e30
# A call to the user's code costs about as much as this many rows in it, so a gap is cut in many.
_POINTS_A_CALL = 2048
_MOST_POINTS, _MOST_FAILED_FITS = 400_000, 1500
# A column is taken to round its input only if it shows this many different values.
_FEWEST_ROUNDED = 16
# A rounding error moves a value by at most this many floats.
_NOISY_FLOATS = 8
# Shares of a gap that are irregular, since evenly spaced points of a staircase lie on a line.
_ODD_SHARES = 1 / np.pi, 1 / np.sqrt(2)
_TESTED_GAPS = 4
# Where two formulas meet, either may miss by this many tolerances.
_CORNER_SLACK = 4
# A gap of under this share of its ends is a sliver.
_SLIVER = 1e-6
# The label of a point that no formula explains yet.
_LOOSE = -1
_FITTERS = (
    formulas.lines,
    formulas.probits,
    formulas.powers,
    formulas.polynomials,
    formulas.shifted_powers,
)

# Gives the values nearest to some inputs that a feature can have, each once.
Reachable = Callable[[Floats], Floats]


class PieceTable(ABC):
    """The inputs `x` that have been tried, in order, with the column's values and their labels."""

    def __init__(self) -> None:
        self.x, self.y, self.labels = np.empty((3, 0))

    def take(self, x: Floats, y: Floats) -> bool:
        """Add points, in rising order, and say whether any of them showed something new."""
        is_new = ~np.isin(x, self.x)
        x, y, is_first = x[is_new], y[is_new], not len(self.x)
        if not len(x):
            return False
        labels, at = self._labels_of(x, y), self.x.searchsorted(x)
        is_old = np.insert(np.ones(len(self.x), bool), at, is_first)
        x, y = np.insert(self.x, at, x), np.insert(self.y, at, y)
        labels = np.insert(self.labels, at, labels)
        ends = ~self._continues(labels)
        kept = is_old | np.append(True, ends) | np.append(ends, True)
        self.x, self.y, self.labels = x[kept], y[kept], labels[kept]
        return bool(is_first or (kept & ~is_old).any())

    def wanted(self) -> Floats:
        """Choose the points to try next. There are none once every piece's ends are known."""
        if len(self.x) > _MOST_POINTS:
            return np.empty(0)
        gaps = np.flatnonzero(self._open_gaps())
        return _between(self.x[gaps], self.x[gaps + 1])

    def unknown_share(self, low: float, high: float) -> float:
        """Measure how much of a range lies in gaps where the column could not be learnt."""
        widths = np.diff(self.x.clip(low, high))[self._open_gaps()]
        return float(widths.sum() / (high - low)) if high > low else 0.0

    @abstractmethod
    def column(self, feature: int, blank: float) -> AnyColumn: ...

    @abstractmethod
    def _labels_of(self, x: Floats, y: Floats) -> Floats: ...

    def _continues(self, labels: Floats) -> Bools:
        """Say of each two neighbours whether they are of one piece."""
        return are_same(labels[:-1], labels[1:])

    def _open_gaps(self) -> Bools:
        return ~self._continues(self.labels) & (np.nextafter(self.x[:-1], np.inf) < self.x[1:])

    def _slots(self) -> tuple[Floats, Ints]:
        """Find the largest value of each slot, and its last point, or -1 where nothing is known."""
        last = np.flatnonzero(np.append(~self._continues(self.labels), True))
        first = np.append(0, last[:-1] + 1)
        tops = np.column_stack((np.nextafter(self.x[first], -np.inf), self.x[last])).ravel()
        points = np.column_stack((np.full(len(last), -1), last)).ravel()
        is_slot = np.append(self.x[0] > -FARTHEST, np.diff(tops) > 0)
        tops, points = tops[is_slot], points[is_slot]
        if self.x[-1] < FARTHEST:
            return np.append(tops, np.inf), np.append(points, -1)
        return np.append(tops[:-1], np.inf), points


class StepTable(PieceTable):
    """A column that matters only for which side of each of the `edges` it is on, as in trees.

    Any function can be learnt exactly, since one of its values can stand for all those between two
    edges. Without `edges`, every different value matters, as a category's code does.
    """

    _PASSES = -1.0

    def __init__(self, edges: Floats | None) -> None:
        super().__init__()
        self._edges, self._may_pass = edges, False
        # Whether a value came through with a rounding error, and whether the edges were then tried.
        self._is_noisy = self._has_tried_edges = False

    def wanted(self) -> Floats:
        if self._edges is None or self._has_tried_edges or not self._is_noisy:
            return super().wanted()
        self._has_tried_edges, edges = True, self._edges[:, None]
        near = edges + np.spacing(edges) * np.arange(-_NOISY_FLOATS, _NOISY_FLOATS + 1)
        return np.union1d(super().wanted(), near[(self.x[0] < near) & (near < self.x[-1])])

    def column(self, feature: int, blank: float) -> Column:
        if self._may_pass and (self.x == self.y).all():
            return Column.filling(feature, blank)
        tops, points = self._slots()
        passes = (points >= 0) & (self.labels[points] == self._PASSES) & self._may_pass
        constants = np.where(passes, np.nan, np.where(points < 0, NO_SCORE, self.y[points]))
        keys = np.append(-np.inf, tops)
        return Column(feature, keys, np.append(blank, constants), np.append(False, passes))

    def _labels_of(self, x: Floats, y: Floats) -> Floats:
        if not len(self.x) and self._edges is not None:
            # A number that is round already comes through any rounding, which shows nothing.
            is_telling = (x != np.round(x, 6)) & (x != x.astype(np.float32)) & (np.abs(x) > 1e-6)
            self._may_pass = bool((x == y).all() or (x == y)[is_telling].sum() >= _FEWEST_ROUNDED)
        sides = sides_of(self._edges, y)
        if not self._may_pass:
            return sides
        # The same arithmetic in another order differs in the last bits, which matter only at edges.
        is_near = np.abs(y - x) <= _NOISY_FLOATS * np.spacing(np.abs(x))
        self._is_noisy |= bool((is_near & (x != y)).any())
        return np.where(is_near & (sides == sides_of(self._edges, x)), self._PASSES, sides)


class CurveTable(PieceTable):
    """A column whose value matters, as in a linear model. Each piece is a constant or a formula.

    `spread` is the column's in training, and `low` and `high` are the input's ends there.
    """

    def __init__(self, spread: float, low: float, high: float, reachable: Reachable) -> None:
        super().__init__()
        self._spread, self._span, self._reachable = spread, high - low, reachable
        self._near = low - self._span, high + self._span
        self._formulas: list[Formula] = []
        self._failed = set[tuple[float, float, int]]()
        self._rounding = ""
        # Inputs at which new formulas are still to be tested, with each one's label.
        self._tests: dict[float, int] = {}
        self._tested = set[int]()

    def take(self, x: Floats, y: Floats) -> bool:
        if not len(self.x):
            self._rounding = _rounding_of(x, y)
        if not (self._withdraw_failures(x, y) | super().take(x, y)):
            return False
        with np.errstate(all="ignore"):
            self._explain()
        return True

    def wanted(self) -> Floats:
        if len(self.x) > _MOST_POINTS or len(self._failed) > _MOST_FAILED_FITS:
            return np.unique(list(self._tests))
        low, high, is_open = self.x[:-1], self.x[1:], self._open_gaps()
        n_loose = np.add(self.labels[:-1] == _LOOSE, self.labels[1:] == _LOOSE, dtype=np.intp)
        # Far from the training data, a search for new formulas could go on without end.
        is_near = (high >= self._near[0]) & (low <= self._near[1])
        # Nor is it worth searching a sliver, unless it holds a single special value.
        is_wide = high - low > _SLIVER * np.maximum(np.abs(low), _SLIVER * self._span)
        is_sparse = np.pad(n_loose == 2, 1)
        in_a_crowd = is_sparse[:-2] | is_sparse[1:-1] | is_sparse[2:]
        is_open &= (is_near & (is_wide | ~in_a_crowd)) | (n_loose == 0)
        ends, sparse = is_open & (n_loose < 2), is_open & (n_loose == 2)
        inner = [low[sparse] + share * (high - low)[sparse] for share in _ODD_SHARES]
        bisections = _between(low[ends], high[ends])
        return np.unique(np.concatenate((bisections, *inner, list(self._tests))))

    def column(self, feature: int, blank: float) -> AnyColumn:
        if (self.x == self.y).all():
            return Column.filling(feature, blank)
        untested = set(self._tests.values()) - self._tested
        self.labels[np.isin(self.labels, list(untested))] = _LOOSE
        with np.errstate(all="ignore"):
            self._merge()
        tops, points = self._slots()
        is_far = (self.x[points] < self._near[0]) | (self.x[points] > self._near[1])
        points[is_far & (self.labels[points] == _LOOSE)] = -1
        is_last = np.append((points[:-1] >= 0) | (points[1:] >= 0), True)
        tops, points = tops[is_last], points[is_last]
        keys = np.append(-np.inf, tops)
        pieces = [Formula.constant(blank), *map(self._formula_at, points.tolist())]
        parameters = np.array([piece.parameters for piece in pieces])
        varies = parameters[:, 1] != 0
        constants = np.where(varies, np.nan, parameters[:, 2])
        if not varies.any():
            return Column(feature, keys, constants, varies)
        first = pieces[int(varies.argmax())]
        origin, _, level, slope = first.parameters[:4].tolist()
        is_one_line = first.is_line and (parameters[varies] == first.parameters).all()
        if is_one_line and slope > 0 and not self._rounding:
            scaling = Scaling(-origin, slope, 1.0, level)
            return Column(feature, keys, constants, varies, (scaling,) * (scaling != Scaling()))
        forms = np.array([piece.form for piece in pieces], dtype=np.intp)
        # The curve's input has the same slots, which lists their ends and marks the unscored ones.
        marks = np.where(constants == NO_SCORE, NO_SCORE, np.nan)
        given = Column(feature, keys, marks, np.isnan(marks) & (keys > -np.inf))
        return ComputedColumn((given,), Curve(keys, forms, parameters, self._rounding))

    def _withdraw_failures(self, x: Floats, y: Floats) -> bool:
        """Give up each new formula that fails at one of its tests, and say whether any did."""
        tested = np.isin(x, list(self._tests))
        if not tested.any():
            return False
        labels = np.array([self._tests.pop(value) for value in x[tested].tolist()])
        forms, parameters = map(np.array, zip(*(self._formulas[at] for at in labels), strict=True))
        with np.errstate(all="ignore"):
            failed = labels[~self._points(x[tested], y[tested]).lie_on_each(forms, parameters)]
        self.labels[np.isin(self.labels, failed)] = _LOOSE
        self._tested.update(labels.tolist())
        return bool(len(failed))

    def _accept(self, formula: Formula, start: int, stop: int) -> None:
        """Make a piece of some points, and plan to test it in the widest gaps between them."""
        label, x = len(self._formulas), self.x[start:stop]
        self.labels[start:stop] = label
        self._formulas.append(formula)
        widest = np.argsort(np.diff(x))[-_TESTED_GAPS:]
        tests = x[widest] + np.resize(_ODD_SHARES, len(widest)) * np.diff(x)[widest]
        self._tests |= dict.fromkeys(self._reachable(tests).tolist(), label)

    def _formula_at(self, point: int) -> Formula:
        if point >= 0 and self.labels[point] != _LOOSE:
            return self._formulas[int(self.labels[point])]
        return Formula.constant(NO_SCORE if point < 0 else self.y[point])

    def _continues(self, labels: Floats) -> Bools:
        continues: Bools = (labels[:-1] == labels[1:]) & (labels[1:] != _LOOSE)
        return continues

    def _points(self, x: Floats, y: Floats) -> Points:
        return Points(ROUNDINGS[self._rounding](x), y, self._spread)

    def _labels_of(self, x: Floats, y: Floats) -> Floats:
        """Label each point with the piece on either side of it that reproduces it."""
        if not self._formulas:
            return np.full(len(x), float(_LOOSE))
        forms, parameters = map(np.array, zip(*self._formulas, strict=True))
        gap = self.x.searchsorted(x)
        sides = (gap - 1).clip(min=0), gap.clip(max=len(self.x) - 1)
        before, after = (self.labels[side].astype(np.intp) for side in sides)
        with np.errstate(all="ignore"):
            points = self._points(x, y)
            fits_before, fits_after = (
                (own != _LOOSE) & points.lie_on_each(forms[own], parameters[own])
                for own in (before, after)
            )
            miss = np.abs(formula_values(forms[before], parameters[before], points.x) - y)

        def last_in_gap(marks: Bools) -> Floats:
            last = np.full(len(self.x) + 1, -np.inf)
            np.maximum.at(last, gap[marks], x[marks])
            return last[gap]

        # Where two pieces meet, rounding can make them fit by turns. Searching for each of those
        # turns would never end, so each gap gets one border. A cap and its line both fit near
        # their corner, and only the cap fits exactly, so a constant reaches up to its first miss.
        first_miss = np.full(len(self.x) + 1, np.inf)
        np.minimum.at(first_miss, gap[~fits_before], x[~fits_before])
        is_constant = parameters[:, 1] == 0
        joins_before = np.select(
            [is_constant[before], is_constant[after]],
            [fits_before & (x < first_miss[gap]), fits_before & (x < last_in_gap(~fits_after))],
            (before != _LOOSE)
            & (miss <= _CORNER_SLACK * points.tolerance)
            & (x < last_in_gap(fits_before & ~fits_after)),
        )
        takes_before = np.where(fits_after, joins_before, fits_before)
        labels: Floats = np.select([takes_before, fits_after], [before, after], _LOOSE)
        return labels.astype(np.float64)

    def _explain(self) -> None:
        """Find formulas for the loose points: constants first, and then the widest fits."""
        points, is_loose = self._points(self.x, self.y), self.labels == _LOOSE
        for start, last in runs_of(
            are_same(self.y[:-1], self.y[1:]) & is_loose[:-1] & is_loose[1:]
        ):
            low, high = points.x[[start, last]]
            # Rounding makes any function constant over a few floats.
            if high - low > 1e-9 * max(abs(low), self._span) or not np.isfinite(self.y[start]):
                self.labels[start : last + 1] = len(self._formulas)
                self._formulas.append(Formula.constant(self.y[start]))
        for start, stop in self._loose_runs(0, len(self.x)):
            if not self._fit(points, start, stop, *_FITTERS):
                for stretch, fitter in formulas.straight_stretches(points[start:stop]):
                    for run in self._loose_runs(start + stretch.start, start + stretch.stop):
                        self._fit(points, *run, fitter)
                self._fit_in_halves(points, start, stop)

    def _loose_runs(self, start: int, stop: int) -> list[tuple[int, int]]:
        is_loose = (self.labels[start:stop] == _LOOSE) & np.isfinite(self.y[start:stop])
        return [(start + first, start + end) for first, end in runs_of(is_loose)]

    def _fit_in_halves(self, points: Points, start: int, stop: int) -> None:
        for first, end in self._loose_runs(start, stop):
            apart = points[first:end].distinct
            if len(apart) < 4 or len(self._failed) > _MOST_FAILED_FITS:
                continue
            if not self._fit(points, first, end, *_FITTERS):
                middle = first + int(apart[len(apart) // 2])
                self._fit_in_halves(points, first, middle)
                self._fit_in_halves(points, middle, end)

    def _fit(self, points: Points, start: int, stop: int, *fitters: Fitter) -> bool:
        """Fit a piece to some loose points, and extend it over the loose points around them."""
        if (window := (self.x[start], self.x[stop - 1], stop - start)) in self._failed:
            return False
        for fitter in fitters:
            best, formula = None, formulas.fitted(points[start:stop], fitter)
            while formula is not None:
                best, before = formula, stop - start
                start -= self._reach(points, best, start - 1, -1)
                stop += self._reach(points, best, stop, 1)
                # A fit to a much wider range is more precise, and may reach further still.
                has_grown = stop - start > 2 * before
                formula = formulas.fitted(points[start:stop], fitter) if has_grown else None
            if best is not None:
                self._accept(best, start, stop)
                return True
        if len(fitters) > 1:
            self._failed.add(window)
        return False

    def _reach(self, points: Points, formula: Formula, start: int, step: int) -> int:
        """Count the loose points in an unbroken row from `start` that the formula reproduces."""
        count, size = 0, 16
        while 0 <= (first := start + step * count) < len(self.x) and self.labels[first] == _LOOSE:
            at = np.arange(first, np.clip(first + step * size, -1, len(self.x)), step)
            fits = points[at].lie_on(formula) & (self.labels[at] == _LOOSE)
            if not fits.all():
                return count + int(fits.argmin())
            count, size = count + len(at), 4 * size
        return count

    def _merge(self) -> None:
        """Let the largest formulas take over any other piece that they reproduce."""
        points = self._points(self.x, self.y)
        labels, counts = np.unique(self.labels[self.labels != _LOOSE], return_counts=True)
        for label in labels[np.argsort(-counts, kind="stable")][:8].tolist():
            if (formula := self._formulas[int(label)]).is_constant or label not in self.labels:
                continue
            fits = points.lie_on(formula)
            starts = np.flatnonzero(np.append(True, ~self._continues(self.labels)))
            for start, stop in pairwise([*starts.tolist(), len(fits)]):
                if fits[start:stop].all():
                    self.labels[start:stop] = label


def sides_of(edges: Floats | None, values: Floats) -> Floats:
    """Give values the same label if no edge lies between them."""
    if edges is None:
        return values
    return np.where(np.isfinite(values), edges.searchsorted(values), values)


def _between(low: Floats, high: Floats) -> Floats:
    """Pick floats between each low and high, evenly spaced in the order of all floats."""
    n_parts = int(np.clip(_POINTS_A_CALL // max(len(low), 1), 4, 256))
    start, stop = (np.abs(v).view(np.int64) * np.sign(v).astype(np.int64) for v in (low, high))
    step = np.maximum(stop // n_parts - start // n_parts, 1)
    ranks = start[:, None] + step[:, None] * np.arange(1, n_parts)
    ranks = ranks[ranks < stop[:, None]]
    return np.unique(np.copysign(np.abs(ranks).view(np.float64), ranks))


def _rounding_of(x: Floats, y: Floats) -> str:
    """Name a rounding of the input that never changes the column, as after `astype(int)`."""
    for name, rounded in ROUNDINGS.items():
        at = x.searchsorted(targets := rounded(x)).clip(max=len(x) - 1)
        pairs = (x[at] == targets) & (np.abs(targets - x) > 1e-10 * np.abs(x))
        if len(np.unique(y[pairs])) > _FEWEST_ROUNDED and are_same(y, y[at])[pairs].all():
            return name
    return ""
