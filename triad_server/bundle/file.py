"""Save a prepared model, and load one that is verified before use."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from triad_server.atomic import write_atomically
from triad_server.bundle import container, decode, migration
from triad_server.bundle.encode import bundle_message
from triad_server.bundle.parts import Parts
from triad_server.bundle.scoring_models import model_digest
from triad_server.engine.fields import Digests
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.verification import verify
from triad_server.errors import BundleError, TriadError
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb

SUFFIX = ".triad"


@dataclass(frozen=True, eq=False)
class Bundle:
    """A model and its file. Saving writes `data` unchanged, so the format and the digest stay."""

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
            payload, old_content = migration.from_format_1(payload)
        parts = Parts(pb.Bundle, payload, "content", "native_model")
        content = Parts(pb.Content, parts.one("content"), "model", "approximate")
        content.known()
        if version <= 2:
            migration.complete_format_2(content.rest, parts.rest.provenance.framework)
        model = decode.model_from(parts, content)
        if model_digest(model.scorer) != parts.rest.model_digest:
            raise ValueError("its model_digest is not that of its model")
        verify(model)
    except (TriadError, DecodeError, ValueError, LookupError, TypeError) as error:
        raise BundleError(f"the bundle fails verification: {error}") from None
    digest = _digest(old_content or parts.one("content"))
    return Bundle(model, digest, parts.rest.model_digest, data)


def load(path: Path, loaded: Iterable[Bundle] = ()) -> Bundle:
    """Open a bundle. If one in `loaded` has the same bytes, return that one without decoding."""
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
    """Say whether a path is meant as a bundle, by its suffix or else by its first bytes."""
    if path.suffix == SUFFIX or not path.is_file():
        return path.suffix == SUFFIX
    with path.open("rb") as file:
        return file.read(len(container.MAGIC)) == container.MAGIC


def _digest(content: bytes | memoryview) -> str:
    return hashlib.sha256(content).hexdigest()
