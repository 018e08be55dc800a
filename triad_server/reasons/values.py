"""What a letter may say of each value that a feature can have, worked out once for a model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Bools, Ints
from triad_server.model.profile import FeatureProfile
from triad_server.model.schema import MISSPELT_LEVEL, Feature
from triad_server.model.states import Intervals, Support
from triad_server.reasons import standing
from triad_server.reasons.catalog import Catalog, FeatureCodes
from triad_server.reasons.notice import Caution
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.reasons.standing import Direction

# The key of a catalog entry that words a number with each Direction.
CODE_KEYS = {Direction.HIGH: "high_code", Direction.LOW: "low_code", Direction.NONE: "code"}


class ValueFacts(NamedTuple):
    """All that the rules know of one input value. A code is a position in the catalog."""

    code: int
    # The code to cite if the reason turns out to be one of density.
    density_code: int
    # Values whose gaps are summed into one reason have the same factor. See `number_factors`.
    factor: int = 0
    is_inquiry: bool = False
    missing: bool = False
    # A clean record, such as no delinquencies.
    clean: bool = False
    # Too few training rows have the value for it to be called derogatory, whatever replicas say.
    thin: bool = False
    # Applicants with this value are worse risks on their other features too.
    borne_out: bool = False
    direction: int = Direction.NONE
    training_rows: int = 0
    # The catalog has no wording that is known to be true of this value.
    unworded: bool = False
    # The Caution flags that the value itself raises.
    cautions: int = 0


VALUE_FACTS = np.dtype(
    [
        (name, np.uint32 if kind is int else kind)
        for name, kind in ValueFacts.__annotations__.items()
    ],
    align=True,
)
# A structured array with the fields of ValueFacts.
ValueTable = NDArray[np.void]


@dataclass(frozen=True, eq=False)
class FeatureFacts:
    """One feature as training saw it. `specials` has the special values, encoded."""

    feature: Feature
    support: Support
    specials: Sequence[float]
    intervals: Intervals
    profile: FeatureProfile | None


def value_table(
    facts: FeatureFacts,
    catalog: Catalog,
    sign: float,
    citations: Ints,
    score_unit: float,
    rules: RuleSet,
) -> ValueTable:
    """Describe each of a feature's intervals.

    `citations` counts the training rows' letters that cite the feature, by Direction.
    """
    intervals, name = facts.intervals, facts.feature.name
    values = np.zeros(len(intervals.keys), VALUE_FACTS)
    values["missing"] = intervals.missing
    values["clean"] = intervals.points == facts.support.clean_value
    values["cautions"][0] = Caution.UNSEEN_MISSING * int(intervals.oov[0])
    if facts.feature.categorical:
        values["cautions"][intervals.oov & intervals.ordinary] = Caution.UNSEEN_LEVEL
        values["cautions"][intervals.points == MISSPELT_LEVEL] |= Caution.MISSPELT_LEVEL.value
    unusual = _add_standing(values, facts, sign, score_unit, rules)
    # A feature that the model never uses needs no entry: it has no gap to add to any code.
    if (entry := catalog.features.get(name)) is None:
        return values

    position = catalog.positions
    by_direction = _codes_by_direction(entry, catalog, facts.feature, rules)
    # A value with no wording still needs one of its feature's codes, to be summed under.
    code = np.array([position[each or entry.observed_codes[0]] for each in by_direction])
    code = code[values["direction"]]
    code[0] = position[entry.missing_code]
    for place, special in enumerate(catalog.specials_of(name)):
        code[intervals.special == place] = position[special.code]
    values["code"] = values["density_code"] = code
    if entry.density_code and Rule.DENSITY_CODE_BY_RARITY in rules:
        values["code"][unusual] = values["density_code"][unusual] = position[entry.density_code]
        values["thin"] |= unusual
    elif entry.density_code:
        values["density_code"][intervals.ordinary] = position[entry.density_code]
    values["is_inquiry"] = np.isin(values["code"], [position[c] for c in catalog.inquiry_codes])
    lacks_a_code = np.array([each is None for each in by_direction])[values["direction"]]
    if not (catalog.placeholder or catalog.minds_direction(name)):
        lacks_a_code |= _at_other_end(values, facts, citations)
    values["unworded"] = lacks_a_code & intervals.ordinary & (code == values["code"])
    return values


def _codes_by_direction(
    entry: FeatureCodes, catalog: Catalog, feature: Feature, rules: RuleSet
) -> list[str | None]:
    """List a feature's code for each Direction, with None where no wording is true."""
    neutral = entry.code
    is_declared_neutral = catalog.either_way or entry.either_way or feature.categorical
    is_for_one_end = entry.code in (entry.high_code, entry.low_code)
    if Rule.WORDING_FOR_ITS_OWN_END in rules and is_for_one_end and not is_declared_neutral:
        neutral = None
    return [neutral, entry.high_code or neutral, entry.low_code or neutral]


