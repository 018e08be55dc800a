"""Scored rows as Explanation messages in proto JSON.

The text is built a column at a time, as protobuf's own printer takes about a millisecond a row.
Each Arrow array here holds a piece of JSON text for each row. It is null where proto JSON leaves
the member out, as it does with a zero, a false or an empty list.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.json_format import MessageToDict
from numpy.typing import NDArray

from triad_server.engine import fields
from triad_server.engine.fields import (
    CHANNELS,
    Choice,
    Digests,
    Field,
    Kind,
    Results,
    Text,
    TextList,
)
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import TriadError
from triad_server.model.arrays import Ints
from triad_server.portfolio.scoring import Scored
from triad_server.wire.errors import error_message
from triad_server.wire.explanations import enum_values
from triad_server.wire.generated.v1.explanation_pb2 import Explanation
from triad_server.wire.generated.v1.model_pb2 import ModelRef

# Proto JSON puts these in quotes, as JavaScript's numbers cannot hold them all.
_QUOTED_TYPES = (FieldDescriptor.CPPTYPE_INT64, FieldDescriptor.CPPTYPE_UINT64)
_dumps = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), sort_keys=True).encode


def json_lines(model: PreparedModel, digests: Digests, scored: Scored) -> bytes:
    """A line for each row: `row` and `id`, its Explanation's members or `error`, the digests."""
    source = {"row": _printed(scored.rows), "id": pa.array(map(_dumps, scored.ids), pa.string())}
    named = MessageToDict(ModelRef(**digests._asdict()))
    origin = {name: pa.repeat(_dumps(text), len(scored.rows)) for name, text in named.items()}
    answers = _explanation(Results(model, scored.explained, scored.reasons))
    lines = _objects(source | answers | origin)
    if scored.errors:
        errors = [_error(scored.errors.get(at)) for at in range(len(lines))]
        failures = _objects(source | {"error": pa.array(errors)} | origin)
        lines = pc.if_else(scored.failed, failures, lines)
    return b"\n".join([*lines.cast(pa.binary()).to_pylist(), b""])


def _error(error: TriadError | None) -> str | None:
    return None if error is None else _dumps(MessageToDict(error_message(error)))


def _explanation(results: Results) -> dict[str, pa.Array]:
    explanation: Any = Explanation.DESCRIPTOR
    reason, feature = (explanation.fields_by_name[n].message_type for n in ("reasons", "features"))
    names, n_rows = results.model.schema.names, results.n_rows
    each_name = _chosen(names, np.tile(np.arange(len(names)), n_rows))
    reasons = _objects(_members(fields.PER_REASON, reason, results))
    features = _objects(_members(fields.PER_FEATURE, feature, results, name=each_name))
    return _members(
        fields.PER_APPLICANT,
        explanation,
        results,
        reasons=_lists(reasons, results.reasons.row_starts),
        features=_lists(features, np.arange(n_rows + 1) * len(names)),
    )


def _members(
    table: Iterable[Field], message: Any, results: Results, **others: pa.Array
) -> dict[str, pa.Array]:
    """The table's fields and `others`, under their JSON names and in the order of their numbers."""
    declared = message.fields_by_name
    members = others | {
        field.name: _values(results.model, field.kind, values, declared[field.name])
        for field, values in fields.present(table, results)
    }
    ordered = sorted(members, key=lambda name: declared[name].number)
    return {declared[name].json_name: members[name] for name in ordered}


def _values(model: PreparedModel, kind: Kind, values: Any, declared: Any) -> pa.Array:
    if isinstance(kind, TextList):
        starts, positions = values
        return _lists(_chosen(kind.among(model), positions), starts)
    if isinstance(kind, Text):
        return _chosen(kind.among(model), values)
    if isinstance(kind, Choice):
        enum = enum_values(kind, declared)
        names = [value.name if value.number or declared.has_presence else None for value in enum]
        return _chosen(names, values.ravel().astype(np.intp))
    if kind == "channels":
        channels = (_printed(channel, omit_zero=True) for channel in values)
        return _objects(dict(zip(CHANNELS, channels, strict=True)))
    printed = _printed(values, omit_zero=not declared.has_presence)
    return _concat('"', printed, '"') if declared.cpp_type in _QUOTED_TYPES else printed


def _printed(values: NDArray[Any], omit_zero: bool = False) -> pa.Array:
    """Numbers or booleans. Arrow prints the shortest text that reads back as the same double."""
    flat = values.ravel()
    return pa.array(flat, mask=flat == 0 if omit_zero else None).cast(pa.string())


def _chosen(texts: Iterable[str | None], which: Ints) -> pa.Array:
    return pa.array([_dumps(text) if text else None for text in texts], pa.string()).take(which)


def _objects(members: Mapping[str, pa.Array]) -> pa.Array:
    """An object for each row, without its members that are null."""
    entries = [_concat(f',"{key}":', values) for key, values in members.items()]
    joined = pc.binary_join_element_wise(*entries, "}", "", null_handling="replace")
    return _concat("{", pc.ascii_ltrim(joined, ","))


def _lists(items: pa.Array, starts: Ints) -> pa.Array:
    """A list of the items from each start up to the next, or null if there are none."""
    lists = pa.ListArray.from_arrays(starts, items, mask=pa.array(np.diff(starts) == 0))
    return _concat("[", pc.binary_join(lists, ","), "]")


def _concat(*pieces: pa.Array | str) -> pa.Array:
    """The pieces joined, row by row. A row is null if any of its pieces is."""
    return pc.binary_join_element_wise(*pieces, "")
