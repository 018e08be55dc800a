"""Decisions as Explanation messages in proto JSON, with the fields of `engine.fields`.

The text is built a column at a time, since protobuf's own printer takes about a millisecond a row.
"""

from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from triad_server.engine import fields
from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import CHANNELS, Choice, Field, OneOf, Text, TextList
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Ints
from triad_server.wire.explanations import enum_values
from triad_server.wire.generated.v1.explanation_pb2 import Explanation

# A piece of JSON text for each row. An empty piece is a member that is left out.
Cells = list[bytes]


class JsonPrinter:
    """The printer of one model's answers. Several threads may use it at once.

    `canonical` gives protobuf's default style, with names in lowerCamelCase and without the
    members that are zero, false or empty. Otherwise every member is printed, under the proto's own
    name, as the decision record has it.
    """

    def __init__(self, model: PreparedModel, canonical: bool) -> None:
        self._canonical, self._names = canonical, list(map(orjson.dumps, model.schema.names))
        self._fixed_members: dict[OneOf, Cells] = {}
        self._texts = {
            field: list(map(orjson.dumps, field.kind.among(model)))
            for field in (*fields.PER_APPLICANT, *fields.PER_REASON)
            if isinstance(field.kind, Text | TextList)
        }

    def explanations(self, decisions: Decisions, with_features: bool) -> Cells:
        """Print an Explanation for each answered row."""
        message: Any = Explanation.DESCRIPTOR
        reason, feature = (message.fields_by_name[n].message_type for n in ("reasons", "features"))
        reasons = self._objects(fields.PER_REASON, reason, decisions)
        lists = {"reasons": _lists(reasons, decisions.reasons.row_starts)}
        if with_features:
            names = self._names * len(decisions)
            features = self._objects(fields.PER_FEATURE, feature, decisions, name=names)
            lists["features"] = _lists(features, np.arange(len(decisions) + 1) * len(self._names))
        return self._objects(fields.PER_APPLICANT, message, decisions, **lists)

    def feature_lists(self, decisions: Decisions) -> Cells:
        """Print each row's features as an object of lists, half the size of a list of objects."""
        columns = fields.columns(fields.PER_FEATURE, decisions, proto_names=True)
        tables = {name: np.ascontiguousarray(values) for name, _, values in columns}
        named = {"name": orjson.Fragment(b"[%b]" % b",".join(self._names))}
        return [
            orjson.dumps(
                named | {name: table[row] for name, table in tables.items()},
                option=orjson.OPT_SERIALIZE_NUMPY,
            )
            for row in range(len(decisions))
        ]

    def _objects(
        self, table: Sequence[Field], message: Any, decisions: Decisions, **others: Cells
    ) -> Cells:
        """Print a `message` for each entry of the table's arrays. `others` are further members."""
        declared = message.fields_by_name
        found = fields.present(table, decisions)
        members = [self._member(field, declared[field.name], values) for field, values in found]
        members += [self._keyed(declared[name], cells) for name, cells in others.items()]
        return _joined(members)

    def _member(self, field: Field, declared: Any, values: Any) -> Cells:
        match field.kind:
            case TextList():
                starts, positions = values
                return self._keyed(declared, _lists(_chosen(self._texts[field], positions), starts))
            case Text():
                return self._keyed(declared, _chosen(self._texts[field], values))
            case OneOf():
                return _chosen(self._one_of(field.kind, declared), values)
            case Choice():
                enum = enum_values(field.kind.names, declared)
                members = self._keyed(declared, [orjson.dumps(each.name) for each in enum])
                is_default = np.array([not each.number for each in enum])
                members = self._without_defaults(declared, members, is_default)
                return _chosen(members, values.ravel())
            case "channels":
                channels = [declared.message_type.fields_by_name[name] for name in CHANNELS]
                return self._keyed(declared, _joined(map(self._numbers, channels, values)))
        return self._numbers(declared, values)

    def _one_of(self, kind: OneOf, declared: Any) -> Cells:
        """Print the member for each of a field's fixed values, the first time that it is needed."""
        if (members := self._fixed_members.get(kind)) is None:
            values = [
                [each.name for each in enum_values(value, declared)]
                if isinstance(value, list)
                else value
                for value in kind.values
            ]
            keyed = zip(values, self._keyed(declared, list(map(orjson.dumps, values))), strict=True)
            members = self._fixed_members[kind] = [b"" if v is None else each for v, each in keyed]
        return members

    def _numbers(self, declared: Any, values: NDArray[Any]) -> Cells:
        members = printed(values.ravel(), self._key(declared))
        return self._without_defaults(declared, members, values.ravel() == 0)

    def _key(self, declared: Any) -> bytes:
        return b'"%b":' % (declared.json_name if self._canonical else declared.name).encode()

    def _keyed(self, declared: Any, cells: Cells) -> Cells:
        key = self._key(declared)
        return [b"" if self._canonical and cell == b"[]" else key + cell for cell in cells]

    def _without_defaults(self, declared: Any, members: Cells, is_default: NDArray[Any]) -> Cells:
        if self._canonical and not declared.has_presence:
            for at in is_default.nonzero()[0].tolist():
                members[at] = b""
        return members


def printed(values: NDArray[Any], prefix: bytes = b"") -> Cells:
    """Print each number or boolean as the shortest text that reads back the same.

    A number that is not finite is printed as null. `prefix` goes before each, and has no comma.
    """
    listed = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY)
    return (prefix + listed[1:-1].replace(b",", b"," + prefix)).split(b",") if len(values) else []


def _chosen(texts: Cells, positions: Ints) -> Cells:
    return [texts[at] for at in positions.tolist()]


def _joined(members: Iterable[Cells]) -> Cells:
    """Make an object of each row's members."""
    return [b"{%b}" % b",".join(filter(None, row)) for row in zip(*members, strict=True)]


def _lists(items: Cells, starts: Ints) -> Cells:
    """Make a list of the items from each start up to the next start."""
    return [b"[%b]" % b",".join(items[start:end]) for start, end in pairwise(starts.tolist())]
