"""Have a model's library score the user's own frame, in the user's own column types.

Every other check gives the library a frame rebuilt from TRIAD's encoding, so none of them can see a
type that the two read differently.
"""

from typing import Any

import numpy as np
import pandas as pd

from triad_server.build.fitted import FittedModel
from triad_server.data.frames import Data, plain_rows
from triad_server.engine.check_rows import TOLERANCE
from triad_server.errors import ModelError
from triad_server.method import guard
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Schema


def require_reading_alike(fitted: FittedModel, data: Data, frame: pd.DataFrame) -> None:
    """Refuse data that the library scores differently. `frame` is what `as_frame` made of it."""
    schema, source = fitted.schema, fitted.source
    if _is_as_rebuilt(data, schema):
        return
    rows = plain_rows(frame, schema, order="F")
    features = _features_of(
        data, [frame.columns.tolist().index(name) for name in schema.field_names]
    )
    if features is None or (theirs := source.scores_as_typed(features)) is None:
        return
    # Where a value is imputed, the library's model was never meant to see the blank.
    imputed = np.isnan(rows[:, [f.fill is not None for f in schema.features]]).any(axis=1)
    ours = fitted.scorer.raw_scores(rows)
    wrong = ~(guard.agrees(theirs, ours, TOLERANCE, fitted.scorer.rounding) | imputed)
    if wrong.any():
        raise ModelError(
            f"TRIAD's score differs from that of {source.scored_by} on {wrong.sum():,} of "
            f"{len(rows):,} rows of X, first on row {wrong.argmax()}, so the two read some input "
            "differently. Train and explain with numbers as float64, levels as text or whole "
            "numbers, and None or NaN for a missing value"
        )


def _is_as_rebuilt(data: Data, schema: Schema) -> bool:
    """Tell whether the data is plain float64, and so equal to the frame that the build scores."""
    if not isinstance(data, pd.DataFrame) or not set(schema.field_names) <= set(data.columns):
        return False
    plain = all(FeatureEncoder(feature).takes_numbers for feature in schema.features)
    return plain and all(dtype == np.float64 for dtype in data.dtypes[schema.field_names])


def _features_of(data: Any, positions: list[int]) -> Any:
    """Select columns into a container of the same kind, or return None for a one-pass stream."""
    if isinstance(data, pd.DataFrame):
        # One at a time, since pandas 2 cannot take several if one is big-endian.
        columns = [data.iloc[:, at] for at in positions]
        return pd.concat(columns, axis=1).set_axis(data.columns[positions], axis=1)
    if isinstance(data, np.ndarray):
        return data[:, positions] if data.ndim == 2 else None
    if hasattr(data, "column_names"):  # An Arrow table or record batch.
        return data.select(positions)
    return data[:, positions] if hasattr(data, "to_arrow") else None  # A polars DataFrame.
