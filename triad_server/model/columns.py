"""Preprocessing as data: how a feature's value becomes a number that the predictor reads.

Imputers, indicators, encoders, bins and scalers all reduce to one form. A column sorts a value
into a slot, which is a bin or the place for a missing value. The slot either gives a constant, or
passes the value on to be scaled.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from triad_server.errors import ModelError
from triad_server.model.arrays import LARGEST_FLOAT, Bools, Floats, largest_within
from triad_server.model.computed_columns import ComputedColumn, Lookup
from triad_server.model.curves import Curve, CurveReader
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.grid import Grid, points_of, slots_of
from triad_server.model.lookup_reader import LookupReader
from triad_server.model.schema import UNSEEN_LEVEL, Feature, Schema

# The constant of a slot whose values the model's own preprocessing fails on, as a logarithm fails
# on 0. A row with such a value has no score.
NO_SCORE = -np.inf


class Scaling(NamedTuple):
    """(x + shift) * multiplier / divisor + offset, rounded step by step as a scaler rounds it."""

    shift: float = 0.0
    multiplier: float = 1.0
    divisor: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True, eq=False)
class Column:
    """One input of the predictor, made from the feature at position `feature`.

    `keys` holds the largest value of each slot, from minus infinity (the slot of a missing value)
    to infinity. A slot that `passes` the value on applies the `scalings` to it, and any other slot
    gives its entry of `constants`. By default a column is its feature, unchanged.
    """

    feature: int
    keys: Floats = field(default_factory=lambda: np.array([-np.inf, np.inf]))
    constants: Floats = field(default_factory=lambda: np.full(2, np.nan))
    passes: Bools = field(default_factory=lambda: np.array([False, True]))
    scalings: tuple[Scaling, ...] = ()

    def __post_init__(self) -> None:
        keys = self.keys
        if not (len(keys) == len(self.constants) == len(self.passes) >= 2) or self.passes[0]:
            raise ModelError("a column's keys and constants do not fit together")
        if keys[0] != -np.inf or keys[-1] != np.inf or not (keys[1:] > keys[:-1]).all():
            raise ModelError("a column's keys do not rise")
        if not all(
            np.isfinite(s).all() and min(s.multiplier, s.divisor) > 0 for s in self.scalings
        ):
            raise ModelError("a column's scaling must be finite, and keep the order of values")

    @classmethod
    def of_bins(cls, feature: int, tops: ArrayLike, values: ArrayLike, missing: float) -> "Column":
        """Give each bin a constant. `tops` holds the largest value of each bin but the last."""
        keys = np.concatenate(([-np.inf], tops, [np.inf]))
        return cls(feature, keys, np.concatenate(([missing], values)), np.zeros(len(keys), bool))

    @classmethod
    def of_levels(
        cls, at: int, feature: Feature, values: ArrayLike, missing: float, unseen: float
    ) -> "Column":
        """Give each of a categorical feature's levels a constant."""
        return cls.of_bins(at, feature.codes, np.append(values, unseen), missing)

    @classmethod
    def filling(cls, feature: int, fill: float) -> "Column":
        return cls(feature, constants=np.array([fill, np.nan]))

    @classmethod
    def replacing(cls, feature: int, low: float, high: float, constant: float) -> "Column":
        """Replace the values from `low` to `high`, inclusive, and pass the others on."""
        keys = np.unique([-np.inf, np.nextafter(low, -np.inf), high, np.inf])
        replaced = (low <= points_of(keys)) & (keys <= high)
        return cls(
            feature, keys, np.where(replaced, constant, np.nan), ~replaced & (keys > -np.inf)
        )

    @classmethod
    def unseen_as_missing(cls, at: int, feature: Feature) -> "Column":
        if not feature.categorical:
            return cls(at)
        return cls.replacing(at, feature.last_code + 1, np.inf, np.nan)

    @property
    def is_unchanged(self) -> bool:
        return bool(self.passes[1:].all() and np.isnan(self.constants[0]) and not self.scalings)

    @property
    def slope(self) -> float:
        """Return how fast the column rises with its feature, where the value is passed on."""
        return float(np.prod([each.multiplier / each.divisor for each in self.scalings]))

    @property
    def inputs(self) -> tuple["Column", ...]:
        return (self,)

    @property
    def features(self) -> list[int]:
        return [self.feature]

    @property
    def signature(self) -> object:
        """Return a key that is equal for two columns that are made in the same way."""
        tables = (self.keys, self.constants, self.passes)
        return self.feature, self.scalings, *(table.tobytes() for table in tables)

    def unscored(self) -> "Column":
        """Make a column that is 1 where this one has no score, and 0 elsewhere."""
        marks = (self.constants == NO_SCORE).astype(np.float64)
        ends = 1 + np.flatnonzero(marks[1:-1] != marks[2:])
        return Column.of_bins(self.feature, self.keys[ends], marks[[*ends, -1]], marks[0])

    def scaled(self, values: Floats) -> Floats:
        return _scaled(values, self.scalings)

    def of(self, values: Floats) -> Floats:
        """Compute the column for some encoded values of its feature."""
        slots = slots_of(self.keys, values)
        return np.where(self.passes[slots], self.scaled(values), self.constants[slots])

    def edges(self, thresholds: Floats) -> Floats:
        """Find the feature's values just after which this column jumps, or passes a threshold."""
        crossings = largest_within(self.scaled, thresholds) if self.scalings else thresholds
        edges = np.append(self.keys, crossings[self.passes[slots_of(self.keys, crossings)]])
        return np.unique(edges[np.isfinite(edges)])

    def then(self, following: "Column") -> "Column":
        """Compose two columns into one, which applies this column and then `following`."""
        keys = np.concatenate(([-np.inf], self.edges(following.keys[1:-1]), [np.inf]))
        points = points_of(keys)
        between = self.of(points)
        passes = self.passes[slots_of(self.keys, points)]
        passes &= following.passes[slots_of(following.keys, between)]
        constants = np.where(passes, np.nan, following.of(between))
        constants[between == NO_SCORE] = NO_SCORE
        scalings = self.scalings + following.scalings if passes.any() else ()
        return Column(self.feature, keys, constants, passes, scalings)

    def behind(self, inputs: Sequence["Column"]) -> "Column":
        """Put preprocessing in front: this column's feature is made by its entry in `inputs`."""
        return inputs[self.feature].then(self)


