"""Give an additive model's terms their training mass and their variance."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.errors import ModelError
from triad_server.method.approximate import FeatureShap
from triad_server.method.exact import ExactAttribution
from triad_server.method.replica_variance import replica_tables, variance_over
from triad_server.method.shapes import Shape, shapes_of
from triad_server.model.arrays import Floats, Ints
from triad_server.model.cuts import line_cuts
from triad_server.model.grid import points_of, slots_of
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.terms import TermData, cells_of, mean_of


@dataclass(frozen=True, eq=False)
class OwnStatistics:
    """What a model that bags itself knows of one of its tables, cell by cell.

    `variance` is None where it is unusable. `bags` stacks each bag's version of the table.
    """

    mass: Floats
    variance: Floats | None
    bags: Floats | None


def exact_attribution(
    model: ScoringModel,
    own: Sequence[OwnStatistics],
    replicas: Sequence[ScoringModel],
    replica_scales: Floats,
    rows: Floats,
    weights: Floats,
    decay: float,
) -> ExactAttribution:
    """`own` has an entry for each of the model's tables, or is empty."""
    intercept, shapes = shapes_of(model)
    refits = [_Replica(*each, rows) for each in zip(replicas, replica_scales, strict=True)]
    terms = []
    for shape in (_with_bins(each, model, rows) for each in shapes):
        cells, cell_weights, by_replica = _placed(shape, model, refits, rows, weights)
        counted = np.bincount(cells, cell_weights, shape.scores.size).reshape(shape.scores.shape)
        own_mass = _own_mass(shape, model, own)
        mass = counted.astype(np.float64) if own_mass is None else own_mass
        v, tables = _own_variance(shape, own, mass) or _from_replicas(
            shape, by_replica, cells, cell_weights, unvisited=(mass > 0) & (counted == 0)
        )
        scores, pivot = shape.scores, None
        if shape.slope is not None:
            # A bin's pivot is its mean value, so that its score is its mean contribution.
            values = rows[:, model.schema.positions[shape.name]]
            values = np.where(shape.slope[cells] == 0, 0, values)
            pivot = np.bincount(cells, weights * values, len(mass)) / np.where(mass > 0, mass, 1)
            scores = scores + shape.slope * pivot
        mean = mean_of(scores, mass)
        intercept += mean
        terms.append(TermData(scores - mean, v, mass, shape.axes, tables, shape.slope, pivot))
    return ExactAttribution(model.schema, intercept, terms, decay)


class _Replica:
    def __init__(self, model: ScoringModel, scale: float, rows: Floats) -> None:
        self._model, self._scale, self._rows = model, scale, rows
        if model.is_additive:
            self._shapes = {shape.features: shape for shape in shapes_of(model)[1]}
        else:
            # A replica with interactions has no terms, so its TreeSHAP values stand in for them.
            self._shap = FeatureShap([model]).of_first(rows)

    def contributions(self, term: Shape) -> Floats:
        """This replica's version of a term, on the training rows."""
        if not self._model.is_additive:
            return self._scale * self._shap[:, self._model.schema.positions[term.name]]
        if term.features not in self._shapes:
            raise ModelError(f"a replica lacks the term '{term.name}'; fix its interactions")
        return self._scale * self._shapes[term.features].contributions(self._model, self._rows)

    def steps(self, term: Shape) -> Shape | None:
        """This replica's version of a term, if that is a step function of one feature."""
        own = self._shapes.get(term.features) if self._model.is_additive else None
        if own is None or not _is_steps(own):
            return None
        return Shape(own.axes, self._scale * own.scores)


def _is_steps(shape: Shape) -> bool:
    return len(shape.axes) == 1 and shape.slope is None


def _placed(
    shape: Shape, model: ScoringModel, replicas: Sequence[_Replica], rows: Floats, weights: Floats
) -> tuple[Ints, Floats, Iterator[Floats]]:
    """The training rows' cells in a term, their weights, and each replica's contributions.

    Rows that no model's steps tell apart count as one, so they are searched once for all replicas.
    """
    steps = [own for replica in replicas if (own := replica.steps(shape))]
    if not _is_steps(shape) or len(steps) < len(replicas):
        cells = cells_of(shape.axes, model.schema, rows)
        return cells, weights, (replica.contributions(shape) for replica in replicas)
    keys = np.unique(np.concatenate([each.axes[0].keys for each in (shape, *steps)]))
    values, points = rows[:, model.schema.positions[shape.name]], points_of(keys)
    pooled = np.bincount(slots_of(keys, values), weights, len(keys)).astype(np.float64)
    by_replica = (own.scores[slots_of(own.axes[0].keys, points)] for own in steps)
    return slots_of(shape.axes[0].keys, points), pooled, by_replica


def _with_bins(shape: Shape, model: ScoringModel, rows: Floats) -> Shape:
    """A line has no bins of its own to hold mass and variance, so it is cut at the quantiles."""
    if shape.slope is None:
        return shape
    values = rows[:, model.schema.positions[shape.name]]
    sloping = shape.slope[cells_of(shape.axes, model.schema, rows)] != 0
    return shape.with_edges(line_cuts(np.sort(values[sloping])))


def _own_mass(shape: Shape, model: ScoringModel, own: Sequence[OwnStatistics]) -> Floats | None:
    """The model's own counts hold only where nothing stands between a feature and its table."""
    features = [model.schema.positions[name] for name in shape.features]
    columns = [model.columns[column] for at in features for column in model.columns_of(at)]
    direct = len(columns) == len(features) and all(column.is_unchanged for column in columns)
    if not (own and direct and shape.origins and len(shape.origins) == 1):
        return None
    mass = own[next(iter(shape.origins))].mass
    return mass if mass.shape == shape.scores.shape else None


def _own_variance(
    shape: Shape, own: Sequence[OwnStatistics], mass: Floats
) -> tuple[Floats, Floats | None] | None:
    if not (own and shape.origins) or any(own[n].variance is None for n in shape.origins):
        return None

    def gathered(name: str) -> Iterator[Floats]:
        assert shape.origins
        return (getattr(own[n], name)[..., *cells] for n, cells in shape.origins.items())

    v = np.sum(list(gathered("variance")), axis=0)
    if any(own[n].bags is None for n in shape.origins):
        return v, None
    bags = np.array([bag - mean_of(bag, mass) for bag in np.sum(list(gathered("bags")), axis=0)])
    # The errors of several tables on one feature partly cancel, which only the bags can show.
    return v if len(shape.origins) == 1 else bags.var(axis=0), bags


def _from_replicas(
    shape: Shape,
    contributions: Iterator[Floats],
    cells: Ints,
    weights: Floats,
    unvisited: np.typing.NDArray[np.bool_],
) -> tuple[Floats, Floats]:
    tables = replica_tables(contributions, cells, weights, shape.scores.shape)
    v = variance_over(tables, axis=0)
    # A cell that these rows miss has no estimate, which must not pass for no variance.
    return np.where(unvisited, v.max(), v), tables
