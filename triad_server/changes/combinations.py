"""The search for the least plan of two or of three changes, within a limit of work."""

import math
from collections.abc import Collection, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from triad_server.changes.applicant import Applicant, Steps, Trial, shortest_entangled
from triad_server.changes.curves import Reach, steps_of
from triad_server.changes.space import MovableField
from triad_server.changes.surfaces import along
from triad_server.model.arrays import Bools, Floats, Ints

# The most work for one pass over the pairs, or over the triples: about half a second.
WORK_LIMIT = 2**27
# A surface may have this much work on top of its start, which bounds its memory and its time.
_BLOCK_WORK = 2**18
# A rough pass tries this many steps of each lever. It is made if the full pass has this much work.
_ROUGH_STEPS, _WORK_FOR_A_ROUGH_PASS = 16, 2**23


class Side(NamedTuple):
    """One side of a block of combinations: steps of one field, their shifts, and the least one."""

    trial: Trial
    shifts: Floats
    least: float

    @classmethod
    def of(cls, field: MovableField, steps: Floats, shifts: Floats) -> "Side":
        return cls(Trial(field, steps), shifts, float(shifts.min()))

    def only(self, kept: Bools | Ints | slice) -> "Side":
        return self.of(self.trial.field, self.trial.steps[kept], self.shifts[kept])

    def thinned(self) -> "Side":
        places = np.linspace(0, len(self.shifts) - 1, min(_ROUGH_STEPS, len(self.shifts)))
        return self.only(places.astype(np.intp))


def sides_of(
    applicant: Applicant, reaches: Sequence[Reach], dense: Collection[MovableField]
) -> list[Side]:
    found = ((reach.field, *steps_of(applicant, reach, reach.field in dense)) for reach in reaches)
    return [Side.of(field, steps, shifts) for field, steps, shifts in found if len(steps)]


class Combinations:
    """The least approved combination of `size` levers, as `steps` with their summed `shift`.

    `steps` is empty if none was found. `is_complete` is false if the search met its limit of work.
    """

    def __init__(self, applicant: Applicant, sides: Sequence[Side], size: int) -> None:
        self._applicant, self._size = applicant, size
        self.steps: Steps = {}
        self.shift = math.inf
        longest = sorted(len(side.shifts) for side in sides)[-size:]
        # A rough plan rules out most of the fine steps, and stands if the limit is met.
        is_indirect = any(side.trial.field.influence.is_indirect for side in sides)
        if is_indirect or math.comb(len(sides), size) * math.prod(longest) > _WORK_FOR_A_ROUGH_PASS:
            self._search([side.thinned() for side in sides])
        self.is_complete = self._search(sides)

    def _search(self, sides: Sequence[Side]) -> bool:
        applicant, limit = self._applicant, self._applicant.work + WORK_LIMIT
        for combination in combinations(sides, self._size):
            blocks = [combination]
            start = applicant.work_of([Trial(s.trial.field, s.shifts[:1]) for s in combination])
            while blocks:
                block = self._within_shift(blocks.pop())
                needed = applicant.work_of([side.trial for side in block]) if block else start // 8
                if needed > start + _BLOCK_WORK:
                    blocks += self._halves(block)
                    continue
                applicant.work += needed
                if applicant.work > limit:
                    return False
                if block:
                    self._try(block)
        return True

    def _within_shift(self, block: Sequence[Side]) -> Sequence[Side]:
        """Keep the steps that could be part of a smaller plan than the best so far."""
        if not self.steps:
            return block
        if (spare := self.shift - sum(side.least for side in block)) <= 0:
            return ()
        return [side.only(side.shifts <= side.least + spare) for side in block]

    def _try(self, block: Sequence[Side]) -> None:
        approved = self._applicant.approves([side.trial for side in block])
        if not np.count_nonzero(approved):
            return
        summed = sum(along(axis, len(block), side.shifts) for axis, side in enumerate(block))
        shifts = np.where(approved, summed, np.inf)
        best = np.unravel_index(shifts.argmin(), shifts.shape)
        if shifts[best] < self.shift:
            self.shift = float(shifts[best])
            trials = (side.trial for side in block)
            self.steps = {t.field: float(t.steps[at]) for t, at in zip(trials, best, strict=True)}

    @staticmethod
    def _halves(block: Sequence[Side]) -> list[tuple[Side, ...]]:
        """Divide a block in two. The half with the least shift comes last.

        Entangled fields cost a surface for each step of the shortest one, so that side is divided
        first. Otherwise the longest side is.
        """
        axis = shortest_entangled([side.trial for side in block], fewest_steps=2)
        if axis is None:
            axis = max(range(len(block)), key=lambda axis: len(block[axis].shifts))
        middle = len(block[axis].shifts) // 2
        halves = block[axis].only(slice(middle)), block[axis].only(slice(middle, None))
        ordered = sorted(halves, key=lambda half: -half.least)
        return [(*block[:axis], half, *block[axis + 1 :]) for half in ordered]
