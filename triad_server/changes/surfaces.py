"""What-if surfaces: a predictor's score at every combination of the values of up to three fields.

A surface adds in another order than the guard's evaluator, so the two may differ by roundoff.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from triad_server.method.what_if_trees import ForestSurface, Sweep
from triad_server.model.additive import Linear, ScoreTable, Tables
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.ensemble import Ensemble, Member
from triad_server.model.forest import Forest
from triad_server.model.predictor import Predictor
from triad_server.model.scoring_model import ScoringModel

# With fewer scores than this, looking for runs of equal scores costs more than it saves.
_FEWEST_IN_RUNS = 1000

# Takes a row's own columns, and sweeps that share no column. Gives an axis for each sweep.
Surface = Callable[[Floats, Sequence[Sweep]], Floats]


def as_tables(model: ScoringModel) -> ScoringModel:
    """Write an additive forest as a table for each feature, whose surface needs no compiler."""
    (constant, terms), tables = model.terms(), []
    for term in terms:
        (axis,) = term.axes
        if (at := model.schema.positions[axis.feature.name]) in model.scored_features or not at:
            with np.errstate(over="ignore"):  # The last cut of a number is infinity.
                cuts = np.nextafter(axis.keys[1:-1], np.inf)
            tables.append(ScoreTable((at,), (cuts,), term.scores))
    columns = tuple(map(Column, range(len(model.schema))))
    return ScoringModel(
        model.schema, columns, Tables(len(columns), constant, tuple(tables)), model.link
    )


def surface_of(predictor: Predictor) -> Surface:
    if isinstance(predictor, Forest):
        return ForestSurface(predictor)
    if isinstance(predictor, Tables):
        return partial(_of_tables, predictor)
    if isinstance(predictor, Linear):
        return partial(_of_lines, predictor)
    assert isinstance(predictor, Ensemble)
    members = [(each, own, surface_of(each.predictor)) for each, own in predictor.with_columns()]
    return partial(_of_members, predictor.base_score, members)


def effort_of(predictor: Predictor) -> tuple[int, int]:
    """Count a predictor's members, and the splits or tables that one surface may have to visit."""
    if isinstance(predictor, Ensemble):
        members, parts = np.sum([effort_of(each.predictor) for each in predictor.members], axis=0)
        return int(members), int(parts)
    return 1, len(predictor.column) if isinstance(predictor, Forest) else predictor.n_columns


def along(axis: int, n_axes: int, values: Floats) -> Floats:
    """Lay values along one axis of a surface."""
    return values.reshape(-1, *[1] * (n_axes - 1 - axis))


def _swept_columns(sweeps: Sequence[Sweep]) -> dict[int, Floats]:
    return {
        column: along(axis, len(sweeps), values)
        for axis, sweep in enumerate(sweeps)
        for column, values in zip(sweep.columns.tolist(), sweep.values, strict=True)
    }


def _filled(sweeps: Sequence[Sweep], score: float) -> Floats:
    return np.full([sweep.values.shape[1] for sweep in sweeps], float(score))


def _of_tables(predictor: Tables, own: Floats, sweeps: Sequence[Sweep]) -> Floats:
    def cells(table: ScoreTable, swept: dict[int, Floats]) -> Floats:
        axes = ((swept.get(column, own[column]), cuts) for column, cuts in table.axes)
        slots = (np.where(np.isnan(v), 0, 1 + cuts.searchsorted(v, "right")) for v, cuts in axes)
        found: Floats = table.scores[tuple(slots)]
        return found

    # Changes with the same shape are summed first, so that each shape is broadcast only once.
    swept, changes = _swept_columns(sweeps), dict[tuple[int, ...], Floats]()
    for table in predictor.tables:
        if not swept.keys().isdisjoint(table.columns):
            change = cells(table, swept) - cells(table, {})
            changes[change.shape] = changes.get(change.shape, 0) + change
    scores = _filled(sweeps, predictor.score(own[None])[0])
    for change in changes.values():
        scores += change
    return scores


def _of_lines(predictor: Linear, own: Floats, sweeps: Sequence[Sweep]) -> Floats:
    rest = own.copy()
    for sweep in sweeps:
        rest[sweep.columns] = 0
    scores = predictor.score(rest[None])
    with np.errstate(over="ignore", invalid="ignore"):  # Such a score is never approved.
        for axis, (columns, values) in enumerate(sweeps):
            addends = np.where(np.isnan(values), 0, values) * predictor.coefficients[columns, None]
            scores = scores + along(axis, len(sweeps), addends.sum(axis=0))
    return scores


def _of_members(
    base_score: float,
    members: Sequence[tuple[Member, slice, Surface]],
    own: Floats,
    sweeps: Sequence[Sweep],
) -> Floats:
    scores = _filled(sweeps, base_score)
    for member, columns, surface in members:
        kept = [(columns.start <= each.columns) & (each.columns < columns.stop) for each in sweeps]
        its_sweeps = [
            Sweep(sweep.columns[is_kept] - columns.start, sweep.values[is_kept])
            for sweep, is_kept in zip(sweeps, kept, strict=True)
        ]
        with np.errstate(over="ignore", invalid="ignore"):
            its_scores = surface(own[columns], its_sweeps)
            scores += _outputs_of(member, its_scores.ravel()).reshape(scores.shape)
    return scores


def _outputs_of(member: Member, scores: Floats) -> Floats:
    """Apply a member's link once for each run of equal scores, since trees give long runs."""
    if len(scores) < _FEWEST_IN_RUNS:
        return member.output(scores)
    starts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1]))
    return member.output(scores[starts]).repeat(np.diff(starts, append=len(scores)))
