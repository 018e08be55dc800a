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
    """NONE is Group A, derogatory. MISSING and DENSITY are Group B: absent or poorly supported."""

    NONE = 0
    MISSING = 1
    DENSITY = 2
    POLICY = 3


class Status(IntEnum):
    FOUND = 1
    NO_MATERIAL_FACTOR = 2
    NEEDS_REVIEW = 3


# The same as plain integers, which both Python and Numba handle faster than members of an enum.
DEROGATORY, MISSING, DENSITY, POLICY = map(int, Subtype)
FOUND, NO_MATERIAL_FACTOR, NEEDS_REVIEW = map(int, Status)
# The model's verdict on a feature: whether other values would improve this applicant's score, with
# nothing else changed, or only once the letter's other factors are put right, or not at all.
UNCHECKED, HELPS_ALONE, HELPS_WITH_OTHERS, NO_HELP = range(4)


class Standards(NamedTuple):
    """The lender's side of the rules. `min_shares` is by Subtype, and `is_inquiry` by factor.

    The three flags come from the bundle's RuleSet. No share is smaller than the derogatory one.
    """

    withholds_from_approvals: bool
    inquiries_need_a_share: bool
    shares_before_offsets: bool
    min_gap: float
    min_shares: tuple[float, float, float]
    is_inquiry: Sequence[bool]


class ScoredApplicant(NamedTuple):
    """One applicant, as the model scored them. Each list has an entry per feature.

    A gap is how much worse than a baseline the feature makes the score. `gaps` has two lists for
    the policy's baseline: the gaps to all of its rows, and the gaps to its rows that have a value.
    Two more lists follow if a decline may fall back on the cutoff's baseline. `mostly_density`
    says that the feature's contribution has more Density than Information. A feature whose
    `verdicts` entry is UNCHECKED is taken to help; the caller checks it, and runs the rules again.
    """

    values: Sequence[ValueFacts]
    gaps: Sequence[Sequence[float]]
    mostly_density: Sequence[bool]
    verdicts: Sequence[int]
    declined: bool
    max_reasons: int


class CitedFactor(NamedTuple):
    """One reason. `features` are the adverse features that share its code, largest first."""

    code: int
    gap: float
    subtype: int
    features: list[int]


class LetterArrays(NamedTuple):
    """Flat arrays for `write_letters` to fill. `Reasons` describes them.

    They also hold the reasons that are dropped or withheld, which the caller takes out.
    """

    status: Ints
    fell_back: Bools
    unworded: Ints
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
    verdicts: Sequence[Sequence[int]],
    declined: Sequence[bool],
    max_reasons: Sequence[int],
    standards: Standards,
    out: LetterArrays,
) -> None:
    """Apply the rules to each row. The first six arguments are ScoredApplicant's, by row."""
    n_reasons = n_features = 0
    for row in range(len(declined)):
        applicant = ScoredApplicant(
            values[row],
            gaps[row],
            mostly_density[row],
            verdicts[row],
            declined[row],
            max_reasons[row],
        )
        reasons, out.fell_back[row] = reasons_for(applicant, standards)
        out.status[row], out.unworded[row] = status_of(reasons, applicant, standards)
        for code, gap, subtype, features in reasons:
            out.code[n_reasons], out.gap[n_reasons], out.subtype[n_reasons] = code, gap, subtype
            for feature in features:
                out.features[n_features] = feature
                n_features += 1
            n_reasons += 1
            out.feature_starts[n_reasons] = n_features
        out.row_starts[row + 1] = n_reasons


def reasons_for(applicant: ScoredApplicant, standards: Standards) -> tuple[list[CitedFactor], bool]:
    """Return an applicant's reasons, and whether they fell back on the cutoff's baseline."""
    gaps = applicant.gaps
    reasons, n_standing = principal_reasons(applicant, gaps[0], gaps[1], standards)
    # A declined applicant can be no worse than average on anything, yet worse than those approved.
    if applicant.declined and n_standing == 0 and len(gaps) > 2:
        return principal_reasons(applicant, gaps[2], gaps[3], standards)[0], True
    return reasons, False


