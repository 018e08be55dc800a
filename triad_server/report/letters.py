"""Each code's wording beside the values that it was cited for, with no applicant's own value."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.rare_levels import RARE_LABEL, shown_levels
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.encoding import level_text
from triad_server.reasons.rules import HELPS_ALONE, UNCHECKED, Subtype
from triad_server.reasons.standing import Direction, outer_quarters
from triad_server.reasons.values import FeatureFacts
from triad_server.report.applicants import Applicants
from triad_server.report.rates import FEWEST_SHOWN, shown

# A range leaves out this many of the most extreme values at each end, and is rounded.
TRIMMED = 4
_DIGITS = 2
_MOST_NAMED = 6
# What stands for a missing value in a Counter, where NaN cannot be a key.
_BLANK = -np.inf


class Place(IntEnum):
    """Where a number stands among the training rows. A blank, level or special value has none."""

    NONE = 0
    LOWEST_QUARTER = 1
    MIDDLE_HALF = 2
    HIGHEST_QUARTER = 3


@dataclass(frozen=True)
class Use:
    """The letters that cite a code for one feature, in one direction and one group.

    Numbers run from `low` to `high`, beside the `median` of all applicants' ordinary numbers, and
    `places` says where any of them stands. `named` lists the blanks, levels and special values.
    `share` is of all declines. `helps_alone` is the share of these letters on which the reason
    helps alone, if the model checked. A figure that rests on too few letters is None.
    """

    feature: str
    direction: str | None
    group: str
    subtype: str | None
    letters: int | None
    share: float | None
    helps_alone: float | None
    low: float | None
    high: float | None
    median: float | None
    places: list[str]
    named: list[str]


@dataclass(frozen=True)
class CitedCode:
    """A code and its uses. A figure that rests on too few letters is None.

    `letters` counts the letters that cite the code, and `share` is their share of the declines.
    `first` counts the letters whose first reason has the code.
    """

    code: str
    wording: str
    letters: int | None
    share: float | None
    first: int | None
    uses: list[Use]


class CitationTally:
    """Counts of the declines' reasons, by the rounded value of each reason's largest feature."""

    def __init__(self, model: PreparedModel, sample: Applicants) -> None:
        self._model, levels = model, shown_levels(model)
        self._features = [
            _FeatureValues(facts, levels[facts.feature.name], values, sample.weights)
            for facts, values in zip(model.facts, sample.rows.T, strict=True)
        ]
        # By code, feature, Direction and Subtype: the letters with each Place and value.
        self._cited = defaultdict[tuple[int, ...], Counter[tuple[Place, float]]](Counter)
        self._weights = defaultdict[tuple[int, ...], float](float)
        self._first = np.zeros(len(model.catalog.codes), dtype=np.intp)
        # The part of `_weights` that the model checked, and the part that helps alone.
        self._checked = defaultdict[tuple[int, ...], float](float)
        self._helping_alone = defaultdict[tuple[int, ...], float](float)

    def add(self, declines: Decisions, weights: Floats) -> None:
        reasons = declines.reasons
        row, lead = reasons.row, reasons.largest_feature
        np.add.at(self._first, reasons.code[reasons.rank == 0], 1)
        kinds = np.column_stack((reasons.code, lead, reasons.direction, reasons.subtype))
        for feature in np.unique(lead).tolist():
            own = lead == feature
            places, values = self._features[feature].read(declines.rows[row[own], feature])
            columns = kinds[own], places, values, weights[row[own]], reasons.verdict[own]
            for kind, place, value, weight, verdict in zip(
                *(column.tolist() for column in columns), strict=True
            ):
                self._cited[tuple(kind)][place, value] += 1
                self._weights[tuple(kind)] += weight
                self._checked[tuple(kind)] += weight * (verdict != UNCHECKED)
                self._helping_alone[tuple(kind)] += weight * (verdict == HELPS_ALONE)

    def codes(self, declined_weight: float) -> list[CitedCode]:
        """List the cited codes, the most cited first."""
        uses, letters = defaultdict[int, list[Use]](list), Counter[int]()
        shares = defaultdict[int, float](float)
        for kind in sorted(self._cited, key=lambda kind: (-self._weights[kind], kind)):
            share = float(self._weights[kind] / declined_weight)
            uses[kind[0]].append(self._use(kind, share))
            letters[kind[0]] += self._cited[kind].total()
            shares[kind[0]] += share
        wording, cited = list(self._model.catalog.codes.items()), []
        for code in sorted(shares, key=lambda code: -round(shares[code], 12)):
            count, first = shown(letters[code]), shown(int(self._first[code]))
            cited.append(
                CitedCode(*wording[code], count, count and shares[code], first, uses[code])
            )
        return cited

    def _use(self, kind: tuple[int, ...], share: float) -> Use:
        feature, direction, subtype = self._features[kind[1]], Direction(kind[2]), Subtype(kind[3])
        counts = self._cited[kind]
        numbers, named = Counter[float](), Counter[str]()
        for (place, value), count in counts.items():
            if place:
                numbers[value] += count
            else:
                named[feature.name_of(value)] += count
        low = high = None
        if numbers.total() >= FEWEST_SHOWN:
            values, letters = zip(*sorted(numbers.items()), strict=True)
            ends = np.cumsum(letters).searchsorted([TRIMMED + 1, numbers.total() - TRIMMED])
            low, high = (_tidy(values[at]) for at in ends)
        common = sorted(named, key=lambda name: (-named[name], name))[:_MOST_NAMED]
        names = [name for name in common if named[name] >= FEWEST_SHOWN or name == "(missing)"]
        checked = self._checked[kind] if shown(counts.total()) else 0
        return Use(
            feature=feature.facts.feature.name,
            direction=direction.name.lower() if direction else None,
            group="B" if subtype else "A",
            subtype=subtype.name.lower() if subtype else None,
            letters=shown(counts.total()),
            share=share if shown(counts.total()) else None,
            helps_alone=self._helping_alone[kind] / checked if checked else None,
            low=low,
            high=high,
            median=feature.median if numbers else None,
            places=[Place(at).name.lower() for at in sorted({key[0] for key in counts}) if at],
            named=names + ["(others)"] * (0 < len(names) < len(named)),
        )


class _FeatureValues:
    """How one feature's values are placed, rounded and named."""

    def __init__(
        self, facts: FeatureFacts, levels: list[str | None], sample: Floats, weights: Floats
    ) -> None:
        self.facts, support = facts, facts.support
        self._levels = dict[float, str | None](zip(facts.feature.codes, levels, strict=True))
        is_number = self._are_numbers(sample)
        order = np.argsort(sample[is_number])
        self._ordered = sample[is_number][order]
        self._weight_up_to = weights[is_number][order].cumsum()
        # Values that lie close together far from zero, such as years, need more digits.
        offset = max(support.low, -support.high) if support.low <= support.high else 0
        self._digits = _DIGITS + int(np.log10(np.clip(offset / support.spread, 1, 1e9)))

    @property
    def median(self) -> float | None:
        if len(self._ordered) < FEWEST_SHOWN:
            return None
        middle = self._weight_up_to.searchsorted(self._weight_up_to[-1] / 2, "right")
        # One very heavy row could make an extreme value the median, and so put it on the page.
        middle = min(max(middle, TRIMMED), len(self._ordered) - 1 - TRIMMED)
        return _tidy(self._rounded(self._ordered[[middle]])[0])

    def read(self, values: Floats) -> tuple[Ints, Floats]:
        """Return each value's Place, and the value itself, rounded if it is an ordinary number."""
        is_number = self._are_numbers(values)
        places, shown = np.zeros(len(values), np.intp), np.where(np.isnan(values), _BLANK, values)
        if len(numbers := values[is_number]):
            outer = [Place.LOWEST_QUARTER, Place.HIGHEST_QUARTER]
            places[is_number] = np.select(self._outer_quarters(numbers), outer, Place.MIDDLE_HALF)
            shown[is_number] = self._rounded(numbers)
        return places, shown

    def name_of(self, value: float) -> str:
        feature = self.facts.feature
        if value == _BLANK:
            return "(missing)"
        if not feature.categorical:
            return f"{level_text(value)} (special)"
        if value in self._levels:
            return RARE_LABEL if (level := self._levels[value]) is None else level
        return "(special)" if value in self.facts.specials else "(unseen)"

    def _are_numbers(self, values: Floats) -> Bools:
        ordinary = ~np.isnan(values) & ~np.isin(values, self.facts.specials)
        return ordinary & (not self.facts.feature.categorical)

    def _outer_quarters(self, numbers: Floats) -> tuple[Bools, Bools]:
        if self.facts.profile:
            return outer_quarters(self.facts.profile, numbers)
        # A bundle without a profile has no ranks of its training rows, so the file's are used.
        ordered = self._ordered
        rank = (ordered.searchsorted(numbers) + ordered.searchsorted(numbers, "right")) / 2
        return rank < len(ordered) / 4, rank > 3 * len(ordered) / 4

    def _rounded(self, numbers: Floats) -> Floats:
        numbers = numbers.clip(-1e300, 1e300)
        magnitude = np.floor(np.log10(np.maximum(np.abs(numbers), 1e-200)))
        step = 10.0 ** (magnitude + 1 - self._digits)
        rounded: Floats = np.rint(numbers / step) * step
        return rounded


def _tidy(number: float) -> float:
    """Remove roundoff, so that 0.30000000000000004 becomes 0.3."""
    return float(f"{number:.12g}") + 0.0
