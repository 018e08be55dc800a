"""Read which scoring model a bundle holds, without the cost of decoding and verifying it."""

from pathlib import Path

from google.protobuf.message import DecodeError

from triad_server.bundle import container, migration
from triad_server.bundle.parts import Parts
from triad_server.errors import TriadError
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb


def stated_model_digest(path: Path) -> str | None:
    """Return the model_digest that a file states, or None if the file is no whole bundle.

    Raise OSError if the file cannot be read, as that says nothing about what it holds.
    """
    try:
        if not path.is_file() or path.stat().st_size > container.MAX_BYTES:
            return None
        version, payload = container.unwrap(path.read_bytes())
        if version == 1:
            payload, _ = migration.from_format_1(payload)
        return Parts(pb.Bundle, payload, "content", "native_model").rest.model_digest
    except (TriadError, DecodeError, ValueError, LookupError, TypeError):
        return None
