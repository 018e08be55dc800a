"""The envelope around a bundle's payload: what it is, which version, and whether it is whole."""

import hashlib
import struct
import zlib

from triad_server.errors import BundleError

FORMAT_VERSION = 3
MAX_BYTES = 512 * 2**20

# Copying a file as text changes the line ends in the magic number, so that damage is noticed.
MAGIC = b"TRIAD\r\n\x1a"
# Bytes of the body to inflate in one go.
_PIECE = 2**16
_HEADER = struct.Struct("<8sIQ32s")


def wrap(payload: bytes) -> bytes:
    if len(payload) > MAX_BYTES:
        raise BundleError(f"the bundle would hold {len(payload)} bytes; the limit is {MAX_BYTES}")
    body = zlib.compress(payload)
    return _HEADER.pack(MAGIC, FORMAT_VERSION, len(body), hashlib.sha256(body).digest()) + body


def unwrap(data: bytes) -> tuple[int, memoryview]:
    """Check the header and the checksum, and return the format version and the payload."""
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise BundleError("not a TRIAD bundle; `triad fit` and `triad pack` make one")
    if len(data) < _HEADER.size:
        raise BundleError("the bundle is truncated")
    _, version, length, checksum = _HEADER.unpack_from(data)
    if version > FORMAT_VERSION:
        raise BundleError(
            f"the bundle has format version {version}, newer than the {FORMAT_VERSION} that this "
            "release reads; upgrade TRIAD"
        )
    body = memoryview(data)[_HEADER.size :]
    if len(body) < length:
        raise BundleError(f"the bundle is truncated: it has {len(body)} of {length} bytes")
    if version < 1 or len(body) > length or hashlib.sha256(body).digest() != checksum:
        raise BundleError("the bundle is damaged: it does not match its checksum")
    return version, memoryview(_inflated(body))


def _inflated(body: memoryview) -> bytearray:
    """Decompress a piece at a time, since zlib holds the GIL while it joins one large result."""
    inflater, payload = zlib.decompressobj(), bytearray()
    for start in range(0, len(body), _PIECE):
        room = MAX_BYTES + 1 - len(payload)
        try:
            payload += inflater.decompress(body[start : start + _PIECE], room)
        except zlib.error:
            raise BundleError("the bundle is damaged: it does not decompress") from None
        if len(payload) > MAX_BYTES:
            break
    if len(payload) > MAX_BYTES or not inflater.eof:
        raise BundleError(f"the bundle is damaged, or holds over the limit of {MAX_BYTES} bytes")
    return payload
