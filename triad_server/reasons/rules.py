"""The rules that choose an applicant's reasons, in the order in which a reviewer would apply them.

Totals choose and order the reasons, and the channels only classify them. Ranking Information
against Density and Missingness would drop a principal factor that is split between the channels,
and would cite other factors twice.

This is the only statement of these rules. Python interprets the file for a few applicants, and
Numba compiles the same file for many, so the code keeps to numbers, lists and named tuples.
"""

from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.values import ValueFacts

# A gap this small is roundoff, such as the distance of a value from the mean of its own copies.
NEGLIGIBLE = 1e-9
# Added to the size of a contribution, so that a term's support weight counts even at exactly zero.
LEAST_SIZE = 1e-150


class Subtype(IntEnum):
    """NONE is Group A, derogatory information. The others are Group B, insufficient information."""

    NONE = 0
    MISSING = 1
    DENSITY = 2


class Status(IntEnum):
    FOUND = 1
    NO_MATERIAL_FACTOR = 2
    NEEDS_REVIEW = 3


# The same as plain integers, which both Python and Numba handle faster than members of an enum.
DEROGATORY, MISSING, DENSITY = map(int, Subtype)
FOUND, NO_MATERIAL_FACTOR, NEEDS_REVIEW = map(int, Status)


class Standards(NamedTuple):
    """What every applicant is measured against: the lender's policy and the model's baselines.

    A baseline has each term's mean contribution over its rows (`overall`), and over those of its
    rows where the term has no missing value (`observed`). `links` has a (term, feature) pair for
    each feature of each term. `min_shares` is indexed by Subtype.
    """

    adverse_sign: float
    has_cutoff: bool
    starts_at_cutoff: bool
    min_gap: float
    min_shares: tuple[float, float, float]
    n_factors: int
    links: Sequence[Sequence[int]]
    all_overall: Sequence[float]
    all_observed: Sequence[float]
    cutoff_overall: Sequence[float]
    cutoff_observed: Sequence[float]


class ScoredApplicant(NamedTuple):
    """One applicant, as the model scored them.

    `values` is indexed by feature, and `contributions` and `support_weights` by term. `shares` is
    indexed like `Standards.links`, and comes from `gap_shares`: the part of the term's gap that
    belongs to the feature.
    """

    values: Sequence[ValueFacts]
    contributions: Sequence[float]
    support_weights: Sequence[float]
    shares: Sequence[float]
    declined: bool
    max_reasons: int


class Factor(NamedTuple):
    """The features that share a reason code. `features` has the adverse ones, largest first."""

    gap: float
    features: list[int]


class LetterArrays(NamedTuple):
    """Flat arrays for `write_letters` to fill. `rulebook.Reasons` describes them."""

    status: Ints
    against_cutoff: Bools
    row_starts: Ints
    code: Ints
    gap: Floats
    subtype: Ints
    feature_starts: Ints
    features: Ints


def write_letters(
    values: Sequence[Sequence[ValueFacts]],
    contributions: Sequence[Sequence[float]],
    support_weights: Sequence[Sequence[float]],
    shares: Sequence[Sequence[float]],
    declined: Sequence[bool],
    max_reasons: Sequence[int],
    standards: Standards,
    out: LetterArrays,
) -> None:
    """Apply the rules to each row. The first six arguments have ScoredApplicant's fields by row."""
    n_reasons = n_features = 0
    for row in range(len(declined)):
        applicant = ScoredApplicant(
            values[row],
            contributions[row],
            support_weights[row],
            shares[row],
            declined[row],
            max_reasons[row],
        )
        status, at_cutoff, factors = letter_for(applicant, standards)
        for factor in factors:
            value = applicant.values[factor.features[0]]
            subtype = subtype_of(factor, applicant, standards)
            out.code[n_reasons] = value.density_code if subtype == DENSITY else value.code
            out.gap[n_reasons], out.subtype[n_reasons] = factor.gap, subtype
            for feature in factor.features:
                out.features[n_features] = feature
                n_features += 1
            n_reasons += 1
            out.feature_starts[n_reasons] = n_features
        out.status[row], out.against_cutoff[row] = status, at_cutoff
        out.row_starts[row + 1] = n_reasons


def letter_for(applicant: ScoredApplicant, standards: Standards) -> tuple[int, bool, list[Factor]]:
    """Return the letter's Status, whether its baseline is the cutoff's, and the factors to cite."""
    at_cutoff = standards.starts_at_cutoff
    factors = principal_factors(applicant, standards, at_cutoff)
    if applicant.declined and not factors and not at_cutoff:
        # The applicant is no worse than average on anything, but is worse than those just approved.
        at_cutoff = True
        factors = principal_factors(applicant, standards, at_cutoff)

    may_be_mailed = applicant.declined or not standards.has_cutoff
    for factor in factors:
        if may_be_mailed and applicant.values[factor.features[0]].worded_for_other_end:
            return NEEDS_REVIEW, at_cutoff, factors[:0]
    if factors:
        return FOUND, at_cutoff, factors
    if applicant.declined:
        return NEEDS_REVIEW, at_cutoff, factors
    return NO_MATERIAL_FACTOR, at_cutoff, factors


