"""Who is approved by one bundle and declined by the other, and how each set really did."""

from dataclasses import dataclass

import numpy as np

from triad_server.model.arrays import Bools, Ints
from triad_server.report.applicants import NOT_GIVEN
from triad_server.report.comparison.pairs import Both
from triad_server.report.rates import FEWEST_SHOWN, Estimate, rate_of

# A set's number is 2 if the old bundle declines it, plus 1 if the new one does.
_APPROVED_BY_BOTH, _NEWLY_DECLINED, _NEWLY_APPROVED, _DECLINED_BY_BOTH = range(4)


@dataclass(frozen=True)
class Cohort:
    """`share` is of the rows compared. `bad_rate` is among the `labelled` ones, if enough."""

    rows: int
    share: float
    labelled: int
    bad_rate: Estimate | None


@dataclass(frozen=True)
class Decisions:
    changed: int
    changed_share: float
    newly_declined: Cohort
    newly_approved: Cohort
    approved_by_both: Cohort
    declined_by_both: Cohort
    approved_by_old: Cohort
    approved_by_new: Cohort


class SwapTally:
    """`bad` is the position of the target's bad value, if there is a target."""

    def __init__(self, bad: int | None) -> None:
        self._bad = bad
        self._rows, self._labelled, self._bads = np.zeros((3, 4), dtype=np.intp)

    def add(self, declined: Both[Bools], outcome: Ints) -> None:
        sets = 2 * declined.old + declined.new
        self._rows += np.bincount(sets, minlength=4)
        self._labelled += np.bincount(sets[outcome != NOT_GIVEN], minlength=4)
        self._bads += np.bincount(sets[outcome == self._bad], minlength=4)

    def measure(self) -> Decisions:
        swapped = self._cohort(_NEWLY_DECLINED, _NEWLY_APPROVED)
        return Decisions(
            changed=swapped.rows,
            changed_share=swapped.share,
            newly_declined=self._cohort(_NEWLY_DECLINED),
            newly_approved=self._cohort(_NEWLY_APPROVED),
            approved_by_both=self._cohort(_APPROVED_BY_BOTH),
            declined_by_both=self._cohort(_DECLINED_BY_BOTH),
            approved_by_old=self._cohort(_APPROVED_BY_BOTH, _NEWLY_DECLINED),
            approved_by_new=self._cohort(_APPROVED_BY_BOTH, _NEWLY_APPROVED),
        )

    def _cohort(self, *sets: int) -> Cohort:
        rows, labelled, bads = (n[list(sets)] for n in (self._rows, self._labelled, self._bads))
        # A total's rate, less that of its large part, would give away that of its small one.
        has_small_part = ((labelled > 0) & (labelled < FEWEST_SHOWN)).any()
        rate = None if has_small_part else rate_of(bads.sum(), labelled.sum())
        share = float(rows.sum() / self._rows.sum())
        return Cohort(int(rows.sum()), share, int(labelled.sum()), rate)
