"""What every kind of predictor can do: trees, tables, a linear model, or a sum of members."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Self

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.schema import Schema
from triad_server.model.terms import UncentredTerm

if TYPE_CHECKING:
    from triad_server.model.forest import Forest

# An intercept, and contributions as row by column or feature. Together they sum to the score.
Contributions = tuple[float, Floats]
# TreeSHAP is part of the method, not of the model, so whoever asks for contributions supplies it.
ExplainTrees = Callable[["Forest", Floats], Contributions]


class Predictor(ABC):
    """A function from columns to a raw score. An argument named `values` is row by column."""

    if TYPE_CHECKING:  # A subclass may have this as a field or as a property.

        @property
        def n_columns(self) -> int: ...

    @abstractmethod
    def score(self, values: Floats) -> Floats:
        """Compute the raw scores that the guard checks the channels against.

        This shares no lookup with the attribution. Every sum is taken in one fixed order, so a
        row's score does not depend on its batch.
        """

    def contributions(self, values: Floats, explain_trees: ExplainTrees) -> Contributions:
        """Split each row's score among the columns, for approximate mode.

        An ensemble has no such split: its members' contributions are scaled by feature.
        """
        raise NotImplementedError

    @abstractmethod
    def used_columns(self) -> list[int]:
        """List the columns that can change the score."""

    @abstractmethod
    def edges(self, column: int) -> Floats:
        """Find the sorted values of a column just after which the score can jump."""

    @abstractmethod
    def score_bounds(self) -> tuple[float, float]:
        """Find bounds that no score can pass. They may be infinite, and no row need reach them."""

    def is_stepwise(self) -> bool:
        """Tell whether the score is constant between the edges of the columns."""
        return True

    def is_additive(self, feature_of_column: Ints) -> bool:
        """Tell whether `terms` can write the score as a sum of terms, as exact mode needs."""
        return True

    def terms(self, schema: Schema, columns: Sequence[Column]) -> tuple[float, list[UncentredTerm]]:
        """Write an additive predictor's score as a constant, plus terms over the features."""
        raise ModelError("exact mode needs an additive model")

    def centred_on(self, values: Floats, weights: Floats) -> Self:
        """Return a copy whose `contributions` are measured from the mean of these training rows.

        Trees need no copy, as their covers already describe their training rows.
        """
        return self

    def what_if(self, row: Floats, changed: Ints, values: Floats) -> Floats:
        """Score one row once for each row of `values`, which replaces the `changed` columns."""
        trials = np.tile(row, (len(values), 1))
        trials[:, changed] = values
        return self.score(trials)

    def feature_edges(self, columns: Sequence[Column], feature: int) -> Floats:
        """Find the sorted values of a feature just after which the score can jump."""
        edges = [
            own.edges(self.edges(at)) for at, own in enumerate(columns) if own.feature == feature
        ]
        return np.unique(np.concatenate([np.empty(0), *edges]))
