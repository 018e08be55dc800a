"""One feature's rows of a points table, as a column that gives each value the number of its row."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from triad_server import notices
from triad_server.errors import ModelError
from triad_server.frameworks.scorecards.bin_text import (
    BinNumberReader,
    Item,
    Span,
    Word,
    is_printed_list,
    is_range,
    items_of,
    settled,
)
from triad_server.frameworks.scorecards.table_file import BinRow
from triad_server.model.arrays import LARGEST_FLOAT, Floats
from triad_server.model.columns import NO_SCORE, Column
from triad_server.model.encoding import FeatureEncoder, KnownLevels, level_text, meaning_of
from triad_server.model.number_grammar import BOOLEANS, parse_number
from triad_server.model.schema import Feature

_FORMS = "write a bin as [1.5, 3), >= 3, a number, a list of them, Missing or Other"

_EDGE_ADVICE = (
    "write the bins as [1, 2) or (1, 2], or head a column of bounds 'lower inclusive' or 'upper "
    "inclusive'"
)
_GAP_ADVICE = "make the bins meet and reach -inf and inf, as < 26 and 26+ do, or add the bin Other"


class FeatureBins:
    """One feature's bins. `seen` holds the data's levels: a bin that spells one is that level."""

    def __init__(self, name: str, rows: Sequence[BinRow], seen: Collection[str] = ()) -> None:
        self._name, self._rows, self._seen = name, rows, seen
        self._known = KnownLevels(seen)
        among_lists = any(is_printed_list(row.bin) for row in rows)
        # What would give points to the numbers that `read` left without any, in order.
        self.advice_on_gaps: dict[str, None] = {}
        # Each item, with the number of its row.
        self.items: list[tuple[int, Item]] = []
        for number, row in enumerate(rows):
            with self._blaming(number):
                is_level = self._known.find(row.bin) is not None
                items = [Item(row.bin)] if is_level else items_of(row.bin, name, among_lists)
                if not items:
                    raise ModelError(f"cannot be read: {_FORMS}")
            self.items += [(number, item) for item in items]
        self._has_missing_bin = any(item.word is Word.MISSING for _, item in self.items)

    @property
    def has_ranges(self) -> bool:
        """Tell whether the feature is a number. Data that holds bands, such as "18-25", is not."""
        texts = (item for _, item in self.items if not item.word and not _is_number(item.text))
        return any(is_range(item) for _, item in self.items) and not any(map(self._is_seen, texts))

    @property
    def special(self) -> BinRow | None:
        """Find the bin Special, which optbinning prints without the values that belong in it."""
        numbers = (number for number, item in self.items if self._word(item) is Word.SPECIAL)
        return next((self._rows[number] for number in numbers), None)

    def read(self, at: int, numbers: BinNumberReader, values: Floats) -> tuple[Feature, Column]:
        """Make the feature, and a column that maps each value to the number of its row.

        The column holds NaN for a level or a blank that the table has no points for, and the
        feature refuses it. `values` are the data's numbers, which must all have points.
        """
        words: dict[object, int] = {}
        for number, item in self.items:
            if word := self._word(item):
                self._claim(words, word, number)
        missing, other = (words.get(word, math.nan) for word in (Word.MISSING, Word.OTHER))
        if self.has_ranges:
            feature = Feature(self._name)
            column = self._of_numbers(at, numbers, values, missing, other)
        else:
            levels = self._levels(numbers, missing, other)
            feature = Feature.of_levels(self._name, list(levels))
            feature = replace(feature, takes_unseen=Word.OTHER in words)
            column = Column.of_levels(at, feature, list(levels.values()), missing, other)
        return replace(feature, takes_missing=Word.MISSING in words), column

    def _of_numbers(
        self, at: int, numbers: BinNumberReader, values: Floats, missing: float, other: float
    ) -> Column:
        """Make a numeric feature's column. A single number overrides the range that it lies in."""
        spans: list[tuple[Span, int]] = []
        singles: dict[float, int] = {}
        for number, item in self._values():
            with self._blaming(number):
                span = numbers.span(item)
                single = None if span else numbers.single(item)
            if span:
                spans.append((span, number))
            elif single is None:
                raise self._error(number, f"cannot be read: {_FORMS}")
            else:
                self._claim(singles, single, number)
        spans.sort(key=lambda each: (each[0].first, each[0].last))
        rows = [number for _, number in spans]
        ranges, unsettled = settled([span for span, _ in spans])
        for place, (lower, upper) in enumerate(pairwise(ranges)):
            if upper.first <= lower.last:
                raise self._overlap(rows[place], rows[place + 1])
        edges = {ranges[place].high for place in unsettled} - singles.keys()

        alone = [(each, each) for each in (*singles, *edges)]
        ends = np.array([(span.first, span.last) for span in ranges] + alone)
        with np.errstate(over="ignore"):
            tops = np.unique(np.append(np.nextafter(ends[:, 0], -np.inf), ends[:, 1]))
        tops = tops[np.abs(tops) < LARGEST_FLOAT]
        probes = np.append(tops, LARGEST_FLOAT)
        # For each slot, the last range that starts in or before it, or else the first of all.
        nearest = (ends[: len(ranges), 0].searchsorted(probes, "right") - 1).clip(0)
        counts = np.bincount(tops.searchsorted(values[~np.isnan(values)]), minlength=len(probes))
        bins = []
        for probe, place, count in zip(probes.tolist(), nearest.tolist(), counts, strict=True):
            span, number = ranges[place], rows[place]
            found = singles.get(probe, number if span.first <= probe <= span.last else other)
            bins.append(NO_SCORE if probe in edges or math.isnan(found) else found)
            if bins[-1] != NO_SCORE:
                continue
            problem, advice = (
                f"has a gap {'below' if probe < span.first else 'above'} it",
                _GAP_ADVICE,
            )
            if probe in edges:
                problem, advice = (
                    "shares an edge with the next, and neither claims it",
                    _EDGE_ADVICE,
                )
            if count:
                raise self._error(number, f"{problem}, and the data has values there: {advice}")
            self.advice_on_gaps[advice] = None
        return Column.of_bins(at, tops, bins, missing)

    def _levels(self, numbers: BinNumberReader, missing: float, other: float) -> dict[str, float]:
        """Map each level that the table lists, or that the data has, to the number of its row."""
        only_numbers = bool(self._seen) and all(map(_is_number, self._seen))
        levels: dict[str, float] = {}
        claimed: dict[str, int] = {}
        for number, item in self._values():
            level = self._known.find(item.text)
            if level is None and not item.quoted:
                with self._blaming(number):
                    single = None if item.text.lower() in BOOLEANS else numbers.single(item)
                level = item.text if single is None or item.text.isdigit() else level_text(single)
                if only_numbers and not _is_number(level):
                    raise self._error(number, f"cannot be read: {_FORMS}")
            level = item.text if level is None else level
            self._claim(claimed, meaning_of(level), number)
            levels[level] = number
        if not levels:
            raise self._error(0, f"leaves the feature with no level and no range: {_FORMS}")

        # A level of the data that falls in the bin Other is not unseen, so it is listed as a level.
        unlisted = sorted(level for level in self._seen if meaning_of(level) not in claimed)
        absent = claimed.keys() - set(map(meaning_of, self._seen))
        if unlisted and absent and not math.isnan(other):
            where = self._rows[min(claimed[level] for level in absent)].where
            notices.warn(
                f"{where} of the table lists a level of '{self._name}' that the data lacks, while "
                "other levels fall in its bin Other; check the spelling"
            )
        for level in unlisted:
            if not math.isnan(row := missing if Item(level).word is Word.MISSING else other):
                levels[level] = row
        return levels

    def require_points_for_every_level(self, feature: Feature) -> None:
        levels = self._seen if feature.categorical else ()
        if not (lacking := FeatureEncoder(feature).encode_column(levels)[1]):
            return
        problem = (
            f"has no points for {len(lacking)} of the data's levels. List each level, or add a "
            "bin named Else for the rest"
        )
        for number, item in self.items:
            if item.word is Word.OTHER:
                raise self._error(
                    number,
                    f"is read as the level '{item.text}', as the data has a level of that name, "
                    f"and so the table {problem}",
                )
        raise ModelError(f"{self._rows[0].where}: the feature '{self._name[:80]}' {problem}")

    def _values(self) -> list[tuple[int, Item]]:
        return [(number, item) for number, item in self.items if not self._word(item)]

    def _word(self, item: Item) -> Word | None:
        """Read an item as Missing, Other or Special.

        If the data has a level named Other or Special, that bin holds only the level of that name.
        """
        if item.word is Word.BLANK:
            return None if self._has_missing_bin or self._is_seen(item) else Word.MISSING
        return item.word if item.word is Word.MISSING or not self._is_seen(item) else None

    def _is_seen(self, item: Item) -> bool:
        return self._known.find(item.text) is not None

    def _claim(self, claimed: dict[Any, int], key: object, number: int) -> None:
        """Record that a row holds a key, and refuse the table if another row does too."""
        if claimed.setdefault(key, number) != number:
            raise self._overlap(claimed[key], number)

    def _overlap(self, first: int, second: int) -> ModelError:
        return self._error(second, f"overlaps the one on {self._rows[first].where}")

    def _error(self, number: int, problem: str) -> ModelError:
        return ModelError(f"{self._rows[number].where}: the bin of '{self._name[:80]}' {problem}")

    @contextmanager
    def _blaming(self, number: int) -> Iterator[None]:
        try:
            yield
        except ModelError as error:
            raise self._error(number, str(error)) from None


def _is_number(level: str) -> bool:
    return parse_number(level) is not None or level.lower() in BOOLEANS
