"""The versions that are loaded, and which of them a request gets.

The choice depends only on the request and on `Files`, so servers that see the same files agree. A
version that stays in memory answers only to its own digest, which fixes the answer everywhere.
"""

import threading
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from triad_server.errors import Reason, TriadError, name_some
from triad_server.service.logs import log
from triad_server.service.served import ServedModel
from triad_server.service.settings import MAX_VERSIONS

# A version counts as in use for this long after a request selected it by a digest.
_IN_USE_SECONDS = 3600
# An older version's drift is reported for this long after its last use, so that its alerts end.
_WATCHED_SECONDS = 600


@dataclass(frozen=True)
class Files:
    """What the bundles' folders and the decision record held at one moment.

    `names` has the stem of every bundle file, usable or not. `current` has each model's version.
    `recorded` maps the digest of each of the record's bundles to its model_digest. `withdrawn` has
    the digests, or their first characters, of the versions that must answer nobody.
    """

    names: frozenset[str] = frozenset()
    current: Mapping[str, ServedModel] = field(default_factory=dict)
    recorded: Mapping[str, str] = field(default_factory=dict)
    withdrawn: tuple[str, ...] = ()

    def has_model(self, name: str) -> bool:
        return name in self.names or name in self.current


class NotLoadedError(TriadError):
    """A request's version exists, but has yet to be loaded as a version of the model `name`."""

    def __init__(self, name: str, digest: str) -> None:
        super().__init__(f"the version {digest} is not loaded", Reason.DIGEST_MISMATCH)
        self.name, self.digest = name, digest


class Registry:
    """The loaded versions. Writers replace the state whole, so readers need no lock."""

    def __init__(self, max_versions: int = MAX_VERSIONS, default_model: str | None = None) -> None:
        self.default_model, self._max_versions = default_model, max_versions
        # The files, and the versions that are not current, with the latest to be added first.
        self._state: tuple[Files, tuple[ServedModel, ...]] = Files(), ()
        self._writing = threading.Lock()

    @property
    def files(self) -> Files:
        return self._state[0]

    def versions(self) -> tuple[list[ServedModel], list[ServedModel]]:
        """List the current versions and the previous ones, each in order of name."""
        files, previous = self._state
        current = [served for _, served in sorted(files.current.items())]
        return current, sorted(previous, key=lambda served: served.ref.name)

    def loaded(self) -> list[ServedModel]:
        """List every version in memory, the current ones first."""
        files, previous = self._state
        return [*files.current.values(), *previous]

    def watched(self) -> list[ServedModel]:
        """List the versions whose drift is reported: for each drift window, the newest in use."""
        (current, previous), since = self.versions(), time.monotonic() - _WATCHED_SECONDS
        serving = current + [each for each in previous if each.pinned_at > since]
        return list({each.window: each for each in reversed(serving)}.values())

    def put(self, served: ServedModel) -> None:
        """Make this the current version of its model."""
        files, name = self.files, served.ref.name
        self.update(
            replace(files, names=files.names | {name}, current={**files.current, name: served})
        )

    def update(self, files: Files) -> None:
        """Answer by these files from now on. The versions that they replace become previous."""
        with self._writing:
            current = {(name, served.ref.digest) for name, served in files.current.items()}
            for served in set(files.current.values()) - set(self.files.current.values()):
                self._share_window(served)
            previous = [
                served
                for served in self.loaded()
                if (served.ref.name, served.ref.digest) not in current
                and (files.has_model(served.ref.name) or not served.ref.name)
                and not served.ref.digest.startswith(files.withdrawn)
            ]
            self._state = files, self._within_limit(previous, self._max_versions - 1)

    def add_previous(self, served: ServedModel) -> ServedModel:
        """Keep a version that a request pinned. Return it, or the copy that was loaded first."""
        with self._writing:
            files, previous = self._state
            if first := _among(self.loaded(), served.ref.name, served.ref.digest):
                return first
            self._share_window(served)
            served.pinned_at = time.monotonic()
            # One version always fits, or else every call that pins it would load it again.
            room = max(1, self._max_versions - 1)
            self._state = files, self._within_limit([served, *previous], room)
            return served

    def find(self, name: str, model_digest: str | None, digest: str | None = None) -> ServedModel:
        """Choose a request's version. Raise NotLoadedError if it must be loaded first."""
        files, previous = self._state
        if name and not files.has_model(name):
            raise _not_found(files, name)
        model = name or self.default_model or _only_model(files)
        current = files.current.get(model)
        if model_digest is None and digest is None:
            if current:
                return current
            raise _not_found(files, model) if model else _model_required(files, files.names)
        wanted = {"expected_digest": digest, "expected_model_digest": model_digest}
        if digest is None:
            # The unusable file may be of this very scoring model, so no other may stand in for it.
            if model and not current:
                raise _not_found(files, model)
            digest = _only_digest(files, current, model_digest, wanted)
        if digest.startswith(files.withdrawn):
            raise _mismatch(f"the version {digest[:64]} is withdrawn", current)
        loaded = (*files.current.values(), *previous)
        copies = [each for each in loaded if each.ref.digest == digest]
        found = copies[0].ref.model_digest if copies else files.recorded.get(digest)
        if found is None or model_digest not in (None, found):
            raise _no_version(wanted, current)
        if not name and current not in copies:
            holders = [key for key, served in files.current.items() if served in copies]
            model = min(holders, default=model)
        if not (served := _among(copies, model, digest)):
            raise NotLoadedError(model, digest)
        served.pinned_at = time.monotonic()
        return served

    def _share_window(self, served: ServedModel) -> None:
        """Give a version the drift window of one that differs only in its wording or policy."""
        if alike := next((each for each in self.watched() if _same_drift(each, served)), None):
            served.window = alike.window
        elif served.window:
            served.window.clear()  # After a rollback, its old applicants are not the latest.

    def _within_limit(self, previous: list[ServedModel], room: int) -> tuple[ServedModel, ...]:
        evicted = []
        for name in {served.ref.name for served in previous}:
            versions = [served for served in previous if served.ref.name == name]
            # The sort is stable, so among versions that nobody uses the newest stay.
            evicted += sorted(versions, key=_last_use, reverse=True)[room:]
        for served in evicted:
            log("version evicted", model=served.ref.name, digest=served.ref.digest)
        return tuple(served for served in previous if served not in evicted)


