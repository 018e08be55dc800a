"""The watcher, which keeps the registry in step with the bundle files, off the request path.

It polls, since inotify often misses the symlink swap by which Kubernetes updates a mounted volume.
"""

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

from triad_server.bundle import file as bundle_file
from triad_server.errors import BundleError, TriadError
from triad_server.service.logs import log
from triad_server.service.pacing import at_half_speed
from triad_server.service.registry import Registry
from triad_server.service.served import ServedModel

# A smaller bundle is loaded before calls can pile up.
_LARGE_BYTES = 4 * 2**20


class Watcher:
    """The loader of the bundles at `paths`, each of which is a file or a folder of them."""

    def __init__(
        self,
        paths: Sequence[Path],
        registry: Registry,
        unload_after: float,
        require_approved: bool = False,
    ) -> None:
        self._files = [path for path in paths if not path.is_dir()]
        self._folders = [path for path in paths if path.is_dir()]
        self._registry = registry
        self._unload_after, self._require_approved = unload_after, require_approved
        self._sources: dict[str, Path] = {}
        self._stamps: dict[Path, tuple[int, ...]] = {}
        self._absent_since: dict[str, float] = {}
        self.reloads = Counter(loaded=0, failed=0, unloaded=0)
        self.rejected: frozenset[Path] = frozenset()

    def load_all(self) -> None:
        """Load every bundle at start. With no old model to fall back on, a bad one is an error."""
        if not (paths := self._bundle_paths()):
            folders = ", ".join(map(str, self._folders))
            raise BundleError(f"no {bundle_file.SUFFIX} file in {folders}")
        for path in paths:
            self._stamps[path] = _stamp(path)
            self._load(path)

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
        stamps = {path: stamp for path in self._bundle_paths() if (stamp := _stamp(path))}
        gone = {path.stem for path in self._stamps if path not in stamps}
        for name in gone:
            log("bundle is gone", logging.WARNING, model=name)
        # A file that was refused because another had the same model name is tried again once that
        # other file is gone.
        changed = [p for p in stamps if self._stamps.get(p) != stamps[p] or p.stem in gone]
        self._stamps = stamps
        self.rejected = self.rejected.intersection(stamps).difference(changed)
        for path in changed:
            self._reload(path)
        self._unload_absent()

    def _bundle_paths(self) -> list[Path]:
        # glob finds nothing in a folder that has vanished, and does not raise, so the other folders
        # are still watched.
        pattern = f"[!.]*{bundle_file.SUFFIX}"
        found = [path for folder in self._folders for path in sorted(folder.glob(pattern))]
        return list(dict.fromkeys([*self._files, *found]))

    def _load(self, path: Path) -> bool:
        """Serve the bundle at `path`. Return False if the same bundle is served already."""
        name, source = path.stem, self._sources.get(path.stem, path)
        if source != path and source in self._stamps:
            raise BundleError(f"{path} and {source} would both be the model '{name}'")
        old = self._registry.models.get(name)
        bundle = bundle_file.load(path, [served.bundle for served in old.kept] if old else ())
        if self._require_approved and bundle.model.catalog.placeholder:
            raise BundleError(
                f"{path} has placeholder wording, which --require-approved refuses; "
                "give it your approved catalog with triad reword"
            )
        self._sources[name] = path
        if old and old.current.ref.digest == bundle.digest:
            return False
        kept = old.select(None, bundle.digest, own_cutoff=False) if old else None
        evicted = self._registry.put(kept or ServedModel(name, bundle))
        digests = {"digest": bundle.digest, "model_digest": bundle.model_digest}
        log("model loaded", logging.INFO, model=name, **digests, mode=bundle.model.attribution.mode)
        if bundle.model.catalog.placeholder:
            log("the wording is a placeholder, not fit to mail", logging.WARNING, model=name)
        for served in evicted:
            log("version evicted", model=name, digest=served.ref.digest)
        held = self._registry.models[name].held[bundle.model_digest].ref.digest
        if held != bundle.digest:
            message = "calls pinned only by expected_model_digest keep the old cutoff"
            log(message, logging.WARNING, model=name, digest=held)
        return True

    def _reload(self, path: Path) -> None:
        try:
            is_large = path.stat().st_size >= _LARGE_BYTES
            with at_half_speed() if is_large else nullcontext():
                self.reloads["loaded"] += self._load(path)
        except Exception as error:  # Whatever is wrong with the file, the old model keeps serving.
            self.reloads["failed"] += 1
            self.rejected |= {path}
            problem = str(error) if isinstance(error, TriadError) else type(error).__name__
            log("reload failed", logging.ERROR, model=path.stem, error=problem)

    def _unload_absent(self) -> None:
        """Unload the models whose files have been gone for `unload_after` seconds.

        The wait is because a deployment may delete a file and then copy in the new one. If every
        file is gone, all the models stay.
        """
        now = time.monotonic()
        absent = [name for name, path in self._sources.items() if path not in self._stamps]
        self._absent_since = {name: self._absent_since.get(name, now) for name in absent}
        for name, since in self._absent_since.items():
            if now - since >= self._unload_after and len(absent) < len(self._sources):
                self._registry.remove(name)
                self.reloads["unloaded"] += 1
                log("model unloaded", model=name)
        self._sources = {n: path for n, path in self._sources.items() if n in self._registry.models}


def _stamp(path: Path) -> tuple[int, ...]:
    """Return values that change when a file is rewritten or replaced, or () if it is absent."""
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
