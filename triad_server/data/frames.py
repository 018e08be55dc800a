"""DataFrames and arrays, turned into encoded rows."""

import math
from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from contextlib import suppress
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from triad_server.data.column_types import with_usual_type, with_usual_types
from triad_server.errors import DataError, InputError, Reason, name_some
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder, RowErrors, level_text, stack_columns
from triad_server.model.schema import Feature, Schema


@runtime_checkable
class ArrowFrame(Protocol):
    """A polars DataFrame, an Arrow table or record batch, or any frame that exports to Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


@runtime_checkable
class LazyFrame(Protocol):
    """A polars LazyFrame."""

    def collect(self) -> ArrowFrame: ...

    def collect_schema(self) -> object: ...


Data = pd.DataFrame | ArrowFrame | LazyFrame | ArrayLike
# In memory, "C" keeps each row together, and "F" each column, as work on whole features wants.
Order = Literal["C", "F"]

_NUMERIC_KINDS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}
_NUMPY_NUMBERS = {np.dtype(code).type for code in np.typecodes["AllInteger"] + "efd"}
# A sparse matrix is made dense, which at this limit takes 2 GiB.
MAX_SPARSE_CELLS = 2**28

# What the conversion to a frame hides can change a library's scores, so the frame's `attrs` keep
# it: whether the data was a sparse matrix, whether that stored zeros, and any narrow float types.
WAS_SPARSE, STORED_ZEROS, NARROW_FLOATS = "triad sparse", "triad zeros", "triad narrow floats"
_NARROW_TYPES = {
    **dict.fromkeys(("float32", "Float32", "float[pyarrow]"), "float32"),
    **dict.fromkeys(("float16", "halffloat[pyarrow]"), "float16"),
}


def as_frame(data: Data, names: Sequence[str] | None = None) -> pd.DataFrame:
    """Convert to a pandas frame with text column names. An array takes `names`, or default ones."""
    given = _with_named_columns(data, names)
    frame = with_usual_types(given).copy(deep=False)
    types = ((name, _NARROW_TYPES.get(dtype.name)) for name, dtype in given.dtypes.items())
    if narrow := {name: numpy_type for name, numpy_type in types if numpy_type}:
        frame.attrs[NARROW_FLOATS] = frame.attrs.get(NARROW_FLOATS, {}) | narrow
    return frame


def _with_named_columns(data: Data, names: Sequence[str] | None) -> pd.DataFrame:
    if isinstance(data, pd.DataFrame):
        frame = data
    elif isinstance(data, ArrowFrame | LazyFrame):
        frame = _from_arrow(data)
    elif hasattr(type(data), "tocsr"):  # Asking SciPy would cost every command its import.
        frame = _from_sparse(data, names)
    else:
        frame = _from_array(data, names)
    if frame.columns.inferred_type != "string" or frame.columns.hasnans:
        frame = frame.set_axis([str(name) for name in frame.columns], axis="columns")
    return frame


def feature_columns(data: Data, encoders: Sequence[FeatureEncoder]) -> pd.DataFrame:
    """Select a column for each feature, in order, with its values as they were given."""
    names = [encoder.feature.name for encoder in encoders]
    frame = _with_named_columns(data, names)
    if frame.columns.tolist() != names:
        frame = _columns_named(frame, names)
    if isinstance(data, np.ndarray) and data.dtype.kind in "fiu":
        _refuse_level_codes(frame, encoders)
    return frame


def encode_frame(
    data: Data, encoders: Sequence[FeatureEncoder], order: Order = "C"
) -> tuple[Floats, RowErrors]:
    """Encode a frame's columns by name, and give the error of each row that cannot be scored."""
    return _encoded(feature_columns(data, encoders), encoders, order)


def encode_all(data: Data, encoders: Sequence[FeatureEncoder], order: Order = "C") -> Floats:
    """Encode as `encode_frame` does, but raise the error of the first bad row."""
    return encode_features(feature_columns(data, encoders), encoders, order)


def encode_features(
    frame: pd.DataFrame, encoders: Sequence[FeatureEncoder], order: Order = "C"
) -> Floats:
    """Encode the result of `feature_columns`, and raise the error of the first bad row."""
    rows, errors = _encoded(frame, encoders, order)
    _raise_first(errors)
    return rows


def _raise_first(errors: RowErrors) -> None:
    if errors:
        row = min(errors)
        raise InputError(f"row {row}: {errors[row]}", errors[row].reason, **errors[row].metadata)


def plain_rows(data: Data, schema: Schema, order: Order = "C") -> Floats:
    """Encode rows for a model alone, without a catalog's special values."""
    return model_rows(data, schema, list(map(FeatureEncoder, schema.fields)), order)


def model_rows(
    data: Data, schema: Schema, encoders: Sequence[FeatureEncoder], order: Order = "C"
) -> Floats:
    """Encode the fields and compute the derived features, or raise the first bad row's error."""
    rows = schema.with_derived(encode_all(data, encoders[: len(schema.fields)], order))
    _raise_first(schema.errors_of_derived(rows))
    return np.asarray(rows, order=order)


