"""The two predictors that are plain sums: of looked-up scores, and of weighted columns."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from triad_server.errors import ModelError
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.columns import NO_SCORE, Column
from triad_server.model.grid import points_of, slots_of
from triad_server.model.membership import Membership
from triad_server.model.predictor import Contributions, ExplainTrees, Predictor
from triad_server.model.schema import Schema
from triad_server.model.terms import Axis, UncentredTerm, shape_of

MOST_DECIMALS = 8


@dataclass(frozen=True, eq=False)
class _Sum(Predictor):
    """A base score plus some addends. `means` holds each addend's mean over the training rows.

    Only approximate mode needs the means, since exact mode centres its own terms.
    """

    means: Floats | None = field(default=None, kw_only=True)

    @abstractmethod
    def _addends(self, values: Floats) -> Floats:
        """Compute the addends, as row by addend."""

    def centred_on(self, values: Floats, weights: Floats) -> Self:
        return replace(self, means=np.average(self._addends(values), axis=0, weights=weights))

    def _centred(self, base_score: float, values: Floats) -> Contributions:
        addends = self._addends(values)
        if self.means is None or self.means.shape != addends.shape[1:]:
            raise ModelError("approximate mode needs the model's means over its training rows")
        return base_score + float(self.means.sum()), addends - self.means


@dataclass(frozen=True, eq=False)
class ScoreTable:
    """Scores with an axis for each of `columns`.

    Along an axis, NaN has slot 0. Any other value has slot 1, plus one for each of that axis's
    rising `cuts` that the value reaches.
    """

    columns: tuple[int, ...]
    cuts: tuple[Floats, ...]
    scores: Floats

    def __post_init__(self) -> None:
        shape = tuple(len(cuts) + 2 for cuts in self.cuts)
        rising = all((cuts[1:] > cuts[:-1]).all() for cuts in self.cuts)
        fitting = self.scores.shape == shape and 0 < len(self.columns) == len(shape)
        if not (rising and fitting and np.isfinite(self.scores).all()):
            raise ModelError("a table needs rising cuts, and a finite score for each cell")

    @property
    def axes(self) -> list[tuple[int, Floats]]:
        return list(zip(self.columns, self.cuts, strict=True))


@dataclass(frozen=True, eq=False)
class Tables(_Sum):
    """A predictor whose raw score is `base_score` plus one cell from each table."""

    n_columns: int
    base_score: float
    tables: tuple[ScoreTable, ...]

    def __post_init__(self) -> None:
        used = self.used_columns()
        if not used or not 0 <= min(used) <= max(used) < self.n_columns:
            raise ModelError("the model has no tables, or one that reads no column")

    def score(self, values: Floats) -> Floats:
        total: Floats = self._addends(values).sum(axis=1) + self.base_score
        return total

    def contributions(self, values: Floats, explain_trees: ExplainTrees) -> Contributions:
        intercept, by_table = self._centred(self.base_score, values)
        return intercept, self._membership.share_out(by_table, self._membership.equal_share)

    def used_columns(self) -> list[int]:
        return [column for table in self.tables for column in table.columns]

    def edges(self, column: int) -> Floats:
        cuts = [cuts for table in self.tables for read, cuts in table.axes if read == column]
        return last_before(np.concatenate([np.empty(0), *cuts]))

    def score_bounds(self) -> tuple[float, float]:
        low, high = np.sum([(t.scores.min(), t.scores.max()) for t in self.tables], axis=0)
        return self.base_score + low, self.base_score + high

    def terms(self, schema: Schema, columns: Sequence[Column]) -> tuple[float, list[UncentredTerm]]:
        """Make one term of all the tables on the same features, such as a one-hot group's."""
        groups: dict[frozenset[int], dict[int, ScoreTable]] = {}
        for number, table in enumerate(self.tables):
            features = frozenset(columns[column].feature for column in table.columns)
            groups.setdefault(features, {})[number] = table
        return self.base_score, [_merged(tables, schema, columns) for tables in groups.values()]

    def _addends(self, values: Floats) -> Floats:
        columns, all_cuts, strides, first_axes, first_cells, scores = self._flattened
        by_axis = values.T[columns]
        pairs = zip(all_cuts, by_axis, strict=True)
        reached = np.array([cuts.searchsorted(column, "right") for cuts, column in pairs])
        cells = np.add.reduceat(np.where(np.isnan(by_axis), 0, reached + 1) * strides, first_axes)
        addends: Floats = scores[np.ascontiguousarray(cells.T) + first_cells]
        return addends

    @lazy
    def _flattened(self) -> tuple[list[int], list[Floats], Ints, Ints, Ints, Floats]:
        """Lay the tables end to end, so that one lookup reads a cell from each."""
        shapes = [table.scores.shape for table in self.tables]
        strides = [math.prod(shape[axis + 1 :]) for shape in shapes for axis in range(len(shape))]
        return (
            self.used_columns(),
            [cuts for table in self.tables for cuts in table.cuts],
            np.array(strides)[:, None],
            starts_of([len(shape) for shape in shapes])[:-1],
            starts_of([math.prod(shape) for shape in shapes])[:-1],
            np.concatenate([table.scores.ravel() for table in self.tables]),
        )

    @lazy
    def _membership(self) -> Membership:
        return Membership([table.columns for table in self.tables], self.n_columns)


