"""Protobuf's wire format, written with NumPy.

Building an Explanation field by field in Python costs several times what computing it does. Its
numbers have fixed widths, so a whole batch is written by copying arrays into a template. The
generated classes parse the result.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Floats

_VARINT, _FIXED64, _DELIMITED = 0, 1, 2


@lru_cache(maxsize=4096)
def varint(number: int) -> bytes:
    if number < 0x80:
        return bytes((number,))
    return bytes((number & 0x7F | 0x80,)) + varint(number >> 7)


def delimited(field: int, payload: bytes) -> bytes:
    """A string, a message or a packed list."""
    return varint(field << 3 | _DELIMITED) + varint(len(payload)) + payload


@dataclass(frozen=True)
class Template:
    """Encoded fields with gaps for doubles and for small numbers: booleans and enums."""

    blank: bytes = b""
    doubles: tuple[int, ...] = ()
    smalls: tuple[int, ...] = ()

    @classmethod
    def double(cls, field: int) -> "Template":
        tag = varint(field << 3 | _FIXED64)
        return cls(tag + bytes(8), doubles=(len(tag),))

    @classmethod
    def small(cls, field: int) -> "Template":
        tag = varint(field << 3 | _VARINT)
        return cls(tag + bytes(1), smalls=(len(tag),))

    @classmethod
    def message(cls, field: int, parts: Sequence["Template"]) -> "Template":
        size = sum(len(part.blank) for part in parts)
        return cls.join([cls(varint(field << 3 | _DELIMITED) + varint(size)), *parts])

    @classmethod
    def join(cls, parts: Sequence["Template"]) -> "Template":
        doubles: list[int] = []
        smalls: list[int] = []
        start = 0
        for part in parts:
            doubles += [start + at for at in part.doubles]
            smalls += [start + at for at in part.smalls]
            start += len(part.blank)
        return cls(b"".join(part.blank for part in parts), tuple(doubles), tuple(smalls))


class Stamp:
    """Fills a template once for each row of its numbers."""

    def __init__(self, parts: Sequence[Template]) -> None:
        template = Template.join(parts)
        self._blank = np.frombuffer(template.blank, dtype=np.uint8)[None]
        self._whole: np.dtype[Any] = np.dtype((np.void, len(template.blank)))
        self._doubles = (np.array(template.doubles)[:, None] + np.arange(8)).ravel()
        self._smalls = np.array(template.smalls, dtype=np.intp)

    def fill(self, doubles: Floats, smalls: NDArray[Any]) -> list[bytes]:
        filled = self._blank.repeat(len(doubles), axis=0)
        filled[:, self._doubles] = np.ascontiguousarray(doubles, dtype="<f8").view(np.uint8)
        filled[:, self._smalls] = smalls
        encoded: list[bytes] = filled.view(self._whole).ravel().tolist()
        return encoded
