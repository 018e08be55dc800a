"""Finding the formula, from a short list, that passes through some points."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import ndtr

from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.curves import N_PARAMETERS, FormulaKind, box_cox, formula_values

# A formula may miss by this share of a value plus its column's spread. That allows for rounding,
# and is a hundredth of what the build allows to a whole score.
PRECISION = 1e-11
# Two points are evidence for a formula separately only if they are this many tolerances apart.
_APART = 100
_LARGEST_POWER, _FIRST_TRIED = 40.0, 32


class Formula(NamedTuple):
    form: FormulaKind
    parameters: Floats

    @classmethod
    def of(cls, form: FormulaKind, origin: float, scale: float, *coefficients: float) -> "Formula":
        parameters = np.zeros(N_PARAMETERS)
        parameters[: 2 + len(coefficients)] = origin, scale, *coefficients
        return cls(form, parameters)

    @classmethod
    def constant(cls, value: float) -> "Formula":
        return cls.of(FormulaKind.POLYNOMIAL, 0, 0, value)

    @property
    def is_constant(self) -> bool:
        return not self.parameters[1]

    @property
    def is_line(self) -> bool:
        return self.form is FormulaKind.POLYNOMIAL and not self.parameters[4:].any()


@dataclass(frozen=True, eq=False)
class Points:
    """Inputs in rising order, and the column's value at each. `spread` is the column's own."""

    x: Floats
    y: Floats
    spread: float

    def __getitem__(self, chosen: slice | Ints | Bools) -> "Points":
        return Points(self.x[chosen], self.y[chosen], self.spread)

    @lazy
    def tolerance(self) -> Floats:
        return PRECISION * (self.spread + np.abs(self.y))

    @lazy
    def distinct(self) -> Ints:
        """Find the points that differ clearly from the point before, and the first point."""
        return np.flatnonzero(np.append(True, abs(np.diff(self.y)) > _APART * self.tolerance[1:]))

    def lie_on(self, formula: Formula) -> Bools:
        return self.lie_on_each(np.array([formula.form]), formula.parameters[None])

    def lie_on_each(self, forms: Ints, parameters: Floats) -> Bools:
        """Mark the points that their own formulas reproduce. A constant must be met exactly."""
        values = formula_values(forms, parameters, self.x)
        is_close = (np.abs(values - self.y) <= self.tolerance) & np.isfinite(self.y)
        return np.where(parameters[:, 1] == 0, are_same(values, self.y), is_close)


Fitter = Callable[[Points], Iterator[Formula]]


def are_same(first: Floats, second: Floats) -> Bools:
    same: Bools = (first == second) | (np.isnan(first) & np.isnan(second))
    return same


def fitted(points: Points, fitter: Fitter) -> Formula | None:
    """Return the first of the fitter's formulas that reproduces every point."""
    with suppress(ValueError, ArithmeticError):  # The points are too close, or too far apart.
        for formula in fitter(points):
            # Most formulas are wrong, which a few of the points show sooner than all.
            step = len(points.x) // _FIRST_TRIED
            if (step < 2 or points[::step].lie_on(formula).all()) and points.lie_on(formula).all():
                return formula
    return None


def lines(points: Points) -> Iterator[Formula]:
    if len(points.distinct) >= 4:
        yield Formula.of(FormulaKind.POLYNOMIAL, 0, 1, 0, 1)
        centre, level, slope = _line(points.x, points.y, points.tolerance)
        yield Formula.of(FormulaKind.POLYNOMIAL, 0, 1, level - slope * centre, slope)
        yield Formula.of(FormulaKind.POLYNOMIAL, centre, 1, level, slope)


def probits(points: Points) -> Iterator[Formula]:
    """Fit the normal quantile of a line, which a quantile transformer gives between two knots."""
    if len(points.distinct) >= 4:
        shares = ndtr(points.y)
        centre, level, slope = _line(points.x, shares, np.minimum(shares, 0.5))
        yield Formula.of(FormulaKind.PROBIT, centre - level / slope, slope, 0, 1)


def powers(points: Points) -> Iterator[Formula]:
    """Fit a logarithm or a power of x, of 1 + x or of 1 - x."""
    usual = [origin for origin in (0.0, -1.0, 1.0) if not points.x[0] <= origin <= points.x[-1]]
    return _powers(points, lambda _: usual)


def shifted_powers(points: Points) -> Iterator[Formula]:
    """Fit a logarithm or a power of the distance from any origin, which takes a slow search."""
    return _powers(points, partial(_origins, points))


