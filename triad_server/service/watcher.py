"""The watcher, which keeps the registry in step with the files, off the request path.

It polls, since inotify often misses the symlink swap by which Kubernetes updates a mounted volume.
"""

import logging
import re
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from triad_server.bundle.file import SUFFIX
from triad_server.bundle.label import stated_model_digest
from triad_server.decisions.files import bundle_path
from triad_server.errors import BundleError, name_some
from triad_server.service.loading import Stamp, is_transient, load_version, problem_in, stamp_of
from triad_server.service.logs import log
from triad_server.service.registry import Files, Registry
from triad_server.service.served import ServedModel

_WITHDRAWN = ".withdrawn"
# Metrics show 12 characters of a digest, so that many are enough to withdraw a version.
_DIGEST_START = re.compile("[0-9a-f]{12,64}")


class Watcher:
    """The reader of the bundles at `paths`, each of which is a file or a folder of them.

    `rejected` says what is wrong with each file that is present and cannot be used.
    """

    def __init__(
        self,
        paths: Sequence[Path],
        registry: Registry,
        unload_after: float,
        require_approved: bool = False,
        record: Path | None = None,
    ) -> None:
        self._files = [path for path in paths if not path.is_dir()]
        self._folders = [path for path in paths if path.is_dir()]
        self._registry, self._record = registry, record
        self._unload_after, self._require_approved = unload_after, require_approved
        # What each file held when it was last read, so that it is read again only if it changes.
        self._bundles: dict[Path, tuple[Stamp, ServedModel | str]] = {}
        self._recorded: dict[Path, tuple[Stamp, str | None]] = {}
        # The bundles that could not be read. Each is tried again at every poll.
        self._unread: set[Path] = set()
        self._lost_since: dict[str, float] = {}
        self.reloads = Counter(loaded=0, failed=0, unloaded=0)
        self.rejected: dict[Path, str] = {}

    def load_all(self) -> None:
        """Load the bundles at start. Raise if there is none to serve, or no default model."""
        for path in self._files:
            if not path.exists():
                raise BundleError(f"cannot load {path}: there is no such file")
        rejected = self._read_files()
        self.reloads["loaded"] = 0
        current, default = self._registry.files.current, self._registry.default_model
        if not current or (default and default not in current):
            for path, problem in rejected.items():
                if not current or path.stem == default:
                    raise BundleError(problem)
            if not current:
                raise BundleError(f"no {SUFFIX} file in {', '.join(map(str, self._folders))}")
            names = name_some(sorted(current))
            raise BundleError(f"--default-model is '{default}', but the models are {names}")
        self._report(rejected)

    @contextmanager
    def watching(self, interval: float) -> Iterator[None]:
        stop = threading.Event()

        def watch() -> None:
            while not stop.wait(interval):
                try:
                    self.poll()
                except OSError as error:
                    log("cannot list the bundles", logging.ERROR, error=str(error))

        thread = threading.Thread(target=watch, name="reload", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop.set()
            # Give a load that is under way time to leave native code, before the process exits.
            thread.join(timeout=2)

    def poll(self) -> None:
        self._report(self._read_files())

    def _read_files(self) -> dict[Path, str]:
        """Give the registry all that has changed, in one step. Return the files to reject."""
        listed, unlisted = _listings([*self._folders, *(path.parent for path in self._files)])
        in_folders = [path for folder in self._folders for path in listed.get(folder, ())]
        self._read_bundles([*self._files, *(path for path in in_folders if path.suffix == SUFFIX)])
        marks = [path for paths in listed.values() for path in paths if path.suffix == _WITHDRAWN]
        withdrawn, misnamed = _withdrawals(marks)
        if unlisted:  # A folder that cannot be read must not bring its withdrawn versions back.
            withdrawn = tuple(sorted({*withdrawn, *self._registry.files.withdrawn}))
        rejected = unlisted | misnamed
        usable = {}
        for path, (_, served) in self._bundles.items():
            if twins := [each for each in self._bundles if each.stem == path.stem and each != path]:
                rejected[path] = f"{path} and {twins[0]} would both be the model '{path.stem}'"
            elif isinstance(served, str):
                rejected[path] = served
            elif served.ref.digest.startswith(withdrawn):
                rejected[path] = f"{path} is the withdrawn version {served.ref.digest}"
            else:
                usable[path.stem] = served
        names = frozenset(path.stem for path in self._bundles)
        self._publish(Files(names, usable, self._read_record(), withdrawn))
        return rejected

    def _report(self, rejected: dict[Path, str]) -> None:
        for path, problem in rejected.items():
            if self.rejected.get(path) != problem:
                self.reloads["failed"] += 1
                log("reload failed", logging.ERROR, model=path.stem, error=problem)
        self.rejected = rejected

    def _read_bundles(self, paths: list[Path]) -> None:
        before, self._bundles = self._bundles, {}
        unread, self._unread = self._unread, set()
        for path in dict.fromkeys(paths):
            if not (stamp := stamp_of(path)):
                continue
            if path not in before or before[path][0] != stamp:
                self.rejected.pop(path, None)  # A new file that fails is logged and counted again.
            elif path not in unread:
                self._bundles[path] = before[path]
                continue
            try:
                served = load_version(path.stem, path, self._registry, self._require_approved)
                self._bundles[path] = stamp, served
            except Exception as error:  # Whatever is wrong with the file, the others are served.
                self._bundles[path] = stamp, problem_in(error)
                if is_transient(error):
                    self._unread.add(path)

    def _read_record(self) -> dict[str, str]:
        """Map the digest of each whole bundle in the record to its model_digest."""
        if not self._record:
            return {}
        before, self._recorded = self._recorded, {}
        pattern = bundle_path(self._record, "[0-9a-f]" * 64)
        # A fault of the record's disk must not hold up a withdrawal, and is not remembered.
        listed, _ = _listings([pattern.parent])
        for path in listed.get(pattern.parent, ()):
            if not path.match(pattern.name):
                continue
            stamp = stamp_of(path)
            if path in before and before[path][0] == stamp:
                self._recorded[path] = before[path]
                continue
            with suppress(OSError):
                self._recorded[path] = stamp, stated_model_digest(path)
        return {path.stem: stated for path, (_, stated) in self._recorded.items() if stated}

    def _publish(self, files: Files) -> None:
        before = self._registry.files
        current = {**files.current, **self._outliving(before, files)}
        files = Files(files.names, current, files.recorded, files.withdrawn)
        if files == before:
            return
        self._registry.update(files)
        for name in before.names - files.names:
            log("bundle is gone", logging.WARNING, model=name)
        for digest in set(files.withdrawn) - set(before.withdrawn):
            log("version withdrawn", logging.WARNING, digest=digest)
        for name in before.current.keys() - current.keys():
            self.reloads["unloaded"] += 1
            log("model unloaded", logging.WARNING, model=name)
        for name, served in current.items():
            if served is not before.current.get(name):
                self.reloads["loaded"] += 1
                _log_loaded(served)

    def _outliving(self, before: Files, files: Files) -> dict[str, ServedModel]:
        """Return the versions whose files went, or went bad, under `unload_after` seconds ago.

        The wait lets a copy finish, or an operator restore the file. It must end, because replicas
        may have seen different versions last. A withdrawal ends it at once.
        """
        now = time.monotonic()
        lost = before.current.keys() - files.current.keys()
        self._lost_since = {name: self._lost_since.get(name, now) for name in lost}
        return {
            name: before.current[name]
            for name, since in self._lost_since.items()
            if now - since < self._unload_after
            and not before.current[name].ref.digest.startswith(files.withdrawn)
        }


def _listings(folders: list[Path]) -> tuple[dict[Path, list[Path]], dict[Path, str]]:
    """Return each folder's files that are not hidden, and why the other folders cannot be read."""
    listed, unlisted = {}, {}
    for folder in dict.fromkeys(folders):
        try:
            listed[folder] = sorted(path for path in folder.iterdir() if path.name[0] != ".")
        except OSError as error:
            unlisted[folder] = f"cannot list {folder}: {error.strerror}"
    return listed, unlisted


def _withdrawals(marks: list[Path]) -> tuple[tuple[str, ...], dict[Path, str]]:
    """Return the digests that some files' names withdraw, and the files that name no digest."""
    withdrawn, misnamed = [], {}
    for path in marks:
        if _DIGEST_START.fullmatch(digest := path.stem.lower()):
            withdrawn.append(digest)
        else:
            misnamed[path] = f"{path} withdraws nothing: name it DIGEST{_WITHDRAWN}"
    return tuple(withdrawn), misnamed


def _log_loaded(served: ServedModel) -> None:
    ref, mode = served.ref, served.model.attribution.mode
    log("model loaded", model=ref.name, digest=ref.digest, model_digest=ref.model_digest, mode=mode)
    if ref.placeholder:
        log("the wording is a placeholder, not fit to mail", logging.WARNING, model=ref.name)
    if served.model.has_older_rules:
        message = "the bundle has older reason rules; triad upgrade gives it today's"
        log(message, logging.WARNING, model=ref.name)