def number_factors(values: ValueTable, linked_codes: Iterable[Sequence[int]] = ()) -> ValueTable:
    """Give each value its factor. The codes in each list of `linked_codes` make one factor.

    Factors are numbered from 0 in the catalog's order of their first codes, which breaks ties.
    """
    factors: dict[int, set[int]] = {}
    for codes in linked_codes:
        joined = set(codes).union(*(factors.get(code, ()) for code in codes))
        factors |= dict.fromkeys(joined, joined)
    in_use, code_of_value = np.unique(values["code"], return_inverse=True)
    first_codes = [min(factors.get(code, [code])) for code in in_use.tolist()]
    values["factor"] = np.unique(first_codes, return_inverse=True)[1][code_of_value]
    return values


def _at_other_end(values: ValueTable, facts: FeatureFacts, citations: Ints) -> Bools | bool:
    """Mark the values at the end of a feature that no training row's letter cited.

    A bundle with older rules may have one wording for a number, which may be about the one end that
    training cited. A new applicant, or another cutoff, can have the feature cited at the other end.
    """
    cited_as = np.flatnonzero(citations).tolist()
    if facts.profile is None or cited_as not in ([Direction.HIGH], [Direction.LOW]):
        return False
    lowest, highest = standing.outer_quarters(facts.profile, facts.intervals.points)
    quarter, direction = (
        (lowest, Direction.LOW) if cited_as == [Direction.HIGH] else (highest, Direction.HIGH)
    )
    at_other_end: Bools = quarter | (values["direction"] == direction)
    return at_other_end


def _add_standing(
    values: ValueTable, facts: FeatureFacts, sign: float, score_unit: float, rules: RuleSet
) -> Bools:
    """Fill in what the profile knows, and return which values may be worded as unusual."""
    intervals, profile = facts.intervals, facts.profile
    if profile is None:
        return np.zeros(len(values), dtype=np.bool_)
    slots = profile.slots_of(intervals.points, facts.specials)
    rows = profile.rows[slots]
    is_number = intervals.ordinary & (not facts.feature.categorical)
    if len(numbers := intervals.points[is_number]):
        rows[is_number] = standing.rows_as_extreme(profile, numbers) * ~intervals.oov[is_number]
        directions = standing.directions_of(profile, numbers, sign, score_unit, rules)
        values["direction"][is_number] = directions
    values["training_rows"] = rows
    values["thin"] = ~is_number & ~intervals.missing & (rows < rules.thin_rows)
    usual_from = min(rules.unusual_rows, rules.unusual_share * profile.rows.sum())
    unusual: Bools = intervals.ordinary & (rows < usual_from)
    # An unusual value borrows no support from other values: the model may only be guessing there.
    pooled = standing.borne_out_with_worse_values(profile, slots, sign, rules) & ~unusual
    alone = standing.borne_out(profile, slots, sign, rules)
    values["borne_out"] = (alone | pooled) & ~intervals.oov
    unusual &= values["thin"] | ~values["borne_out"]
    return unusual
