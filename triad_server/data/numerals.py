"""Read cells as numbers, keeping track of what each says about the decimal mark."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from triad_server.model.arrays import Floats, Ints
from triad_server.model.encoding import USUAL_MISSING, MissingSpellings
from triad_server.model.number_grammar import (
    BOOLEANS,
    GROUPED_DIGITS,
    NUMBER_PATTERN,
    parse_number,
)

# An empty cell is how a file writes null.
MISSING = USUAL_MISSING | {""}
_WORDS = BOOLEANS | {
    sign + word: math.inf for sign in ("", "+", "-") for word in ("inf", "infinity")
}
# A cell such as 1,234 is a fraction with one decimal mark, and a whole number with the other.
_AMBIGUOUS = r"^[+-]?[1-9]\d{0,2}[.,]\d{3}$"
_CURRENCY = r"[A-Z]{0,2}\$|[£¥\u20a0-\u20bf]|USD|EUR|GBP|CHF|CAD|AUD|JPY|INR"
# What people put around a number: signs, brackets for a negative, a currency, a percent sign.
_FORMATTED_NUMBER = re.compile(
    rf"(?P<before>[-+( ]*+)(?P<prefix>{_CURRENCY})?(?P<between>[-+( ]*)"
    r"(?P<digits>[\d.,](?:[\d.,' ]*[\d.,])?)(?P<exponent>[eE][-+]?\d+)?"
    rf"(?P<close>\)?) ?(?P<suffix>%|{_CURRENCY})?(?P<after> ?[-)]?)",
    re.ASCII,
)
# Typeset spaces, minus signs and apostrophes become the ones on a keyboard.
_TYPOGRAPHY = str.maketrans("\u00a0\u202f\u2009\u2212\u2013\u2019", "   --'")
_SIGNS = {"": 1, "+": 1, "-": -1, "()": -1}
_LONGEST_NUMBER = 400


class Form(IntEnum):
    """What a cell holds, and what it shows of the decimal mark.

    The order matters: WHOLE and every later form is a number.
    """

    MISSING = 0
    TEXT = 1
    WHOLE = 2  # the same under either decimal mark
    POINT = 3  # 1.5 or 1,234.5
    COMMA = 4  # 1,5 or 1.234,5
    EITHER_DOT = 5  # 1.234
    EITHER_COMMA = 6  # 1,234


@dataclass(frozen=True)
class ParsedNumbers:
    """A column's cells as numbers, before the file's decimal mark is known."""

    values: Floats  # 1.234 and 1,234 are both held as the fraction
    forms: Ints
    # Where each unit first appears: "%", a currency, or "" for a bare number other than zero.
    units: dict[str, int]

    def with_decimal_mark(self, mark: str | None) -> tuple[Floats, dict[int, str]]:
        """Return the values given the decimal mark, and the problem with each unreadable cell."""
        wrong_mark, grouped = (
            (Form.POINT, Form.EITHER_DOT) if mark == "," else (Form.COMMA, Form.EITHER_COMMA)
        )
        values = self.values.copy()
        values[self.forms == grouped] = np.rint(values[self.forms == grouped] * 1000)
        problems: dict[int, str] = {}
        for bad, problem in (
            (np.isinf(values), "is infinite"),
            (self.forms == Form.TEXT, "is not a number"),
            (self.forms == wrong_mark, "does not use the file's decimal mark"),
        ):
            values[bad] = np.nan
            problems |= dict.fromkeys(np.flatnonzero(bad).tolist(), problem)
        return values, problems


def with_certain_point(number: str) -> str:
    """Write 1.234 as 1.2340, so that its point cannot be taken for a thousands separator."""
    return number + "0" if re.match(_AMBIGUOUS, number) else number


class NumberReader:
    """A reader of cells as numbers. `extra_missing` are the user's own spellings of missing."""

    def __init__(self, extra_missing: Sequence[str]) -> None:
        self._missing = MissingSpellings(extra_missing)
        common = [*MISSING, *map(str.upper, MISSING), "NaN", *self._missing.texts]
        self._common_missing = pa.array(common, pa.large_string())

    def read(self, cells: pa.Array) -> ParsedNumbers:
        units: dict[str, int] = {}
        if pa.types.is_large_string(cells.type):
            cells = pc.utf8_trim_whitespace(cells)
            values, forms = self._read_plain(cells)
            plain = np.isfinite(values)
            rest = np.flatnonzero(forms == Form.TEXT)
        else:
            # pyarrow may round wrongly from decimal to double, but not from text to double.
            exact = cells.cast(pa.string()) if pa.types.is_decimal(cells.type) else cells
            values = np.array(exact.cast(pa.float64(), safe=False))
            plain, rest = ~np.isnan(values), np.arange(0)
            forms = np.where(plain, Form.WHOLE, Form.MISSING)
        if len(rest):
            encoded = cells.take(rest).dictionary_encode()
            read = [self.read_one(text) for text in encoded.dictionary.to_pylist()]
            codes = encoded.indices.to_numpy()
            values[rest] = np.array([value for value, _, _ in read])[codes]
            forms[rest] = np.array([form for _, form, _ in read])[codes]
            for (value, _, unit), at in zip(
                read, np.unique(codes, return_index=True)[1], strict=True
            ):
                if unit or 0 < abs(value) < math.inf:
                    units.setdefault(unit, rest[at])
        if self._missing.numbers:
            declared = np.isin(values, self._missing.numbers) & (forms < Form.EITHER_DOT)
            values[declared], forms[declared], plain[declared] = np.nan, Form.MISSING, False
        if (bare := plain & (values != 0)).any():
            units[""] = int(bare.argmax())
        return ParsedNumbers(values, forms, units)

    def _read_plain(self, cells: pa.Array) -> tuple[Floats, Ints]:
        """Read all the bare numbers at once. Other cells are marked as text, for `read_one`."""
        null = pa.scalar(None, cells.type)
        cells = dotted = pc.if_else(pc.is_in(cells, self._common_missing), null, cells)
        characters = (cells.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        if has_commas := b"," in characters:
            dotted = pc.replace_substring(cells, ",", ".")
        try:
            dotted[:32].cast(pa.float64())  # A failing cast is slow, so try it on a few first.
            values = np.array(dotted.cast(pa.float64()))
        except pa.ArrowInvalid:
            is_number = pc.match_substring_regex(dotted, f"^{NUMBER_PATTERN}$")
            values = np.array(pc.if_else(is_number, dotted, null).cast(pa.float64()))
        has_marks = has_commas or b"." in characters
        forms = _point_forms(dotted) if has_marks else np.full(len(cells), Form.WHOLE)
        if has_commas:  # Adding 1 turns POINT into COMMA, and EITHER_DOT into EITHER_COMMA.
            forms += np.asarray(pc.match_substring(cells, ",").fill_null(False))
        forms[~np.isfinite(values)] = Form.TEXT
        forms[np.asarray(cells.is_null())] = Form.MISSING
        return values, forms

    def read_one(self, text: str) -> tuple[float, Form, str]:
        """Return one cell's value, form and unit."""
        if not text or self._missing.include(text, categorical=False):
            return math.nan, Form.MISSING, ""
        if (word := text.lower()) in _WORDS:
            return _WORDS[word], Form.WHOLE, ""
        not_a_number = math.nan, Form.TEXT, ""
        match = len(text) <= _LONGEST_NUMBER and _FORMATTED_NUMBER.fullmatch(
            text.translate(_TYPOGRAPHY)
        )
        if not match:
            return not_a_number
        signs = "".join(match.group("before", "between", "close", "after")).replace(" ", "")
        digits = match["digits"]
        marks = [mark for mark, pattern in GROUPED_DIGITS.items() if pattern.fullmatch(digits)]
        two_units = match["prefix"] and match["suffix"]
        if signs not in _SIGNS or not marks or two_units:
            return not_a_number
        if len(marks) == 1:
            form = Form.POINT if marks == ["."] else Form.COMMA
        elif re.match(_AMBIGUOUS, digits):
            form = Form.EITHER_DOT if "." in digits else Form.EITHER_COMMA
        else:
            form = Form.WHOLE
        if match["exponent"] and form >= Form.EITHER_DOT:
            form = Form.POINT if "." in digits else Form.COMMA
        mark = "," if form in (Form.COMMA, Form.EITHER_COMMA) else "."
        bare = re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + (match["exponent"] or "")
        if (value := parse_number(bare)) is None:
            return not_a_number
        return _SIGNS[signs] * value, form, match["prefix"] or match["suffix"] or ""


def _point_forms(numbers: pa.Array) -> Ints:
    """Classify each bare number as WHOLE, POINT or EITHER_DOT."""
    points = np.asarray(pc.find_substring(numbers, ".").fill_null(-1))
    forms = np.where(points < 0, Form.WHOLE, Form.POINT)
    decimals = np.asarray(pc.binary_length(numbers)) - points - 1
    three = np.flatnonzero((points > 0) & (decimals == 3))
    either = np.asarray(pc.match_substring_regex(numbers.take(three), _AMBIGUOUS))
    forms[three[either]] = Form.EITHER_DOT
    return forms
