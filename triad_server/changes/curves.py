"""The values that one lever lets an applicant take, cut into cells that each have one verdict."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from triad_server.changes.applicant import Applicant, Trial
from triad_server.changes.space import MovableField, cut_after
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats
from triad_server.reasons.levers import Lever

# Each round divides a gap into this many, so the rounds can pin down any step of a scale.
_PARTS_OF_A_GAP, _MOST_ROUNDS = 8, 20
# Steps are described this many at a time, since each may need a copy of the applicant's row.
_BLOCK_STEPS = 2048


class Reach(NamedTuple):
    """The cells that a lever may move to. A shift is measured from the step `start`."""

    field: MovableField
    lows: Floats
    highs: Floats
    start: float
    is_supplied: bool


def reach_of(field: MovableField, lever: Lever, own: float) -> Reach | None:
    """Find where a lever may go from an applicant's own value, or None if it cannot move."""
    is_supplied, scale = field.is_missing(own), field.scale
    # A special value is no quantity, so nothing is above or below it.
    moves = (lever.lowers or lever.raises) and own not in field.specials
    if not (lever.supplies if is_supplied else moves) or not len(field.influence.columns):
        return None
    if scale is None:
        codes = field.lows[np.isin(field.lows, lever.level_codes(field.feature))]
        codes = codes[codes != own]
        return Reach(field, codes, codes, 0, is_supplied) if len(codes) else None
    first = scale.first if lever.least is None else scale.step_from(lever.least)
    last = scale.last if lever.most is None else scale.step_up_to(lever.most)
    if not is_supplied and not lever.lowers:
        first = max(first, scale.step_up_to(own) + 1)
    if not is_supplied and not lever.raises:
        last = min(last, scale.step_from(own) - 1)
    cells = slice(field.highs.searchsorted(first), field.lows.searchsorted(last, "right"))
    if first > last or cells.start >= cells.stop:
        return None
    lows, highs = np.maximum(field.lows[cells], first), np.minimum(field.highs[cells], last)
    start = scale.median if is_supplied else own * scale.steps_in_one
    return Reach(field, lows, highs, min(max(start, scale.first - 1), scale.last + 1), is_supplied)


def cells_of(applicant: Applicant, reach: Reach, is_dense: bool = False) -> tuple[Floats, Floats]:
    """Cut a lever's cells at the edges that its formulas have for this applicant.

    Dense cells are also cut at every training percentile, and each end is a cell of its own. Those
    are the values to try where the edges alone do not decide the score.
    """
    field, lows, highs = reach[:3]
    influence, scale = field.influence, field.scale
    if scale is None:
        return lows, highs
    if is_dense or influence.has_slope or not influence.is_exact:
        lows, highs = cut_after(lows, highs, np.hstack((lows, highs - 1, scale.percentile_cuts)))
    if influence.is_indirect:
        edges = _changes_of(
            lambda steps: influence.landmarks(applicant.row, steps / scale.steps_in_one),
            np.union1d(lows, highs),
        )
        ends = np.hstack((edges - 1, edges, edges + 1)) if influence.has_slope else edges
        lows, highs = cut_after(lows, highs, ends)
    return lows, highs


class CellCurve:
    """One lever's cells, with each cell's step that is nearest the start, and its verdict."""

    def __init__(self, applicant: Applicant, reach: Reach, is_dense: bool = False) -> None:
        self.reach, field = reach, reach.field
        lows, highs = cells_of(applicant, reach, is_dense)
        if field.influence.has_slope:
            crossings = _changes_of(
                lambda steps: applicant.approves([Trial(field, steps)])[None],
                np.union1d(lows, highs),
            )
            lows, highs = cut_after(lows, highs, crossings)
        self.lows, self.highs = lows, highs
        self.steps: Floats = np.minimum(np.maximum(lows, round(reach.start)), highs)
        self.approved = applicant.approves([Trial(field, self.steps)])

    @lazy
    def shifts(self) -> Floats:
        """Measure each step's shift. A level's is the percentage of training rows without it."""
        field = self.reach.field
        if field.scale:
            return field.scale.shifts(self.reach.start, self.steps)
        return np.array([100 - 100 * field.level_shares[code] for code in self.steps.tolist()])

    @lazy
    def intervals(self) -> list[tuple[float, float]]:
        """List the first and the last step of each unbroken run of approved cells."""
        lows, highs = self.lows[self.approved], self.highs[self.approved]
        firsts = [0, *((lows[1:] > highs[:-1] + 1).nonzero()[0] + 1).tolist(), len(lows)]
        runs = zip(firsts, firsts[1:] if len(lows) else (), strict=False)
        return [(float(lows[first]), float(highs[end - 1])) for first, end in runs]

    def least(self) -> tuple[float, float] | None:
        """Find the approved step with the least shift, and give that shift too."""
        if not np.count_nonzero(self.approved):
            return None
        best = np.where(self.approved, self.shifts, math.inf).argmin()
        return float(self.steps[best]), float(self.shifts[best])

    def interval_around(self, step: float) -> tuple[float, float]:
        """Find the run that holds an approved step. An inexact curve may have passed it over."""
        return next((run for run in self.intervals if run[0] <= step <= run[1]), (step, step))


def _changes_of(describe: Callable[[Floats], Floats | Bools], steps: Floats) -> Floats:
    """Find the steps just after which a description changes, by dividing the gaps where it does.

    `describe` gives a column of numbers for each step.
    """
    found, gaps = [], np.column_stack((steps[:-1], steps[1:]))
    fractions = np.linspace(0, 1, _PARTS_OF_A_GAP + 1)
    for _ in range(_MOST_ROUNDS):
        if not len(gaps):
            break
        blocks = np.array_split(gaps, gaps.size // _BLOCK_STEPS + 1)
        marks = (describe(block.ravel()).reshape(-1, *block.shape) for block in blocks)
        differs = np.vstack([(each[..., 1:] != each[..., :-1]).any(axis=0) for each in marks])
        lows, highs = gaps[:, :-1][differs], gaps[:, 1:][differs]
        is_wide = highs - lows > 1
        found.append(lows[~is_wide])
        gaps = lows[is_wide, None] + np.floor((highs - lows)[is_wide, None] * fractions)
    return np.concatenate([*found, gaps[:, 0]])