AnyColumn = Column | ComputedColumn


class ColumnReader:
    """A maker of all a model's columns from encoded rows, in a fixed number of NumPy calls."""

    def __init__(self, all_columns: Sequence[AnyColumn], n_features: int) -> None:
        self._computed = {at: c for at, c in enumerate(all_columns) if not isinstance(c, Column)}
        # A computed column's first input holds its position until `read` overwrites it.
        columns = [column.inputs[0] for column in all_columns]
        self._features = np.array([column.feature for column in columns], dtype=np.intp)
        self._changed = np.flatnonzero([not column.is_unchanged for column in columns])
        in_order = self._features.tolist() == list(range(n_features))
        self._changes_nothing = in_order and not len(self._changed) and not self._computed
        lookups = {
            at: column.function
            for at, column in self._computed.items()
            if isinstance(column.function, Lookup)
            and LookupReader.fits(column.function, len(self._computed))
        }
        self._looked_up = np.array(list(lookups), dtype=np.intp)
        if lookups:
            inputs = [own for at in lookups for own in self._computed.pop(at).inputs]
            self._lookup_inputs: ColumnReader = ColumnReader(inputs, n_features)
            self._lookups = LookupReader(list(lookups.values()))
        curves = {
            at: column.function
            for at, column in self._computed.items()
            if isinstance(column.function, Curve)
        }
        self._curved = np.array(list(curves), dtype=np.intp)
        if curves:
            self._curves = CurveReader(list(curves.values()))
            self._computed = {at: c for at, c in self._computed.items() if at not in curves}
        if changed := [columns[at] for at in self._changed.tolist()]:
            self._grid = Grid([column.keys for column in changed])
            self._constants = np.concatenate([column.constants for column in changed])
            self._passes = np.concatenate([column.passes for column in changed])
            steps = max(len(column.scalings) for column in changed)
            padded = [[*c.scalings, *[Scaling()] * (steps - len(c.scalings))] for c in changed]
            self._scalings = np.array(padded).reshape(len(changed), steps, 4).transpose(1, 2, 0)

    def read(self, rows: Floats) -> Floats:
        if self._changes_nothing:
            return rows
        columns = rows.take(self._features, axis=1)
        if len(self._changed):
            values = columns.take(self._changed, axis=1)
            slots = self._grid.locate(values)
            columns[:, self._changed] = np.where(
                self._passes[slots], _scaled(values, self._scalings), self._constants[slots]
            )
        if len(self._looked_up):
            columns[:, self._looked_up] = self._lookups.evaluate(self._lookup_inputs.read(rows))
        if len(self._curved):
            columns[:, self._curved] = self._curves.evaluate(columns.take(self._curved, axis=1))
        for at, column in self._computed.items():
            columns[:, at] = column.read(rows)
        return columns


def recoding(given: Schema, wanted: Schema) -> list[Column]:
    """Make columns that turn rows of one schema into another's, whose levels have other codes."""
    columns = []
    for feature in wanted.features:
        source = given.features[at := given.positions[feature.name]]
        if (source.levels, source.codes) == (feature.levels, feature.codes):
            columns.append(Column(at))
        else:
            codes = FeatureEncoder(feature).encode_levels(source.levels)
            columns.append(Column.of_levels(at, source, codes, np.nan, UNSEEN_LEVEL))
    return columns


def _scaled(values: Floats, scalings: Sequence[Scaling] | Floats) -> Floats:
    for shift, multiplier, divisor, offset in scalings:
        with np.errstate(over="ignore"):
            scaled = (values + shift) * multiplier / divisor + offset
        # Infinity stands for an unknown value, so a number must not overflow into it.
        values = np.where(np.isinf(values), values, scaled.clip(-LARGEST_FLOAT, LARGEST_FLOAT))
    return values