def infer_schema(
    frame: pd.DataFrame, categorical: Collection[Hashable]
) -> tuple[Schema, list[list[Any]]]:
    """Choose a new model's features, and list each categorical one's levels in their own types."""
    declared = [str(name) for name in categorical]
    if unknown := [name for name in declared if name not in frame.columns]:
        raise DataError(f"X has no column for the categorical {name_some(unknown)}")
    features, all_levels = [], []
    for name, column in frame.items():
        if name in declared or _holds_levels(column):
            levels = _levels_of(column)
            all_levels.append([v if isinstance(v, str | int | float) else str(v) for v in levels])
            features.append(Feature.of_levels(str(name), list(map(level_text, levels))))
        else:
            features.append(Feature(str(name)))
    if not features:
        raise DataError("there is no column to learn from")
    return Schema(tuple(features)), all_levels


def typed_levels_in(column: "pd.Series[Any]", feature: Feature) -> list[object]:
    """List a feature's levels in the column's own types, or as text where the column lacks one."""
    typed = pd.factorize(column)[1].tolist()
    codes, _ = FeatureEncoder(feature).encode_column(typed)
    by_code = dict(zip(codes.tolist(), typed, strict=True))
    return [
        by_code.get(code, level) for code, level in zip(feature.codes, feature.levels, strict=True)
    ]


def checked_weights(weights: ArrayLike | None, n_rows: int) -> Floats:
    if weights is None:
        return np.ones(n_rows)
    try:
        values = np.asarray(weights, dtype=np.float64)
    except (TypeError, ValueError, OverflowError):
        raise DataError("sample weights must be numbers, and none may be missing") from None
    if values.shape != (n_rows,):
        raise DataError(f"there are {values.size} sample weights for {n_rows} rows")
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise DataError("sample weights must be present, finite, not negative and not all zero")
    return values


def _encoded(
    frame: pd.DataFrame, encoders: Sequence[FeatureEncoder], order: Order
) -> tuple[Floats, RowErrors]:
    if len(frame) == 1 and (row := _lone_row_with_levels(frame, encoders)):
        return np.array([row]), {}
    rows, plain = _plain_numbers(frame, encoders, order)
    infinite = np.logical_or.reduce(np.isinf(rows)).tolist()
    others = []
    for at, encoder in enumerate(encoders):
        if plain[at] and not encoder.takes_numbers:
            rows[:, at] = encoder.with_blanks(rows[:, at])
        refused = infinite[at]
        if not encoder.feature.takes_missing or encoder.feature.text_form:
            refused = encoder.refuses(rows[:, at]).any()
        if refused or not plain[at]:
            others.append(at)
    errors = RowErrors()
    if others:
        chosen = (encoders[at] for at in others)
        columns = (_encode_column(with_usual_type(frame[e.feature.name]), e) for e in chosen)
        rows[:, others], errors = stack_columns(columns)
    return rows, errors


def _lone_row_with_levels(
    frame: pd.DataFrame, encoders: Sequence[FeatureEncoder]
) -> list[float] | None:
    """Encode one applicant cell by cell, which spares pandas' work on each column of levels.

    Give None if no feature has levels, or if a cell is of a rarer type or cannot be scored.
    """
    if any(encoder.feature.categorical for encoder in encoders):
        with suppress(Exception):  # The general path reads such a cell, or refuses it by name.
            # `iloc` is twice as quick as `to_numpy`, but in a row without text it may turn
            # integers into floats.
            row = frame.iloc[0]
            given = row.tolist() if row.dtype == object else frame.to_numpy(dtype=object)[0]
            cells = [cell.item() if type(cell) in _NUMPY_NUMBERS else cell for cell in given]
            if all(type(cell) in (float, int, str) for cell in cells):
                return [each.encode(cell) for each, cell in zip(encoders, cells, strict=True)]
    return None


def _plain_numbers(
    frame: pd.DataFrame, encoders: Sequence[FeatureEncoder], order: Order
) -> tuple[Floats, list[bool]]:
    """Convert the numeric columns of numeric features, and say which columns those are.

    The other columns are left as zeros. The conversion is one call, because for a single applicant
    a call to pandas for each column would take longer than the explanation.
    """
    plain = [not encoder.feature.categorical for encoder in encoders]
    if len(frame) == 1 and all(plain):
        # Some column types have no NumPy form. They are read, or refused by name, further on.
        with suppress(Exception):
            if (values := frame.to_numpy()).dtype == np.float64:
                return values.copy(), plain
    kinds = (dtype.kind for dtype in frame.dtypes.tolist())
    plain = [numeric and kind in "fiub" for numeric, kind in zip(plain, kinds, strict=True)]
    rows = np.zeros(frame.shape, order=order)
    if all(plain):
        rows[:] = frame.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        rows[:, plain] = frame.iloc[:, plain].to_numpy(dtype=np.float64, na_value=np.nan)
    return rows, plain


