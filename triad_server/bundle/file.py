"""Save a prepared model, and load one that is verified before use."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

from google.protobuf.message import DecodeError

from triad_server.atomic import write_atomically
from triad_server.bundle import container
from triad_server.bundle.decode import model_from
from triad_server.bundle.encode import bundle_message, model_digest
from triad_server.bundle.replay import replay_check_rows
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import BundleError, TriadError
from triad_server.wire.generated.bundle.v1 import bundle_pb2 as pb

SUFFIX = ".triad"


@dataclass(frozen=True, eq=False)
class Bundle:
    model: PreparedModel
    digest: str
    model_digest: str


def bundle_of(model: PreparedModel) -> Bundle:
    return _with_digests(model, bundle_message(model))


def to_bytes(model: PreparedModel) -> bytes:
    return _wrapped(bundle_message(model))


def from_bytes(data: bytes) -> Bundle:
    payload = container.unwrap(data)
    try:
        message = pb.Bundle.FromString(payload)
        model = model_from(message)
        if model_digest(model) != message.model_digest:
            raise ValueError("its model_digest is not that of its model")
        replay_check_rows(model)
    except (TriadError, DecodeError, ValueError, LookupError) as error:
        raise BundleError(f"the bundle fails verification: {error}") from None
    return _with_digests(model, message)


def save(model: PreparedModel, path: Path) -> Bundle:
    _ = model.reason_policy  # A bundle exists to give reasons, so it must know its direction.
    message = bundle_message(model)
    write_atomically(path, _wrapped(message))
    return _with_digests(model, message)


def load(path: Path) -> Bundle:
    try:
        if not path.is_file():
            raise BundleError("it is a folder" if path.is_dir() else "there is no such file")
        if (size := path.stat().st_size) > container.MAX_BYTES:
            raise BundleError(f"it has {size} bytes; a bundle's limit is {container.MAX_BYTES}")
        bundle = from_bytes(path.read_bytes())
        _ = bundle.model.reason_policy
    except OSError as error:
        raise BundleError(f"cannot load {path}: {error.strerror}") from None
    except TriadError as error:
        raise BundleError(f"cannot load {path}: {error}") from None
    return bundle


def _wrapped(message: pb.Bundle) -> bytes:
    return container.wrap(message.SerializeToString(deterministic=True))


def _with_digests(model: PreparedModel, message: pb.Bundle) -> Bundle:
    return Bundle(model, hashlib.sha256(message.content).hexdigest(), message.model_digest)
