"""What a counteroffer means for a declined applicant, in the four classes that summaries count."""

from enum import IntEnum

from triad_server.changes.answers import ChangeStatus, Counteroffer


class Prospect(IntEnum):
    PLAN = 0
    # Every plan needs a missing value, whose true value may not be an approved one.
    PLAN_IF_SUPPLIED = 1
    NO_PLAN = 2
    LIMIT_REACHED = 3


def prospect_of(offer: Counteroffer) -> Prospect | None:
    """Class an answer. Return None if there was no search, as for an approved applicant."""
    if offer.plans:
        is_unsure = all(plan.needs_supply for plan in offer.plans)
        return Prospect.PLAN_IF_SUPPLIED if is_unsure else Prospect.PLAN
    return {
        ChangeStatus.NONE_WITHIN_THREE: Prospect.NO_PLAN,
        ChangeStatus.LIMIT_REACHED: Prospect.LIMIT_REACHED,
    }.get(offer.status)
