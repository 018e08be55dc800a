"""The fields of a result as pandas frames.

For one applicant, pandas takes longer to infer and convert a column's type than TRIAD takes to
compute its values. So each column is made in its final type, and the frame takes it as it is.
"""

import gc
from collections.abc import Iterable, Iterator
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

# pandas 3 has a public constructor that takes arrays without looking into them. Its usual
# constructor would turn an array of strings and None into strings and NaN.
_HAS_BLOCKS = int(pd.__version__.partition(".")[0]) >= 3
if _HAS_BLOCKS:
    from pandas.api.internals import create_dataframe_from_blocks  # type: ignore[import-not-found]
# For this few rows, copying the numbers into one block is quicker than a block for each column.
_MOST_ROWS_COPIED = 1000

# A pandas array, or a NumPy array of column by row, with the positions of its columns in a frame.
Block = tuple[Any, Ints]


def frame_of(columns: dict[str, Any]) -> pd.DataFrame:
    """Make a frame of NumPy and pandas arrays. Nothing else may hold on to their memory."""
    if not _HAS_BLOCKS:
        return pd.DataFrame(columns, copy=False)
    arrays, places = list(columns.values()), np.arange(len(columns))
    n_rows, blocks, joined = len(arrays[0]), [], []
    for at, each in enumerate(arrays):
        if not isinstance(each, np.ndarray):
            blocks.append((each, places[at : at + 1]))
        elif n_rows <= _MOST_ROWS_COPIED and each.dtype == np.float64:
            joined.append(at)
        else:
            blocks.append((each[None], places[at : at + 1]))
    if joined:
        blocks.append((np.array([arrays[at] for at in joined]), places[joined]))
    return frame_of_blocks(blocks, tuple(columns), n_rows)


def frame_of_blocks(blocks: list[Block], names: tuple[str, ...], n_rows: int) -> pd.DataFrame:
    """Make a frame of columns that are grouped already. Nothing else may hold on to them."""
    if not _HAS_BLOCKS:
        columns = {
            names[place]: values[at] if isinstance(values, np.ndarray) else values
            for values, places in blocks
            for at, place in enumerate(places)
        }
        return frame_of({name: columns[name] for name in names})
    rows = pd.RangeIndex.from_range(range(n_rows))
    frame: pd.DataFrame = create_dataframe_from_blocks(blocks, rows, _as_index(names).view())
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
        return _lists(np.array(list(kind.among(model)), object), *values)
    if isinstance(kind, Choice):
        if kind.may_be_none:  # A column of strings would turn None into NaN.
            return np.array(kind.labels, object).take(values.ravel())
        return text_column(kind.labels, values.ravel().astype(np.intp))
    return _one_of(kind, values)


def _one_of(kind: OneOf, positions: Ints) -> Any:
    if isinstance(kind.values[0], list):
        lists = ([*kind.values[at]] for at in positions.tolist())
        return _column_of_lists(lists, len(positions))
    flags = np.array(kind.values, np.bool_)[positions]
    unset = np.array([each is None for each in kind.values])[positions]
    return pd.arrays.BooleanArray(flags, unset) if np.count_nonzero(unset) else flags


def _lists(texts: NDArray[np.object_], starts: Ints, positions: Ints) -> NDArray[np.object_]:
    """Make a list for each entry of a TextList."""
    listed = texts[positions].tolist()
    lists = (listed[start:end] for start, end in pairwise(starts.tolist()))
    return _column_of_lists(lists, len(starts) - 1)


def _column_of_lists(lists: Iterator[list[str]], count: int) -> NDArray[np.object_]:
    """Collect new lists into a column, with the garbage collector paused.

    Making many lists would start repeated collections of the caller's whole heap, which take longer
    than explaining the rows. The lists hold only strings, so they cannot form a cycle.
    """
    # Another thread may be about to end its own pause. Disabling again would then be permanent.
    if was_enabled := gc.isenabled():
        gc.disable()
    try:
        return np.fromiter(lists, object, count)
    finally:
        if was_enabled:
            gc.enable()
