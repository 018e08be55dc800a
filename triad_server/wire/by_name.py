"""Conversion between an object and a message whose fields have the names of its attributes."""

from collections.abc import Iterable
from dataclasses import fields
from typing import Any, TypeVar

import numpy as np
from google.protobuf.message import Message

from triad_server.model.arrays import Floats

M = TypeVar("M", bound=Message)
T = TypeVar("T")


def floats_from(values: Iterable[float]) -> Floats:
    return np.array(values, dtype=np.float64)


def message_of(kind: type[M], source: object, /, **given: Any) -> M:
    """Fill each field that is not `given` from `source`. Arrays are flattened; None is unset."""
    return kind(**_members(kind.DESCRIPTOR, source, given))


def instance_of(kind: type[T], message: Any, /, **given: Any) -> T:
    """Fill each field of a dataclass that is not `given` from a message. Unset becomes None."""
    for field in fields(kind):  # type: ignore[arg-type]
        if (name := field.name) in given:
            continue
        declared, value = message.DESCRIPTOR.fields_by_name[name], getattr(message, name)
        if declared.is_repeated:
            value = floats_from(value) if field.type == Floats else tuple(value)
        given[name] = None if declared.has_presence and not message.HasField(name) else value
    return kind(**given)


def _members(descriptor: Any, source: object, given: dict[str, Any]) -> dict[str, Any]:
    """Gather a message's fields. Protobuf takes a dict in place of a nested message."""
    for field in descriptor.fields:
        if field.name in given:
            continue
        value, nested = getattr(source, field.name), field.message_type
        if nested and field.is_repeated:
            value = [_members(nested, each, {}) for each in value]
        elif nested and value is not None:
            value = _members(nested, value, {})
        given[field.name] = value
    return {
        name: value.ravel().tolist() if isinstance(value, np.ndarray) else value
        for name, value in given.items()
    }