def _from_arrow(data: ArrowFrame | LazyFrame) -> pd.DataFrame:
    try:
        table = pa.table(data if isinstance(data, ArrowFrame) else data.collect())
    except MemoryError:
        raise
    except (pa.ArrowException, TypeError, ValueError):
        raise DataError(
            "X must be a frame with named columns, each of a type that Arrow has; convert 128-bit "
            "integers and the like"
        ) from None
    # An unnamed pandas index travels through Arrow as a column.
    kept = [at for at, name in enumerate(table.column_names) if "__index_level_" not in name]
    arrays = {at: pd.arrays.ArrowExtensionArray(table.column(at)) for at in kept}
    return pd.DataFrame(arrays).set_axis([table.field(at).name for at in kept], axis="columns")


def _from_sparse(matrix: Any, names: Sequence[str] | None) -> pd.DataFrame:
    if math.prod(matrix.shape) > MAX_SPARSE_CELLS:
        raise DataError(
            f"X is a sparse matrix of over {MAX_SPARSE_CELLS:,} cells, counting those that it "
            "leaves out, which is the limit; give a sample of its rows"
        )
    frame = _from_array(matrix.toarray(), names)
    frame.attrs = {WAS_SPARSE: True, STORED_ZEROS: not matrix.tocsr().data.all()}
    return frame


def _from_array(data: Any, names: Sequence[str] | None) -> pd.DataFrame:
    if hasattr(type(data), "columns"):  # As an array, it would be matched by position.
        raise DataError(
            f"X is a {type(data).__name__} that TRIAD cannot read; convert it to pandas"
        )
    with suppress(TypeError, ValueError):
        array = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
        if array.dtype.names and array.ndim == 1:
            return pd.DataFrame(array)
        if array.ndim == 2 and (names is None or array.shape[1] == len(names)):
            columns = list(names or (f"Column_{j}" for j in range(array.shape[1])))
            return pd.DataFrame(array, columns=columns)
    width = "a column per feature" if names is None else f"{len(names)} columns"
    raise DataError(f"X must be a DataFrame, or a 2-D array with {width}")


def _columns_named(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    counts = Counter(present := frame.columns.tolist())
    if omitted := [name for name in names if not counts[name]]:
        raise InputError(f"X has no column for {name_some(omitted)}", Reason.FEATURE_OMITTED)
    if repeated := [name for name in names if counts[name] > 1]:
        raise DataError(f"X has two columns named {name_some(repeated)}")
    positions = {name: at for at, name in enumerate(present)}
    return frame.take([positions[name] for name in names], axis="columns")


def _encode_column(column: "pd.Series[Any]", encoder: FeatureEncoder) -> tuple[Floats, RowErrors]:
    if _is_unsupported_type(column) and not encoder.feature.text_form:
        return encoder.encode_repeats([None, object()], np.array(column.notna(), np.intp))
    try:
        which, distinct = pd.factorize(column)
    except TypeError:  # A cell holds a list or the like, and the encoder will name its row.
        return encoder.encode_column(column)
    values = [
        str(value) if isinstance(value, pd.Interval) else value for value in distinct.tolist()
    ]
    return encoder.encode_repeats([None, *values], which + 1)


def _is_unsupported_type(column: "pd.Series[Any]") -> bool:
    """Say whether a column holds dates, durations, lists or the like.

    Arrow columns of numbers and text have been converted by now, so any Arrow column counts.
    """
    return column.dtype.kind in "mMc" or isinstance(column.dtype, pd.ArrowDtype)


def _levels_of(column: "pd.Series[Any]") -> list[Any]:
    with suppress(TypeError):  # A cell holds a list or the like.
        if not _is_unsupported_type(column):
            return pd.Categorical(column).categories.tolist()
    raise DataError(f"column '{column.name}' holds values that are neither numbers nor text")


def _holds_levels(column: "pd.Series[Any]") -> bool:
    kind = str(column.dtype) if _is_unsupported_type(column) else pd.api.types.infer_dtype(column)
    if kind == "categorical" or kind in _NUMERIC_KINDS:
        return kind == "categorical"
    if kind not in ("string", "mixed", "mixed-integer"):
        raise DataError(f"column '{column.name}' holds {kind} values; drop it or make it a number")
    if pd.to_numeric(column.dropna(), errors="coerce").notna().mean() > 0.5:
        raise DataError(
            f"column '{column.name}' is text, yet mostly numbers; convert it to numbers, or list "
            "it in `categorical`"
        )
    return True


def _refuse_level_codes(frame: pd.DataFrame, encoders: Sequence[FeatureEncoder]) -> None:
    """Refuse an array of level positions, which some libraries take: all would be unseen."""
    for feature in (encoder.feature for encoder in encoders if encoder.feature.levels):
        numeric_levels = pd.to_numeric(pd.Series(feature.levels), errors="coerce").notna().any()
        if not numeric_levels and frame[feature.name].notna().any():
            raise DataError(
                f"feature '{feature.name}' has named levels, and a numeric array cannot hold "
                "them; pass a DataFrame with the levels themselves"
            )
