"""Read cells as the levels of a category."""

import math
import re
import unicodedata
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from triad_server.data.numerals import Form, NumberReader
from triad_server.model.arrays import Ints

Texts = NDArray[np.object_]
_NUMBER = re.compile(r"[+-]?(\d{1,99}(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?", re.ASCII)


def as_text(cells: pa.Array) -> pa.Array:
    if not pa.types.is_floating(cells.type):
        return cells.cast(pa.large_string())
    # pyarrow would write a long whole number with an exponent.
    texts = pc.if_else(pc.is_nan(cells), None, cells.cast(pa.large_string())).to_pylist()
    return pa.array([text and plain_spelling(text) for text in texts], pa.large_string())


def read_levels(
    cells: pa.Array, known: Collection[str], reader: NumberReader, mark: str | None
) -> Texts:
    """Text or None for each cell, with numbers freed of the file's own separators."""
    if not pa.types.is_large_string(cells.type):
        mark = None

    composed = {unicodedata.normalize("NFC", name): name for name in known}

    def level(text: str | None) -> str | None:
        if text is None or text in known:
            return text
        if text.lower() in reader.missing:
            return None
        if not re.fullmatch(r"[+-]?[\d.,]+", text):
            text = unicodedata.normalize("NFC", text)  # An accent can be stored in two ways.
            return composed.get(text, text)
        value, form, _ = reader.read_one(text)
        if value in reader.missing_values and plain_spelling(text) not in known:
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
    if not _NUMBER.fullmatch(level):
        return level.lower() if level.lower() in ("true", "false") else level
    if whole := re.fullmatch(r"([+-]?\d+)(\.0*)?", level):
        return str(int(whole[1]))  # Not through a float, which would merge long codes.
    value = float(level)
    return str(int(value)) if value.is_integer() else repr(value)


def as_category(texts: Texts, respell: bool) -> pd.Categorical:
    codes, found = pd.factorize(texts)
    spelled = [plain_spelling(text) if respell else text for text in found]
    positions = {level: at for at, level in enumerate(_in_order(set(spelled)))}
    recoded = np.array([*(positions[level] for level in spelled), -1])[codes]
    return pd.Categorical.from_codes(recoded, pd.Index(list(positions), dtype="str"))


def _in_order(levels: Iterable[str]) -> list[str]:
    return sorted(levels, key=lambda t: (float(t) if _NUMBER.fullmatch(t) else math.inf, t))
