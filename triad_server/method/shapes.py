"""An additive model's terms as tables over its features, whichever predictor it has."""

from dataclasses import dataclass

import numpy as np

from triad_server.model.additive import Linear, Table, Tables, last_before
from triad_server.model.arrays import Floats, Ints
from triad_server.model.forest import Forest
from triad_server.model.grid import points_of, slots_of
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.terms import Axis, cells_of, shape_of

# For each of the model's own tables in a term: its number, and the cell of it behind each of ours.
Origins = dict[int, tuple[Ints, ...]]


@dataclass(frozen=True, eq=False)
class Shape:
    """One term, not yet centred. In a line, a value x scores `scores + slope * x`."""

    axes: tuple[Axis, ...]
    scores: Floats
    slope: Floats | None = None
    origins: Origins | None = None

    @property
    def features(self) -> frozenset[str]:
        return frozenset(axis.feature.name for axis in self.axes)

    @property
    def name(self) -> str:
        return " & ".join(axis.feature.name for axis in self.axes)

    def contributions(self, model: ScoringModel, rows: Floats) -> Floats:
        cells = cells_of(self.axes, model.schema, rows)
        scores: Floats = self.scores.ravel()[cells]
        if self.slope is None:
            return scores
        values = rows[:, model.schema.positions[self.name]]
        return scores + self.slope[cells] * np.where(self.slope[cells] == 0, 0, values)

    def with_edges(self, more: Floats) -> "Shape":
        """The same line, over finer bins."""
        (axis,), slope = self.axes, self.slope
        finer = Axis(axis.feature, np.union1d(axis.edges, more))
        slots = slots_of(axis.keys, points_of(finer.keys))
        return Shape((finer,), self.scores[slots], None if slope is None else slope[slots])


def shapes_of(model: ScoringModel) -> tuple[float, list[Shape]]:
    """What every score has in common, and the terms that make up the rest."""
    predictor, features = model.predictor, range(len(model.schema))
    if isinstance(predictor, Forest):
        return predictor.constant, [_of_trees(model, predictor, at) for at in features]
    if isinstance(predictor, Linear):
        return predictor.base_score, [_of_line(model, predictor, at) for at in features]
    return predictor.base_score, _of_tables(model, predictor)


def _axis(model: ScoringModel, at: int) -> Axis:
    feature = model.schema.features[at]
    return Axis(feature) if feature.categorical else Axis(feature, model.edges(at))


def _of_trees(model: ScoringModel, forest: Forest, at: int) -> Shape:
    """Send one value from each bin down every tree on the feature."""
    axis, own = _axis(model, at), model.columns_of(at)
    points = points_of(axis.keys)
    values = np.array([model.columns[column].of(points) for column in own]).reshape(-1, axis.size)
    roots = forest.roots[forest.roots >= 0]
    nodes = np.repeat(roots[np.isin(forest.column[roots], own), None], axis.size, axis=1)
    while (walking := nodes >= 0).any():
        splits = nodes[walking]
        tested = values[np.searchsorted(own, forest.column[splits]), walking.nonzero()[1]]
        goes_left = forest.goes_left(splits, tested)
        nodes[walking] = np.where(goes_left, forest.left[splits], forest.right[splits])
    return Shape((axis,), forest.leaf_score[~nodes].sum(axis=0))


def _of_line(model: ScoringModel, linear: Linear, at: int) -> Shape:
    axis = _axis(model, at)
    points, (scores, slope) = points_of(axis.keys), np.zeros((2, axis.size))
    for number in model.columns_of(at):
        column, coefficient = model.columns[number], linear.coefficients[number]
        sloping = column.passes[slots_of(column.keys, points)] & (not axis.feature.categorical)
        values = np.where(sloping, column.scaled(np.zeros(1)), column.of(points))
        scores += coefficient * np.where(np.isfinite(values), values, 0)
        slope += coefficient * column.slope * sloping
    return Shape((axis,), scores, slope if slope.any() else None)


def _of_tables(model: ScoringModel, predictor: Tables) -> list[Shape]:
    """Tables on the same features, such as the columns of a one-hot group, make one term."""
    groups: dict[frozenset[int], dict[int, Table]] = {}
    for number, table in enumerate(predictor.tables):
        features = frozenset(model.columns[column].feature for column in table.columns)
        groups.setdefault(features, {})[number] = table
    return [_of_group(model, tables) for tables in groups.values()]


def _of_group(model: ScoringModel, tables: dict[int, Table]) -> Shape:
    def readings(table: Table) -> list[tuple[int, int, Floats]]:
        pairs = zip(table.columns, table.cuts, strict=True)
        return [(model.columns[column].feature, column, cuts) for column, cuts in pairs]

    edges: dict[int, list[Floats]] = {}
    for table in tables.values():
        for at, column, cuts in readings(table):
            edges.setdefault(at, []).append(model.columns[column].edges(last_before(cuts)))
    axes = {}
    for at, found in edges.items():
        feature, firsts = model.schema.features[at], np.nextafter(np.concatenate(found), np.inf)
        cuts = np.unique(firsts[np.isfinite(firsts)])
        axes[at] = Axis(feature) if feature.categorical else Axis(feature, cuts, True)
    points = dict(zip(axes, np.ix_(*(points_of(axis.keys) for axis in axes.values())), strict=True))
    shape = shape_of(tuple(axes.values()))

    def slots(at: int, column: int, cuts: Floats) -> Ints:
        values = model.columns[column].of(points[at])
        slot = np.where(np.isnan(values), 0, 1 + cuts.searchsorted(values, "right"))
        return np.broadcast_to(slot, shape)

    origins = {n: tuple(slots(*each) for each in readings(table)) for n, table in tables.items()}
    scores = np.sum([tables[n].scores[cells] for n, cells in origins.items()], axis=0)
    return Shape(tuple(axes.values()), scores, origins=origins)
