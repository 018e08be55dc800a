"""The hashes that end each line of a record file, and tie the line to the line before.

A line has a header, which says nothing of the applicant, and then a personal part. The chain covers
the header and a salted hash of the personal part, but not that part's own bytes. So one person's
values can be erased from a file, and every hash and seal still holds.

In format 1 the chain covers the whole line. An erased line keeps its hash, from which the next line
goes on, and gets an erasure hash that ties what is left of it to the line before.
"""

import os
import re
from hashlib import sha256

# What stands in for the previous hash in the first line of a file.
START = b""

_HASHES = b',"personal_hash":"%b","hash":"%b"}\n'
_ERASURE_HASHES = b',"erasure_hash":"%b","hash":"%b"}'
_END = re.compile(rb'(?:,"(personal|erasure)_hash":"(\w{64})")?,"hash":"(\w{64})"}\Z', re.ASCII)
_LONGEST_END = len(_HASHES % (bytes(64), bytes(64)))
# JSON escapes every quote inside a string, so no caller's text can imitate one of these markers.
_OPTIONS, _SALT = b',"options":', b',"salt":"'
_ERASED = re.compile(rb',"erased":"[\w:.-]{1,32}" *\Z')
_SALT_BYTES = 16
# hashlib releases the GIL for longer data. Winning the GIL back from a busy server, for every
# line, would take far longer than the hash does.
_PIECE = 2047


def lines(previous: bytes, entries: list[bytes]) -> tuple[bytes, bytes]:
    """Salt and hash the entries. Return them as whole lines, with the last line's hash."""
    parts: list[bytes] = []
    # Without a salt, erased values could be found by hashing guesses.
    salts = os.urandom(_SALT_BYTES * len(entries)).hex(" ", _SALT_BYTES).encode().split()
    for entry, salt in zip(entries, salts, strict=True):
        header, marker, rest = entry.partition(_OPTIONS)
        personal = b"".join((_SALT, salt, b'"', marker, rest))
        personal_hash = _hash(personal)
        previous = _hash(previous + header + personal_hash)
        parts += header, personal, _HASHES % (personal_hash, previous)
    return b"".join(parts), previous


def stated_hash(line: bytes) -> bytes | None:
    """Return the hash at a line's end, or None if the line does not end as a record does."""
    return end[3] if (end := _end_of(line)) else None


def is_format_1(line: bytes) -> bool:
    return line.startswith(b'{"format":1,')


def is_erased(line: bytes) -> bool:
    return bool((end := _end_of(line)) and _ERASED.search(line, 0, end.start()))


def is_intact(previous: bytes, line: bytes) -> bool:
    """Say whether a line's hashes are right for its text, and for the previous line's hash."""
    if not (end := _end_of(line)):
        return False
    entry, (kind, inner_hash, stated) = line[: end.start()], end.groups()
    if kind is None:
        return _hash(previous + entry) == stated
    if kind == b"erasure":
        is_marked = is_format_1(line) and is_erased(line)
        return is_marked and _hash(previous + entry + stated) == inner_hash
    if (salt_at := entry.find(_SALT)) >= 0:
        header, personal_fits = entry[:salt_at], _hash(entry[salt_at:]) == inner_hash
    else:
        header, marks = _ERASED.subn(b"", entry)
        personal_fits = marks == 1
    return personal_fits and _hash(previous + header + inner_hash) == stated


def erased(previous: bytes, line: bytes, row: int | None, time: str) -> bytes:
    """Return an intact line with a mark in place of its personal part, and of the same length."""
    end, mark = _end_of(line), b',"erased":"%b"' % time.encode()
    assert end
    if not is_format_1(line):
        return (line.partition(_SALT)[0] + mark).ljust(end.start()) + end[0]
    # In format 1, the row stands among the personal members.
    header = line.partition(_OPTIONS)[0] + (b',"row":null' if row is None else b',"row":%d' % row)
    entry = (header + mark).ljust(len(line) - len(_ERASURE_HASHES % (end[3], end[3])))
    return entry + _ERASURE_HASHES % (_hash(previous + entry + end[3]), end[3])


def _end_of(line: bytes) -> re.Match[bytes] | None:
    return _END.search(line, max(0, len(line) - _LONGEST_END))


def _hash(data: bytes) -> bytes:
    hashed = sha256(data[:_PIECE])
    for start in range(_PIECE, len(data), _PIECE):
        hashed.update(data[start : start + _PIECE])
    return hashed.hexdigest().encode()
