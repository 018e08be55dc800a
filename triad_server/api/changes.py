"""The frame of `TriadExplainer.what_would_change`."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from triad_server.api.caller_decisions import codes_by_row
from triad_server.api.result_frames import Block, frame_of_blocks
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
_ARROW_TEXT = pa.large_string()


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
    return _frame(change_columns(model, answers, given, rows))


def _asked(levers: AskedLevers) -> tuple[Lever, ...]:
    # To the engine an empty list means every lever, which is the opposite of what it says here.
    with suppress(TypeError):
        if asked := asked_levers(levers if isinstance(levers, str | Mapping) else list(levers)):
            return asked
    raise InputError("`levers` must be a list or a dict of at least one field, or None for all")


def _frame(columns: dict[str, tuple[ColumnKind, Any]]) -> pd.DataFrame:
    """Convert all the columns of a type at once, since each conversion has a high fixed cost."""
    kinds, cells = zip(*columns.values(), strict=True)
    (row, *wholes), numbers, texts, objects = _places(kinds)
    n_lines, places = len(cells[row]), np.arange(len(cells))
    others = np.fromiter(chain(*[cells[at] for at in objects]), object, len(objects) * n_lines)
    blocks: list[Block] = [
        (np.array([cells[row]], np.int64), places[row : row + 1]),
        (np.array([cells[at] for at in numbers], np.float64), np.array(numbers)),
        (others.reshape(len(objects), n_lines), np.array(objects)),
    ]
    for at in wholes:
        # Plans are numbered from 1, so 0 can stand for an empty cell.
        counts = np.array([cell or 0 for cell in cells[at]], np.int64)
        blocks.append((pd.arrays.IntegerArray(counts, counts == 0), places[at : at + 1]))
    for at in texts:
        # This is the Arrow protocol of pandas' types, and takes half the time of `pd.array`.
        text = _TEXT.__from_arrow__(pa.array(cells[at], _ARROW_TEXT))  # type: ignore[union-attr]
        blocks.append((text, places[at : at + 1]))
    return frame_of_blocks(blocks, tuple(columns), n_lines)


@cache
def _places(kinds: tuple[ColumnKind, ...]) -> list[list[int]]:
    """Find the columns of whole numbers, of other numbers, of pandas' strings, and of objects."""
    groups = {"whole": 0, "number": 1, "text": 2 if isinstance(_TEXT, pd.StringDtype) else 3}
    places: list[list[int]] = [[], [], [], []]
    for at, kind in enumerate(kinds):
        places[groups.get(kind, 3)].append(at)
    return places
