"""The search for the least plan of two or of three changes, within a limit of work.

Nobody chooses a value that is supplied. So supplied fields are not searched for their best values:
together they cost the percentage of their training values that would still be declined.
"""

import math
from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from triad_server.changes.applicant import Applicant, Steps, Trial, entangled_axes
from triad_server.changes.curves import Reach, cells_of
from triad_server.changes.surfaces import along
from triad_server.model.arrays import Bools, Floats, Ints

# The most work for one pass over the pairs, or over the triples: about half a second.
WORK_LIMIT = 2**27
# A surface may have this much work on top of its start, which bounds its memory and its time.
_BLOCK_WORK = 2**18
# A rough pass tries this many steps of each lever. It is made if the full pass has this much work.
_ROUGH_STEPS, _WORK_FOR_A_ROUGH_PASS = 16, 2**23
# A cell that no training row fell in still makes a plan, if nothing better does.
_LEAST_SHARE = 1e-12


class Side(NamedTuple):
    """One side of a block of combinations: a step from each of some cells of one lever.

    `shares` is None unless the field is supplied, and then has each cell's share of the training
    values. `least` is the least shift that the side can add to a plan. `harms` has a lower bound
    on how much each step raises the adverse score.
    """

    trial: Trial
    shifts: Floats
    harms: Floats
    shares: Floats | None
    least: float

    @classmethod
    def of(cls, applicant: Applicant, reach: Reach, is_dense: bool) -> "Side":
        """Pick the step with the least shift in each of a lever's cells."""
        field, (lows, highs) = reach.field, cells_of(applicant, reach, is_dense)
        steps = np.minimum(np.maximum(lows, round(reach.start)), highs)
        if field.scale:
            shifts = abs(field.scale.percentiles_of(steps) - field.scale.percentile_of(reach.start))
        else:
            shifts = np.array(list(map(reach.shift_to, steps.tolist())))
        shares = field.shares_of(lows, highs) + _LEAST_SHARE if reach.is_supplied else None
        trial = Trial(field, steps)
        return cls(trial, shifts, applicant.harms(trial), shares, 0).only(slice(None))

    def only(self, kept: Bools | Ints | slice) -> "Side":
        trial, shifts = Trial(self.trial.field, self.trial.steps[kept]), self.shifts[kept]
        if self.shares is None:
            return Side(trial, shifts, self.harms[kept], None, float(shifts.min(initial=math.inf)))
        return Side(trial, shifts, self.harms[kept], self.shares[kept], 0)

    def thinned(self) -> "Side":
        if self.shares is not None:
            return self
        places = np.linspace(0, len(self.shifts) - 1, min(_ROUGH_STEPS, len(self.shifts)))
        return self.only(places.astype(np.intp))


Block = Sequence[Side]


class _OutOfWork(Exception):
    """A pass has met its limit."""


class Combinations:
    """A search for the approved combination of `size` levers that has the least `shift`.

    Only a shift that is `below` a bound counts. `is_complete` is false if the search met its
    limit of work.
    """

    def __init__(
        self, applicant: Applicant, sides: Sequence[Side], size: int, below: float = math.inf
    ) -> None:
        self._applicant, self._size, self._limit = applicant, size, math.inf
        self._best: Block = ()
        self.shift = below
        longest = sorted(len(side.shifts) for side in sides)[-size:]
        # A rough plan rules out most of the fine steps, and stands if the limit is met.
        is_indirect = any(side.trial.field.influence.is_indirect for side in sides)
        if is_indirect or math.comb(len(sides), size) * math.prod(longest) > _WORK_FOR_A_ROUGH_PASS:
            self._search([side.thinned() for side in sides])
        self.is_complete = self._search(sides)

    def steps(self) -> Steps:
        """Give the best combination, or nothing. Supplied values are the nearest to the median."""
        if any(side.shares is not None for side in self._best):
            # This costs no more than measuring the best combination's share did.
            free = [side._replace(shares=None).only(slice(None)) for side in self._best]
            return Combinations(self._applicant, free, self._size).steps()
        return {side.trial.field: float(side.trial.steps[0]) for side in self._best}

    def _search(self, sides: Sequence[Side]) -> bool:
        self._limit = self._applicant.work + WORK_LIMIT
        try:
            for combination in combinations(sides, self._size):
                firsts = [Trial(side.trial.field, side.trial.steps[:1]) for side in combination]
                self._explore(combination, self._applicant.work_of(firsts))
        except _OutOfWork:
            return False
        return True

    def _explore(self, block: Block, start: int) -> None:
        """Look for a smaller plan in a block. `start` is the work of a surface of one point."""
        if (spare := self.shift - sum(side.least for side in block)) <= 0:
            self._spend(start // 8)
            return
        chosen = [axis for axis, side in enumerate(block) if side.shares is None]
        if spare < math.inf:
            block = [
                side.only(side.shifts <= side.least + spare) if axis in chosen else side
                for axis, side in enumerate(block)
            ]
        if self._is_hopeless(block):
            self._spend(start // 8)
        elif halves := self._halves(block, chosen, start):
            for half in halves:
                self._explore(half, start)
        elif np.count_nonzero(shares := self._approved_shares(block, start)):
            summed = sum(along(axis, len(block), block[axis].shifts) for axis in chosen)
            if len(chosen) < len(block):
                summed = summed + 100 * (1 - shares)
            shifts = np.where(shares, summed, np.inf)
            best = np.unravel_index(shifts.argmin(), shifts.shape)
            if shifts[best] < self.shift:
                self.shift = float(shifts[best])
                self._best = [
                    side.only(slice(at, at + 1)) if side.shares is None else side
                    for side, at in zip(block, best, strict=True)
                ]

    def _is_hopeless(self, block: Block) -> bool:
        """Tell whether the applicant stays declined even if each side takes its best step."""
        if self._applicant.may_be_approved(sum(float(side.harms.min()) for side in block)):
            return False
        return not entangled_axes([side.trial for side in block])

    def _approved_shares(self, block: Block, start: int) -> Floats | Bools:
        """Find the share of supplied values that is approved with each choice of the others."""
        if halves := self._halves(block, range(len(block)), start):
            first, second = (self._approved_shares(half, start) for half in halves)
            return first + second
        trials = [side.trial for side in block]
        self._spend(self._applicant.work_of(trials))
        shares: Floats | Bools = self._applicant.approves(trials)
        for axis, side in enumerate(block):
            if side.shares is not None:
                shares = (shares * along(axis, len(block), side.shares)).sum(axis, keepdims=True)
        return shares

    def _halves(self, block: Block, axes: Sequence[int], start: int) -> list[Block]:
        """Divide a block that is too large across one of some axes, with the least shift first.

        Entangled fields cost a walk of the trees for each step of the first entangled side, so that
        side is divided first. In a block without entangled fields, the longest side is divided.
        """
        trials, sizes = [side.trial for side in block], [len(side.shifts) for side in block]
        axes = [axis for axis in axes if sizes[axis] > 1]
        if not axes or self._applicant.work_of(trials) <= start + _BLOCK_WORK:
            return []
        entangled = (axis for axis in entangled_axes(trials) if axis in axes)
        axis = next(entangled, max(axes, key=sizes.__getitem__))
        parts = slice(sizes[axis] // 2), slice(sizes[axis] // 2, None)
        halves = sorted(map(block[axis].only, parts), key=lambda half: half.least)
        return [[*block[:axis], half, *block[axis + 1 :]] for half in halves]

    def _spend(self, work: int) -> None:
        self._applicant.work += work
        if self._applicant.work > self._limit:
            raise _OutOfWork
