"""Read cells as the levels of a category."""

import math
import unicodedata
from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from triad_server.data.numerals import Form, NumberReader
from triad_server.data.source import loose_name
from triad_server.model.arrays import Ints
from triad_server.model.number_grammar import BOOLEANS, parse_number

Texts = NDArray[np.object_]
# Past this many digits, text such as "12E345" is taken for a code and keeps its spelling.
_MOST_DIGITS = 99


def as_text(cells: pa.Array) -> pa.Array:
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.large_string())
    # pyarrow would write a long whole number with an exponent.
    texts = pc.if_else(pc.is_nan(cells), None, cells.cast(pa.large_string())).to_pylist()
    return pa.array([text and plain_spelling(text) for text in texts], pa.large_string())


class KnownLevels:
    """A model's levels, found however a file pads them or stores their accents."""

    def __init__(self, levels: Collection[str]) -> None:
        self._exact = frozenset(levels)
        self._by_tidy_text: dict[str, list[str]] = {}
        for level in levels:
            self._by_tidy_text.setdefault(_tidy(level), []).append(level)
        self._by_tidy_text.pop("", None)  # An empty cell is missing, even if " " is a level.

    def find(self, text: str) -> str | None:
        """The level that a cell means. If it could mean several, the encoder will refuse it."""
        if text in self._exact:
            return text
        alike = self._by_tidy_text.get(_tidy(text), [])
        return alike[0] if len(alike) == 1 else text if alike else None


def read_levels(
    cells: pa.Array, known: KnownLevels | None, reader: NumberReader, mark: str | None
) -> Texts:
    """Text or None for each cell, with numbers freed of the file's own separators."""
    if not pa.types.is_large_string(cells.type):
        mark = None

    def level(text: str | None) -> str | None:
        if text is None:
            return None
        if known and (found := known.find(text)) is not None:
            return found
        text = _tidy(text)
        # pandas reads "None" as missing, so that is what a model without this level learnt.
        if text.lower() in reader.missing or (known and text == "None"):
            return None
        if text.strip("+-.,0123456789"):
            return text
        value, form, _ = reader.read_one(text)
        if value in reader.missing_values and not (known and known.find(plain_spelling(text))):
            return None
        if mark == "," and form in (Form.COMMA, Form.EITHER_COMMA, Form.EITHER_DOT):
            return text.replace(".", "").replace(",", ".")
        if mark == "." and form in (Form.POINT, Form.EITHER_COMMA):
            return text.replace(",", "")
        return text

    encoded = as_text(cells).dictionary_encode(null_encoding="encode")
    levels = np.array([level(text) for text in encoded.dictionary.to_pylist()], object)
    codes: Ints = encoded.indices.to_numpy()
    return levels[codes]


def plain_spelling(level: str) -> str:
    """One spelling for "1", "01" and "1.0", and one for "TRUE" and "true"."""
    value = parse_number(level)
    if value is None:
        return level.lower() if level.lower() in BOOLEANS else level
    if len(level) > _MOST_DIGITS or abs(int(level.lower().partition("e")[2] or 0)) > _MOST_DIGITS:
        return level
    # Whole numbers go through Decimal, since a float would merge long codes.
    return str(int(Decimal(level).to_integral_value())) if value.is_integer() else repr(value)


def as_category(texts: Texts, respell: bool) -> pd.Categorical:
    """With `respell`, the spellings of one number become one level."""
    codes, found = pd.factorize(texts)
    spelled = [plain_spelling(text) if respell else text for text in found]
    positions = {level: at for at, level in enumerate(sorted(set(spelled), key=_numbers_first))}
    recoded = np.array([*(positions[level] for level in spelled), -1])[codes]
    return pd.Categorical.from_codes(recoded, pd.Index(list(positions), dtype="str"))


def slight_difference(levels: Collection[str]) -> str | None:
    """What alone sets two levels apart, if it looks like a slip of typing."""
    if len({level.casefold() for level in levels}) < len(levels):
        return "case"
    if len({loose_name(level).rstrip(".") for level in levels}) < len(levels):
        return "spacing, letter width or a final period"
    return None


def _tidy(text: str) -> str:
    """Without padding, and with each accent stored in one of Unicode's two ways."""
    return unicodedata.normalize("NFC", text.strip())


def _numbers_first(level: str) -> tuple[float, str]:
    value = parse_number(level)
    return math.inf if value is None else value, level
