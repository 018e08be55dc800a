"""Protobuf's wire format, written with NumPy.

Building an Explanation field by field in Python costs several times what computing it does. Its
numbers have fixed widths, so a whole batch is written by copying arrays into a template. The
generated classes parse the result.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Floats

# Protobuf's wire types, which make up the low three bits of a field's tag.
VARINT, FIXED64, DELIMITED = 0, 1, 2
# A varint holds seven bits a byte, lowest first, and its top bit says that another byte follows.
_INTEGER_SHIFTS = np.arange(0, 35, 7)[:, None]
_MORE_FOLLOW = np.array([0x80, 0x80, 0x80, 0x80, 0])[:, None]


@lru_cache(maxsize=4096)
def varint(number: int) -> bytes:
    if number < 0x80:
        return bytes((number,))
    return bytes((number & 0x7F | 0x80,)) + varint(number >> 7)


def delimited(field: int, payload: bytes) -> bytes:
    """Encode a string, a message or a packed list as a field."""
    return varint(field << 3 | DELIMITED) + varint(len(payload)) + payload


def each_delimited(field: int, payloads: Iterable[bytes]) -> list[bytes]:
    """Apply `delimited` to many payloads of one field."""
    tag = varint(field << 3 | DELIMITED)
    return [tag + varint(len(payload)) + payload for payload in payloads]


def integer_bytes(values: NDArray[Any]) -> NDArray[np.uint8]:
    """Encode integers from 0 to 2**32 - 1 as varints of five bytes, along a new first axis.

    Parsers accept a varint that is longer than it need be, so every integer fits the same gap.
    """
    encoded: NDArray[np.uint8] = (values.ravel() >> _INTEGER_SHIFTS | _MORE_FOLLOW).astype(np.uint8)
    return encoded.reshape(len(encoded), *values.shape)


@dataclass(frozen=True)
class Template:
    """Encoded fields, with gaps where their values go.

    `doubles` holds the offset in `blank` of each gap of eight bytes. `smalls` holds the offset of
    each gap of one byte: a boolean, an enum, or a part of an integer.
    """

    blank: bytes = b""
    doubles: tuple[int, ...] = ()
    smalls: tuple[int, ...] = ()

    @classmethod
    def double(cls, field: int) -> "Template":
        tag = varint(field << 3 | FIXED64)
        return cls(tag + bytes(8), doubles=(len(tag),))

    @classmethod
    def small(cls, field: int) -> "Template":
        tag = varint(field << 3 | VARINT)
        return cls(tag + bytes(1), smalls=(len(tag),))

    @classmethod
    def integer(cls, field: int) -> "Template":
        tag, width = varint(field << 3 | VARINT), len(_INTEGER_SHIFTS)
        return cls(tag + bytes(width), smalls=tuple(range(len(tag), len(tag) + width)))

    @classmethod
    def repeated(cls, entries: Sequence["Template"]) -> "Template":
        """Join entries that have the same gaps, listing all first gaps, then all second gaps, ...

        In that order, tables with a column per entry fill the gaps when put side by side.
        """

        def regrouped(gaps: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(np.reshape(gaps, (len(entries), -1)).T.ravel().tolist())

        whole = cls.join(entries)
        return cls(whole.blank, regrouped(whole.doubles), regrouped(whole.smalls))

    @classmethod
    def message(cls, field: int, parts: Sequence["Template"]) -> "Template":
        size = sum(len(part.blank) for part in parts)
        return cls.join([cls(varint(field << 3 | DELIMITED) + varint(size)), *parts])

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
        # `fill` lays the blank, the doubles' bytes and the smalls side by side in one row.
        # `_sources` gives the position in that row of each byte of the message.
        double_bytes = (np.array(template.doubles)[:, None] + np.arange(8)).ravel().tolist()
        gaps, size = [*double_bytes, *template.smalls], len(template.blank)
        self._sources = np.arange(size)
        self._sources[gaps] = size + np.arange(len(gaps))

    def fill(self, doubles: Sequence[Floats], smalls: Sequence[NDArray[Any]]) -> list[bytes]:
        """Write a message for each position along the arrays' last axis.

        The arrays' other axes, one array after another, follow the order of the template's gaps.
        `smalls` hold booleans or bytes.
        """
        if not (count := doubles[0].shape[-1]):
            return []
        by_double = np.concatenate([each.reshape(-1, count) for each in doubles]).T
        by_small = np.concatenate([each.reshape(-1, count) for each in smalls]).T
        double_bytes = np.ascontiguousarray(by_double, "<f8").view(np.uint8)
        table = np.concatenate((self._blank.repeat(count, 0), double_bytes, by_small), 1)
        encoded: list[bytes] = table.take(self._sources, 1).ravel().view(self._whole).tolist()
        return encoded
