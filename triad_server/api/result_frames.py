"""The fields of a result as pandas frames.

For one applicant, pandas takes longer to infer and convert a column's type than TRIAD takes to
compute its values. So each column is made in its final type, and the frame takes it as it is.
"""

from collections.abc import Iterable
from functools import lru_cache
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from triad_server.engine import fields
from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import Choice, Field, Kind, OneOf, Text, TextList
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Ints


def frame_of(columns: dict[str, Any]) -> pd.DataFrame:
    """Make a frame that takes over these columns. Nothing else may hold on to their memory."""
    # The columns are numbered first and named afterwards, so that the names are converted once.
    by_number = dict(enumerate(columns.values()))
    frame = pd.DataFrame(by_number, pd.RangeIndex(len(by_number[0])), copy=False)
    frame.columns = _as_index(tuple(columns)).view()
    return frame


def columns_of(
    table: Iterable[Field], decisions: Decisions, first: Iterable[str] = ()
) -> dict[str, Any]:
    """Turn fields into a frame's columns, with the columns named in `first` at the front."""
    columns = {
        name: _column(decisions.model, kind, values)
        for name, kind, values in fields.columns(table, decisions)
    }
    return {name: columns[name] for name in first if name in columns} | columns


def text_column(texts: Iterable[str | None], positions: Ints) -> Any:
    return _as_index(tuple(texts)).array.take(positions)


@lru_cache(maxsize=64)
def _as_index(texts: tuple[str | None, ...]) -> "pd.Index[Any]":
    """Convert texts to the type that this version of pandas gives to strings."""
    return pd.Index(texts)


def _column(model: PreparedModel, kind: Kind, values: Any) -> Any:
    if isinstance(kind, str):
        return values.flatten()
    if isinstance(kind, Text):
        return text_column(kind.among(model), values)
    if isinstance(kind, TextList):
        return object_column(_lists(np.array(list(kind.among(model)), object), *values))
    if isinstance(kind, Choice):
        if kind.may_be_none:  # A column of strings would turn None into NaN.
            return object_column(np.array(kind.labels, object).take(values.ravel()))
        return text_column(kind.labels, values.ravel().astype(np.intp))
    return _one_of(kind, values)


def _one_of(kind: OneOf, positions: Ints) -> Any:
    if isinstance(kind.values[0], list):
        lists = ([*kind.values[at]] for at in positions.tolist())  # type: ignore[misc]
        return object_column(np.fromiter(lists, object, len(positions)))
    flags = np.array(kind.values, np.bool_)[positions]
    unset = np.array([each is None for each in kind.values])[positions]
    return pd.arrays.BooleanArray(flags, unset) if np.count_nonzero(unset) else flags


def _lists(texts: NDArray[np.object_], starts: Ints, positions: Ints) -> NDArray[np.object_]:
    """Make a list for each entry of a TextList."""
    listed = texts[positions].tolist()
    lists = [listed[start:end] for start, end in pairwise(starts.tolist())]
    return np.fromiter(lists, object, len(lists))


def object_column(values: NDArray[np.object_]) -> "pd.Index[Any]":
    """Wrap an array so that pandas keeps its objects as they are."""
    return pd.Index(values, dtype=object, copy=False)
