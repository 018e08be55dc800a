"""The score that the guard checks against."""

from typing import Protocol

from triad_server.model.arrays import Floats


class Scorer(Protocol):
    """Scores encoded rows without the tensors or the kernel that make the channels."""

    @property
    def library(self) -> str: ...

    @property
    def scoring_model(self) -> str:
        """The text that the scorer reads, with nothing in it that cannot change a score."""

    @property
    def scored_features(self) -> set[int]:
        """The positions of the features that the model uses."""

    def raw_scores(self, rows: Floats) -> Floats: ...
