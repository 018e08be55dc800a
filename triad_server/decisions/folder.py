"""One server's writing to the record's folder: its files, and the bundles that answered."""

import fcntl
import os
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from datetime import UTC, datetime
from pathlib import Path

from triad_server.atomic import replacing
from triad_server.bundle.file import Bundle
from triad_server.decisions import chain
from triad_server.decisions.files import BUNDLES, Segment, kept_bundle, locked, sync_folder
from triad_server.decisions.files import bundle_path as bundle_path
from triad_server.decisions.seals import write_seal
from triad_server.errors import BundleError, InputError

_OWNER, _GROUP_READS = 0o700, 0o050
_NOT_EXECUTABLE = 0o666
_NEW_FILE = os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_EXCL


class _FileTakenError(OSError):
    """The failure of a write whose file was moved, replaced or cut meanwhile."""


class RecordFolder:
    """A writer of files that no other server touches. Only one thread may use it.

    Files and folders are created with their mode, because some volumes refuse chmod.
    """

    def __init__(
        self,
        path: Path,
        file_bytes: int,
        now: Callable[[], datetime] = lambda: datetime.now(UTC),
        group_read: bool = False,
    ) -> None:
        self._path, self._file_bytes, self._now = path, file_bytes, now
        self._folder_mode = _OWNER | _GROUP_READS * group_read
        self._file_mode = self._folder_mode & _NOT_EXECUTABLE
        self._file: _OpenFile | None = None
        # The stamp that each kept bundle's file had when it was last found to be sound.
        self._stamps: dict[str, tuple[int, ...] | None] = {}
        if group_read:
            os.umask(os.umask(0o077) & ~_GROUP_READS)
        try:
            self._make_folder(path / BUNDLES)
            for folder in (path, path / BUNDLES):
                self._try_writing(folder)
        except (OSError, InputError) as error:
            problem = error.strerror if isinstance(error, OSError) else error
            raise InputError(f"cannot keep the record in {path}: {problem}") from None

    def append(self, entries: list[bytes], bundles: Collection[Bundle], sync: bool) -> None:
        """Write all of the entries, and the bundles that they name, or raise and write none."""
        try:
            self._append(entries, bundles, sync)
        except _FileTakenError:
            self._append(entries, bundles, sync)

    def close(self) -> None:
        file, self._file = self._file, None
        if file:
            file.close()

    def _append(self, entries: list[bytes], bundles: Collection[Bundle], sync: bool) -> None:
        file = self._current_file()
        self._keep(bundle for bundle in bundles if bundle.digest not in self._stamps)
        file.list_bundles(self._stamps)
        # The bundles are checked once the lines are written. So a prune that has not seen the lines
        # either removed a bundle before this check, or sees the lines when it looks again.
        file.append(entries, sync, lambda: self._keep(bundles))

    def _current_file(self) -> "_OpenFile":
        now, file = self._now(), self._file
        if file and file.day == now.date() and file.size < self._file_bytes and file.is_usable():
            return file
        self.close()
        self._make_folder(self._path)
        segment = Segment(self._path, f"{now:%Y-%m-%dT%H%M%S.%fZ}-{os.urandom(6).hex()}")
        self._file = _OpenFile(segment, now, self._file_mode)
        return self._file

    def _keep(self, bundles: Iterable[Bundle]) -> None:
        """Write each bundle whose file is absent or damaged."""
        for bundle in bundles:
            stamp = _stamp_of(path := bundle_path(self._path, bundle.digest))
            if stamp and stamp == self._stamps.get(bundle.digest):
                continue
            if not (stamp and self._is_sound(bundle, path)):
                self._make_folder(path.parent)
                with replacing(path, self._file_mode) as scratch:
                    scratch.write_bytes(bundle.data)
                stamp = _stamp_of(path)
            # Flush even if the bundle existed: the replica that wrote it may not have flushed yet.
            sync_folder(path.parent)
            self._stamps[bundle.digest] = stamp

    def _is_sound(self, bundle: Bundle, path: Path) -> bool:
        # A digest does not cover all of a file, so another replica's copy may have other bytes.
        try:
            return path.read_bytes() == bundle.data or bool(kept_bundle(self._path, bundle.digest))
        except (OSError, BundleError):
            return False

    def _make_folder(self, path: Path) -> None:
        """Make a folder and its parents. An existing folder, such as a volume, keeps its mode."""
        if not path.is_dir():
            self._make_folder(path.parent)
            path.mkdir(self._folder_mode, exist_ok=True)
            sync_folder(path.parent)

    def _try_writing(self, folder: Path) -> None:
        """Create, write, flush, rename and remove a file, as keeping the record will."""
        trial = folder / f".{os.urandom(8).hex()}.trial"
        with replacing(trial, self._file_mode) as scratch:
            scratch.write_bytes(bytes(4096))
        trial.unlink()
        sync_folder(folder)


