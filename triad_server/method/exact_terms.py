"""The step that gives an additive model's terms their training mass and their variance."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.errors import ModelError
from triad_server.method.approximate import contributions_of
from triad_server.method.exact import ExactAttribution
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.cuts import line_cuts
from triad_server.model.grid import points_of, slots_of
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.terms import TermData, UncentredTerm, cells_of, mean_of


@dataclass(frozen=True, eq=False)
class OwnStatistics:
    """The statistics that a model with its own bagging, such as an EBM, keeps for a table's cells.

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
    """Centre each term on the training rows, and find the mass and variance of its cells.

    `own` has an entry for each of the model's tables, or is empty.
    """
    intercept, uncentred = model.terms()
    refits = [_Replica(*each, rows) for each in zip(replicas, replica_scales, strict=True)]
    terms = []
    for term in (_with_bins(each, model, rows) for each in uncentred):
        cells, cell_weights, by_replica = _rows_in_cells(term, model, refits, rows, weights)
        counted = np.bincount(cells, cell_weights, term.scores.size).reshape(term.scores.shape)
        own_mass = _own_mass(term, model, own)
        mass = counted.astype(np.float64) if own_mass is None else own_mass
        v, tables = _own_variance(term, own, mass) or _from_replicas(
            term, by_replica, cells, cell_weights, unvisited=(mass > 0) & (counted == 0)
        )
        scores, pivot = term.scores, None
        if term.slope is not None:
            # A bin's pivot is its mean value, so that its score is its mean contribution.
            values = rows[:, model.schema.positions[term.name]]
            values = np.where(term.slope[cells] == 0, 0, values)
            pivot = np.bincount(cells, weights * values, len(mass)) / np.where(mass > 0, mass, 1)
            scores = scores + term.slope * pivot
        mean = mean_of(scores, mass)
        intercept += mean
        terms.append(TermData(scores - mean, v, mass, term.axes, tables, term.slope, pivot))
    return ExactAttribution(model.schema, intercept, terms, decay)


def replica_tables(
    contributions: Iterable[Floats], cells: Ints, weights: Floats, shape: tuple[int, ...]
) -> Floats:
    """Centre each replica's term, and average it over the training rows in each cell.

    The cells are the served model's. Merging in the replicas' own thresholds would leave narrow
    bins with no training rows, where ordinary applicants would get w = 0.
    """
    size = int(np.prod(shape))
    mass = np.bincount(cells, weights, size)
    sums = [np.bincount(cells, weights * (f - mean_of(f, weights)), size) for f in contributions]
    return (np.array(sums) / np.where(mass > 0, mass, 1)).reshape(-1, *shape)


class _Replica:
    """A replica, whose terms are put on the served model's scale."""

    def __init__(self, model: ScoringModel, scale: float, rows: Floats) -> None:
        self._model, self._scale, self._rows = model, scale, rows
        if model.is_additive:
            self._terms = {term.features: term for term in model.terms()[1]}
        else:
            # A replica with interactions has no terms, so its TreeSHAP values stand in for them.
            self._shap = contributions_of([model]).of_first(rows)

    def contributions(self, term: UncentredTerm) -> Floats:
        """Compute this replica's version of a term on the training rows."""
        if not self._model.is_additive:
            return self._scale * self._shap[:, self._model.schema.positions[term.name]]
        if term.features not in self._terms:
            raise ModelError(f"a replica lacks the term '{term.name}'; fix its interactions")
        own = self._terms[term.features]
        return self._scale * own.contributions(self._model.schema, self._rows)

    def steps(self, term: UncentredTerm) -> UncentredTerm | None:
        """Return this replica's version of a term, if that is a step function of one feature."""
        own = self._terms.get(term.features) if self._model.is_additive else None
        if own is None or not _is_steps(own):
            return None
        return UncentredTerm(own.axes, self._scale * own.scores)


def _is_steps(term: UncentredTerm) -> bool:
    return len(term.axes) == 1 and term.slope is None


def _rows_in_cells(
    term: UncentredTerm,
    model: ScoringModel,
    replicas: Sequence[_Replica],
    rows: Floats,
    weights: Floats,
) -> tuple[Ints, Floats, Iterator[Floats]]:
    """Find the training rows' cells in a term, their weights, and each replica's contributions.

    Where every version of the term is a step function, rows that share a step in all versions are
    pooled into one. The rows are then searched once, and not once for each replica.
    """
    steps = [own for replica in replicas if (own := replica.steps(term))]
    if not _is_steps(term) or len(steps) < len(replicas):
        cells = cells_of(term.axes, model.schema, rows)
        return cells, weights, (replica.contributions(term) for replica in replicas)
    keys = np.unique(np.concatenate([each.axes[0].keys for each in (term, *steps)]))
    values, points = rows[:, model.schema.positions[term.name]], points_of(keys)
    pooled = np.bincount(slots_of(keys, values), weights, len(keys)).astype(np.float64)
    by_replica = (own.scores[slots_of(own.axes[0].keys, points)] for own in steps)
    return slots_of(term.axes[0].keys, points), pooled, by_replica


def _with_bins(term: UncentredTerm, model: ScoringModel, rows: Floats) -> UncentredTerm:
    """Cut a linear term at its feature's quantiles, so that bins can hold mass and variance."""
    if term.slope is None:
        return term
    values = rows[:, model.schema.positions[term.name]]
    sloping = term.slope[cells_of(term.axes, model.schema, rows)] != 0
    return term.with_edges(line_cuts(np.sort(values[sloping])))


def _own_mass(
    term: UncentredTerm, model: ScoringModel, own: Sequence[OwnStatistics]
) -> Floats | None:
    """Return the model's own counts, which hold only if its table reads the features unchanged."""
    features = [model.schema.positions[name] for name in term.features]
    columns = [c for column in model.columns for c in column.inputs if c.feature in features]
    direct = len(columns) == len(features) and all(column.is_unchanged for column in columns)
    if not (own and direct and term.origins and len(term.origins) == 1):
        return None
    mass = own[next(iter(term.origins))].mass
    return mass if mass.shape == term.scores.shape else None


def _own_variance(
    term: UncentredTerm, own: Sequence[OwnStatistics], mass: Floats
) -> tuple[Floats, Floats | None] | None:
    """Return a term's variance and bags from the model's own statistics, if it has usable ones."""
    if not (own and term.origins) or any(own[n].variance is None for n in term.origins):
        return None

    def gathered(name: str) -> Iterator[Floats]:
        assert term.origins
        return (getattr(own[n], name)[..., *cells] for n, cells in term.origins.items())

    v = np.sum(list(gathered("variance")), axis=0)
    if any(own[n].bags is None for n in term.origins):
        return v, None
    bags = np.array([bag - mean_of(bag, mass) for bag in np.sum(list(gathered("bags")), axis=0)])
    # The errors of several tables on one feature partly cancel, which only the bags can show.
    return v if len(term.origins) == 1 else bags.var(axis=0), bags


def _from_replicas(
    term: UncentredTerm,
    contributions: Iterator[Floats],
    cells: Ints,
    weights: Floats,
    unvisited: Bools,
) -> tuple[Floats, Floats]:
    tables = replica_tables(contributions, cells, weights, term.scores.shape)
    v = tables.var(axis=0, ddof=1)
    # A cell with none of these rows has no estimate, and must not seem to have zero variance.
    return np.where(unvisited, v.max(), v), tables
