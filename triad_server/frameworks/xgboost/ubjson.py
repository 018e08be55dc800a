"""A reader for Universal Binary JSON, as far as XGBoost writes it.

XGBoost's own reader trusts every length in a file, so a damaged file can crash it.
"""

import struct
from typing import Any

import numpy as np

from triad_server.frameworks.json_limits import require_few_values

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def parse_ubjson(content: bytes) -> Any:
    """Parse UBJSON as `json.loads` parses JSON, but return each typed list as an array."""
    reader = _UbjsonReader(content)
    value = reader.value()
    if reader.at != len(content):
        raise ValueError("bytes follow the end")
    return value


class _UbjsonReader:
    def __init__(self, content: bytes) -> None:
        self.content, self.at = content, 0
        self._n_typed = self._n_untyped = 0

    def value(self) -> Any:
        # XGBoost puts numbers in typed lists. A value outside one is as slow to read as a string.
        self._n_untyped += 1
        require_few_values(self._n_typed, self._n_untyped)
        marker = self._take(1)
        if marker == b"{":
            fields = {}
            while not self._skip(b"}"):
                key = self._text()
                fields[key] = self.value()
            return fields
        if marker == b"[":
            return self._list()
        if marker == b"S":
            return self._text()
        return _CONSTANTS[marker] if marker in _CONSTANTS else self._number(marker)

    def _list(self) -> Any:
        if self._skip(b"$"):
            kind = np.dtype(_struct_format(self._take(1)))
            if not self._skip(b"#"):
                raise ValueError("a typed list has no length")
            numbers = np.frombuffer(self._take(self._length() * kind.itemsize), kind)
            self._n_typed += len(numbers)
            require_few_values(self._n_typed, self._n_untyped)
            return numbers
        if self._skip(b"#"):
            return [self.value() for _ in range(self._length())]
        items = []
        while not self._skip(b"]"):
            items.append(self.value())
        return items

    def _text(self) -> str:
        return self._take(self._length()).decode()

    def _length(self) -> int:
        length = self._number(self._take(1))
        if not isinstance(length, int) or length < 0:
            raise ValueError("a length is malformed")
        return length

    def _number(self, marker: bytes) -> Any:
        number_format = _struct_format(marker)
        return struct.unpack(number_format, self._take(struct.calcsize(number_format)))[0]

    def _skip(self, marker: bytes) -> bool:
        found = self.content.startswith(marker, self.at)
        self.at += found
        return found

    def _take(self, count: int) -> bytes:
        start, self.at = self.at, self.at + count
        if self.at > len(self.content):
            raise ValueError("it stops too early")
        return self.content[start : self.at]


def _struct_format(marker: bytes) -> str:
    if marker not in _NUMBERS:
        raise ValueError("a type is unknown")
    return _NUMBERS[marker]
