"""What a letter may say of each value that a feature can have, worked out once for a model."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Bools, Ints
from triad_server.model.profile import FeatureProfile
from triad_server.model.schema import Feature
from triad_server.model.states import Runs, Support
from triad_server.reasons import standing
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.standing import Direction


class Value(NamedTuple):
    """All that the rules need to know of one input. A code is a position in the catalog."""

    code: int
    # The code of a density reason. It differs from `code` only in a bundle without a profile.
    density_code: int
    missing: bool = False
    # A clean record, such as no delinquencies.
    clean: bool = False
    # Too few training rows have it for it to be called derogatory, whatever the replicas say.
    thin: bool = False
    borne_out: bool = False
    direction: int = Direction.NONE
    training_rows: int = 0
    # The feature's one wording was approved for its other end, so it may be false of this value.
    worded_for_other_end: bool = False


# An array of these has the fields of Value.
VALUE = np.dtype(
    [(name, np.intp if kind is int else kind) for name, kind in Value.__annotations__.items()]
)
Values = NDArray[np.void]


@dataclass(frozen=True, eq=False)
class FeatureFacts:
    """One feature as training saw it. `specials` are encoded. Format 1 has no `profile`."""

    feature: Feature
    support: Support
    specials: Sequence[float]
    runs: Runs
    profile: FeatureProfile | None


def values_of(
    facts: FeatureFacts, catalog: Catalog, sign: float, citations: Ints, score_unit: float
) -> Values:
    """An entry for each of the feature's runs.

    `citations` counts the training rows' letters that cite the feature, by Direction.
    """
    runs, name = facts.runs, facts.feature.name
    values = np.zeros(len(runs.keys), VALUE)
    values["missing"] = runs.missing
    values["clean"] = runs.points == facts.support.clean_value
    unusual = _add_standing(values, facts, sign, score_unit)
    # A feature that the model never uses needs no entry: it has no gap to add to any code.
    if (entry := catalog.features.get(name)) is None:
        return values

    position = catalog.positions
    by_direction = [entry.code, entry.high_code or entry.code, entry.low_code or entry.code]
    code = np.array([position[each] for each in by_direction])[values["direction"]]
    code[0] = position[entry.missing_code]
    for place, special in enumerate(catalog.specials_of(name)):
        code[runs.special == place] = position[special.code]
    values["code"] = values["density_code"] = code

    if entry.density_code and facts.profile is None:
        values["density_code"][runs.ordinary] = position[entry.density_code]
    elif entry.density_code:
        # Only facts of the training rows choose this wording, and its reason is then in Group B.
        values["code"][unusual] = values["density_code"][unusual] = position[entry.density_code]
        values["thin"] |= unusual
    if not (catalog.placeholder or catalog.minds_direction(name)):
        takes_the_wording = runs.ordinary & (code == values["code"])
        values["worded_for_other_end"] = takes_the_wording & _at_other_end(values, facts, citations)
    return values


def _at_other_end(values: Values, facts: FeatureFacts, citations: Ints) -> Bools | bool:
    """Where training cited a feature at one end alone, its one wording may be about that end.

    A new applicant, or another cutoff, can still have it cited at the other.
    """
    ways = np.flatnonzero(citations).tolist()
    if facts.profile is None or ways not in ([Direction.HIGH], [Direction.LOW]):
        return False
    lowest, highest = standing.outer_quarters(facts.profile, facts.runs.points)
    quarter, way = (
        (lowest, Direction.LOW) if ways == [Direction.HIGH] else (highest, Direction.HIGH)
    )
    at_other_end: Bools = quarter | (values["direction"] == way)
    return at_other_end


def _add_standing(values: Values, facts: FeatureFacts, sign: float, score_unit: float) -> Bools:
    """Fill in what the profile knows. Returns which ordinary values may be worded as unusual."""
    runs, profile = facts.runs, facts.profile
    if profile is None:
        return np.zeros(len(values), dtype=np.bool_)
    slots = profile.slots_of(runs.points, facts.specials)
    rows = profile.rows[slots]
    is_number = runs.ordinary & (not facts.feature.categorical)
    numbers = runs.points[is_number]
    rows[is_number] = standing.rows_as_extreme(profile, numbers) * ~runs.oov[is_number]
    values["training_rows"] = rows
    values["direction"][is_number] = (
        standing.directions_of(profile, numbers, sign, score_unit) if len(numbers) else 0
    )
    values["thin"] = ~is_number & ~runs.missing & (rows < standing.RARE_ROWS)
    unusual = runs.ordinary & standing.are_unusual(rows, int(profile.rows.sum()))
    # An unusual value borrows no support from others: the model may only be guessing there.
    pooled = standing.borne_out_with_worse_values(profile, slots, sign) & ~unusual
    values["borne_out"] = (standing.borne_out(profile, slots, sign) | pooled) & ~runs.oov
    unusual &= values["thin"] | ~values["borne_out"]
    return unusual
