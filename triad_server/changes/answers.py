"""What a search answers: for each applicant a status, and the plans that would be approved."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from triad_server.model.arrays import Floats


class ChangeStatus(StrEnum):
    """The outcome of one applicant's search. Only the first two come with plans."""

    # The search missed no plan with fewer changes, nor one with as many and a smaller shift.
    PROVED_LEAST = "proved_least"
    # The plans are approved, but there may be a smaller one.
    VALID = "valid"
    NONE_WITHIN_THREE = "none_within_three"
    # No plan was found, but there may be one: the search met its limit of work, or this kind of
    # model allows no proof.
    LIMIT_REACHED = "limit_reached"
    NO_LEVERS = "no_levers"
    NO_CUTOFF = "no_cutoff"
    ALREADY_APPROVED = "already_approved"
    DECLINED_BY_POLICY = "declined_by_policy"
    # The score is that of an unseen level, and changes once the caller's feed is mended.
    MISSPELT_LEVEL = "misspelt_level"


class Interval(NamedTuple):
    """The numbers from `low` to `high`, both included."""

    low: float
    high: float


class Change(NamedTuple):
    """A new value for one field, which is a number or the text of a level.

    The rest says what else would be approved while the plan's other changes keep their `value`.
    For a number that is `low` to `high`, the whole interval around `value`. For a level it is
    `levels`. A missing value that is supplied also has the `approved_share` of the field's training
    values, from 0 to 1, and a supplied number has all the approved `intervals`.
    """

    field: str
    value: float | str
    low: float | None = None
    high: float | None = None
    levels: tuple[str, ...] = ()
    approved_share: float | None = None
    intervals: tuple[Interval, ...] = ()

    @property
    def is_supplied(self) -> bool:
        return self.approved_share is not None


class Plan(NamedTuple):
    """Changes that are approved together. `raw_score` is the guard's evaluator's, after them.

    `shift` sums the training percentiles, from 0 to 100 for each change, that lie between the
    applicant's values and the nearest approved ones. A level costs the percentage of training rows
    that lack it. What is supplied costs the percentage of its training values that is declined.
    """

    changes: tuple[Change, ...]
    raw_score: float
    shift: float

    @property
    def needs_supply(self) -> bool:
        """Tell whether approval rests on a missing value, whose true value may be declined."""
        return any(change.is_supplied for change in self.changes)


@dataclass(frozen=True)
class Counteroffer:
    """One applicant's answer. `raw_score` is the applicant's own.

    `plans` come in order of their shift. They are those with the fewest changes. If all of those
    need a supplied value, there may also be the least plan that needs none, and plans whose further
    changes let many more of the supplied values be approved.

    `work` is what the search of pairs and triples cost, in the units of the limit of work.
    """

    status: ChangeStatus
    raw_score: float
    plans: tuple[Plan, ...] = ()
    work: int = field(default=0, compare=False)


class LeverCurve(NamedTuple):
    """An applicant's raw score over the training range of one field.

    For a number, `values` rise, and straight lines between the points draw the curve. For a
    categorical field, `values` are the codes of `levels`.
    """

    values: Floats
    raw_scores: Floats
    levels: tuple[str, ...] = ()