def status_of(
    reasons: list[CitedFactor], applicant: ScoredApplicant, standards: Standards
) -> tuple[int, int]:
    """Return a letter's Status, and the first feature in it that has no true wording, or -1."""
    status = NEEDS_REVIEW if applicant.declined else NO_MATERIAL_FACTOR
    may_withhold = applicant.declined or standards.withholds_from_approvals
    for reason in reasons:
        largest = reason.features[0]
        if applicant.verdicts[largest] == NO_HELP:
            continue
        if may_withhold and applicant.values[largest].unworded:
            return NEEDS_REVIEW, largest
        status = FOUND
    return status, -1


def principal_reasons(
    applicant: ScoredApplicant,
    gaps: Sequence[float],
    gaps_to_observed: Sequence[float],
    standards: Standards,
) -> tuple[list[CitedFactor], int]:
    """Choose the factors that are large enough to cite, largest first, and count those that stand.

    A factor that the model does not confirm is listed too, but does not count toward the limit.
    """
    factor_gaps, adverse_gaps, adverse = sum_by_factor(applicant, gaps, gaps_to_observed, standards)
    ranked = [(largest_first(gap), at) for at, gap in enumerate(factor_gaps) if gap > NEGLIGIBLE]
    ranked.sort()
    total_gap = 0.0
    for _, factor in ranked:
        total_gap += factor_gaps[factor]
    usual_share = standards.min_shares[DEROGATORY] * total_gap
    # A factor's helpful features can offset most of its gap. It is no noise if its adverse features
    # have the share by themselves, and then neither is any factor that ranks above it.
    n_large = 0
    for place, (_, factor) in enumerate(ranked):
        if standards.shares_before_offsets and adverse_gaps[factor] >= usual_share:
            n_large = place + 1

    reasons = []
    n_standing = 0
    for place, (_, factor) in enumerate(ranked):
        # A score disclosure under the FCRA names inquiries even when they rank past the limit.
        is_inquiry = standards.is_inquiry[factor]
        if n_standing >= applicant.max_reasons + is_inquiry:
            continue
        # The top factor of a decline is a reason however small it is.
        gap, is_top = factor_gaps[factor], n_standing == 0
        if gap < standards.min_gap and not (is_top and applicant.declined):
            continue
        is_exempt = is_top or (is_inquiry and not standards.inquiries_need_a_share)
        needs_a_share = place >= n_large and not is_exempt
        # This test comes before the search for features, which is slow in a wide model.
        if needs_a_share and gap < usual_share:
            continue
        features = [feature for own_factor, feature in adverse if own_factor == factor]
        if not features:
            continue
        # A compiled call is slow to pass arrays, so the two calls below avoid that where they can.
        if len(features) > 1:
            features = largest_features_first(features, gaps)
        largest = features[0]
        value, mostly_density = applicant.values[largest], applicant.mostly_density[largest]
        code, subtype = code_and_subtype(value, mostly_density)
        if needs_a_share and gap < standards.min_shares[subtype] * total_gap:
            continue
        reasons.append(CitedFactor(code, gap, subtype, features))
        if applicant.verdicts[largest] != NO_HELP:
            n_standing += 1
    return reasons, n_standing


def sum_by_factor(
    applicant: ScoredApplicant,
    gaps: Sequence[float],
    gaps_to_observed: Sequence[float],
    standards: Standards,
) -> tuple[list[float], list[float], list[tuple[int, int]]]:
    """Sum each factor's gaps, and its adverse gaps alone. List each adverse (factor, feature)."""
    factor_gaps = [0.0] * len(standards.is_inquiry)
    adverse_gaps = [0.0] * len(standards.is_inquiry)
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
            adverse_gaps[value.factor] += gap
            adverse.append((value.factor, feature))
    return factor_gaps, adverse_gaps, adverse


def largest_features_first(features: list[int], gaps: Sequence[float]) -> list[int]:
    ranked = [(largest_first(gaps[feature]), feature) for feature in features]
    ranked.sort()
    return [feature for _, feature in ranked]


def largest_first(gap: float) -> float:
    """Return a sort key. It is rounded, so that the catalog's order breaks a tie, not roundoff."""
    steps = gap / -NEGLIGIBLE
    # A larger float is whole already, and might not fit the integer that `round` gives.
    return round(steps) if steps > -(2.0**53) else steps


def code_and_subtype(value: ValueFacts, mostly_density: bool) -> tuple[int, int]:
    """Choose a factor's code and Subtype, from the value of its largest feature."""
    if value.missing:
        return value.code, MISSING
    if value.thin or (mostly_density and not value.borne_out):
        return value.density_code, DENSITY
    return value.code, DEROGATORY
