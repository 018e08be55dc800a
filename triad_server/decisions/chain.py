"""The hashes that end each line of a record file, and tie the line to the line before.

A line has a header, which says nothing of the applicant, and then a personal part. The chain covers
the header and a salted hash of the personal part, but not that part's own bytes. So one person's
values can be erased from a file, and every hash and seal still holds.
"""

import os
import re
from hashlib import sha256
from typing import NamedTuple

# What stands in for the previous hash in the first line of a file.
START = b""

_HASHES = b',"personal_hash":"%b","hash":"%b"}\n'
# Record format 1 has no personal part: there the chain covers the whole line.
_END = re.compile(rb'(?:,"personal_hash":"(\w{64})")?,"hash":"(\w{64})"}\Z')
_LONGEST_END = len(_HASHES % (bytes(64), bytes(64)))
# JSON escapes every quote inside a string, so no caller's text can imitate one of these markers.
_OPTIONS, _SALT = b',"options":', b',"salt":"'
_ERASED = re.compile(rb',"erased":"[\w:.-]{1,32}" *\Z')
_SALT_BYTES = 16
# hashlib releases the GIL for longer data. Winning the GIL back from a busy server, for every
# line, would take far longer than the hash does.
_PIECE = 2047


class CheckedLine(NamedTuple):
    """The hash that a line states, and whether it is right for the line and the line before."""

    stated_hash: bytes
    intact: bool


def lines(previous: bytes, entries: list[bytes]) -> tuple[bytes, bytes]:
    """Salt and hash the entries. Return them as whole lines, with the last line's hash."""
    parts: list[bytes] = []
    for entry in entries:
        header, marker, rest = entry.partition(_OPTIONS)
        # Without a salt, erased values could be found by hashing guesses.
        personal = b'%b%b"%b%b' % (_SALT, os.urandom(_SALT_BYTES).hex().encode(), marker, rest)
        personal_hash = _hash(personal)
        previous = _hash(previous + header + personal_hash)
        parts += header, personal, _HASHES % (personal_hash, previous)
    return b"".join(parts), previous


def check(previous: bytes, line: bytes) -> CheckedLine | None:
    """Check a line's hashes, given the previous hash. None if it does not end as a record does."""
    if not (end := _END.search(line, max(0, len(line) - _LONGEST_END))):
        return None
    entry, (personal_hash, stated) = line[: end.start()], end.groups()
    if personal_hash is None:
        return CheckedLine(stated, _hash(previous + entry) == stated)
    header, marker, rest = entry.partition(_SALT)
    if marker:
        personal_fits = _hash(marker + rest) == personal_hash
    elif personal_fits := bool(mark := _ERASED.search(entry)):
        header = entry[: mark.start()]  # type: ignore[union-attr]
    return CheckedLine(stated, personal_fits and _hash(previous + header + personal_hash) == stated)


def _hash(data: bytes) -> bytes:
    hashed = sha256()
    for start in range(0, len(data), _PIECE):
        hashed.update(data[start : start + _PIECE])
    return hashed.hexdigest().encode()
