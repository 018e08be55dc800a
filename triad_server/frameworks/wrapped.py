"""What all sources share that turn callers' fields into the features of another source."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.arrays import Floats
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.policy import Adverse


class WrappedSource(Source):
    """The library's own source, `inner`, as a `model` of other features.

    `owners` has, for each of the inner model's features, the position of the one it is made from.
    """

    def __init__(
        self, inner: Source, model: ScoringModel, owners: Sequence[int], library_object: Any
    ) -> None:
        self.inner, self.model, self._owners = inner, model, list(owners)
        self.library_object, self.scored_by = library_object, inner.scored_by
        self.framework, self.packages = inner.framework, inner.packages
        self.binary, self.classes = inner.binary, inner.classes
        self.falls_with_target = inner.falls_with_target
        constrained = (owners[inner.model.schema.positions[name]] for name in inner.monotone)
        self.monotone = [model.schema.names[at] for at in sorted(set(constrained))]

    @abstractmethod
    def _inner_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Turn a frame of this model's features into one of the inner model's."""

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self.inner.library_scores(self._inner_frame(frame))

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        return self.inner.library_predictions(self._inner_frame(frame))

    def library_contributions(self, frame: pd.DataFrame) -> Floats | None:
        if (own := self.inner.library_contributions(self._inner_frame(frame))) is None:
            return None
        summed = np.zeros((len(frame), len(self.model.schema)))
        np.add.at(summed.T, self._owners, own.T)
        return summed

    def own_statistics(self) -> Sequence[OwnStatistics]:
        return self.inner.own_statistics()

    def codes_for_missing(self) -> Mapping[str, float]:
        return self.inner.codes_for_missing()

    def why_replicas(self) -> str | None:
        return self.inner.why_replicas()

    def why_not_adverse(self, adverse: Adverse) -> str | None:
        return self.inner.why_not_adverse(adverse)

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        return self.inner.started_from_offset(labels, weights)
