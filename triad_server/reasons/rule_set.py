"""The rules that a bundle was built with, which the bundle states as data.

A release may change the defaults below. A saved bundle keeps its own values, so one digest always
gives one letter. docs/method.md explains each rule.
"""

import math
from dataclasses import dataclass
from enum import StrEnum

from triad_server.errors import ModelError


class Rule(StrEnum):
    """A rule that some bundles have and others lack. A name never changes its meaning."""

    # A blank in a feature that training never saw blank is flagged as out of range.
    FLAG_UNSEEN_BLANK = "flag_unseen_blank"
    # The training rows alone choose a `density_code`. Without this rule the channels choose it.
    DENSITY_CODE_BY_RARITY = "density_code_by_rarity"
    # A density reason needs only `min_share`. Without this rule it needs the share of a missing
    # value, and the replicas can then decide whether the reason is cited.
    DENSITY_NEEDS_USUAL_SHARE = "density_needs_usual_share"
    # A code serves only the end of a feature that it was written for, and a reason with no true
    # wording is withheld from approvals too.
    WORDING_FOR_ITS_OWN_END = "wording_for_its_own_end"
    # A number has a direction only if the values on that side are better on average.
    NO_DIRECTION_WHERE_FLAT = "no_direction_where_flat"
    # Features that share any code for an observed value are one factor, whatever their directions.
    ONE_REASON_PER_FACTOR = "one_reason_per_factor"
    # The model's what-if scores must confirm each reason, for that applicant.
    CONFIRM_WITH_MODEL = "confirm_with_model"
    # Inquiries are cited whatever their share of the summed gaps.
    INQUIRIES_OF_ANY_SHARE = "inquiries_of_any_share"


@dataclass(frozen=True)
class RuleSet:
    rules: frozenset[Rule] = frozenset(Rule)
    # A value has a direction if moving it gains this much, and this many times more one way. The
    # model confirms a reason if other values gain this much on average.
    least_gain: float = 0.005
    decisive_ratio: float = 3
    # The rest of the score bears a value out if it is worse by this many standard errors.
    borne_out_errors: float = 3
    # A level with fewer training rows is thin. Replicas agree too easily on such a level.
    thin_rows: int = 30
    # A value is unusual when fewer training rows than both of these are as extreme.
    unusual_rows: int = 100
    unusual_share: float = 0.02
    # The cutoff's baseline has at least this many training rows, and this share of them.
    baseline_rows: int = 50
    baseline_share: float = 0.05

    def __post_init__(self) -> None:
        if not all(0 < limit < math.inf for name, limit in vars(self).items() if name != "rules"):
            raise ModelError("a threshold of the reason rules is not a positive number")

    def __contains__(self, rule: Rule) -> bool:
        return rule in self.rules
