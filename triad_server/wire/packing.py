"""Protobuf's wire format, written with NumPy.

Building an Explanation field by field in Python costs several times what computing it does. Its
numbers have fixed widths, so a whole batch is written by copying arrays into a template. The
generated classes parse the result.
"""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import count, islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Floats

# Protobuf's wire types, which make up the low three bits of a field's tag.
VARINT, FIXED64, DELIMITED = 0, 1, 2
# A varint holds seven bits a byte, lowest first, and its top bit says that another byte follows.
_INTEGER_SHIFTS = np.arange(0, 35, 7)[:, None]
_MORE_FOLLOW = np.array([0x80, 0x80, 0x80, 0x80, 0])[:, None]

# Encoded fields, with gaps where their values go. An entry is a byte, or else a gap's number. The
# eight bytes of a double share a number. A small is one byte: a boolean, an enum, or part of an
# integer.
Template = list[int]
_FIRST_DOUBLE, _FIRST_SMALL = 2**8, 2**16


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


class Gaps:
    """A maker of templates for single fields. Gaps of one kind are filled in the order made."""

    def __init__(self) -> None:
        self._doubles, self._smalls = count(_FIRST_DOUBLE), count(_FIRST_SMALL)

    def double(self, field: int) -> Template:
        return [*varint(field << 3 | FIXED64), *[next(self._doubles)] * 8]

    def small(self, field: int, is_integer: bool) -> Template:
        """Leave one byte for a boolean or an enum, or room for `integer_bytes`."""
        width = len(_INTEGER_SHIFTS) if is_integer else 1
        return [*varint(field << 3 | VARINT), *islice(self._smalls, width)]


def nested(field: int, message: Template) -> Template:
    return [*varint(field << 3 | DELIMITED), *varint(len(message)), *message]


class Stamp:
    """A writer of one message for each row of numbers, by filling the gaps of a template.

    A gap that stands several times, as in the entries of a repeated field, takes as many values
    in a row.
    """

    def __init__(self, template: Template) -> None:
        self._whole: np.dtype[Any] = np.dtype((np.void, len(template)))
        # `fill` lays the fixed bytes, the doubles' bytes and the smalls side by side in one row,
        # which is the template in sorted order. `_sources` puts them back in the message's order.
        self._fixed = np.array([sorted(b for b in template if b < _FIRST_DOUBLE)], np.uint8)
        self._sources = np.argsort(template, kind="stable").argsort()

    def fill(self, doubles: Sequence[Floats], smalls: Sequence[NDArray[Any]]) -> list[bytes]:
        """Write a message for each position along the arrays' last axis.

        The arrays' other axes, one array after another, follow the order of the template's gaps.
        `smalls` hold booleans or bytes.
        """
        if not (n_rows := doubles[0].shape[-1]):
            return []
        by_double = np.concatenate([each.reshape(-1, n_rows) for each in doubles]).T
        by_small = np.concatenate([each.reshape(-1, n_rows) for each in smalls]).T
        double_bytes = np.ascontiguousarray(by_double, "<f8").view(np.uint8)
        table = np.concatenate((self._fixed.repeat(n_rows, 0), double_bytes, by_small), 1)
        encoded: list[bytes] = table.take(self._sources, 1).ravel().view(self._whole).tolist()
        return encoded
