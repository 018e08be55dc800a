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
    """The lender's side of the rules. `min_shares` is by Subtype, and `is_inquiry` by factor."""

    has_cutoff: bool
    min_gap: float
    min_shares: tuple[float, float, float]
    is_inquiry: Sequence[bool]


class ScoredApplicant(NamedTuple):
    """One applicant, as the model scored them. Each list has an entry per feature.

    A gap is how much worse than a baseline the feature makes the score. `gaps` has two lists for
    the policy's baseline: the gaps to all of its rows, and the gaps to its rows that have a value.
    Two more lists follow if a decline may fall back on the cutoff's baseline. `mostly_density`
    says that the feature's contribution has more Density than Information.
    """

    values: Sequence[ValueFacts]
    gaps: Sequence[Sequence[float]]
    mostly_density: Sequence[bool]
    declined: bool
    max_reasons: int


class CitedFactor(NamedTuple):
    """One reason. `features` are the adverse features that share its code, largest first."""

    code: int
    gap: float
    subtype: int
    features: list[int]


class LetterArrays(NamedTuple):
    """Flat arrays for `write_letters` to fill. `rulebook.Reasons` describes them."""

    status: Ints
    fell_back: Bools
    row_starts: Ints
    code: Ints
    gap: Floats
    subtype: Ints
    feature_starts: Ints
    features: Ints


def write_letters(
    values: Sequence[Sequence[ValueFacts]],
    gaps: Sequence[Sequence[Sequence[float]]],
    mostly_density: Sequence[Sequence[bool]],
    declined: Sequence[bool],
    max_reasons: Sequence[int],
    standards: Standards,
    out: LetterArrays,
) -> None:
    """Apply the rules to each row. The first five arguments are ScoredApplicant's, by row."""
    n_reasons = n_features = 0
    for row in range(len(declined)):
        applicant = ScoredApplicant(
            values[row], gaps[row], mostly_density[row], declined[row], max_reasons[row]
        )
        out.status[row], out.fell_back[row], reasons = letter_for(applicant, standards)
        for code, gap, subtype, features in reasons:
            out.code[n_reasons], out.gap[n_reasons], out.subtype[n_reasons] = code, gap, subtype
            for feature in features:
                out.features[n_features] = feature
                n_features += 1
            n_reasons += 1
            out.feature_starts[n_reasons] = n_features
        out.row_starts[row + 1] = n_reasons


def letter_for(
    applicant: ScoredApplicant, standards: Standards
) -> tuple[int, bool, list[CitedFactor]]:
    """Return a letter's Status, whether it fell back on the cutoff's baseline, and its reasons."""
    gaps = applicant.gaps
    reasons = principal_reasons(applicant, gaps[0], gaps[1], standards)
    # A declined applicant can be no worse than average on anything, yet worse than those approved.
    falls_back = applicant.declined and len(reasons) == 0 and len(gaps) > 2
    if falls_back:
        reasons = principal_reasons(applicant, gaps[2], gaps[3], standards)

    may_be_mailed = applicant.declined or not standards.has_cutoff
    for reason in reasons:
        if may_be_mailed and applicant.values[reason.features[0]].worded_for_other_end:
            return NEEDS_REVIEW, falls_back, reasons[:0]
    if reasons:
        return FOUND, falls_back, reasons
    return NEEDS_REVIEW if applicant.declined else NO_MATERIAL_FACTOR, falls_back, reasons


def principal_reasons(
    applicant: ScoredApplicant,
    gaps: Sequence[float],
    gaps_to_observed: Sequence[float],
    standards: Standards,
) -> list[CitedFactor]:
    """Choose the factors that are large enough to cite, largest first, up to the limit."""
    factor_gaps, adverse = sum_by_factor(applicant, gaps, gaps_to_observed, standards)
    ranked = [(largest_first(gap), at) for at, gap in enumerate(factor_gaps) if gap > NEGLIGIBLE]
    ranked.sort()
    total_gap = 0.0
    for _, factor in ranked:
        total_gap += factor_gaps[factor]

    reasons = []
    n_reasons = 0
    for rank, (_, factor) in enumerate(ranked):
        # A score disclosure under the FCRA names inquiries even when they rank past the limit.
        if n_reasons >= applicant.max_reasons + standards.is_inquiry[factor]:
            continue
        # The top factor of a decline is a reason however small it is.
        gap, is_top = factor_gaps[factor], rank == 0
        if gap < standards.min_gap and not (is_top and applicant.declined):
            continue
        features = [feature for own_factor, feature in adverse if own_factor == factor]
        if not features:
            continue
        reason = reason_for(applicant, gap, largest_features_first(features, gaps))
        if is_top or gap >= standards.min_shares[reason.subtype] * total_gap:
            reasons.append(reason)
            n_reasons += 1
    return reasons


def sum_by_factor(
    applicant: ScoredApplicant,
    gaps: Sequence[float],
    gaps_to_observed: Sequence[float],
    standards: Standards,
) -> tuple[list[float], list[tuple[int, int]]]:
    """Return each factor's summed gap, and a (factor, feature) pair for each adverse feature."""
    factor_gaps = [0.0] * len(standards.is_inquiry)
    adverse = []
    for feature, value in enumerate(applicant.values):
        gap = gaps[feature]
        # An observed value counts against an applicant only if it is worse than other observed
        # values too. Otherwise, where being missing helps, a clean record would be cited.
        if (
            gap > 0
            and not value.missing
            and (value.clean or gaps_to_observed[feature] <= NEGLIGIBLE)
        ):
            continue
        factor_gaps[value.factor] += gap
        if gap > NEGLIGIBLE:
            adverse.append((value.factor, feature))
    return factor_gaps, adverse


def largest_features_first(features: list[int], gaps: Sequence[float]) -> list[int]:
    if len(features) == 1:
        return features
    ranked = [(largest_first(gaps[feature]), feature) for feature in features]
    ranked.sort()
    return [feature for _, feature in ranked]


def largest_first(gap: float) -> float:
    """Return a sort key. It is rounded, so that the catalog's order breaks a tie, not roundoff."""
    steps = gap / -NEGLIGIBLE
    # A larger float is whole already, and might not fit the integer that `round` gives.
    return round(steps) if steps > -(2.0**53) else steps


def reason_for(applicant: ScoredApplicant, gap: float, features: list[int]) -> CitedFactor:
    """Choose a factor's code and group, from its largest feature."""
    value = applicant.values[features[0]]
    if value.missing:
        return CitedFactor(value.code, gap, MISSING, features)
    if value.thin or (applicant.mostly_density[features[0]] and not value.borne_out):
        return CitedFactor(value.density_code, gap, DENSITY, features)
    return CitedFactor(value.code, gap, DEROGATORY, features)
