"""Decisions as serialized Explanation messages, with the fields of `engine.fields`.

Protobuf lets a message's fields come in any order. So all the fields of fixed width are written
first, by filling one byte template for all rows, and the texts and the reasons follow.
"""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
from google.protobuf.descriptor import Descriptor, EnumValueDescriptor, FieldDescriptor
from numpy.typing import NDArray

from triad_server.engine import fields
from triad_server.engine.deciding import Decisions
from triad_server.engine.fields import CHANNELS, Choice, Field, OneOf, Text, TextList
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Ints
from triad_server.wire.generated.v1.explanation_pb2 import Explanation
from triad_server.wire.packing import (
    VARINT,
    Gaps,
    Stamp,
    Template,
    delimited,
    each_delimited,
    integer_bytes,
    nested,
    varint,
)

# The names of the optional fields that some decisions lack. Each such set needs its own stamp.
Absent = tuple[str, ...]
Arrays = list[NDArray[Any]]


class ExplanationWriter:
    """The writer of one model's answers. Several threads may use it at once."""

    def __init__(self, model: PreparedModel) -> None:
        self._names = model.schema.names
        explanation: Any = Explanation.DESCRIPTOR
        self._reasons_field = explanation.fields_by_name["reasons"]
        self._features_field = explanation.fields_by_name["features"]
        self._applicant = _Message(fields.PER_APPLICANT, explanation, model)
        self._reason = _Message(fields.PER_REASON, self._reasons_field.message_type, model)
        self._feature = _Message(fields.PER_FEATURE, self._features_field.message_type, model)
        self._stamps: dict[tuple[Absent, Absent | None], Stamp] = {}
        self._reason_stamps: dict[Absent, Stamp] = {}

    def write(self, decisions: Decisions, with_features: bool) -> list[bytes]:
        """Serialize an Explanation for each answered row."""
        stamped, texts = self._stamped(decisions, with_features), self._applicant.texts(decisions)
        listed = _joined(self._reasons(decisions), decisions.reasons.row_starts)
        return list(map(b"".join, zip(stamped, listed, *texts, strict=True)))

    def _stamped(self, decisions: Decisions, with_features: bool) -> list[bytes]:
        """Write each row's fields of fixed width, and its features, whose names never vary."""
        absent, doubles, smalls = self._applicant.numbers(decisions)
        absent_per_feature = None
        if with_features:
            absent_per_feature, feature_doubles, feature_smalls = self._feature.numbers(decisions)
            doubles += [each.swapaxes(-1, -2) for each in feature_doubles]
            smalls += [each.swapaxes(-1, -2) for each in feature_smalls]
        if (key := (absent, absent_per_feature)) not in self._stamps:
            self._stamps[key] = self._new_stamp(*key)
        return self._stamps[key].fill(doubles, smalls)

    def _new_stamp(self, absent: Absent, absent_per_feature: Absent | None) -> Stamp:
        template = self._applicant.template(absent, gaps := Gaps())
        if absent_per_feature is not None:
            field, numbers = self._features_field, self._feature.template(absent_per_feature, gaps)
            name_number = field.message_type.fields_by_name["name"].number
            for name in self._names:
                template += nested(field.number, [*delimited(name_number, name.encode()), *numbers])
        return Stamp(template)

    def _reasons(self, decisions: Decisions) -> list[bytes]:
        """Write every reason of every row as an entry of Explanation.reasons."""
        absent, doubles, smalls = self._reason.numbers(decisions)
        if absent not in self._reason_stamps:
            self._reason_stamps[absent] = Stamp(self._reason.template(absent, Gaps()))
        stamped = self._reason_stamps[absent].fill(doubles, smalls)
        messages = map(b"".join, zip(stamped, *self._reason.texts(decisions), strict=True))
        return each_delimited(self._reasons_field.number, messages)


class _Message:
    """A table of fields, matched by name to those of a protobuf message."""

    def __init__(self, table: Sequence[Field], message: Descriptor, model: PreparedModel) -> None:
        self._declared = message.fields_by_name
        # Each field of fixed width, with the proto's number for each value if it is an enum.
        self._fixed: list[tuple[Field, NDArray[np.uint8] | None]] = []
        # Each field of varying width, with all the values that it can hold, already encoded.
        self._texts: list[tuple[Field, list[bytes]]] = []
        for field in table:
            kind, declared = field.kind, self._declared[field.name]
            if isinstance(kind, Text | TextList):
                encoded = each_delimited(declared.number, map(str.encode, kind.among(model)))
                self._texts.append((field, encoded))
            elif isinstance(kind, OneOf):
                self._texts.append((field, [_encoded(value, declared) for value in kind.values]))
            elif isinstance(kind, Choice):
                self._fixed.append((field, enum_numbers(kind, declared)))
            else:
                self._fixed.append((field, None))

    def numbers(self, decisions: Decisions) -> tuple[Absent, Arrays, Arrays]:
        """Return the absent fields, and the doubles and single bytes that fill `template`."""
        absent: Absent = ()
        doubles: Arrays = []
        smalls: Arrays = []
        for field, enum in self._fixed:
            kind, values = field.kind, field.read(decisions)
            if values is None:
                absent += (field.name,)
            elif kind in ("number", "channels"):
                doubles.append(values)
            elif enum is not None:
                smalls.append(enum.take(values))
            elif kind == "flag":
                smalls.append(values)
            else:
                smalls.append(integer_bytes(values))
        return absent, doubles, smalls

    def template(self, absent: Absent, gaps: Gaps) -> Template:
        template: Template = []
        for field in (field for field, _ in self._fixed if field.name not in absent):
            declared: Any = self._declared[field.name]
            if field.kind == "number":
                template += gaps.double(declared.number)
            elif field.kind == "channels":
                channels = (declared.message_type.fields_by_name[name].number for name in CHANNELS)
                template += nested(declared.number, [*chain(*map(gaps.double, channels))])
            else:
                template += gaps.small(declared.number, field.kind == "integer")
        return template

    def texts(self, decisions: Decisions) -> list[list[bytes]]:
        """Return, for each field of varying width, the bytes of that field in each message."""
        columns = []
        for field, encoded in self._texts:
            if (values := field.read(decisions)) is None:
                continue
            if isinstance(field.kind, Text | OneOf):
                columns.append([encoded[at] for at in values.tolist()])
            else:
                starts, positions = values
                columns.append(_joined([encoded[at] for at in positions.tolist()], starts))
        return columns


def _encoded(value: bool | list[str] | None, declared: Any) -> bytes:
    """Encode a boolean, or a packed list of enum values. None and an empty list are left out."""
    if isinstance(value, bool):
        return varint(declared.number << 3 | VARINT) + varint(value)
    numbers = bytes(each.number for each in enum_values(value or (), declared))
    return delimited(declared.number, numbers) if numbers else b""


def enum_values(names: Sequence[str | None], declared: Any) -> list[EnumValueDescriptor]:
    """Look up each of a choice's names in the enum of a proto field."""
    if not names:
        return []
    enum = declared.enum_type
    prefix = enum.values_by_number[0].name.removesuffix("UNSPECIFIED")
    return [enum.values_by_name[prefix + (name or "unspecified").upper()] for name in names]


def enum_numbers(choice: Choice, declared: FieldDescriptor) -> NDArray[np.uint8]:
    return np.array([value.number for value in enum_values(choice.names, declared)], dtype=np.uint8)


def _joined(entries: list[bytes], starts: Ints) -> list[bytes]:
    """Join the entries from each start up to the next start."""
    return [b"".join(entries[start:end]) for start, end in pairwise(starts.tolist())]
