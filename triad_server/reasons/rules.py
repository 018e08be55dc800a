"""The rules for one applicant's reasons, in the order in which a reviewer would apply them.

Totals choose and order the reasons; channels only classify them. Ranking I and D + M as rivals
would drop a principal factor that is split between them, and cite others twice.

`batch` does the same with arrays, for many applicants, and is tested against this file.
"""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property
from typing import NamedTuple

from triad_server.model.arrays import Floats
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.values import Value

# A gap this small is roundoff, such as a value's distance from the mean of its own copies.
NEGLIGIBLE = 1e-9
# Lets a term's weight count even where its contribution is exactly zero.
LEAST_SIZE = 1e-150


class Subtype(IntEnum):
    """NONE is Group A, derogatory. The others are Group B, insufficient."""

    NONE = 0
    MISSING = 1
    DENSITY = 2


class Status(IntEnum):
    FOUND = 1
    NO_MATERIAL_FACTOR = 2
    NEEDS_REVIEW = 3


@dataclass(frozen=True, eq=False)
class Rulebook:
    """The lender's side of the rules. `terms` lists the features of each of the model's terms.

    `replicas_may_choose` holds only for a bundle of format 1. There a density reason needs the
    higher share too, so the replicas can decide whether it is cited.
    """

    policy: ReasonPolicy
    baselines: dict[str, Baseline]
    terms: Sequence[Sequence[int]]
    inquiry_codes: Collection[int] = ()
    replicas_may_choose: bool = False

    @cached_property
    def terms_with(self) -> dict[int, list[int]]:
        """By feature, the positions of the terms that it is in."""
        positions: dict[int, list[int]] = {}
        for at, term in enumerate(self.terms):
            for feature in term:
                positions.setdefault(feature, []).append(at)
        return positions

    @cached_property
    def one_to_one(self) -> bool:
        """Whether each term is that of the feature in its own position, alone."""
        return all(list(term) == [at] for at, term in enumerate(self.terms))

    @cached_property
    def least_shares(self) -> list[float]:
        """By Subtype, the share of the adverse total that a reason needs."""
        usual = self.policy.min_share
        stricter = max(usual, self.policy.min_insufficient_share)
        return [usual, stricter, stricter if self.replicas_may_choose else usual]


class Applicant(NamedTuple):
    """A value for each feature, and a contribution and a support weight for each term."""

    values: Sequence[Value]
    contributions: Floats
    weights: Floats
    declined: bool


class Reason(NamedTuple):
    """`features` are those under the code that count against the applicant, largest first."""

    code: int
    gap: float
    subtype: Subtype
    features: list[int]


class Letter(NamedTuple):
    reasons: list[Reason]
    status: Status
    against_cutoff: bool


def letter_for(applicant: Applicant, book: Rulebook, limit: int) -> Letter:
    policy = book.policy
    baseline = policy.baseline
    reasons = reasons_against(book.baselines[baseline], applicant, book, limit)
    if applicant.declined and not reasons and baseline == "all":
        # They are no worse than average on anything, but are worse than those just approved.
        baseline = "cutoff"
        reasons = reasons_against(book.baselines[baseline], applicant, book, limit)

    may_be_mailed = applicant.declined or policy.cutoff is None
    may_be_false = any(applicant.values[r.features[0]].worded_for_other_end for r in reasons)
    if (may_be_mailed and may_be_false) or (applicant.declined and not reasons):
        return Letter([], Status.NEEDS_REVIEW, baseline == "cutoff")
    status = Status.FOUND if reasons else Status.NO_MATERIAL_FACTOR
    return Letter(reasons, status, baseline == "cutoff")