@dataclass(frozen=True, eq=False)
class Linear(_Sum):
    """A predictor whose raw score is `base_score` plus each column times its coefficient.

    NaN adds nothing. Where every addend has only a few `decimals`, the sum is rounded to as many:
    in binary, 10.1 and 20.2 points would fall just short of a cutoff of 30.3.
    """

    base_score: float
    coefficients: Floats
    decimals: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.decimals <= MOST_DECIMALS:
            raise ModelError("the model's number of decimals is out of range")
        if not np.isfinite([self.base_score, *self.coefficients]).all():
            raise ModelError("a coefficient of the model is not finite")

    @property
    def n_columns(self) -> int:
        return len(self.coefficients)

    def score(self, values: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            total: Floats = self._addends(values).cumsum(axis=1)[:, -1] + self.base_score
        return total.round(self.decimals) if self.decimals else total

    def contributions(self, values: Floats, explain_trees: ExplainTrees) -> Contributions:
        with np.errstate(over="ignore", invalid="ignore"):
            return self._centred(self.base_score, values)

    def used_columns(self) -> list[int]:
        return [column for column, coefficient in enumerate(self.coefficients) if coefficient]

    def edges(self, column: int) -> Floats:
        return np.empty(0)

    def score_bounds(self) -> tuple[float, float]:
        return -math.inf, math.inf

    def is_stepwise(self) -> bool:
        return False

    def terms(self, schema: Schema, columns: Sequence[Column]) -> tuple[float, list[UncentredTerm]]:
        terms = []
        for at, feature in enumerate(schema.features):
            axis = Axis.of(feature, self.feature_edges(columns, at))
            points, (scores, slope) = points_of(axis.keys), np.zeros((2, axis.size))
            has_score = np.ones(axis.size, np.bool_)
            for column, coefficient in zip(columns, self.coefficients, strict=True):
                if column.feature == at:
                    has_score &= column.of(points) != NO_SCORE
                    sloping = column.passes[slots_of(column.keys, points)] & (
                        not feature.categorical
                    )
                    values = np.where(sloping, column.scaled(np.zeros(1)), column.of(points))
                    scores += coefficient * np.where(np.isfinite(values), values, 0)
                    slope += coefficient * column.slope * sloping
            # A bin without a score repeats a neighbour, so that it adds no extreme to the term.
            if len(scored := 1 + np.flatnonzero(has_score[1:-1])):
                nearest = scored.take(scored.searchsorted(range(1, axis.size - 1)), mode="clip")
                scores[1:-1], slope[1:-1] = scores[nearest], slope[nearest]
            terms.append(UncentredTerm((axis,), scores, slope if slope.any() else None))
        return self.base_score, terms

    def _addends(self, values: Floats) -> Floats:
        return np.where(np.isnan(values), 0, values) * self.coefficients


def last_before(cuts: Floats) -> Floats:
    """Find the largest value below each finite cut."""
    return np.nextafter(np.unique(cuts[np.isfinite(cuts)]), -np.inf)


def _merged(
    tables: dict[int, ScoreTable], schema: Schema, columns: Sequence[Column]
) -> UncentredTerm:
    """Add up tables on the same features, over bins that are fine enough for all of them."""
    edges: dict[int, list[Floats]] = {}
    for table in tables.values():
        for at, cuts in table.axes:
            edges.setdefault(columns[at].feature, []).append(columns[at].edges(last_before(cuts)))
    axes = {}
    for feature, found in edges.items():
        firsts = np.nextafter(np.concatenate(found), np.inf)
        axes[feature] = Axis.of(
            schema.features[feature], np.unique(firsts[np.isfinite(firsts)]), True
        )
    points = dict(zip(axes, np.ix_(*(points_of(axis.keys) for axis in axes.values())), strict=True))

    def slots(at: int, cuts: Floats) -> Ints:
        values = columns[at].of(points[columns[at].feature])
        slot = np.where(np.isnan(values), 0, 1 + cuts.searchsorted(values, "right"))
        return np.broadcast_to(slot, shape_of(tuple(axes.values())))

    origins = {n: tuple(slots(*axis) for axis in table.axes) for n, table in tables.items()}
    scores = np.sum([tables[n].scores[cells] for n, cells in origins.items()], axis=0)
    return UncentredTerm(tuple(axes.values()), scores, origins=origins)
