"""The models being served, by name."""

from dataclasses import dataclass

from triad_server.errors import Reason, TriadError, name_some
from triad_server.service.served import ServedModel


@dataclass(frozen=True)
class Versions:
    current: ServedModel
    previous: ServedModel | None = None


class Registry:
    """Only the watcher's thread writes. It replaces the whole mapping, so readers need no lock."""

    def __init__(self) -> None:
        self.models: dict[str, Versions] = {}

    def put(self, served: ServedModel) -> None:
        previous = None
        if old := self.models.get(served.ref.name):
            # A bundle that only rewords the current model leaves the previous version in place, as
            # some callers may still be scoring with it.
            reworded = old.current.ref.model_digest == served.ref.model_digest
            previous = old.previous if reworded else old.current
        self.models = self.models | {served.ref.name: Versions(served, previous)}

    def remove(self, name: str) -> None:
        self.models = {key: versions for key, versions in self.models.items() if key != name}

    def find(self, name: str, model_digest: str | None) -> ServedModel:
        models = self.models
        versions = (
            next(iter(models.values())) if not name and len(models) == 1 else models.get(name)
        )
        if versions is None:
            loaded = name_some(sorted(models))
            if name:
                message = f"no model is named {name_some([name])}; loaded: {loaded}"
                raise TriadError(message, Reason.MODEL_NOT_FOUND)
            raise TriadError(f"set `model` to one of {loaded}", Reason.MODEL_REQUIRED)
        for served in (versions.current, versions.previous):
            if served and model_digest in (None, served.ref.model_digest):
                return served
        ref = versions.current.ref
        raise versions.current.mismatch(
            f"no loaded version of '{ref.name}' has the expected_model_digest; "
            f"the current one has {ref.model_digest}",
            Reason.DIGEST_MISMATCH,
        )