def reasons_against(
    baseline: Baseline, applicant: Applicant, book: Rulebook, limit: int
) -> list[Reason]:
    gaps = feature_gaps(applicant, baseline, book)
    adverse_codes = ranked_codes(applicant.values, gaps)
    total = 0.0
    for _, gap, _ in adverse_codes:
        total += gap

    reasons: list[Reason] = []
    for rank, (code, gap, features) in enumerate(adverse_codes):
        is_top = rank == 0
        # The top factor of a decline is a reason however small it is.
        if gap < book.policy.min_gap and not (is_top and applicant.declined):
            continue
        # A score disclosure under the FCRA names inquiries even when they rank past the limit.
        if len(reasons) > limit or (len(reasons) == limit and code not in book.inquiry_codes):
            continue
        subtype = subtype_of(features[0], applicant, book)
        if is_top or gap >= book.least_shares[subtype] * total:
            value = applicant.values[features[0]]
            worded = value.density_code if subtype is Subtype.DENSITY else code
            reasons.append(Reason(worded, gap, subtype, features))
    return reasons


def feature_gaps(applicant: Applicant, baseline: Baseline, book: Rulebook) -> list[float]:
    """How much worse than the baseline each feature makes the score. Positive is adverse."""
    gaps = gaps_to(baseline.overall, applicant, book)
    among_observed = gaps_to(baseline.where_observed, applicant, book)
    # An observed value counts against an applicant only if it is worse than other observed values
    # too. Otherwise, where being missing helps, a clean record would be cited.
    return [
        0.0 if gap > 0 and not value.missing and (value.clean or observed <= NEGLIGIBLE) else gap
        for value, gap, observed in zip(applicant.values, gaps, among_observed, strict=True)
    ]


def gaps_to(means: Floats, applicant: Applicant, book: Rulebook) -> list[float]:
    """By feature, its share of how much worse each of its terms is than that term's mean."""
    by_term: list[float] = ((applicant.contributions - means) * book.policy.sign).tolist()
    if book.one_to_one and len(by_term) == len(applicant.values):
        return by_term
    gaps = [0.0] * len(applicant.values)
    for term, gap in zip(book.terms, by_term, strict=True):
        bearers = bearers_of(term, applicant.values)
        for feature in bearers:
            gaps[feature] += gap * (1 / len(bearers))
    return gaps


def bearers_of(term: Sequence[int], values: Sequence[Value]) -> Sequence[int]:
    """A term's gap is shared by its missing features, or by all of them when none is missing."""
    return term if len(term) == 1 else [each for each in term if values[each].missing] or term


def ranked_codes(values: Sequence[Value], gaps: list[float]) -> list[tuple[int, float, list[int]]]:
    """Each code whose features are adverse on balance: its summed gap, and its adverse features.

    The largest come first. Gaps are compared rounded, so that the catalog's order breaks a tie and
    roundoff does not.
    """
    sums: dict[int, float] = {}
    adverse: dict[int, list[int]] = {}
    for feature, gap in enumerate(gaps):
        code = values[feature].code
        sums[code] = sums.get(code, 0.0) + gap
        if gap > NEGLIGIBLE:
            adverse.setdefault(code, []).append(feature)
    ranked = []
    for code, features in adverse.items():
        if (gap := sums[code]) > NEGLIGIBLE:
            if len(features) > 1:
                features.sort(key=lambda feature: largest_first(gaps[feature]))
            ranked.append((largest_first(gap), code, gap, features))
    return [entry[1:] for entry in sorted(ranked)]


def largest_first(gap: float) -> float:
    steps = gap / -NEGLIGIBLE
    return round(steps) if math.isfinite(steps) else steps


def subtype_of(feature: int, applicant: Applicant, book: Rulebook) -> Subtype:
    """The group of a reason, from its largest feature."""
    value = applicant.values[feature]
    if value.missing:
        return Subtype.MISSING
    if value.thin:
        return Subtype.DENSITY
    if value.borne_out:
        return Subtype.NONE
    # D less I, in size, over the terms that gave the feature its gap.
    excess_density = 0.0
    for at in book.terms_with[feature]:
        if feature in (bearers := bearers_of(book.terms[at], applicant.values)):
            own, w = applicant.contributions.item(at), applicant.weights.item(at)
            excess_density += (abs(own) + LEAST_SIZE) * (1 - 2 * w) * (1 / len(bearers))
    return Subtype.DENSITY if excess_density > 0 else Subtype.NONE