def _powers(points: Points, origins: Callable[[Points], Iterable[float]]) -> Iterator[Formula]:
    apart = points[points.distinct]
    slopes = np.diff(apart.y) / np.diff(apart.x)
    if len(apart.x) < 7 or not (_keeps_its_sign(slopes) and _keeps_its_sign(np.diff(slopes))):
        return
    chosen = apart[np.linspace(0, len(apart.x) - 1, 4).astype(np.intp)]
    for origin in origins(chosen):
        if (power := _power(chosen[:3], origin)) is None:
            continue
        distance = chosen.x[1] - origin
        scale = math.copysign(2.0 ** -round(math.log2(abs(distance))), distance)
        for each in dict.fromkeys((round(power, 6), power)):
            curve = box_cox((points.x - origin) * scale, each)
            centre, level, slope = _line(curve, points.y, points.tolerance)
            yield Formula.of(
                FormulaKind.BOX_COX, origin, scale, level - slope * centre, slope, each
            )


def polynomials(points: Points) -> Iterator[Formula]:
    """Fit the piece of a spline. Over a short range, this also fits any other smooth function."""
    if len(points.distinct) < 10:
        return
    weights = 1 / points.tolerance
    origin = float(np.average(points.x, weights=weights**2))
    scale = 1 / np.abs(points.x - origin).max()
    terms = np.vander((points.x - origin) * scale, N_PARAMETERS - 2, True) * weights[:, None]
    sizes = np.linalg.norm(terms, axis=0)
    terms /= sizes
    for n in (3, 4, N_PARAMETERS - 2):
        if not np.isfinite(terms[:, :n]).all():  # LAPACK would print to the user's terminal.
            return
        solution = np.linalg.lstsq(terms[:, :n], points.y * weights)[0]
        yield Formula.of(FormulaKind.POLYNOMIAL, origin, scale, *solution / sizes[:n])


def straight_stretches(points: Points) -> Iterator[tuple[slice, Fitter]]:
    """Find stretches that look straight, as they are or as normal probabilities.

    A quantile transformer has a thousand of them, which trial and error would be slow to find.
    """
    at = points.distinct
    x, y, tolerance = points.x[at], points.y[at], points.tolerance[at]
    for fitter, heights in (lines, y), (probits, ndtr(y)):
        between = heights[:-2] + (x[1:-1] - x[:-2]) / (x[2:] - x[:-2]) * (
            heights[2:] - heights[:-2]
        )
        is_straight = np.abs(between - heights[1:-1]) <= tolerance[1:-1]
        for start, stop in runs_of(is_straight):
            if stop - start >= 2:
                yield slice(at[start], at[stop + 1] + 1), fitter


def runs_of(marks: Bools) -> list[list[int]]:
    """List the start and the stop of each unbroken run of marks."""
    ends = np.flatnonzero(np.diff(marks, prepend=False, append=False))
    runs: list[list[int]] = ends.reshape(-1, 2).tolist()
    return runs


def _line(x: Floats, y: Floats, tolerance: Floats) -> tuple[float, float, float]:
    """Fit a line by weighted least squares, as a point on it and its slope."""
    weights = (tolerance.min() / tolerance) ** 2
    centre, level = weights @ x / weights.sum(), weights @ y / weights.sum()
    return centre, level, (weights * (x - centre)) @ (y - level) / (weights @ (x - centre) ** 2)


def _keeps_its_sign(values: Floats) -> bool:
    return bool((values > 0).all() or (values < 0).all())


def _origins(points: Points, four: Points) -> Iterator[float]:
    """Yield the origins from which one power passes through four points."""
    low, high = points.x[[0, -1]].tolist()
    for end, sign in (low, -1), (high, 1):

        def disagreement(log_distance: float, end: float = end, sign: int = sign) -> float:
            origin = end + sign * math.exp(log_distance)
            first, last = _power(four[:3], origin), _power(four[1:], origin)
            return math.nan if first is None or last is None else first - last

        trials = (math.log(np.diff(four.x).min()) + np.arange(-21.0, 10, 3)).tolist()
        for (near, before), (far, after) in pairwise((t, disagreement(t)) for t in trials):
            if before * after < 0 and (root := _root(disagreement, near, far)) is not None:
                origin = end + sign * math.exp(root)
                yield from (float(f"{origin:.7g}"), origin)


def _power(three: Points, origin: float) -> float | None:
    """Find the power of the distance from the origin that passes through three points."""
    (a, b, c), (ya, yb, yc) = (three.x - origin).tolist(), three.y.tolist()
    if not (a / b > 0 and c / b > 0):
        return None
    before, after, wanted = math.log(a / b), math.log(c / b), math.log((yc - yb) / (yb - ya))

    def miss(power: float) -> float:
        power = power or 1e-100  # At 0 the ratio below has a limit, which is the logarithm's.
        return math.log(-math.expm1(power * after) / math.expm1(power * before)) - wanted

    limit = min(_LARGEST_POWER, 300 / max(abs(before), abs(after), 1e-9))
    return _root(miss, -limit, limit)


def _root(function: Callable[[float], float], low: float, high: float) -> float | None:
    with suppress(ValueError, ArithmeticError, RuntimeError):
        return float(brentq(function, low, high, xtol=1e-16))
    return None
