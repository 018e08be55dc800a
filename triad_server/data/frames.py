"""DataFrames and arrays, turned into encoded rows."""

from collections import Counter
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from triad_server.errors import DataError, InputError, Reason, name_some
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder, RowErrors, level_text, stack_columns
from triad_server.model.schema import Feature, Schema

Data = pd.DataFrame | ArrayLike

_NUMERIC_KINDS = {"floating", "integer", "mixed-integer-float", "boolean", "decimal", "empty"}


def as_frame(data: Data, names: Sequence[str] | None = None) -> pd.DataFrame:
    """A frame with text column names. An array takes `names`, or LightGBM's default ones."""
    if isinstance(data, pd.DataFrame):
        return data if data.columns.inferred_type == "string" else data.rename(columns=str)
    array = data if isinstance(data, np.ndarray) else np.array(data, dtype=object)
    if array.ndim != 2 or (names is not None and array.shape[1] != len(names)):
        width = "a column per feature" if names is None else f"{len(names)} columns"
        raise DataError(f"X must be a DataFrame, or a 2-D array with {width}")
    columns = list(names or (f"Column_{j}" for j in range(array.shape[1])))
    return pd.DataFrame(array, columns=columns)


def encode_frame(data: Data, encoders: Sequence[FeatureEncoder]) -> tuple[Floats, RowErrors]:
    names = [encoder.feature.name for encoder in encoders]
    frame = as_frame(data, names)
    if frame.columns.tolist() != names:
        frame = _columns_named(frame, names)
    if isinstance(data, np.ndarray) and data.dtype.kind in "fiu":
        _refuse_level_codes(frame, encoders)
    # Numeric columns go as one block: for a lone applicant, pandas' cost per column would dominate.
    pairs = zip(frame.dtypes.tolist(), encoders, strict=True)
    plain = np.array([dtype.kind in "fiub" and not e.feature.categorical for dtype, e in pairs])
    rows, errors = np.zeros(frame.shape), RowErrors()
    if plain.all():
        rows[:] = frame.to_numpy(dtype=np.float64, na_value=np.nan)
    else:
        rows[:, plain] = frame.iloc[:, plain].to_numpy(dtype=np.float64, na_value=np.nan)
    if others := np.flatnonzero(~plain | np.isinf(rows).any(axis=0)).tolist():
        columns = (_encode_column(frame[names[at]], encoders[at]) for at in others)
        rows[:, others], errors = stack_columns(columns)
    return rows, errors


def encode_all(data: Data, encoders: Sequence[FeatureEncoder]) -> Floats:
    """As `encode_frame`, but the first bad row fails the call."""
    rows, errors = encode_frame(data, encoders)
    if errors:
        row = min(errors)
        raise InputError(f"row {row}: {errors[row]}", errors[row].reason, **errors[row].metadata)
    return rows


def plain_rows(data: Data, schema: Schema) -> Floats:
    """Encoded rows for a model alone, with no catalog."""
    return encode_all(data, [FeatureEncoder(feature) for feature in schema.features])


def infer_schema(
    frame: pd.DataFrame, categorical: Collection[str]
) -> tuple[Schema, list[list[Any]]]:
    """A new model's features, and each categorical one's levels as the frame types them."""
    if unknown := [name for name in categorical if name not in frame.columns]:
        raise DataError(f"X has no column for the categorical {name_some(unknown)}")
    features, all_levels = [], []
    for name, column in frame.items():
        if name in categorical or _holds_levels(column):
            levels = pd.Categorical(column).categories.tolist()
            all_levels.append([v if isinstance(v, str | int | float) else str(v) for v in levels])
            features.append(Feature.of_levels(str(name), list(map(level_text, levels))))
        else:
            features.append(Feature(str(name)))
    if not features:
        raise DataError("there is no column to learn from")
    return Schema(tuple(features)), all_levels


def checked_weights(weights: ArrayLike | None, n_rows: int) -> Floats:
    if weights is None:
        return np.ones(n_rows)
    values = np.asarray(weights, dtype=np.float64)
    if values.shape != (n_rows,):
        raise DataError(f"there are {values.size} sample weights for {n_rows} rows")
    if not (np.isfinite(values).all() and (values >= 0).all() and values.any()):
        raise DataError("sample weights must be present, finite, not negative and not all zero")
    return values


def _columns_named(frame: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    counts = Counter(frame.columns.tolist())
    if omitted := [name for name in names if not counts[name]]:
        raise InputError(f"X has no column for {name_some(omitted)}", Reason.FEATURE_OMITTED)
    if repeated := [name for name in names if counts[name] > 1]:
        raise DataError(f"X has two columns named {name_some(repeated)}")
    return frame[names]


def _encode_column(column: "pd.Series[Any]", encoder: FeatureEncoder) -> tuple[Floats, RowErrors]:
    try:
        which, distinct = pd.factorize(column)
    except TypeError:  # A cell holds a list or the like, and the encoder will name its row.
        return encoder.encode_column(column)
    values = [
        str(value) if isinstance(value, pd.Interval) else value for value in distinct.tolist()
    ]
    return encoder.encode_repeats([None, *values], which + 1)


def _holds_levels(column: "pd.Series[Any]") -> bool:
    kind = pd.api.types.infer_dtype(column, skipna=True)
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
    """LightGBM takes an array of level positions. Read as values, they would all be unseen."""
    for feature in (encoder.feature for encoder in encoders if encoder.feature.levels):
        numeric_levels = pd.to_numeric(pd.Series(feature.levels), errors="coerce").notna().any()
        if not numeric_levels and frame[feature.name].notna().any():
            raise DataError(
                f"feature '{feature.name}' has named levels, and a numeric array cannot hold "
                "them; pass a DataFrame with the levels themselves"
            )
