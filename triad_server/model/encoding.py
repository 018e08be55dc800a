"""The rules that turn an applicant's values into an encoded row.

Requests, frames and files all end here, so that one applicant gets one answer.
"""

import math
import numbers
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from decimal import Decimal

import numpy as np

from triad_server.errors import FeatureError, TriadError
from triad_server.model.arrays import Bools, Floats
from triad_server.model.number_grammar import BOOLEANS, parse_number, without_separators
from triad_server.model.schema import MISSPELT_LEVEL, UNSEEN_LEVEL, Feature
from triad_server.model.text_forms import TextForm

RowErrors = dict[int, TriadError]

# Texts that mean missing, in lower case. A dash is absent because accountants write it for zero.
USUAL_MISSING = frozenset(
    {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "null", "\\n", "?", "."}
    # The rest of what pandas reads as missing. `MissingSpellings` has a rule for "None".
    | {"#n/a n/a", "#na", "-nan", "1.#ind", "-1.#ind", "1.#qnan", "-1.#qnan"}
    | {"#null!"}  # SPSS writes this in a workbook.
)
# Unicode normalization takes quadratic time on a long run of accents, so longer text is exempt.
LONGEST_NORMALIZED = 256

_NUMBER_TYPES = float, numbers.Real, np.bool_, Decimal
_EXACT_INTEGERS = 2**53


def level_text(value: object) -> str:
    """Write a value as the text of a level. 1 and 1.0 are both "1", and a float32 is widened."""
    if isinstance(value, float | np.floating):
        return str(int(value) if float(value).is_integer() else float(value))
    return str(value)


def normalized(text: str) -> str:
    """Strip the padding from text, and compose its accents (Unicode NFC)."""
    text = text.strip()
    return unicodedata.normalize("NFC", text) if len(text) <= LONGEST_NORMALIZED else text


def meaning_of(text: str) -> str:
    """Return a key that all spellings of one level share, as "1", " 01", "1.0" and "true" do."""
    number = _number_in(text)
    # Long digit strings are identifiers, and a float would merge neighbouring ones.
    if number is None or abs(number) >= _EXACT_INTEGERS:
        return normalized(text)
    return repr(number + 0.0)


def _number_in(text: str) -> float | None:
    text = text.strip()
    return BOOLEANS.get(text.lower(), parse_number(text))


class MissingSpellings:
    """The usual texts that mean missing, and those that the user declared, such as "-999"."""

    def __init__(self, declared: Iterable[str] = ()) -> None:
        self.texts = USUAL_MISSING | {normalized(text).lower() for text in declared}
        # A declared "-999" also covers "-999.0", and the number itself.
        self.numbers = [n for n in map(parse_number, self.texts) if n is not None]

    def include(self, text: str, *, categorical: bool) -> bool:
        """Say whether text spells a missing value, whatever its case and padding."""
        text = normalized(text)
        # pandas reads "None" as missing, but not "none", which is a likely level.
        is_none = text == "None" if categorical else text.lower() == "none"
        return is_none or text.lower() in self.texts or parse_number(text) in self.numbers


def _loosely(text: str) -> str:
    return "".join(normalized(text).casefold().split())


class KnownLevels:
    """A feature's levels, found however a text is padded or stores its accents."""

    def __init__(self, levels: Collection[str]) -> None:
        self._exact = frozenset(levels)
        self._by_normalized_text: dict[str, list[str]] = {}
        for level in levels:
            self._by_normalized_text.setdefault(normalized(level), []).append(level)
        self._by_normalized_text.pop("", None)  # Blank text must match a blank level exactly.

    def find(self, text: str) -> str | None:
        """Return the level that text names, or None.

        Text that fits several levels is returned unchanged, and the encoder refuses it.
        """
        if text in self._exact:
            return text
        alike = self._by_normalized_text.get(normalized(text), [])
        return alike[0] if len(alike) == 1 else text if alike else None