def principal_factors(
    applicant: ScoredApplicant, standards: Standards, at_cutoff: bool
) -> list[Factor]:
    """Choose the factors that are large enough to cite, up to the limit on reasons."""
    factors = adverse_factors(applicant, standards, feature_gaps(applicant, standards, at_cutoff))
    total_gap = 0.0
    for factor in factors:
        total_gap += factor.gap

    cited = factors[:0]
    for rank, factor in enumerate(factors):
        is_top = rank == 0
        # The top factor of a decline is a reason however small it is.
        if factor.gap < standards.min_gap and not (is_top and applicant.declined):
            continue
        # A score disclosure under the FCRA names inquiries even when they rank past the limit.
        is_inquiry = applicant.values[factor.features[0]].is_inquiry
        if len(cited) >= applicant.max_reasons + is_inquiry:
            continue
        min_share = standards.min_shares[subtype_of(factor, applicant, standards)]
        if is_top or factor.gap >= min_share * total_gap:
            cited.append(factor)
    return cited


def feature_gaps(applicant: ScoredApplicant, standards: Standards, at_cutoff: bool) -> list[float]:
    """Measure how much worse than the baseline each feature makes the score. Positive is worse."""
    overall = standards.cutoff_overall if at_cutoff else standards.all_overall
    observed = standards.cutoff_observed if at_cutoff else standards.all_observed
    gaps, gaps_to_observed = [0.0] * len(applicant.values), [0.0] * len(applicant.values)
    for link, (term, feature) in enumerate(standards.links):
        contribution = applicant.contributions[term]
        adverse_share = standards.adverse_sign * applicant.shares[link]
        gaps[feature] += (contribution - overall[term]) * adverse_share
        gaps_to_observed[feature] += (contribution - observed[term]) * adverse_share

    # An observed value counts against an applicant only if it is worse than other observed values
    # too. Otherwise, where being missing helps, a clean record would be cited.
    for feature, value in enumerate(applicant.values):
        if not value.missing and (value.clean or gaps_to_observed[feature] <= NEGLIGIBLE):
            gaps[feature] = min(gaps[feature], 0.0)
    return gaps


def adverse_factors(
    applicant: ScoredApplicant, standards: Standards, gaps: list[float]
) -> list[Factor]:
    """Sum the features' gaps by factor, and list the factors that are adverse, largest first."""
    factor_gaps = [0.0] * standards.n_factors
    for feature, value in enumerate(applicant.values):
        factor_gaps[value.factor] += gaps[feature]

    ranked = []
    for feature, value in enumerate(applicant.values):
        gap, factor_gap = gaps[feature], factor_gaps[value.factor]
        if gap > NEGLIGIBLE and factor_gap > NEGLIGIBLE:
            ranked.append((largest_first(factor_gap), value.factor, largest_first(gap), feature))
    ranked.sort()

    factors = []
    for place, (_, factor, _, feature) in enumerate(ranked):
        if place == 0 or factor != ranked[place - 1][1]:
            factors.append(Factor(factor_gaps[factor], [feature]))
        else:
            factors[-1].features.append(feature)
    return factors


def largest_first(gap: float) -> float:
    """Return a sort key. It is rounded, so that the catalog's order breaks a tie, not roundoff."""
    steps = gap / -NEGLIGIBLE
    # A larger float is whole already, and might not fit the integer that `round` gives.
    return float(round(steps)) if abs(steps) < 2.0**53 else steps


def subtype_of(factor: Factor, applicant: ScoredApplicant, standards: Standards) -> int:
    """Choose a reason's Subtype, from the largest feature of its factor."""
    largest = factor.features[0]
    value = applicant.values[largest]
    if value.missing:
        return MISSING
    if value.thin:
        return DENSITY
    if value.borne_out:
        return DEROGATORY
    # The size of Density less that of Information, in the terms that gave the feature its gap.
    excess_density = 0.0
    for link, (term, feature) in enumerate(standards.links):
        if feature == largest:
            size = abs(applicant.contributions[term]) + LEAST_SIZE
            support_weight = applicant.support_weights[term]
            excess_density += size * (1 - 2 * support_weight) * applicant.shares[link]
    return DENSITY if excess_density > 0 else DEROGATORY
