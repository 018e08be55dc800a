"""Parse a large message a part at a time.

Protobuf holds the GIL for the whole of a parse, and of each copy of a field. Loading a large
model would then stall the calls to every other model, for most of a second. So this module only
finds where a message's bulky fields lie, and protobuf parses each of those fields on its own.
"""

from collections.abc import Iterator
from typing import Generic, TypeVar

from google.protobuf.message import Message

from triad_server.wire.packing import DELIMITED, FIXED64, VARINT

M = TypeVar("M", bound=Message)

# No message of a bundle comes near this, and each field costs a microsecond.
_MOST_FIELDS = 1_000_000
_FIXED_SIZES = {FIXED64: 8, 5: 4}


class Parts(Generic[M]):
    """A message in parts: the unparsed bytes of its `bulky` fields, and the `rest`, parsed."""

    def __init__(self, kind: type[M], data: memoryview, *bulky: str) -> None:
        names = {kind.DESCRIPTOR.fields_by_name[name].number: name for name in bulky}
        self._payloads: dict[str, list[memoryview]] = {name: [] for name in bulky}
        rest = bytearray()
        for tag, field, payload in _fields(data):
            if tag >> 3 not in names:
                rest += field
            elif tag & 7 == DELIMITED:
                self._payloads[names[tag >> 3]].append(payload)
            else:
                raise ValueError(f"its {names[tag >> 3]} is of the wrong type")
        self.rest, self._rest_size = kind.FromString(bytes(rest)), len(rest)

    def known(self) -> M:
        """Return `rest`, or raise if it has a field, however deep, that this release lacks."""
        self.rest.DiscardUnknownFields()
        if self.rest.ByteSize() != self._rest_size:
            raise ValueError("it holds something that this release does not know of; upgrade TRIAD")
        return self.rest

    def each(self, name: str) -> list[memoryview]:
        return self._payloads[name]

    def one(self, name: str) -> memoryview:
        """Return the bytes of a bulky field that is not repeated, or no bytes if it is absent."""
        if len(payloads := self._payloads[name]) > 1:
            raise ValueError(f"its {name} stands twice")
        return payloads[0] if payloads else memoryview(b"")


def _fields(data: memoryview) -> Iterator[tuple[int, memoryview, memoryview]]:
    """Yield each field's tag, its whole bytes, and its payload without the tag and length."""
    end = 0
    for _ in range(_MOST_FIELDS):
        if (start := end) == len(data):
            return
        tag, at = _varint(data, start)
        if tag & 7 == VARINT:
            end = _varint(data, at)[1]
        elif tag & 7 == DELIMITED:
            size, at = _varint(data, at)
            end = at + size
        else:
            end = at + _FIXED_SIZES.get(tag & 7, len(data))
        if end > len(data):
            raise ValueError("a field runs past the end of its message")
        yield tag, data[start:end], data[at:end]
    raise ValueError(f"one of its messages has over {_MOST_FIELDS:,} fields")


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    """Read a varint, and return its value and the position after it."""
    number = 0
    for place, byte in enumerate(data[start : start + 10]):
        number |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return number, start + place + 1
    raise ValueError("a number in it has no end")
