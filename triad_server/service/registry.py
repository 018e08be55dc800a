"""The models being served, by name, and which version of one a request gets."""

import time
from dataclasses import dataclass

from triad_server.errors import Reason, TriadError, name_some
from triad_server.service.served import ServedModel
from triad_server.service.settings import MAX_VERSIONS

# A version counts as in use for this long after a request selected it by a digest.
_IN_USE_SECONDS = 3600
# An older version's drift is reported for this long after its last use, so that its alerts end.
_WATCHED_SECONDS = 600


@dataclass(frozen=True)
class Versions:
    """One model's versions, newest first.

    `held` maps a model_digest to the version that answers requests pinned by only that digest:
    the newest version that declines the same applicants as the one that answered them before.
    """

    kept: tuple[ServedModel, ...]
    held: dict[str, ServedModel]

    @property
    def current(self) -> ServedModel:
        return self.kept[0]

    @property
    def watched(self) -> list[ServedModel]:
        """List the versions whose drift is reported: for each drift window, the newest in use."""
        since = time.monotonic() - _WATCHED_SECONDS
        serving = [each for each in self.kept if each is self.current or each.pinned_at > since]
        return list({each.window: each for each in reversed(serving)}.values())

    def select(
        self, model_digest: str | None, digest: str | None, own_cutoff: bool
    ) -> ServedModel | None:
        if digest is not None:
            served = next((each for each in self.kept if each.ref.digest == digest), None)
            return served if served and model_digest in (None, served.ref.model_digest) else None
        if model_digest is None:
            return self.current
        if (held := self.held.get(model_digest)) and own_cutoff:
            return next(each for each in self.kept if _scale(each) == _scale(held))
        return held

    def is_held_back(self, served: ServedModel) -> bool:
        """Return whether a newer version of the same scoring model is loaded."""
        model_digest = served.ref.model_digest
        return served is not next(v for v in self.kept if v.ref.model_digest == model_digest)


class Registry:
    """The loaded models. The watcher's thread replaces `models` whole, so readers need no lock."""

    def __init__(self, max_versions: int = MAX_VERSIONS) -> None:
        self.models: dict[str, Versions] = {}
        self._max_versions = max_versions

    def put(self, served: ServedModel) -> list[ServedModel]:
        """Make this the current version of its model. Return the versions that were evicted."""
        old = self.models.get(served.ref.name, Versions((), {}))
        # A version with only new wording or a new cutoff inherits the drift window.
        window = next((v for v in old.watched if _same_drift(v, served)), served).window
        # A version that comes back, as in a rollback, keeps its counts.
        served = old.select(None, served.ref.digest, False) or served
        served.window = window
        others = [each for each in old.kept if each is not served]
        # The sort is stable, so among versions that nobody uses the newest stay.
        evicted = sorted(others, key=_last_use, reverse=True)[self._max_versions - 1 :]
        kept = (served, *(each for each in others if each not in evicted))
        held = {each.ref.model_digest: each for each in reversed(kept)}
        for model_digest, before in old.held.items():
            if alike := [each for each in kept if _decline_rule(each) == _decline_rule(before)]:
                held[model_digest] = alike[0]
        self.models = self.models | {served.ref.name: Versions(kept, held)}
        return evicted

    def remove(self, name: str) -> None:
        self.models = {key: versions for key, versions in self.models.items() if key != name}

    def find(
        self,
        name: str,
        model_digest: str | None,
        digest: str | None = None,
        own_cutoff: bool = False,
    ) -> ServedModel:
        """Choose a request's version. With `own_cutoff`, the bundle's cutoff does not matter."""
        models = self.models
        if name and name not in models:
            message = f"no model is named {name_some([name])}; loaded: {name_some(sorted(models))}"
            raise TriadError(message, Reason.MODEL_NOT_FOUND)
        candidates = [models[name]] if name else list(models.values())
        if model_digest is None and digest is None:
            if len(candidates) != 1:
                raise _model_required(list(models))
            return candidates[0].current
        found = [(v, s) for v in candidates if (s := v.select(model_digest, digest, own_cutoff))]
        if not found:
            raise _mismatch(candidates, model_digest, digest)
        versions, served = found[0]
        if any(other.ref.digest != served.ref.digest for _, other in found[1:]):
            raise _model_required([other.ref.name for _, other in found])
        served.pinned_at = time.monotonic()
        if digest is None and served is not versions.current:
            served.held_calls += versions.is_held_back(served)
        return served


def _scale(served: ServedModel) -> tuple[str, object]:
    """Return what two versions must share for a cutoff to mean the same in both."""
    return served.ref.model_digest, served.model.reason_policy.adverse


def _decline_rule(served: ServedModel) -> tuple[object, float | None]:
    return _scale(served), served.model.reason_policy.cutoff


def _same_drift(one: ServedModel, other: ServedModel) -> bool:
    if not (one.window and other.window):
        return False
    return one.ref.model_digest == other.ref.model_digest and one.window.measures_like(other.window)


def _last_use(served: ServedModel) -> float:
    return served.pinned_at if served.pinned_at > time.monotonic() - _IN_USE_SECONDS else -1.0


def _model_required(names: list[str]) -> TriadError:
    return TriadError(f"set `model` to one of {name_some(sorted(names))}", Reason.MODEL_REQUIRED)


def _mismatch(searched: list[Versions], model_digest: str | None, digest: str | None) -> TriadError:
    pins = {"expected_digest": digest, "expected_model_digest": model_digest}
    wanted = " and ".join(name for name, pin in pins.items() if pin is not None)
    if len(searched) != 1:
        return TriadError(f"no loaded model has the {wanted}", Reason.DIGEST_MISMATCH)
    ref = searched[0].current.ref
    return TriadError(
        f"no loaded version of '{ref.name}' has the {wanted}; the current one has the digest "
        f"{ref.digest} and the model_digest {ref.model_digest}",
        Reason.DIGEST_MISMATCH,
        model=ref.name,
        digest=ref.digest,
        model_digest=ref.model_digest,
    )
