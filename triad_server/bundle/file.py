"""Save a prepared model, and load one that is verified before use."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from triad_server.atomic import write_atomically
from triad_server.bundle import container, decode
from triad_server.bundle.encode import bundle_message, model_digest
from triad_server.bundle.parts import Parts
from triad_server.engine.fields import Digests
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import BundleError, TriadError
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb

SUFFIX = ".triad"


@dataclass(frozen=True, eq=False)
class Bundle:
    """`data` is the whole file, so a bundle that is saved again keeps its format and its digest."""

    model: PreparedModel
    digest: str
    model_digest: str
    data: bytes

    @property
    def digests(self) -> Digests:
        return Digests(self.digest, self.model_digest)

    def save(self, path: Path) -> None:
        _ = self.model.reason_policy  # A bundle exists to give reasons, so it needs a direction.
        write_atomically(path, self.data)


def bundle_of(model: PreparedModel) -> Bundle:
    message = bundle_message(model)
    data = container.wrap(message.SerializeToString(deterministic=True))
    return Bundle(model, _digest(message.content), message.model_digest, data)


def from_bytes(data: bytes) -> Bundle:
    version, payload = container.unwrap(data)
    try:
        old_content = None
        if version == 1:
            # Only here does serving need the frameworks, which would slow every start.
            from triad_server.bundle import format_1

            payload, old_content = format_1.migrated(payload)
        parts = Parts(pb.Bundle, payload, "content", "native_model")
        model = decode.model_from(parts)
        if model_digest(model.scorer) != parts.rest.model_digest:
            raise ValueError("its model_digest is not that of its model")
        model.verify()
    except (TriadError, DecodeError, ValueError, LookupError, TypeError) as error:
        raise BundleError(f"the bundle fails verification: {error}") from None
    digest = _digest(old_content or parts.one("content"))
    return Bundle(model, digest, parts.rest.model_digest, data)


def load(path: Path, loaded: Iterable[Bundle] = ()) -> Bundle:
    """A file with the very bytes of a bundle in `loaded` is not decoded and verified again."""
    try:
        if not path.is_file():
            raise BundleError("it is a folder" if path.is_dir() else "there is no such file")
        if (size := path.stat().st_size) > container.MAX_BYTES:
            raise BundleError(f"it has {size} bytes; a bundle's limit is {container.MAX_BYTES}")
        data = path.read_bytes()
        bundle = next((each for each in loaded if each.data == data), None) or from_bytes(data)
        _ = bundle.model.reason_policy
    except OSError as error:
        raise BundleError(f"cannot load {path}: {error.strerror}") from None
    except TriadError as error:
        raise BundleError(f"cannot load {path}: {error}") from None
    return bundle


def is_bundle(path: Path) -> bool:
    """By its first bytes, or by a name that says that it should be one."""
    if path.suffix == SUFFIX or not path.is_file():
        return path.suffix == SUFFIX
    with path.open("rb") as file:
        return file.read(len(container.MAGIC)) == container.MAGIC


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()
