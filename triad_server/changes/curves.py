"""The values that one lever lets an applicant take, and which of them would be approved."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from triad_server.changes.applicant import Applicant, Trial, runs_of
from triad_server.changes.space import MovableField, Run, cut_after
from triad_server.model.arrays import Bools, Floats
from triad_server.reasons.levers import Lever

# Each round divides a gap into at least this many, so the rounds can pin down any step of a scale.
_PARTS_OF_A_GAP, _MOST_ROUNDS = 8, 20
# A round with few gaps makes this many parts in all, which takes little longer than making a few.
_PARTS_OF_A_ROUND = 256
# Steps are described this many at a time, since each may need a copy of the applicant's row.
_BLOCK_STEPS = 2048


class Reach(NamedTuple):
    """Where a lever may go: to a number from step `first` to `last`, or to a level in `codes`.

    A number stays as near as it can to the step `start`: its own, or the median if it is supplied.
    """

    field: MovableField
    is_supplied: bool
    first: float = 0.0
    last: float = 0.0
    start: float = 0.0
    codes: tuple[float, ...] = ()

    def shift_to(self, step: float) -> float:
        """Measure a step's shift. A level's is the percentage of training rows without it."""
        if scale := self.field.scale:
            return abs(scale.percentile_of(step) - scale.percentile_of(self.start))
        return 100 - 100 * self.field.level_shares[step]


def reach_of(field: MovableField, lever: Lever, own: float) -> Reach | None:
    """Find where a lever may go from an applicant's own value, or None if it cannot move."""
    is_supplied, lowers, raises = field.is_missing(own), lever.lowers, lever.raises
    # A special value is no quantity, so nothing is above or below it.
    moves = (lowers or raises) and own not in field.specials
    if not (lever.supplies if is_supplied else moves) or not len(field.influence.columns):
        return None
    if (scale := field.scale) is None:
        allowed = set(lever.level_codes(field.feature)) - {own}
        codes = tuple(code for code in field.level_shares if code in allowed)
        return Reach(field, is_supplied, codes=codes) if codes else None
    first = scale.first if lever.least is None else max(scale.first, scale.step_from(lever.least))
    last = scale.last if lever.most is None else min(scale.last, scale.step_up_to(lever.most))
    if not is_supplied and not lowers:
        first = max(first, scale.step_up_to(own) + 1)
    if not is_supplied and not raises:
        last = min(last, scale.step_from(own) - 1)
    start = scale.median if is_supplied else own * scale.steps_in_one
    start = min(max(start, scale.first - 1), scale.last + 1)
    return Reach(field, is_supplied, first, last, start) if first <= last else None


def cells_of(applicant: Applicant, reach: Reach, is_dense: bool = False) -> tuple[Floats, Floats]:
    """List a lever's cells, cut also at the edges that its formulas have for this applicant.

    Dense cells are also cut at every training percentile, and each end is a cell of its own. Those
    are the values to try where the edges alone do not decide the score.
    """
    field = reach.field
    influence, scale = field.influence, field.scale
    if scale is None:
        return np.array(reach.codes), np.array(reach.codes)
    cells = slice(
        field.highs.searchsorted(reach.first), field.lows.searchsorted(reach.last, "right")
    )
    lows = np.maximum(field.lows[cells], reach.first)
    highs = np.minimum(field.highs[cells], reach.last)
    if not len(lows):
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


class Approvals(NamedTuple):
    """Every unbroken run of a lever's steps that is approved. Each level is a run of its own."""

    reach: Reach
    runs: list[Run]

    @classmethod
    def of(cls, applicant: Applicant, reach: Reach) -> "Approvals":
        field, (lows, highs) = reach.field, cells_of(applicant, reach)
        if not len(lows):
            return cls(reach, [])
        if field.influence.has_slope:
            crossings = _changes_of(
                lambda steps: applicant.approves([Trial(field, steps)])[None],
                np.union1d(lows, highs),
            )
            lows, highs = cut_after(lows, highs, crossings)
        approved = applicant.approves([Trial(field, lows)])
        lows, highs = lows[approved], highs[approved]
        return cls(reach, runs_of(lows, highs) if field.scale else [(c, c) for c in lows.tolist()])

    @classmethod
    def among(cls, runs: Iterable[Run], reach: Reach) -> "Approvals":
        """Keep the part of a number's approved runs that a lever may reach."""
        first, last = reach.first, reach.last
        inside = [(max(a, first), min(b, last)) for a, b in runs if a <= last and b >= first]
        return cls(reach, inside)

    def least(self) -> tuple[float, float]:
        """Find the least shift of any approved step, and that step. There must be a run."""
        reach, start = self.reach, float(round(self.reach.start))
        steps = [min(max(start, low), high) for low, high in self.runs]
        return min(zip(map(reach.shift_to, steps), steps, strict=True))

    def share(self) -> float:
        """Estimate the share of the field's training values that is approved."""
        return min(1.0, float(self.reach.field.shares_of(*np.array(self.runs).T).sum()))

    def run_around(self, step: float) -> Run:
        """Find the run that holds an approved step. An inexact search may have passed it over."""
        for run in self.runs:
            if run[0] <= step <= run[1]:
                return run
        return step, step


def _changes_of(describe: Callable[[Floats], Floats | Bools], steps: Floats) -> Floats:
    """Find the steps just after which a description changes, by dividing the gaps where it does.

    `describe` gives a column of numbers for each step.
    """
    found, gaps = [], np.column_stack((steps[:-1], steps[1:]))
    for _ in range(_MOST_ROUNDS):
        if not len(gaps):
            break
        blocks = np.array_split(gaps, gaps.size // _BLOCK_STEPS + 1)
        marks = (describe(block.ravel()).reshape(-1, *block.shape) for block in blocks)
        differs = np.vstack([(each[..., 1:] != each[..., :-1]).any(axis=0) for each in marks])
        lows, highs = gaps[:, :-1][differs], gaps[:, 1:][differs]
        is_wide = highs - lows > 1
        found.append(lows[~is_wide])
        lows, widths = lows[is_wide, None], (highs - lows)[is_wide, None]
        parts = max(_PARTS_OF_A_GAP, _PARTS_OF_A_ROUND // max(len(lows), 1))
        parts = min(parts, int(widths.max(initial=1)))
        gaps = lows + np.floor(widths * (np.arange(parts + 1) / parts))
    return np.concatenate([*found, gaps[:, 0]])