def _only_model(files: Files) -> str:
    """Return the name of the only model, or "". A damaged file counts as a model too."""
    names = files.names or files.current
    return next(iter(names)) if len(names) == 1 else ""


def _only_digest(
    files: Files,
    current: ServedModel | None,
    model_digest: str | None,
    wanted: dict[str, str | None],
) -> str:
    """Find the version of a scoring model: the current one, or else the only one in the files."""
    if current and current.ref.model_digest == model_digest:
        return current.ref.digest
    served = [each.ref for each in files.current.values() if each.ref.model_digest == model_digest]
    digests = {ref.digest for ref in served} or {
        digest
        for digest, of_model in files.recorded.items()
        if of_model == model_digest and not digest.startswith(files.withdrawn)
    }
    if len(digests) == 1:
        return digests.pop()
    if not digests:
        raise _no_version(wanted, current)
    if served and not current:
        raise _model_required(files, [ref.name for ref in served])
    choices = name_some(sorted(digests), most=4)
    message = "several versions have the expected_model_digest, and their wording or cutoff differ"
    raise _mismatch(f"{message}: send one of {choices} as expected_digest", current)


def _among(versions: list[ServedModel], name: str, digest: str) -> ServedModel | None:
    return next((v for v in versions if v.ref.name == name and v.ref.digest == digest), None)


def _same_drift(one: ServedModel, other: ServedModel) -> bool:
    if not (one.window and other.window and one.ref.name == other.ref.name):
        return False
    return one.ref.model_digest == other.ref.model_digest and one.window.measures_like(other.window)


def _last_use(served: ServedModel) -> float:
    return served.pinned_at if served.pinned_at > time.monotonic() - _IN_USE_SECONDS else -1.0


def _not_found(files: Files, name: str) -> TriadError:
    message = f"no model is named {name_some([name])}; loaded: {name_some(sorted(files.current))}"
    if name in files.names:
        message = f"the bundle of '{name}' is withdrawn or unusable; the server's log says why"
    return TriadError(message, Reason.MODEL_NOT_FOUND)


def _model_required(files: Files, names: Collection[str]) -> TriadError:
    if not files.current:
        return TriadError("no model is loaded; the server's log says why", Reason.MODEL_NOT_FOUND)
    choices = name_some(sorted(names or files.current))
    return TriadError(f"set `model` to one of {choices}", Reason.MODEL_REQUIRED)


def _no_version(wanted: dict[str, str | None], current: ServedModel | None) -> TriadError:
    pins = " and ".join(name for name, pin in wanted.items() if pin is not None)
    return _mismatch(f"no version has the {pins}", current)


def _mismatch(problem: str, current: ServedModel | None) -> TriadError:
    if not current:
        return TriadError(problem, Reason.DIGEST_MISMATCH)
    ref = current.ref
    return TriadError(
        f"{problem}; the current version of '{ref.name}' has the digest {ref.digest} and the "
        f"model_digest {ref.model_digest}",
        Reason.DIGEST_MISMATCH,
        model=ref.name,
        digest=ref.digest,
        model_digest=ref.model_digest,
    )
