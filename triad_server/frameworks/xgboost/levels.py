"""The levels of categorical features, which XGBoost saves under `cats` from version 3.1."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pandas as pd

from triad_server.frameworks.xgboost.fields import Fields, field, integers, require
from triad_server.model.arrays import Ints

# XGBoost's numbers for the types of integer levels. It insists on the same type when it predicts.
_INTEGER_TYPES = dict(enumerate(("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"), start=9))


@dataclass(frozen=True)
class SavedLevels:
    """One feature's levels, as XGBoost saved them.

    If `type` is set, `values` are integer levels of that type. Otherwise `values` are the bytes of
    text levels, each of which begins at one of the `offsets`.
    """

    values: list[int]
    offsets: list[int]
    type: int | None

    def __len__(self) -> int:
        return len(self.offsets[1:] if self.type is None else self.values)

    @property
    def fields(self) -> Fields:
        more = {"offsets": self.offsets} if self.type is None else {"type": self.type}
        return {"values": self.values} | more

    def read(self, in_data: Sequence[Any]) -> "pd.Index[Any] | None":
        """List the levels in the order of their codes, or return None if they cannot be recovered.

        XGBoost 3.1 and 3.2 count a text's characters and then save that many bytes, which garbles
        every level from the first non-ASCII letter on. The data's own levels are used instead,
        provided that saving them would give the same garbled bytes.
        """
        if self.type is not None:
            numbers: Ints = np.array(self.values).astype(_INTEGER_TYPES[self.type])
            return pd.Index(numbers)
        saved, own = np.array(self.values).astype(np.uint8).tobytes(), list(map(str, in_data))
        same_lengths = [0, *accumulate(map(len, own))] == self.offsets
        if same_lengths and "".join(own).encode(errors="replace").startswith(saved):
            return pd.Index(own)
        levels = [
            saved[start:end].decode(errors="replace") for start, end in pairwise(self.offsets)
        ]
        return pd.Index(levels) if saved.isascii() or set(own) <= set(levels) else None


def read_levels(cats: Fields, n_features: int) -> list[SavedLevels]:
    """Read the levels of each feature. The list is empty if the model saved no levels."""
    columns = [_read_one(column) for column in field(cats, "enc", list, [])]
    if not any(columns):
        return []
    starts, order = [0, *accumulate(map(len, columns))], integers(cats, "sorted_idx")
    require(
        len(columns) == n_features
        and integers(cats, "feature_segments").tolist() == starts
        and len(order) == starts[-1]
        and all(sorted(order[a:b]) == list(range(b - a)) for a, b in pairwise(starts)),
        "the lists under cats do not fit together",
    )
    return columns


def _read_one(column: Any) -> SavedLevels:
    require(isinstance(column, dict), "cats is malformed")
    values, offsets = integers(column, "values").tolist(), integers(column, "offsets").tolist()
    if "type" in column:
        require(field(column, "type", int) in _INTEGER_TYPES, "levels are of an unknown type")
        return SavedLevels(values, [], column["type"])
    bounds = offsets or [0]
    in_range = bounds == sorted(bounds) and (bounds[0], bounds[-1]) == (0, len(values))
    require(in_range and all(-128 <= byte < 256 for byte in values), "a level is out of range")
    return SavedLevels(values, offsets, None)