class _OpenFile:
    """The file being appended to, and the lock by which others know that its server lives."""

    def __init__(self, segment: Segment, now: datetime, mode: int) -> None:
        self.day, self.size = now.date(), 0
        self._segment, self._path, self._lock_path = segment, segment.path, segment.lock
        self._last_hash, self._lines, self._trusted = chain.START, 0, True
        self._listed: set[str] = set()
        with ExitStack() as cleanup:
            self._lock = os.open(self._lock_path, _NEW_FILE, mode)
            cleanup.callback(os.close, self._lock)
            cleanup.callback(self._lock_path.unlink, missing_ok=True)
            with suppress(OSError):  # Without locks, others go by the file's day.
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            self._descriptor = os.open(self._path, _NEW_FILE, mode)
            cleanup.callback(os.close, self._descriptor)
            self._identity = os.fstat(self._descriptor)
            self._cleanup = cleanup.pop_all()

    def is_usable(self) -> bool:
        """Tell whether no write failed, and nobody has taken the file away or sealed it."""
        return self._trusted and self._is_in_place(self.size) and self._lock_path.exists()

    def list_bundles(self, digests: Collection[str]) -> None:
        """Add to the lock file the bundles that the server has used, so that a prune keeps them."""
        if len(digests) > len(self._listed):
            os.write(self._lock, "".join(f"{d}\n" for d in {*digests} - self._listed).encode())
            self._listed.update(digests)

    def append(self, entries: list[bytes], sync: bool, confirm: Callable[[], None]) -> None:
        """Write the entries and call `confirm`. If anything raises, take the lines back."""
        data, last_hash = chain.lines(self._last_hash, entries)
        try:
            if not self.size:
                sync_folder(self._path.parent)  # A power cut could lose the file's name.
            unwritten = memoryview(data)
            while unwritten:
                unwritten = unwritten[os.write(self._descriptor, unwritten) :]
            if sync:
                self._sync()
            confirm()
            if not self._is_in_place(self.size + len(data)):
                self._trusted = False
                raise _FileTakenError(0, "its file was moved, replaced or cut during a write")
        except Exception:
            self._take_back()
            raise
        self.size += len(data)
        self._lines += len(entries)
        self._last_hash = last_hash

    def close(self) -> None:
        """Seal the file. Every answer is on disk already, so a failure loses only the seal."""
        with suppress(OSError, InputError), self._cleanup:
            os.fsync(self._descriptor)
            if self._lines:
                write_seal(self._segment, self._lines, self._last_hash)

    def _is_in_place(self, size: int) -> bool:
        try:
            found = self._path.stat()
        except OSError:
            return False
        return found.st_size == size and os.path.samestat(found, self._identity)

    def _sync(self) -> None:
        # After a failed fsync the kernel may drop the unwritten pages, and report success next
        # time. So no more lines may go into this file.
        self._trusted = False
        os.fsync(self._descriptor)
        self._trusted = True

    def _take_back(self) -> None:
        """Cut off a failed write. If that fails too, its torn line stays the file's last."""
        try:
            # An erasure that has read one of these lines would overwrite the next line put there.
            with locked(self._descriptor):
                os.ftruncate(self._descriptor, min(self.size, os.fstat(self._descriptor).st_size))
        except OSError:
            self._trusted = False


def _stamp_of(path: Path) -> tuple[int, ...] | None:
    """Return numbers that change whenever the file does, or None if there is no file."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
