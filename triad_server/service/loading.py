"""Loading a version: from a file that the watcher found, or from the record when a call pins it."""

import asyncio
import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

from triad_server.bundle import file as bundle_file
from triad_server.bundle.file import Bundle
from triad_server.decisions.files import bundle_path
from triad_server.errors import BundleError, LimitError, Reason, TriadError
from triad_server.service.logs import log
from triad_server.service.pacing import at_half_speed
from triad_server.service.registry import NotLoadedError, Registry
from triad_server.service.served import ServedModel
from triad_server.service.settings import Settings

# Values that change when a file is rewritten or replaced. An absent file has none.
Stamp = tuple[int, ...]

# A smaller bundle is loaded before calls can pile up.
_LARGE_BYTES = 4 * 2**20


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return ()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def load_version(name: str, path: Path, registry: Registry, require_approved: bool) -> ServedModel:
    """Load a file as a version of the model `name`, reusing whatever is in memory already."""
    loaded = registry.loaded()
    # With nothing loaded, the server is starting, and there are no calls to leave time for.
    is_paced = loaded and path.is_file() and path.stat().st_size >= _LARGE_BYTES
    with at_half_speed() if is_paced else nullcontext():
        bundle = bundle_file.load(path, [served.bundle for served in loaded])
        if require_approved and bundle.model.catalog.placeholder:
            raise BundleError(
                f"{path} has placeholder wording, which --require-approved refuses; "
                "give it your approved catalog with triad reword"
            )
        return _as_version(name, bundle, loaded)


def problem_in(error: Exception) -> str:
    """Describe a failed load. Only TRIAD's own messages are known to be fit for a log."""
    return str(error) if isinstance(error, TriadError) else type(error).__name__


def is_transient(error: Exception) -> bool:
    """Say whether a load failed through the disk or the memory, and so may succeed next time."""
    return any(isinstance(each, OSError | MemoryError) for each in (error, error.__context__))


class PinnedLoader:
    """The loader of the versions that calls pin. Only the event loop may call it.

    The registry asks only for digests that the watcher has listed, so an unknown digest costs no
    work here, and no path is made from a request's text.
    """

    def __init__(self, settings: Settings, registry: Registry) -> None:
        self._settings, self._registry = settings, registry
        self._thread = ThreadPoolExecutor(1, "pinned")
        self._loading: dict[tuple[str, str], asyncio.Future[ServedModel | None]] = {}
        self._failed: dict[Path, Stamp] = {}
        # Calls that wait for a load leave at least half of --max-in-flight to the other calls.
        self._waiting, self._most_waiting = 0, max(1, settings.limits.max_in_flight // 2)

    async def load(self, wanted: NotLoadedError) -> ServedModel:
        """Wait for a version. All the calls that want it share one load."""
        if self._waiting >= self._most_waiting:
            raise LimitError(
                "max_in_flight", self._waiting + 1, self._most_waiting, Reason.OVERLOADED
            )
        if (key := (wanted.name, wanted.digest)) not in self._loading:
            loop = asyncio.get_running_loop()
            self._loading[key] = loop.run_in_executor(self._thread, self._load, *key)
            self._loading[key].add_done_callback(lambda _: self._loading.pop(key))
        self._waiting += 1
        try:
            served = await asyncio.shield(self._loading[key])
        finally:
            self._waiting -= 1
        if not served or wanted.digest.startswith(self._registry.files.withdrawn):
            message = f"the version {wanted.digest} cannot be served; the server's log says why"
            raise TriadError(message, Reason.DIGEST_MISMATCH)
        return served

    def _load(self, name: str, digest: str) -> ServedModel | None:
        loaded = self._registry.loaded()
        bundle = next((each.bundle for each in loaded if each.ref.digest == digest), None)
        served = _as_version(name, bundle, loaded) if bundle else self._from_record(name, digest)
        if not served:
            return None
        log("pinned version loaded", model=name, digest=digest)
        return self._registry.add_previous(served)

    def _from_record(self, name: str, digest: str) -> ServedModel | None:
        if not self._settings.record:
            return None
        path = bundle_path(self._settings.record, digest)
        if self._failed.get(path) == (stamp := stamp_of(path)):
            return None
        try:
            served = load_version(name, path, self._registry, self._settings.require_approved)
            if served.ref.digest != digest:
                raise BundleError(f"{path} holds another version, {served.ref.digest}")
        except Exception as error:
            if not is_transient(error):  # A bad file is tried again only if it changes.
                self._failed[path] = stamp
            log("pinned version refused", logging.ERROR, digest=digest, error=problem_in(error))
            return None
        return served


def _as_version(name: str, bundle: Bundle, loaded: list[ServedModel]) -> ServedModel:
    """Prepare a bundle to answer. A version that comes back, as in a rollback, keeps its counts."""
    same = (each for each in loaded if (each.ref.name, each.ref.digest) == (name, bundle.digest))
    return next(same, None) or ServedModel(name, bundle)
