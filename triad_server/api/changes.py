"""The frame of `TriadExplainer.what_would_change`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from triad_server.api.caller_decisions import codes_by_row
from triad_server.api.result_frames import frame_of
from triad_server.api.row_errors import raise_first
from triad_server.changes.searching import what_would_change
from triad_server.data.frames import Data, encode_features, feature_columns
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError, TriadError
from triad_server.portfolio.change_lines import ColumnKind, change_columns
from triad_server.reasons.catalog_file import asked_levers
from triad_server.reasons.levers import Lever

AskedLevers = Mapping[str, object] | Iterable[str]
# The type that this version of pandas gives to a column of strings.
_TEXT = pd.Series([""]).dtype


def changes_frame(
    model: PreparedModel,
    X: Data,
    levers: AskedLevers | None,
    cutoff: float | None,
    policy_codes: Iterable[Iterable[str]] | None,
) -> pd.DataFrame:
    given = feature_columns(X, model.encoders)
    rows = encode_features(given, model.encoders)
    codes = codes_by_row(policy_codes, len(rows))
    asked = () if levers is None else _asked(levers)
    answers = what_would_change(model, rows, levers=asked, cutoff=cutoff, policy_codes=codes)
    raise_first({at: a for at, a in enumerate(answers) if isinstance(a, TriadError)}, len(rows))
    cells = change_columns(model, answers, given, rows)
    row = np.array(cells.pop("row")[1], np.int64)
    columns = {name: _array(*column) for name, column in cells.items()}
    return frame_of({"row": row} | columns)


def _asked(levers: AskedLevers) -> tuple[Lever, ...]:
    # To the engine an empty list means every lever, which is the opposite of what it says here.
    with suppress(TypeError):
        if asked := asked_levers(levers if isinstance(levers, str | Mapping) else list(levers)):
            return asked
    raise InputError("`levers` must be a list or a dict of at least one field, or None for all")


def _array(kind: ColumnKind, cells: Any) -> Any:
    if kind == "number":
        return np.asarray(cells, np.float64)
    if kind == "whole":
        numbers = np.array([cell or 0 for cell in cells], np.int64)
        return pd.arrays.IntegerArray(numbers, np.array([cell is None for cell in cells], np.bool_))
    if kind == "text" and isinstance(_TEXT, pd.StringDtype):
        # This is the Arrow protocol of pandas' types, and takes half the time of `pd.array`.
        return _TEXT.__from_arrow__(pa.array(cells, pa.large_string()))  # type: ignore[attr-defined]
    return np.fromiter(cells, object, len(cells))
