"""One applicant under a cutoff, and the verdicts that other values of their fields would get."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from triad_server.changes.space import MovableField, Run, Space
from triad_server.lazy import lazy
from triad_server.method.what_if_trees import Sweep
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.policy import ReasonPolicy

# A surface's roundoff is far below this share of the cutoff's size.
_DOUBT = 1e-9
# Work is counted in points of a surface. A surface takes as long to start as this many points.
_WORK_TO_START, _WORK_OF_A_PART = 20_000, 2
# Making one column, for one pair of steps of entangled fields, takes as long as this many points.
_WORK_OF_A_COLUMN = 8
# Copying this many values of a row, or deciding this many splits, takes as long as one point.
_PARTS_TO_A_POINT, _BLOCK_ROWS = 4, 1024

Steps = dict[MovableField, float]


class Trial(NamedTuple):
    """Some steps to try for one field."""

    field: MovableField
    steps: Floats

    @property
    def values(self) -> Floats:
        return self.steps / self.field.steps_in_one


class _SurfaceAxis(NamedTuple):
    """One axis of a surface, and the places on it that the model has no score for."""

    sweep: Sweep
    refused: list[int]


class Applicant:
    """An encoded row, with its derived features. `work` counts what its search has cost."""

    def __init__(self, space: Space, policy: ReasonPolicy, row: Floats) -> None:
        self.row, self._space, self._policy = row, space, policy
        self._columns = np.array(space.searched.reader.read(row[None])[0])
        self.work = 0
        # A library that adds in float32 must approve the plan too, however its sum is rounded.
        # An ensemble's rounding varies by row, from 0 to its bound, so that range is in doubt.
        self._cutoff, bound = policy.sign * (policy.cutoff or 0), space.scorer.rounding
        half_range = bound / 2 if space.scorer.members else 0.0
        self._highest_approved = self._cutoff - bound + half_range
        self._doubt = _DOUBT * (1 + abs(self._highest_approved)) + half_range

    def changed(self, steps: Steps) -> "Applicant":
        return Applicant(self._space, self._policy, self._rows_with([steps])[0]) if steps else self

    def approved_scores(self, plans: Sequence[Steps]) -> list[float | None]:
        """Score each changed row with the guard's evaluator. Give None where it is not approved."""
        rows, scorer = self._rows_with(plans), self._space.scorer
        scores, errors = scorer.raw_scores(rows), scorer.errors_of(rows)
        approved = self._is_approved(rows, scores)
        return [
            score if approved[at] and at not in errors else None
            for at, score in enumerate(scores.tolist())
        ]

    def scores(self, trials: Sequence[Trial]) -> Floats:
        """Compute the raw score at each combination of steps, or NaN where the model has none."""
        if len(entangled := entangled_axes(trials)) == 2:
            return self._scores_with_a_pair(trials, entangled)
        if entangled:
            (field, steps), rest = _set_apart(trials, entangled[0])
            slices = [self.changed({field: step}).scores(rest) for step in steps]
            return np.stack(slices, entangled[0])
        return self._scores_along([self._axis_of(trial) for trial in trials])

    def harms(self, trial: Trial) -> Floats:
        """Give a lower bound on how much each step raises the adverse score.

        The bound holds whatever other fields change too, unless one of those fields is entangled
        with the trial's field. A step that has no score gets infinity.
        """
        if not self._space.is_sum_by_column:
            return np.full(len(trial.steps), -np.inf)
        harms = self._policy.sign * self.scores([trial]) - self._adverse_score
        return np.where(np.isnan(harms), np.inf, harms)

    def may_be_approved(self, harm: float) -> bool:
        """Tell whether a change that raises the adverse score by `harm` may end in approval."""
        # A harm is a difference from the applicant's score, so its roundoff grows with the score.
        doubt = self._doubt + _DOUBT * abs(self._adverse_score)
        return not self._adverse_score + harm > self._highest_approved + doubt

    def approves(self, trials: Sequence[Trial]) -> Bools:
        """Mark the approved combinations. The guard's evaluator decides those near the cutoff."""
        adverse, highest = self.scores(trials), self._highest_approved
        if self._policy.sign < 0:
            np.negative(adverse, out=adverse)
        doubt = self._doubt
        approved: Bools = adverse <= highest + doubt
        if not (n_approved := np.count_nonzero(approved)):
            return approved
        approved &= adverse > -np.inf
        if np.count_nonzero(adverse < highest - doubt) < n_approved:
            close = (approved & (adverse >= highest - doubt)).nonzero()
            approved[close] = self._rescored(trials, close)
        return approved

    def work_of(self, trials: Sequence[Trial]) -> int:
        """Count the work of a surface. The count depends on nothing but the model and the steps."""
        if len(entangled := entangled_axes(trials)) > 2:
            sliced, rest = _set_apart(trials, entangled[0])
            return len(sliced.steps) * (_WORK_TO_START + self.work_of(rest))
        points, space = math.prod(len(trial.steps) for trial in trials), self._space
        work, walks = (points + _WORK_TO_START) * space.members, 1
        if pair := [trials[axis] for axis in entangled]:
            walks, columns = len(pair[0].steps), sum(len(t.field.influence.columns) for t in pair)
            each = len(self.row) // _PARTS_TO_A_POINT + _WORK_OF_A_COLUMN * columns
            work += walks * len(pair[1].steps) * each
        return work + walks * _WORK_OF_A_PART * space.parts

    def traced_runs(self) -> dict[MovableField, list[Run]]:
        """Find the approved runs of all the traced fields at once, over their training ranges.

        There is no answer if a score is so near the cutoff that the guard's evaluator must decide.
        """
        if (traced := self._space.traced) is None:
            return {}
        scores, sign = traced.curves(self._columns), self._policy.sign
        adverse = scores if sign > 0 else -scores
        approved = adverse < self._highest_approved - self._doubt
        may_be_approved = adverse <= self._highest_approved + self._doubt
        if np.count_nonzero(may_be_approved) > np.count_nonzero(approved):
            return {}
        return traced.runs(approved)

    @lazy
    def _adverse_score(self) -> float:
        return self._policy.sign * float(
            self._space.searched.predictor.score(self._columns[None])[0]
        )

    def _axis_of(self, trial: Trial) -> _SurfaceAxis:
        influence, values = trial.field.influence, trial.values
        return _SurfaceAxis(influence.sweep(self.row, values), influence.refused(self.row, values))

    def _scores_along(self, axes: Sequence[_SurfaceAxis]) -> Floats:
        scores = self._space.surface(self._columns, [axis.sweep for axis in axes])
        for at, axis in enumerate(axes):
            if axis.refused:
                scores.swapaxes(0, at)[axis.refused] = np.nan
        return scores

    def _scores_with_a_pair(self, trials: Sequence[Trial], pair: Sequence[int]) -> Floats:
        """Score two entangled axes as one axis, which has every combination of their steps."""
        order = [*pair, *(axis for axis in range(len(trials)) if axis not in pair)]
        first, second, *rest = (trials[axis] for axis in order)
        sizes = [len(trials[axis].steps) for axis in order]
        rows = self._rows_at((first, second), np.indices(sizes[:2]).reshape(2, -1))
        one, other = first.field.influence, second.field.influence
        may_be_refused = one.may_be_refused or other.may_be_refused
        refused = list(self._space.scorer.errors_of(rows)) if may_be_refused else []
        axes = [_SurfaceAxis(one.sweep_with(other, rows), refused), *map(self._axis_of, rest)]
        return self._scores_along(axes).reshape(sizes).transpose(np.argsort(order))

    def _rows_at(self, trials: Sequence[Trial], places: Ints) -> Floats:
        """Make an encoded row for each given point of a surface. `places` is axis by point."""
        rows = self.row[None].repeat(places.shape[1], axis=0)
        for trial, its_places in zip(trials, places, strict=True):
            rows[:, trial.field.at] = trial.values[its_places]
        self._space.scorer.schema.update_derived(rows, [trial.field.at for trial in trials])
        return rows

    def _rows_with(self, plans: Sequence[Steps]) -> Floats:
        rows = self.row[None].repeat(len(plans), axis=0)
        for at, steps in enumerate(plans):
            for field, step in steps.items():
                rows[at, field.at] = step / field.steps_in_one
        return self._space.scorer.schema.with_derived(rows)

    def _rescored(self, trials: Sequence[Trial], places: Sequence[Ints]) -> Bools:
        """Mark which of some points of a surface the guard's evaluator approves."""
        scorer, approved = self._space.scorer, []
        for block in np.array_split(np.array(places), len(places[0]) // _BLOCK_ROWS + 1, axis=1):
            rows = self._rows_at(trials, block)
            approved.append(self._is_approved(rows, scorer.raw_scores(rows)))
        self.work += len(places[0]) * (len(self.row) + self._space.parts // _PARTS_TO_A_POINT)
        return np.concatenate(approved)

    def _is_approved(self, rows: Floats, scores: Floats) -> Bools:
        adverse = self._policy.sign * scores
        highest = self._cutoff - self._space.scorer.rounding_of(rows)
        approved: Bools = (-np.inf < adverse) & (adverse <= highest)
        return approved


def runs_of(lows: Floats, highs: Floats) -> list[Run]:
    """Join the cells that touch."""
    is_apart = lows[1:] > highs[:-1] + 1
    firsts, lasts = [*lows[:1], *lows[1:][is_apart]], [*highs[:-1][is_apart], *highs[-1:]]
    return list(zip(map(float, firsts), map(float, lasts), strict=True))


def are_entangled(one: MovableField, other: MovableField) -> bool:
    """Tell whether two fields meet in one formula, so that each moves the edges of the other."""
    return one is not other and not one.influence.outputs.isdisjoint(other.influence.outputs)


def entangled_axes(trials: Sequence[Trial]) -> list[int]:
    """List the axes whose field is entangled with another, starting with the best axis to fix.

    Fixing a field lets its partners vary independently, so the axis with the most partners comes
    first. Between axes with equally many partners, the axis with fewer steps comes first.
    """
    ranks = [
        (-partners, len(steps), axis)
        for axis, (field, steps) in enumerate(trials)
        if field.influence.is_indirect
        and (partners := sum(are_entangled(field, other.field) for other in trials))
    ]
    return [axis for _, _, axis in sorted(ranks)]


def _set_apart(trials: Sequence[Trial], axis: int) -> tuple[Trial, list[Trial]]:
    return trials[axis], [*trials[:axis], *trials[axis + 1 :]]
