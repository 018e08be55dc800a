"""What lies where in a record's folder."""

import fcntl
import gzip
import os
import re
import zlib
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase, BufferedReader, FileIO
from pathlib import Path
from typing import NamedTuple

from triad_server.atomic import replacing
from triad_server.bundle import file as bundle_file
from triad_server.decisions import chain
from triad_server.errors import BundleError, InputError

BUNDLES = "bundles"
DIGEST = "[0-9a-f]{64}"
_OWN_NAME = re.compile(r"(.+)\.(?:jsonl|seal)(?:\.gz)?")
_DAY = re.compile(r"\d{4}-\d\d-\d\d(?=T)")
# Names of the files that may hold a record's lines: its own, their copies, and archives.
_MAY_HOLD_LINES = re.compile(r"\.jsonl|\.(?:tar|tgz|zip|7z)\b")
# No server writes a line this long. The limit bounds the memory that a damaged file takes.
_LONGEST_LINE = 2**28
# A file is read in pieces that take few system calls, and stay in the processor's cache.
_PIECE_BYTES = 2**18


def bundle_path(folder: Path, digest: str) -> Path:
    return folder / BUNDLES / f"{digest}{bundle_file.SUFFIX}"


def kept_bundle(folder: Path, digest: str) -> bundle_file.Bundle:
    """Load the record's bundle that has this digest, or raise a BundleError that says why not."""
    if not re.fullmatch(DIGEST, digest):
        raise BundleError("the record's digest is malformed")
    bundle = bundle_file.load(path := bundle_path(folder, digest))
    if bundle.digest != digest:
        raise BundleError(f"{path} is not the bundle that answered: its digest is {bundle.digest}")
    return bundle


class Line(NamedTuple):
    """A line without the space around it, and the hash that the line before it states.

    `offset` is where `text` starts in the unpacked file. `stated_hash` is None if the line does not
    end as a record does. Such a line `is_torn` if the file ends in the middle of it.
    """

    number: int
    offset: int
    text: bytes
    previous_hash: bytes
    stated_hash: bytes | None
    is_torn: bool


@dataclass(frozen=True, order=True)
class Segment:
    """One server's file of lines, which may be gzipped, with the small files that belong to it."""

    folder: Path
    stem: str

    @property
    def path(self) -> Path:
        return self.folder / f"{self.stem}.jsonl"

    @property
    def seal(self) -> Path:
        return self.folder / f"{self.stem}.seal"

    @property
    def lock(self) -> Path:
        """Name the file that a server locks while it writes, and in which it lists its bundles."""
        return self.folder / f".{self.stem}.open"

    @property
    def planned_erasure(self) -> Path:
        """Name the file that holds the erased lines until they have replaced the old lines."""
        return self.folder / f".{self.stem}.erasing"

    @property
    def day(self) -> str | None:
        """Return the UTC day on which the file was written, unless the file was renamed."""
        return named[0] if (named := _DAY.match(self.stem)) else None

    def copies(self) -> list[Path]:
        """List the plain file and then the gzipped one, as far as they exist."""
        return _plain_and_gzipped(self.path)

    def seals(self) -> list[Path]:
        return _plain_and_gzipped(self.seal)

    def planned_lines(self) -> dict[bytes | None, bytes]:
        """Return the lines of an erasure that was interrupted, by the hash that each states."""
        if not self.planned_erasure.exists():
            return {}
        planned = lines_of(self.planned_erasure)
        # Any other kind of line could stand in for an altered line, and so hide it.
        return {line.stated_hash: line.text for line in planned if chain.is_erased(line.text)}


def segments(folder: Path) -> list[Segment]:
    """List the folder's segments, oldest first."""
    return sorted(set(filter(None, map(segment_of, folder.iterdir()))))


def segment_of(path: Path) -> Segment | None:
    return Segment(path.parent, name[1]) if (name := _OWN_NAME.fullmatch(path.name)) else None


def unread_files(folder: Path) -> list[str]:
    """Name the files that may hold lines and are in no segment: moved, renamed or archived ones."""
    found = (path for path in folder.rglob("*") if _MAY_HOLD_LINES.search(path.name))
    unread = (path for path in found if path.parent != folder or not segment_of(path))
    return sorted(str(path.relative_to(folder)) for path in unread)


def is_gzipped(path: Path) -> bool:
    return path.suffix == ".gz"


@contextmanager
def unpacked(path: Path) -> Iterator[BufferedIOBase]:
    """Open a file for reading. Damage to a gzipped file raises an OSError, as other faults do."""
    try:
        with (
            gzip.open(path)
            if is_gzipped(path)
            else BufferedReader(FileIO(path), _PIECE_BYTES) as file
        ):
            yield file
    except (gzip.BadGzipFile, zlib.error, EOFError):
        raise OSError(0, "it is compressed, and damaged or incomplete", str(path)) from None


def lines_of(path: Path) -> Iterator[Line]:
    """Yield the lines that are not blank. An editor may have added a BOM or carriage returns."""
    previous, end = chain.START, 0
    with unpacked(path) as file:
        for number, raw in enumerate(iter(partial(file.readline, _LONGEST_LINE), b""), start=1):
            end += len(raw)
            rest = raw.removeprefix(BOM_UTF8).lstrip()
            if text := rest.rstrip():
                stated = chain.stated_hash(text)
                is_torn = not stated and not raw.endswith(b"\n")
                yield Line(number, end - len(rest), text, previous, stated, is_torn)
                previous = stated or previous


def contains(path: Path, text: bytes) -> bool:
    """Say whether a file holds this text, many times faster than its lines can be read."""
    tail = b""
    with unpacked(path) as file:
        while piece := file.read(_PIECE_BYTES):
            # The text may start in the piece before.
            if text in piece or text in tail + piece[: len(text)]:
                return True
            tail = (tail + piece[-len(text) :])[-len(text) :]
    return False


@contextmanager
def taking_turns(folder: Path, to_change: bool) -> Iterator[None]:
    """Wait until no other command on this machine is changing the record, or using it.

    Commands that only read do not wait for each other. A server never waits.
    """
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the one that was given to --record")
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with locked(descriptor, exclusive=to_change):
            yield
    finally:
        os.close(descriptor)


@contextmanager
def locked(descriptor: int, exclusive: bool = True) -> Iterator[None]:
    """Wait for a file's lock, and hold it. On a volume that has no locks, go on without one."""
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
    try:
        yield
    finally:
        with suppress(OSError):
            fcntl.flock(descriptor, fcntl.LOCK_UN)


@contextmanager
def replacing_like(path: Path, model: Path) -> Iterator[Path]:
    """Write a file whole, with the mode of `model` and, where that is allowed, with its owner."""
    status = model.stat()
    with replacing(path, mode=status.st_mode & 0o666 | 0o200) as scratch:
        with suppress(OSError):
            os.chown(scratch, status.st_uid, status.st_gid)
        yield scratch
    sync_folder(path.parent)


@contextmanager
def noting_failure(segment: Segment, problems: list[str]) -> Iterator[None]:
    """Add a file's failure to `problems`, so that the work on the other files can go on."""
    try:
        yield
    except OSError as error:
        problems.append(f"{error.filename or segment.path}: {error.strerror}")


def sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _plain_and_gzipped(path: Path) -> list[Path]:
    return [each for each in (path, path.with_name(f"{path.name}.gz")) if each.exists()]