class FeatureEncoder:
    """The encoder of one feature's values.

    A special value that is not among a categorical feature's levels gets a number past the last
    code. The model sees an unseen level, and the catalog can still tell which value it was.

    `missing_spellings` are those that the user declared, beside the usual ones. With
    `marks_misspelt`, text that is a level but for its case or spacing encodes as MISSPELT_LEVEL.
    `takes_numbers` is true if every finite number encodes as itself.
    """

    def __init__(
        self,
        feature: Feature,
        special_values: Iterable[float] = (),
        missing_spellings: Iterable[str] = (),
        marks_misspelt: bool = False,
    ) -> None:
        self.feature = feature
        self._loose_levels = set(map(_loosely, feature.levels if marks_misspelt else ()))
        self.levels = KnownLevels(feature.levels)
        marker = feature.missing_marker
        self._marker = None if marker is None else meaning_of(marker)
        self._missing = MissingSpellings(missing_spellings)
        self._missing_numbers = list(self._missing.numbers)
        if marker and not feature.categorical and (number := _number_in(marker)) is not None:
            self._missing_numbers.append(number)
        self.takes_numbers = not (feature.categorical or self._missing_numbers or feature.text_form)
        self._codes = dict(zip(feature.levels, map(float, feature.codes), strict=True))
        self._codes_by_meaning: dict[str, list[float]] = {}
        for level, code in self._codes.items():
            self._codes_by_meaning.setdefault(meaning_of(level), []).append(code)
        self._special_codes = {
            meaning_of(level_text(value)): float(code)
            for code, value in enumerate(sorted(special_values), start=feature.last_code + 1)
        }

    def encode(self, value: object) -> float:
        """Encode one value, or raise a FeatureError that says why it cannot be scored."""
        encoded = self._encode(value)
        if math.isnan(encoded) and not self.feature.takes_missing:
            raise self._error("is missing, and the model has no score for a missing value")
        if not self.feature.takes_unseen and encoded > self.feature.last_code:
            raise self._error(
                "is a level that training never saw, and the model has no score for it"
            )
        return encoded

    def encode_column(self, values: Iterable[object]) -> tuple[Floats, RowErrors]:
        """Encode many values. One that cannot be scored becomes NaN, and an error under its row."""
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
        """Encode a column of doubles, as `encode_column` would."""
        if self._missing_numbers and not self.feature.categorical:
            values = self.with_blanks(values)
        if self.feature.categorical or self.refuses(values).any():
            distinct, which = np.unique(values, return_inverse=True)
            return self.encode_repeats(distinct.tolist(), which)
        return values, {}

    def encode_levels(self, levels: Sequence[str]) -> Floats:
        """Encode another model's levels. One such as "N/A" is a level there, so is not missing."""
        codes, _ = self.encode_column(levels)
        for at, level in enumerate(levels):
            if self.spells_missing(level) and not self._is_marker(level):
                codes[at] = UNSEEN_LEVEL if self.feature.takes_unseen else math.nan
        return codes

    def with_blanks(self, numbers: Floats) -> Floats:
        """Return a numeric feature's values, with NaN for those that mean missing."""
        return np.where(np.isin(numbers, self._missing_numbers), np.nan, numbers)

    def refuses(self, numbers: Floats) -> Bools:
        """Mark those of a numeric feature's values for which `encode` raises an error."""
        refused = np.isinf(numbers) if self.feature.takes_missing else ~np.isfinite(numbers)
        if form := self.feature.text_form:
            is_taken = form.takes_numbers & (form.rounded_down(numbers) == numbers)
            refused |= ~(is_taken | np.isnan(numbers))
        return refused

    def spells_missing(self, text: str) -> bool:
        """Say whether text means missing. A level that the model knows never does."""
        return (
            self._missing.include(text, categorical=self.feature.categorical)
            and meaning_of(text) not in self._codes_by_meaning
        )

    def _encode(self, value: object) -> float:
        if value is None or self._is_marker(value):
            return math.nan
        if form := self.feature.text_form:
            return self._in_form(form, value)
        if not isinstance(value, str):
            number = self._as_double(value)
            if math.isnan(number) or not self.feature.categorical:
                return math.nan if number in self._missing_numbers else number
            value = level_text(value)
        if self.feature.categorical:
            return self._code_of(value)
        return math.nan if self.spells_missing(value) else self._parse(value)

    def _in_form(self, form: TextForm, value: object) -> float:
        if isinstance(value, _NUMBER_TYPES):
            given = self._as_double(value)
            is_taken = math.isnan(given) or not self.refuses(np.array([given]))[0]
            number = given if is_taken else None
        elif isinstance(value, str) and self.spells_missing(value):
            number = math.nan
        else:
            number = form.read(value)
        if number is None:
            raise self._error(f"must be {form.description}")
        return math.nan if number in self._missing_numbers else number

    def _is_marker(self, value: object) -> bool:
        if self._marker is None:
            return False
        text = level_text(value)
        return self.levels.find(text) is None and meaning_of(text) == self._marker

    def _code_of(self, text: str) -> float:
        if (level := self.levels.find(text)) in self._codes:
            return self._codes[level]
        if self.spells_missing(text):
            return math.nan
        if not text.strip():
            raise self._error("got blank text; send a missing value as null")
        if self.feature.truncates:
            number = self._parse(text)
            if self.feature.negative_fractions_unseen and number < 0 and not number.is_integer():
                return UNSEEN_LEVEL
            text = str(math.trunc(number))
        meaning = meaning_of(text)
        if codes := self._codes_by_meaning.get(meaning):
            if len(codes) > 1:
                raise self._error(
                    "got a value that could be any of several levels; send it exactly"
                )
            return codes[0]
        self._refuse_separators(text.strip())
        unseen = MISSPELT_LEVEL if _loosely(text) in self._loose_levels else UNSEEN_LEVEL
        return self._special_codes.get(meaning, unseen)

    def _refuse_separators(self, text: str) -> None:
        """Refuse "1,000" where 1000 is a known value: only a file shows its decimal mark."""
        if parse_number(text) is not None:
            return
        for plain in {without_separators(text, mark) for mark in ".,"} - {text}:
            meaning = meaning_of(plain)
            known = meaning in self._codes_by_meaning or meaning in self._special_codes
            if known or self.spells_missing(plain):
                raise self._error(
                    "got a number with a decimal comma or thousands separators; send it plainly"
                )

    def _parse(self, text: str) -> float:
        if not text.strip():
            raise self._error("got blank text; send a missing value as null")
        if (number := _number_in(text)) is None:
            raise self._error("is numeric, but got text that is not a number")
        return self._as_double(number)

    def _as_double(self, value: object) -> float:
        # NumPy counts a duration as an integer, in whichever unit it happens to be stored.
        if not isinstance(value, _NUMBER_TYPES) or isinstance(value, np.timedelta64):
            raise self._error("must be a number, text, a boolean or null")
        try:
            number = float(value)
        except OverflowError:
            raise self._error("is too large for a double") from None
        if math.isinf(number):
            raise self._error("is infinite")
        return number

    def _error(self, problem: str) -> FeatureError:
        return FeatureError(self.feature.name, problem)


def stack_columns(columns: Iterable[tuple[Floats, RowErrors]]) -> tuple[Floats, RowErrors]:
    """Join encoded columns into rows. A row keeps the error of its first bad feature."""
    values, errors = zip(*columns, strict=True)
    first_errors = {row: error for column in reversed(errors) for row, error in column.items()}
    return np.ascontiguousarray(np.array(values).T), first_errors
