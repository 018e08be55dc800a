"""Values as callers send them, turned into encoded rows. Every input path ends here."""

import math
import numbers
from collections.abc import Iterable, Sequence
from decimal import Decimal

import numpy as np

from triad_server.errors import FeatureError, TriadError
from triad_server.model.arrays import Bools, Floats
from triad_server.model.number_grammar import BOOLEANS, parse_number
from triad_server.model.schema import UNSEEN_LEVEL, Feature

RowErrors = dict[int, TriadError]

_WORDS = BOOLEANS | {"nan": math.nan}
_NUMBER_TYPES = float, numbers.Real, np.bool_, Decimal
_EXACT_INTEGERS = 2**53


def level_text(value: object) -> str:
    """A level's one spelling: 1 and 1.0 are both "1"."""
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value)


def _number_in(text: str) -> float | None:
    text = text.strip()
    number = parse_number(text)
    return _WORDS.get(text.lower()) if number is None else number


def meaning_of(text: str) -> str:
    """A key that the spellings of one level share: "1", " 01", "1.0" and "true" have the same."""
    number = _number_in(text)
    # Long digit strings are identifiers, and a float would merge neighbouring ones.
    return (
        repr(number + 0.0) if number is not None and abs(number) < _EXACT_INTEGERS else text.strip()
    )


class FeatureEncoder:
    """Encodes one feature's values.

    A special value that is not among a categorical feature's levels gets a number past the last
    code. The model sees an unseen level, and the catalog can still tell which value it was.

    `missing_spellings` mean missing too, in any case and however a number is typed, unless the
    feature has such a level. `takes_numbers` says that every finite number encodes as itself.
    """

    def __init__(
        self,
        feature: Feature,
        special_values: Iterable[float] = (),
        missing_spellings: Iterable[str] = (),
    ) -> None:
        self.feature = feature
        marker = feature.missing_marker
        self._marker = None if marker is None else meaning_of(marker)
        self._missing_texts = {text.strip().lower() for text in missing_spellings}
        self._missing_numbers = [n for n in map(parse_number, self._missing_texts) if n is not None]
        if marker and not feature.categorical and (number := _number_in(marker)) is not None:
            self._missing_numbers.append(number)
        self.takes_numbers = not (feature.categorical or self._missing_numbers)
        self._codes = dict(zip(feature.levels, map(float, feature.codes), strict=True))
        self._codes_by_meaning: dict[str, list[float]] = {}
        for level, code in self._codes.items():
            self._codes_by_meaning.setdefault(meaning_of(level), []).append(code)
        for spare, value in enumerate(sorted(special_values), start=feature.last_code + 1):
            self._codes_by_meaning.setdefault(meaning_of(level_text(value)), [float(spare)])

    def encode(self, value: object) -> float:
        encoded = self._encode(value)
        if math.isnan(encoded) and not self.feature.takes_missing:
            raise self._error("is missing, and the model has no score for a missing value")
        if not self.feature.takes_unseen and encoded > self.feature.last_code:
            raise self._error(
                "is a level that training never saw, and the model has no score for it"
            )
        return encoded

    def _encode(self, value: object) -> float:
        if value is None or (self._marker is not None and self._is_marker(value)):
            return math.nan
        if isinstance(value, str):
            return self._level(value) if self.feature.categorical else self._number(value)
        # NumPy counts a duration as an integer, in whichever unit it happens to be stored.
        if not isinstance(value, _NUMBER_TYPES) or isinstance(value, np.timedelta64):
            raise self._error("must be a number, text, a boolean or null")
        try:
            number = self._finite(float(value))
        except OverflowError:
            raise self._error("is too large for a double") from None
        if self.feature.categorical and not math.isnan(number):
            return self._level(level_text(value))
        return math.nan if number in self._missing_numbers else number

    def encode_column(self, values: Iterable[object]) -> tuple[Floats, RowErrors]:
        """A value that cannot be scored becomes NaN, and an error under its row."""
        encoded: list[float] = []
        errors: RowErrors = {}
        for row, value in enumerate(values):
            try:
                encoded.append(self.encode(value))
            except FeatureError as error:
                encoded.append(math.nan)
                errors[row] = error.with_traceback(None)
        return np.array(encoded, dtype=np.float64), errors

    def encode_repeats(
        self, distinct: Sequence[object], which: np.typing.NDArray[np.integer]
    ) -> tuple[Floats, RowErrors]:
        """Encode the column `distinct[which]`, each distinct value once."""
        encoded, errors = self.encode_column(distinct)
        bad_rows = np.flatnonzero(np.isin(which, list(errors))).tolist() if errors else []
        return encoded[which], {row: errors[which[row]] for row in bad_rows}

    def encode_numbers(self, values: Floats) -> tuple[Floats, RowErrors]:
        if self._missing_numbers and not self.feature.categorical:
            values = self.with_blanks(values)
        if self.feature.categorical or self.refuses(values).any():
            distinct, which = np.unique(values, return_inverse=True)
            return self.encode_repeats(distinct.tolist(), which)
        return values, {}

    def with_blanks(self, numbers: Floats) -> Floats:
        """A numeric feature's values, with NaN for those that mean missing."""
        return np.where(np.isin(numbers, self._missing_numbers), np.nan, numbers)

    def refuses(self, numbers: Floats) -> Bools:
        """Which of a numeric feature's values `encode` has an error for."""
        return np.isinf(numbers) if self.feature.takes_missing else ~np.isfinite(numbers)

    def _is_marker(self, value: object) -> bool:
        text = level_text(value)
        return text not in self._codes and meaning_of(text) == self._marker

    def _spells_missing(self, text: str) -> bool:
        text = text.strip().lower()
        return text in self._missing_texts or parse_number(text) in self._missing_numbers

    def _is_level(self, text: str) -> bool:
        codes = self._codes_by_meaning.get(meaning_of(text), ())
        return any(code <= self.feature.last_code for code in codes)

    def _number(self, text: str) -> float:
        if self._missing_texts and self._spells_missing(text):
            return math.nan
        number = _number_in(text)
        if number is None:
            raise self._error("is numeric, but got text that is not a number")
        return self._finite(number)

    def _level(self, text: str) -> float:
        if text in self._codes:
            return self._codes[text]
        number = _number_in(text)
        if number is not None and math.isnan(number):
            return math.nan
        if self._missing_texts and self._spells_missing(text):
            if not self._is_level(text):
                return math.nan
        elif self.feature.truncates:
            text = str(math.trunc(self._number(text)))
        matches = self._codes_by_meaning.get(meaning_of(text), [])
        if len(matches) > 1:
            raise self._error("got a value that could be any of several levels; send it exactly")
        if not matches and not text.strip():
            raise self._error("got blank text; send a missing value as null")
        return matches[0] if matches else UNSEEN_LEVEL

    def _finite(self, number: float) -> float:
        if math.isinf(number):
            raise self._error("is infinite")
        return number

    def _error(self, problem: str) -> FeatureError:
        return FeatureError(self.feature.name, problem)


def stack_columns(columns: Iterable[tuple[Floats, RowErrors]]) -> tuple[Floats, RowErrors]:
    """Encoded columns as rows. A row keeps the error of its first bad feature."""
    values, errors = zip(*columns, strict=True)
    first_errors = {row: error for column in reversed(errors) for row, error in column.items()}
    return np.ascontiguousarray(np.array(values).T), first_errors
