"""One applicant under a cutoff, and the verdicts that other values of their fields would get."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from triad_server.changes.space import MovableField, Space
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.policy import ReasonPolicy

# A surface's roundoff is far below this share of the cutoff's size.
_DOUBT = 1e-9
# Work is counted in points of a surface. A surface takes as long to start as this many points.
_WORK_TO_START, _WORK_OF_A_PART = 20_000, 2
# The guard's evaluator decides this many splits in the time of a point, for a block of rows.
_PARTS_TO_A_POINT, _BLOCK_ROWS = 4, 1024

# The first and the last of some consecutive steps.
Run = tuple[float, float]
Steps = dict[MovableField, float]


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
        if (axis := shortest_entangled(trials)) is not None:
            (field, steps), rest = trials[axis], [*trials[:axis], *trials[axis + 1 :]]
            return np.stack([self.changed({field: step}).scores(rest) for step in steps], axis)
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
            approved[close] = self._rescored(trials, close)
        return approved

    def work_of(self, trials: Sequence[Trial]) -> int:
        """Count the work of a surface. The count depends on nothing but the model and the steps."""
        if (axis := shortest_entangled(trials)) is not None:
            rest = [*trials[:axis], *trials[axis + 1 :]]
            return len(trials[axis].steps) * (_WORK_TO_START + self.work_of(rest))
        points, space = math.prod(len(trial.steps) for trial in trials), self._space
        return (points + _WORK_TO_START) * space.members + _WORK_OF_A_PART * space.parts

    def traced_runs(self) -> dict[MovableField, list[Run]]:
        """Find the approved runs of all the traced fields at once, over their training ranges.

        There is no answer if a score is so near the cutoff that the guard's evaluator must decide.
        """
        if (traced := self._space.traced) is None:
            return {}
        over = self._policy.sign * traced.curves(self._columns) - self._highest_approved
        if np.count_nonzero(np.abs(over) <= self._doubt):
            return {}
        approved = over < 0
        continues = approved[:-1] & approved[1:] & traced.touches_next
        firsts, lasts = approved.copy(), approved
        firsts[1:] ^= continues
        lasts[:-1] ^= continues
        found: list[list[Run]] = [[] for _ in traced.fields]
        runs = zip(traced.lows[firsts].tolist(), traced.highs[lasts].tolist(), strict=True)
        for at, run in zip(traced.field_of_cell[firsts].tolist(), runs, strict=True):
            found[at].append(run)
        return dict(zip(traced.fields, found, strict=True))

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
            rows = self.row[None].repeat(block.shape[1], axis=0)
            for trial, its_places in zip(trials, block, strict=True):
                rows[:, trial.field.at] = trial.values[its_places]
            rows = scorer.schema.with_derived(rows)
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


def shortest_entangled(trials: Sequence[Trial], axes: Sequence[int] = (0, 1, 2)) -> int | None:
    """Find which of some axes has the fewest steps, if its field is entangled with another."""
    entangled = [
        (len(steps), axis)
        for axis, (field, steps) in enumerate(trials)
        if field.influence.is_indirect
        and axis in axes
        and any(are_entangled(field, other.field) for other in trials)
    ]
    return min(entangled)[1] if entangled else None
