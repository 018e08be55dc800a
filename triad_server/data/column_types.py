"""Convert Arrow's column types, and NumPy's rarer ones, to types that all of pandas handles."""

from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

_ARROW_TEXT = pa.string(), pa.large_string(), pa.string_view()


def with_usual_types(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert a frame's columns of numbers and text, keeping their values. Leave the others."""
    unusual = [at for at, dtype in enumerate(frame.dtypes.tolist()) if _is_unusual(dtype)]
    if unusual:
        frame = frame.copy(deep=False)
    for at in unusual:
        frame.isetitem(at, _converted(frame.iloc[:, at]))
    return frame


def with_usual_type(column: "pd.Series[Any]") -> "pd.Series[Any]":
    return pd.Series(_converted(column)) if _is_unusual(column.dtype) else column


def _is_unusual(dtype: object) -> bool:
    if isinstance(dtype, np.dtype):
        return not dtype.isnative or dtype in (np.float16, np.longdouble)
    return isinstance(dtype, pd.ArrowDtype | pd.SparseDtype)


def _converted(column: "pd.Series[Any]") -> Any:
    if isinstance(column.dtype, pd.ArrowDtype):
        return _from_arrow(pa.chunked_array(pa.array(column)))
    values = np.asarray(column)
    return values.astype(np.float64 if values.dtype.kind == "f" else values.dtype.newbyteorder("="))


def _from_arrow(cells: pa.ChunkedArray) -> Any:
    kind = cells.type
    if pa.types.is_dictionary(kind):
        values = pa.large_string() if kind.value_type in _ARROW_TEXT else kind.value_type
        decoded = _from_arrow(cells.cast(pa.dictionary(pa.int64(), values)).cast(values))
        return decoded if isinstance(decoded.dtype, pd.ArrowDtype) else pd.Categorical(decoded)
    if kind in _ARROW_TEXT:
        return cells.cast(pa.large_string()).to_pandas().array
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return cells.cast(pa.float64()).to_numpy()
    if pa.types.is_decimal(kind):
        return np.array(cells.to_pylist(), dtype=object)
    # Nullable types, because floats would merge long codes.
    if pa.types.is_integer(kind):
        whole = pd.UInt64Dtype() if kind == pa.uint64() else pd.Int64Dtype()
        return cells.to_pandas(types_mapper=lambda _: whole).array
    if pa.types.is_boolean(kind):
        return cells.to_pandas(types_mapper=lambda _: pd.BooleanDtype()).array
    return pd.arrays.ArrowExtensionArray(cells)
