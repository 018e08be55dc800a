"""Applicants' values as the record holds them, and back.

JSON has no NaN or infinity, so they are spelled as text, as in proto JSON. A text that was really
sent with one of those spellings is wrapped, as {"text": "NaN"}. A list or an object is never a
valid value and may hold anything, so it is recorded empty.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import orjson
from google.protobuf.struct_pb2 import Struct, Value

from triad_server.wire.applicants import native, row_count
from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.json_answers import printed

_NON_FINITE = {"NaN": math.nan, "Infinity": math.inf, "-Infinity": -math.inf}


def spelled(value: object) -> object:
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    if isinstance(value, str) and value in _NON_FINITE:
        return {"text": value}
    return value


def unspelled(value: Any) -> Any:
    if isinstance(value, str):
        return _NON_FINITE.get(value, value)
    return value.get("text", value) if isinstance(value, dict) else value


def inputs_of_struct(features: Struct, names: Iterable[str], longest: float = math.inf) -> bytes:
    """Print the named features that were sent, or null if a text is longer than `longest`."""
    fields = features.fields
    inputs: dict[str, object] = {}
    for name in names:
        if (value := fields.get(name)) is not None:
            # number_value is 0 for every other kind of value, so this picks out ordinary numbers.
            if (number := value.number_value) and math.isfinite(number):
                inputs[name] = number
            elif len(value.string_value) > longest:
                return b"null"
            else:
                inputs[name] = _unusual(value)
    return orjson.dumps(inputs)


def struct_of_inputs(inputs: Mapping[str, Any]) -> Struct:
    features = Struct()
    features.update({name: unspelled(value) for name, value in inputs.items()})
    return features


class BatchInputs:
    """A batch's columns, of one length, from which a slice of rows at a time is printed."""

    def __init__(self, columns: Sequence[Column]) -> None:
        keys = (orjson.dumps(column.name).replace(b"%", b"%%") for column in columns)
        self._template = b"{%b}" % b",".join(key + b":%b" for key in keys)
        self._columns = list(map(_ColumnCells, columns))

    def rows(self, start: int, end: int) -> list[bytes]:
        """Print a JSON object for each row."""
        cells = (column.between(start, end) for column in self._columns)
        return list(map(self._template.__mod__, zip(*cells, strict=True)))


def _unusual(value: Value) -> object:
    if isinstance(scalar := native(value), str | float | bool | None):
        return spelled(scalar)
    return [] if value.HasField("list_value") else {}


class _ColumnCells:
    def __init__(self, column: Column) -> None:
        self._texts = column.texts
        numbers = column.numbers or repeat(0.0)
        self._numbers = np.fromiter(numbers, np.float64, row_count(column))
        # A later mask overrides an earlier one.
        masks = (b"null", column.missing), (b"{}", column.unscorable)
        self._masks = [(text, np.array(mask, dtype=np.bool_)) for text, mask in masks if mask]

    def between(self, start: int, end: int) -> list[bytes]:
        if texts := self._texts[start:end]:
            distinct = {text: orjson.dumps(spelled(text)) for text in set(texts)}
            cells = [distinct[text] for text in texts]
        else:
            numbers = self._numbers[start:end]
            cells = printed(numbers)
            for at in np.isnan(numbers).nonzero()[0].tolist():
                cells[at] = b'"NaN"'
            for at in np.isinf(numbers).nonzero()[0].tolist():
                cells[at] = orjson.dumps(spelled(float(numbers[at])))
        for text, mask in self._masks:
            for at in mask[start:end].nonzero()[0].tolist():
                cells[at] = text
        return cells
