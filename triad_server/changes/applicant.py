"""One applicant under a cutoff, and the verdicts that other values of their fields would get."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from triad_server.changes.space import MovableField, Space
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats
from triad_server.reasons.policy import ReasonPolicy

# A surface's roundoff is far below this share of the cutoff's size.
_DOUBT = 1e-9
# Work is counted in points of a surface. A surface takes as long to start as this many points.
_WORK_TO_START, _WORK_OF_A_PART = 20_000, 2


class Trial(NamedTuple):
    """Some steps to try for one field."""

    field: MovableField
    steps: Floats

    @property
    def values(self) -> Floats:
        return self.steps / self.field.steps_in_one


class Applicant:
    """An encoded row, with its derived features. `work` counts what its search has cost."""

    def __init__(self, space: Space, policy: ReasonPolicy, row: Floats) -> None:
        self.row, self._space, self._policy = row, space, policy
        self._columns = np.array(space.searched.reader.read(row[None])[0])
        self.work = 0
        # A library that adds in float32 must approve the plan too, however its sum is rounded.
        self._highest_approved = policy.sign * (policy.cutoff or 0) - space.scorer.rounding
        self._doubt = _DOUBT * (1 + abs(self._highest_approved))

    def changed(self, steps: dict[MovableField, float]) -> "Applicant":
        return Applicant(self._space, self._policy, self.rows_with(steps)[0]) if steps else self

    def rows_with(
        self, steps: dict[MovableField, float] | dict[MovableField, Floats], count: int = 1
    ) -> Floats:
        """Copy the row `count` times, with some fields at other steps."""
        rows = self.row[None].repeat(count, axis=0)
        for field, step in steps.items():
            rows[:, field.at] = step / field.steps_in_one
        return self._space.scorer.schema.with_derived(rows)

    def approved_score(self, steps: dict[MovableField, float]) -> float | None:
        """Score the changed row with the guard's evaluator. Give None unless it is approved."""
        rows, scorer = self.rows_with(steps), self._space.scorer
        score = float(scorer.raw_scores(rows)[0])
        is_approved = -math.inf < self._policy.sign * score <= self._highest_approved
        return score if is_approved and not scorer.errors_of(rows) else None

    def scores(self, trials: Sequence[Trial]) -> Floats:
        """Compute the raw score at each combination of steps, or NaN where the model has none."""
        if (axis := _shortest_entangled(trials)) is not None:
            (field, steps), rest = trials[axis], [*trials[:axis], *trials[axis + 1 :]]
            return np.stack([self.changed({field: step}).scores(rest) for step in steps], axis)
        if len(trials) == 1 and (place := self._space.traced.get(trials[0].field)):
            return self._trace[place][trials[0].field.highs.searchsorted(trials[0].steps)]
        moves = [(trial.field.influence, trial.values) for trial in trials]
        sweeps = [each.sweep(self.row, values) for each, values in moves]
        scores = self._space.surface(self._columns, sweeps)
        for axis, (influence, values) in enumerate(moves):
            if refused := influence.refused(self.row, values):
                scores.swapaxes(0, axis)[refused] = np.nan
        return scores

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
            approved[close] = self._rescored(trials, close) <= highest
        return approved

    def work_of(self, trials: Sequence[Trial]) -> int:
        """Count the work of a surface. The count depends on nothing but the model and the steps."""
        if (axis := _shortest_entangled(trials)) is not None:
            rest = [*trials[:axis], *trials[axis + 1 :]]
            return len(trials[axis].steps) * (_WORK_TO_START + self.work_of(rest))
        points, space = math.prod(len(trial.steps) for trial in trials), self._space
        return (points + _WORK_TO_START) * space.members + _WORK_OF_A_PART * space.parts

    def hopeless_alone(self) -> set[MovableField]:
        """Find traced fields that have no approved value, in a few calls for them all."""
        space = self._space
        if not space.traced:
            return set()
        best = np.fmin.reduceat(self._policy.sign * self._trace, space.trace_starts).tolist()
        highest = self._highest_approved + self._doubt
        return {field for field, score in zip(space.traced, best, strict=True) if score > highest}

    @lazy
    def _trace(self) -> Floats:
        return self._space.trace(self._columns)

    def _rescored(self, trials: Sequence[Trial], places: Sequence[np.ndarray]) -> Floats:
        """Score some points of a surface with the guard's evaluator, as adverse scores."""
        scores = []
        for block in np.array_split(np.array(places), len(places[0]) // 1024 + 1, axis=1):
            steps = {trial.field: trial.steps[at] for trial, at in zip(trials, block, strict=True)}
            scores.append(self._space.scorer.raw_scores(self.rows_with(steps, block.shape[1])))
        self.work += len(places[0]) * (len(self.row) + self._space.parts)
        return self._policy.sign * np.concatenate(scores)


def are_entangled(one: MovableField, other: MovableField) -> bool:
    """Tell whether two fields meet in one formula, so that each moves the edges of the other."""
    return one is not other and not one.influence.outputs.isdisjoint(other.influence.outputs)


def _shortest_entangled(trials: Sequence[Trial]) -> int | None:
    entangled = [
        (len(steps), axis)
        for axis, (field, steps) in enumerate(trials)
        if field.influence.is_indirect and any(are_entangled(field, t.field) for t in trials)
    ]
    return min(entangled)[1] if entangled else None
