"""Whether an applicant is declined, and whether their letter may be sent."""

from enum import IntEnum, IntFlag, auto

import numpy as np

from triad_server.model.arrays import Ints


class Decision(IntEnum):
    APPROVED = 0
    DECLINED = 1
    # There is no cutoff, no policy rule fired, and the caller gave no decision.
    UNDECIDED = 2


class Notice(IntEnum):
    READY = 1
    NOT_DUE = 2
    HOLD = 3


class Caution(IntFlag):
    PLACEHOLDER = auto()
    NO_DECISION = auto()
    NO_REASON = auto()
    NO_WORDING = auto()
    UNSEEN_MISSING = auto()
    UNSEEN_LEVEL = auto()
    MISSPELT_LEVEL = auto()


ALL_CAUTIONS = [Caution(bits) for bits in range(2 ** len(Caution))]


def notice_for(decision: Decision, cautions: Caution) -> Notice:
    # A level that is known but for its case or spacing comes from a broken feed, and is scored as
    # an unseen one. So not even an approval can be trusted.
    if decision is Decision.UNDECIDED or Caution.MISSPELT_LEVEL in cautions:
        return Notice.HOLD
    if decision is Decision.APPROVED:
        return Notice.NOT_DUE
    if cautions & (Caution.PLACEHOLDER | Caution.NO_REASON | Caution.NO_WORDING):
        return Notice.HOLD
    return Notice.READY


# `notice_for` as a table of decision by cautions, for many applicants at once.
NOTICES: Ints = np.array(
    [[notice_for(d, each) for each in ALL_CAUTIONS] for d in Decision], np.intp
)
