"""An ensemble whose members have been read, ready to be tied to its data."""

import copy
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager

import pandas as pd

from triad_server.data.names import is_unnamed, with_underscores
from triad_server.errors import ModelError
from triad_server.frameworks.ensembles.source import Addend, EnsembleSource
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.registry import read_model
from triad_server.model.derivation import Derive, cannot_derive
from triad_server.model.expression_text import names_in
from triad_server.model.link import Link, LinkKind


class TrainedEnsemble(Trained):
    """What all ensembles share. `members` are by the names that messages give them."""

    framework = EnsembleSource.framework

    def __init__(self, whole: object, members: Mapping[str, Trained]) -> None:
        self.whole, self.members = whole, members
        self.derive: Derive = {}
        named = [each for each in members.values() if not is_unnamed(each.feature_names)]
        # A library may have put underscores in a name, and the other spelling is then the user's.
        names: dict[str, str] = {}
        levelled = set()
        for member in named or members.values():
            for name, has_levels in zip(
                member.feature_names, member.known_categorical, strict=True
            ):
                if names.get(key := with_underscores(name), key) == key:
                    names[key] = name
                if has_levels:
                    levelled.add(key)
        self.feature_names = list(names.values())
        self.known_categorical = [key in levelled for key in names]

    def deriving(self, derive: Derive) -> Trained | None:
        if not any(member.deriving(derive) for member in self.members.values()):
            return None
        changed = copy.copy(self)
        changed.derive = derive
        return changed

    def tied_members(self, frame: pd.DataFrame, categorical: Collection[str]) -> dict[str, Source]:
        sources = {}
        for name, member in self.members.items():
            with blaming_member(self.whole, name):
                sources[name] = self._tied(member, frame, categorical)
        made = {name for source in sources.values() for name in source.model.schema.names}
        made.update(name for text in self.derive.values() for name in names_in(text))
        for name in self.derive.keys() - made:
            raise cannot_derive(name, "no member makes a column from it")
        return sources

    def shared_classes(self, sources: Iterable[Source]) -> list[object] | None:
        labelled = [list(each.classes) for each in sources if each.classes]
        if any(classes != labelled[0] for classes in labelled):
            raise ModelError(
                f"the members of the {type(self.whole).__name__} were trained on different labels"
            )
        return labelled[0] if labelled else None

    def _tied(self, member: Trained, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        """Tie a member, and give it the derived features only if its steps need them."""
        try:
            return member.tie(frame, categorical)
        except ModelError:
            if not self.derive or (deriving := member.deriving(self.derive)) is None:
                raise
        return deriving.tie(frame, categorical)


class TrainedAverage(TrainedEnsemble):
    """An ensemble whose raw score is the mean of its members' predictions. `weights` sum to 1."""

    def __init__(
        self, whole: object, members: Mapping[str, Trained], weights: Sequence[float]
    ) -> None:
        # A member of weight 0 would only add its fields, and its refusals, to the model's.
        super().__init__(
            whole, {n: m for (n, m), w in zip(members.items(), weights, strict=True) if w}
        )
        self._weights = [weight for weight in weights if weight]

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> EnsembleSource:
        sources, addends = self.tied_members(frame, categorical), []
        for (name, source), weight in zip(sources.items(), self._weights, strict=True):
            with blaming_member(self.whole, name):
                addends.append(Addend.of_prediction(source, weight))
        if len({addend.link.gives_probability for addend in addends}) > 1:
            raise ModelError(f"the {type(self.whole).__name__} mixes classifiers and regressors")
        classes = self.shared_classes(sources.values())
        link = Link(
            LinkKind.PROBABILITY if addends[0].link.gives_probability else LinkKind.IDENTITY
        )
        source = EnsembleSource(self.whole, addends, link, frame, self.derive)
        source.classes = classes
        return source


def read_members(whole: object, members: Mapping[str, object]) -> dict[str, Trained]:
    trained = {}
    for name, member in members.items():
        with blaming_member(whole, name):
            trained[name] = read_model(member)
    return trained


@contextmanager
def blaming_member(whole: object, name: str) -> Iterator[None]:
    try:
        yield
    except ModelError as error:
        raise ModelError(f"member {name} of the {type(whole).__name__}: {error}") from None
