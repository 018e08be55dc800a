"""A frame of one row is encoded a cell at a time, and must come out as it does among others."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from triad_server.data.frames import encode_frame
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Feature

LEVELS = ["a", "1", "0.5", "True", str(2**60 + 1)]
ENCODERS = [
    FeatureEncoder(Feature("x")),
    FeatureEncoder(Feature("x", takes_missing=False), (), ["-999"]),
    FeatureEncoder(Feature("x", missing_marker="1")),
    FeatureEncoder(Feature.of_levels("x", LEVELS), [-999], marks_misspelt=True),
]
NUMBERS, WHOLE = [1, 0.5, 0.1, -999, None, np.inf], [1, -999, 2**60 + 1]
TEXTS = ["a", "A ", "1", "N/A", "", None]
COLUMNS = [
    *(pd.Series(NUMBERS, dtype=kind) for kind in ("f8", "f4", "f2", "Float64", "category", object)),
    *(pd.Series(WHOLE, dtype=kind) for kind in ("i8", "Int64", "category", "int64[pyarrow]")),
    *(pd.Series(TEXTS, dtype=kind) for kind in (None, object, "category", "string")),
    pd.Series(TEXTS, dtype=pd.ArrowDtype(pa.string())),
    pd.Series([True, False]),
    pd.Series([True, None], dtype="boolean"),
    *(pd.Series([1, None], dtype=kind) for kind in ("datetime64[ns]", "timedelta64[ns]")),
    pd.Series([1, None], dtype=pd.ArrowDtype(pa.duration("ns"))),
    pd.Series([[1], None]),
]


@pytest.mark.parametrize("encoder", ENCODERS)
@pytest.mark.parametrize("beside", [[], [FeatureEncoder(Feature("y"))]])
def test_a_row_alone_is_encoded_as_it_is_in_its_frame(encoder, beside):
    for column in COLUMNS:
        frame, encoders = pd.DataFrame({"y": 2.0, "x": column}), [encoder, *beside]
        rows, errors = encode_frame(frame, encoders)
        for at in range(len(frame)):
            alone, own_errors = encode_frame(frame[at : at + 1], encoders)
            assert str(own_errors.get(0)) == str(errors.get(at)), (column.dtype, at)
            assert own_errors or np.array_equal(alone[0], rows[at], equal_nan=True), column.dtype
