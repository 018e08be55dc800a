"""Encoded rows, turned back into values that a model's own library takes."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from triad_server.frameworks.protocol import Source
from triad_server.model.arrays import Floats
from triad_server.model.schema import Feature

_UNSEEN_TEXT = "(a level that training never saw)"


def library_frame(source: Source, rows: Floats) -> pd.DataFrame:
    """Decode rows into the form of frame that the methods of a Source take."""
    columns: dict[str, Any] = {}
    for feature, values in zip(source.model.schema.features, rows.T, strict=True):
        if feature.categorical:
            columns[feature.name] = decoded(feature, source.typed_levels(feature), values)
        else:
            columns[feature.name] = feature.text_form.write(values) if feature.text_form else values
    return pd.DataFrame(columns, pd.RangeIndex(len(rows)))


def decoded(feature: Feature, levels: Sequence[object], values: Floats) -> "pd.Series[Any]":
    """Turn a feature's encoded values into its typed `levels`, or leave them as numbers."""
    if not feature.categorical:
        return pd.Series(values)
    choices = np.array([*levels, unseen_level(levels), None], dtype=object)
    place = np.where(np.isnan(values), -1, np.searchsorted(feature.codes, values))
    return pd.Series(choices[place], dtype=object)


def plain_levels(found: Iterable[Any]) -> list[object]:
    """List the distinct levels in Python's own types, leaving out None, NaN and pd.NA."""
    plain = (level.item() if isinstance(level, np.generic) else level for level in found)
    return list(dict.fromkeys(level for level in plain if not pd.isna(level)))


def unseen_level(levels: Sequence[object]) -> object:
    """Make up a level that is of the same type as these levels, and is not among them."""
    numbers = [v for v in levels if isinstance(v, int | float) and not isinstance(v, bool)]
    return max(numbers) + 1 if numbers else _UNSEEN_TEXT
