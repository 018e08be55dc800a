"""How many declines have a way to approval, from searches for a bounded number of them."""

from dataclasses import dataclass

import numpy as np

from triad_server.changes.combinations import WORK_LIMIT
from triad_server.changes.prospects import Prospect, prospect_of
from triad_server.changes.searching import what_would_change
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import TriadError
from triad_server.model.arrays import Ints
from triad_server.reasons.policy import ReasonPolicy
from triad_server.report.applicants import Applicants
from triad_server.report.rates import FEWEST_SHOWN, Estimate, WeightedCount, rate_of

SEARCHED_DECLINES = 1000
# A hard search can take a thousand times as long as a usual one. This is about half a minute.
_MOST_WORK = 64 * WORK_LIMIT


@dataclass(frozen=True)
class PlanShares:
    """The declines that were `searched`, and the share that has each Prospect."""

    searched: int
    plan: Estimate
    plan_if_supplied: Estimate
    no_plan: Estimate
    limit_reached: Estimate


def search_declines(
    model: PreparedModel, sample: Applicants, deciding: ReasonPolicy
) -> tuple[Applicants, Ints]:
    """Search the sample's first declines. Return those that were searched, and their Prospects."""
    declined = sample[deciding.declined(sample.raw_scores)][:SEARCHED_DECLINES]
    prospects, work = dict[int, Prospect](), 0
    for at in range(len(declined)):
        (offer,) = what_would_change(model, declined.rows[at : at + 1], cutoff=deciding.cutoff)
        if not isinstance(offer, TriadError) and (prospect := prospect_of(offer)) is not None:
            prospects[at] = prospect
            if (work := work + offer.work) >= _MOST_WORK:
                break
    positions, found = np.array([list(prospects), list(prospects.values())], np.intp)
    return declined[positions], found


def plan_shares(by_prospect: WeightedCount) -> PlanShares | None:
    """Estimate each Prospect's share. Return None for too few declines."""
    if (searched := by_prospect.total().rows) < FEWEST_SHOWN:
        return None

    def share(prospect: Prospect) -> Estimate:
        others = by_prospect[np.arange(len(Prospect)) != prospect].total()
        rate = rate_of(WeightedCount(np.stack((others.sums, by_prospect[prospect].sums))))
        assert rate
        return rate

    return PlanShares(searched, *map(share, Prospect))
