"""Read cells as the levels of a category."""

import math
from collections.abc import Collection
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from triad_server.data.source import loose_name
from triad_server.model.arrays import Ints
from triad_server.model.encoding import FeatureEncoder, level_text, normalized
from triad_server.model.number_grammar import BOOLEANS, parse_number, without_separators

Texts = NDArray[np.object_]
# Past this many digits, text such as "12E345" is taken for a code and keeps its spelling.
_MOST_DIGITS = 99


def distinct_texts(cells: pa.Array) -> tuple[list[str | None], Ints]:
    """Return the text of each distinct cell, and each cell's position among those texts."""
    if pa.types.is_floating(cells.type):
        numbers, which = np.unique(np.asarray(cells.cast(pa.float64())), return_inverse=True)
        return [None if math.isnan(n) else level_text(n) for n in numbers.tolist()], which
    encoded = cells.cast(pa.large_string()).dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), encoded.indices.to_numpy()


def read_levels(cells: pa.Array, encoder: FeatureEncoder, decimal_mark: str | None) -> Texts:
    """Return each cell's level as text, or None for a missing value.

    The encoder says which level a text names, and what spells missing. A file adds only its own
    notation: an empty cell is null, and a number may have separators.
    """
    if not pa.types.is_large_string(cells.type):
        decimal_mark = None

    def level(text: str | None) -> str | None:
        if text is None:
            return None
        if (known := encoder.levels.find(text)) is not None:
            return known
        text = normalized(text)
        plain = without_separators(text, decimal_mark) if decimal_mark else text
        return None if not text or any(map(encoder.spells_missing, {text, plain})) else plain

    texts, which = distinct_texts(cells)
    return np.array(list(map(level, texts)), object)[which]


def plain_spelling(level: str) -> str:
    """Give "1", "01" and "1.0" one spelling, and likewise "TRUE" and "true"."""
    value = parse_number(level)
    if value is None:
        return level.lower() if level.lower() in BOOLEANS else level
    if len(level) > _MOST_DIGITS or abs(int(level.lower().partition("e")[2] or 0)) > _MOST_DIGITS:
        return level
    # Whole numbers go through Decimal, since a float would merge long codes.
    return str(int(Decimal(level).to_integral_value())) if value.is_integer() else repr(value)


def as_category(texts: Texts, respell: bool) -> pd.Categorical:
    """Make a sorted category. With `respell`, the spellings of one number become one level."""
    codes, found = pd.factorize(texts)
    spelled = [plain_spelling(text) if respell else text for text in found]
    positions = {level: at for at, level in enumerate(sorted(set(spelled), key=_numbers_first))}
    recoded = np.array([*(positions[level] for level in spelled), -1])[codes]
    return pd.Categorical.from_codes(recoded, pd.Index(list(positions), dtype="str"))


def slight_difference(levels: Collection[str]) -> str | None:
    """Name the difference between two levels that looks like a typing error, if there is one."""
    if len({level.casefold() for level in levels}) < len(levels):
        return "case"
    if len({loose_name(level).rstrip(".") for level in levels}) < len(levels):
        return "spacing, letter width or a final period"
    return None


def _numbers_first(level: str) -> tuple[float, str]:
    value = parse_number(level)
    return math.inf if value is None else value, level
