"""Who is approved by one bundle and declined by the other, and how each set really did."""

from triad_server.model.arrays import Bools
from triad_server.report.applicants import Applicants
from triad_server.report.comparison.pairs import Both, Figures
from triad_server.report.rates import FEWEST_SHOWN, WeightedCount, rate_of

# A set's number is 2 if the old bundle declines it, plus 1 if the new one does.
_APPROVED_BY_BOTH, _NEWLY_DECLINED, _NEWLY_APPROVED, _DECLINED_BY_BOTH = range(4)


class SwapTally:
    """Counts by pair of decisions. `bad` is the position of the target's bad value, if any."""

    def __init__(self, bad: int | None) -> None:
        self._bad = bad
        # Each set's applicants, and its good and bad ones.
        self._applicants, self._outcomes = WeightedCount.zeros(4), WeightedCount.zeros(4, 2)

    def add(self, declined: Both[Bools], applicants: Applicants) -> None:
        self._applicants.add(applicants.weights, sets := 2 * declined.old + declined.new)
        applicants.count_outcomes(self._outcomes, sets, self._bad)

    def measure(self) -> Figures:
        swapped = self._cohort(_NEWLY_DECLINED, _NEWLY_APPROVED)
        return {
            "changed": swapped["rows"],
            "changed_share": swapped["share"],
            "newly_declined": self._cohort(_NEWLY_DECLINED),
            "newly_approved": self._cohort(_NEWLY_APPROVED),
            "approved_by_both": self._cohort(_APPROVED_BY_BOTH),
            "declined_by_both": self._cohort(_DECLINED_BY_BOTH),
            "approved_by_old": self._cohort(_APPROVED_BY_BOTH, _NEWLY_DECLINED),
            "approved_by_new": self._cohort(_APPROVED_BY_BOTH, _NEWLY_APPROVED),
        }

    def _cohort(self, *sets: int) -> Figures:
        """Measure some sets as one. `share` is of all compared, and `bad_rate` of the labelled."""
        applicants, outcomes = self._applicants[list(sets)].total(), self._outcomes[list(sets)]
        labelled = outcomes.total(axis=1).rows
        # The rates of a total and of its large part would together give away its small part's rate.
        has_small_part = ((labelled > 0) & (labelled < FEWEST_SHOWN)).any()
        return {
            "rows": applicants.rows,
            "share": float(applicants.share_of(self._applicants.total())),
            "labelled": int(labelled.sum()),
            "bad_rate": None if has_small_part else rate_of(outcomes.total()),
        }
