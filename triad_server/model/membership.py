"""Which features each term has, and how arrays move between terms and features."""

from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Floats, starts_of

Array = TypeVar("Array", bound=NDArray[Any])


class Membership:
    """The pairs of a term and one of its features. `term` and `feature` have an entry per pair.

    Every array that the methods take has a row per applicant. Most models have one term for each
    feature, in order. Such a model is `one_to_one`, and its arrays need no moving.
    """

    def __init__(self, terms: Sequence[Sequence[int]], n_features: int) -> None:
        orders = [len(term) for term in terms]
        self.terms, self.n_features = terms, n_features
        self.one_to_one = [list(term) for term in terms] == [[j] for j in range(n_features)]
        self.feature = np.array([feature for term in terms for feature in term], dtype=np.intp)
        self.term = np.repeat(np.arange(len(terms)), orders)
        self.equal_share: Floats = 1 / np.repeat(orders, orders)
        self._term_starts = starts_of(orders)[:-1]

    def from_features(self, per_feature: Array) -> Array:
        return per_feature if self.one_to_one else per_feature.take(self.feature, axis=1)  # type: ignore[return-value]

    def from_terms(self, per_term: Array) -> Array:
        return per_term if self.one_to_one else per_term.take(self.term, axis=1)  # type: ignore[return-value]

    def to_terms(self, combine: np.ufunc, per_pair: Array) -> Array:
        if self.one_to_one:
            return per_pair
        return combine.reduceat(per_pair, self._term_starts, axis=1)  # type: ignore[return-value]

    def over_features(self, combine: np.ufunc, per_feature: Array) -> Array:
        """Combine the entries of each term's features."""
        return self.to_terms(combine, self.from_features(per_feature))

    def share_out(self, per_term: Floats, shares: Floats) -> Floats:
        """Give each feature its share of each of its terms, and add up the feature's shares."""
        if self.one_to_one:
            return per_term
        n_rows = len(per_term)
        cells = self.feature + self.n_features * np.arange(n_rows)[:, None]
        parts = self.from_terms(per_term) * shares
        sums = np.bincount(cells.ravel(), parts.ravel(), n_rows * self.n_features)
        return sums.reshape(n_rows, self.n_features).astype(np.float64, copy=False)

    def mean_weight(self, weight: Floats, contribution: Floats, shares: Floats) -> Floats:
        """Average the support weights of each feature's terms, by the terms' absolute values."""
        if self.one_to_one:
            return weight
        # The floor keeps the mean defined where all of a feature's terms are zero.
        size = np.abs(contribution) + 1e-150
        total = self.share_out(size, shares)
        return self.share_out(size * weight, shares) / np.where(total > 0, total, 1)
