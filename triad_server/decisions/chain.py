"""The hash that ends each line of a file, and ties it to the line before."""

from hashlib import sha256

# The first line of a file follows no other.
START = b""
_END = b',"hash":"%b"}\n'
_BEFORE_HASH, _AFTER_HASH = _END.rstrip().split(b"%b")
_END_BYTES = len(_BEFORE_HASH) + 64 + len(_AFTER_HASH)
# hashlib lets go of the GIL for longer data. Winning it back from a busy server, for every line,
# would take far longer than the hash does.
_PIECE = 2047


def link(previous: bytes, entry: bytes) -> bytes:
    """SHA-256, in hex, of the previous line's hash and then this line's entry."""
    hashed = sha256(previous)
    for start in range(0, len(entry), _PIECE):
        hashed.update(entry[start : start + _PIECE])
    return hashed.hexdigest().encode()


def lines(previous: bytes, entries: list[bytes]) -> tuple[bytes, bytes]:
    """The entries as whole lines, and the last one's hash."""
    parts: list[bytes] = []
    for entry in entries:
        previous = link(previous, entry)
        parts += entry, _END % previous
    return b"".join(parts), previous


def split(line: bytes) -> tuple[bytes, bytes] | None:
    """A line's entry and the hash that it states, if it ends as a record does."""
    entry, end = line[:-_END_BYTES], line[-_END_BYTES:]
    if end.startswith(_BEFORE_HASH) and end.endswith(_AFTER_HASH):
        return entry, end[len(_BEFORE_HASH) : -len(_AFTER_HASH)]
    return None
