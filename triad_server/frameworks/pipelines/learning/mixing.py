"""Columns that mix several fields. Each must be a function of one derived feature."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from triad_server.errors import TriadError
from triad_server.frameworks.pipelines.learning.domains import Domain
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, largest_within
from triad_server.model.expression_text import parse_expression, quoted_name
from triad_server.model.expressions import Expression
from triad_server.model.schema import Feature, Schema

# What lenders most often make of two fields. A refusal suggests one if it fits the training rows.
_USUAL = "{} / {}", "{} - {}", "{} + {}", "{} * {}", "{} / ({} + 1)", "{} > {}", "{} >= {}"
_MOST_DRIVERS, _TRAINING_BASES = 6, 4


@dataclass(frozen=True, eq=False)
class _Driver:
    """One way to move a derived feature: from the row `base`, by one field within some range."""

    base: Floats
    field: int
    low: float
    high: float

    def rows_for(self, expression: Expression, targets: Floats) -> tuple[Floats, Bools]:
        """Solve for the field by bisection, and mark the rows that hit their target exactly."""
        rows = np.tile(self.base, (len(targets), 1))

        def derived(values: Floats) -> Floats:
            rows[:, self.field] = values.clip(self.low, self.high)
            return expression.evaluate(rows)

        sign = np.sign(np.nan_to_num(self._rise(expression))) or 1.0
        found = largest_within(lambda values: sign * derived(values), sign * targets)
        return rows, derived(found) == targets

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
        rows, reached = np.tile(self.rows[0], (len(targets), 1)), np.zeros(len(targets), bool)
        for driver in self._drivers:
            if len(left := np.flatnonzero(~reached)):
                rows[left], reached[left] = driver.rows_for(self.expression, targets[left])
        return rows, reached

    @lazy
    def _drivers(self) -> list[_Driver]:
        """Choose the drivers that reach the most values near those of the training rows."""
        known = self.expression.evaluate(self.rows)
        usable = self.rows[~np.isnan(known)]
        if not len(usable):
            return []
        trials = np.nanquantile(known, np.linspace(0, 1, 12)) * np.pi / 3
        numeric = [at for at in self.expression.inputs if not self.domains[at].feature.categorical]
        bases = list(usable[:: max(1, len(usable) // _TRAINING_BASES)][:_TRAINING_BASES])
        # With the other inputs at 1 or 0, a ratio or a difference can be any float at all.
        for plain in 0.0, 1.0:
            bases.insert(0, usable[0].copy())
            bases[0][numeric] = [np.clip(plain, *self._range(at)) for at in numeric]
        drivers = [
            _Driver(base, at, low, self._range(at)[1])
            for base in bases
            for at in numeric[:3]
            for low in dict.fromkeys((self._range(at)[0], max(self._range(at)[0], 1e-15)))
        ]
        hits = [int(each.rows_for(self.expression, trials)[1].sum()) for each in drivers]
        best = np.argsort(np.negative(hits), kind="stable")[:_MOST_DRIVERS]
        return [drivers[at] for at in best if hits[at]]

    def _range(self, field: int) -> tuple[float, float]:
        return self.domains[field].low, self.domains[field].high


def source_among(schema: Schema, rows: Floats, fields: Sequence[str], column: Floats) -> int | None:
    """Find the derived feature that reads all these fields, and that the column follows best."""
    needed = {schema.positions[name] for name in fields}
    candidates = [at for at, each in schema.expressions.items() if needed <= set(each.inputs)]
    return min(candidates, key=lambda at: _misfit(rows[:, at], column), default=None)


def line_to_write(
    fields: Sequence[Feature], rows: Floats, mixed: Mapping[str, tuple[Sequence[str], Floats]]
) -> str:
    """Write the `derive` argument for some columns, given each one's fields and training values."""
    entries, taken = {}, {field.name for field in fields}
    for name, (own, column) in mixed.items():
        misfits = {text: _misfit_of(text, fields, rows, column) for text in _formulas_of(own)}
        best = min(misfits, key=misfits.__getitem__)
        unknown = f"<a formula of {', '.join(map(quoted_name, own))}>"
        entries[f"{name} derived" if name in taken else name] = (
            unknown if misfits[best][0] else _scaled_to(column, best, fields, rows)
        )
    return f"derive={json.dumps(entries, ensure_ascii=False)}"


def _scaled_to(column: Floats, text: str, fields: Sequence[Feature], rows: Floats) -> str:
    """Divide or multiply a formula by a whole number, if that gives the column, as for a mean."""
    values = parse_expression(text, fields).evaluate(rows)
    if (known := np.isfinite(values) & np.isfinite(column) & (values * column != 0)).any():
        for sign, ratios in (
            ("/", values[known] / column[known]),
            ("*", column[known] / values[known]),
        ):
            if (whole := round(ratios[0])) > 1 and np.allclose(ratios, whole, 1e-9, 0):
                return f"({text}) {sign} {whole}"
    return text


def _formulas_of(fields: Sequence[str]) -> Iterator[str]:
    names = list(map(quoted_name, fields))
    if len(names) == 2:
        yield from (usual.format(*pair) for usual in _USUAL for pair in permutations(names))
    else:
        yield from (" + ".join(names), " * ".join(names))


def _misfit_of(
    text: str, fields: Sequence[Feature], rows: Floats, column: Floats
) -> tuple[float, float]:
    with suppress(TriadError):  # One of the fields is categorical.
        return _misfit(parse_expression(text, fields).evaluate(rows), column)
    return np.inf, 0


def _misfit(derived: Floats, column: Floats) -> tuple[float, float]:
    """Measure how badly a column follows a feature.

    A function of the feature seldom changes direction, and has one value where the feature is
    missing. Between equal fits, prefer a column with the feature's own blanks, and then a line.
    """
    known = np.isfinite(derived) & np.isfinite(column)
    extra_fills = len(np.unique(column[np.isnan(derived)])[1:])
    other_blanks = (np.isnan(derived) != np.isnan(column)).any()
    derived, column = derived[known], column[known]
    if not (len(derived) and np.ptp(derived) and np.ptp(column)):
        return np.inf, 0
    ordered = column[np.argsort(derived, kind="stable")]
    rises, noise = np.diff(ordered), 1e-9 * np.abs(ordered[1:])
    turns = min((rises < -noise).sum(), (rises > noise).sum())
    is_curved = np.corrcoef(derived, column)[0, 1] < 1 - 1e-12
    return float(turns + extra_fills), 2.0 * other_blanks + is_curved
