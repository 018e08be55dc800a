"""The record's folder: one server's files in it, their seals, and the bundles that answered."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import orjson

from triad_server.atomic import replacing
from triad_server.bundle import file as bundle_file
from triad_server.decisions import chain
from triad_server.errors import InputError

SUFFIX, SEAL_SUFFIX = ".jsonl", ".seal"
_BUNDLES = "bundles"
_PRIVATE_FILE, _PRIVATE_FOLDER = 0o600, 0o700


def bundle_path(folder: Path, digest: str) -> Path:
    return folder / _BUNDLES / f"{digest}{bundle_file.SUFFIX}"


class RecordFolder:
    """A writer of files that no other server touches. Only one thread may use it."""

    def __init__(
        self,
        path: Path,
        file_bytes: int,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._path, self._file_bytes, self._now = path, file_bytes, now
        self._file: _OpenFile | None = None
        try:
            _make_private_folder(path / _BUNDLES)
        except OSError as error:
            raise InputError(f"cannot keep the record in {path}: {error.strerror}") from None
        if not all(os.access(folder, os.W_OK | os.X_OK) for folder in (path, path / _BUNDLES)):
            raise InputError(f"cannot keep the record in {path}: it is not writable")

    def append(
        self, entries: list[bytes], bundles: Iterable[bundle_file.Bundle], sync: bool
    ) -> None:
        """Write all of the entries, after the bundles that they name, or raise and write none."""
        file = self._current_file()
        for bundle in bundles:
            self._keep(bundle)
        file.append(entries, sync)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _current_file(self) -> "_OpenFile":
        now, file = self._now(), self._file
        if file and file.day == now.date() and file.size < self._file_bytes and file.is_intact():
            return file
        self.close()
        _make_private_folder(self._path / _BUNDLES)
        name = f"{now:%Y-%m-%dT%H%M%S.%fZ}-{os.urandom(6).hex()}{SUFFIX}"
        self._file = _OpenFile(self._path / name, now)
        return self._file

    def _keep(self, bundle: bundle_file.Bundle) -> None:
        assert self._file
        if bundle.digest not in self._file.digests:
            if not (path := bundle_path(self._path, bundle.digest)).exists():
                _write_private(path, bundle.data)
            # Flush even if the bundle exists: the replica that wrote it may not have flushed yet.
            _sync_folder(path.parent)
            self._file.digests.add(bundle.digest)


class _OpenFile:
    """The file being appended to. `digests` lists the bundles that are known to be on disk."""

    def __init__(self, path: Path, now: datetime) -> None:
        self.day, self.size = now.date(), 0
        self.digests: set[str] = set()
        self._path, self._last_hash, self._lines, self._trusted = path, chain.START, 0, True
        flags = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL
        self._descriptor = os.open(path, flags, _PRIVATE_FILE)

    def is_intact(self) -> bool:
        """Tell whether the file is usable: no write failed, and nobody moved or emptied it."""
        try:
            return self._trusted and self._path.stat().st_size == self.size
        except OSError:
            return False

    def append(self, entries: list[bytes], sync: bool) -> None:
        data, last_hash = chain.lines(self._last_hash, entries)
        try:
            if not self.size:
                _sync_folder(self._path.parent)  # A power cut could lose the file's name.
            unwritten = memoryview(data)
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            if sync:
                self._sync()
        except OSError:
            self._take_back()
            raise
        self.size += len(data)
        self._lines += len(entries)
        self._last_hash = last_hash

    def close(self) -> None:
        """Leave a seal beside the file, by which lines cut from its end are noticed.

        Every answer is on disk already, so a failure here loses only the seal.
        """
        with suppress(OSError, InputError):
            try:
                os.fsync(self._descriptor)
            finally:
                os.close(self._descriptor)
            if self._lines and self._path.exists():
                seal = {"lines": self._lines, "hash": self._last_hash.decode()}
                _write_private(self._path.with_suffix(SEAL_SUFFIX), orjson.dumps(seal) + b"\n")

    def _sync(self) -> None:
        # After a failed fsync the kernel may drop the unwritten pages, and report success next
        # time. So no more lines may go into this file.
        self._trusted = False
        os.fsync(self._descriptor)
        self._trusted = True

    def _take_back(self) -> None:
        """Cut off a failed write. If that fails too, its torn line stays the file's last."""
        try:
            os.ftruncate(self._descriptor, self.size)
        except OSError:
            self._trusted = False


def _make_private_folder(path: Path) -> None:
    """Make a folder and its parents. An existing folder, such as a volume, keeps its mode."""
    if not path.is_dir():
        _make_private_folder(path.parent)
        path.mkdir(_PRIVATE_FOLDER, exist_ok=True)
        _sync_folder(path.parent)


def _write_private(path: Path, content: bytes) -> None:
    with replacing(path) as scratch:
        scratch.chmod(_PRIVATE_FILE)
        scratch.write_bytes(content)


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
