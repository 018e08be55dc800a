"""What-if curves: how a row's raw score changes when one feature takes each of its trial values.

The rest of the applicant stays as it is.
"""

import math
from typing import Protocol

import numpy as np

from triad_server.method.attribution import Attribution
from triad_server.method.exact import ExactAttribution
from triad_server.method.what_if_trees import ForestCurves
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column
from triad_server.model.forest import Forest
from triad_server.model.grid import slots_of
from triad_server.model.scoring_model import ScoringModel


class Curves(Protocol):
    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        """Compute the change in the raw score, as query by trial value.

        Every row is asked about some feature, and no row twice about the same one.
        """


def curves_of(model: ScoringModel, attribution: Attribution, trial_values: Floats) -> Curves:
    """Choose the quickest way that fits the model. `trial_values` is feature by value."""
    if not model.schema.expressions:
        if isinstance(attribution, ExactAttribution):
            return TermCurves(attribution, trial_values)
        is_plain = all(isinstance(column, Column) for column in model.columns)
        if is_plain and isinstance(model.predictor, Forest):
            return ForestCurves(model, model.predictor, trial_values)
    return RescoredCurves(model, trial_values)


class RescoredCurves:
    """Curves of any model, from scoring each changed row anew."""

    def __init__(self, model: ScoringModel, trial_values: Floats) -> None:
        self._model, self._trial_values = model, trial_values

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        scores = self._model.raw_scores(rows)
        changes = [
            self._model.what_if(rows[row], feature, self._trial_values[feature]) - scores[row]
            for row, feature in zip(row_of_query, feature_of_query.tolist(), strict=True)
        ]
        return np.reshape(changes, (-1, self._trial_values.shape[1]))


class TermCurves:
    """Curves of an exact model, read from the terms that have the feature.

    `own_shapes` is feature by trial value: the sum of the terms that have that feature alone.
    """

    def __init__(self, attribution: ExactAttribution, trial_values: Floats) -> None:
        self._attribution, terms = attribution, attribution.membership.terms
        by_term = attribution.served_contributions(np.ascontiguousarray(trial_values.T))
        self.own_shapes = np.zeros(trial_values.shape)
        self._terms_of: list[list[int]] = [[] for _ in trial_values]
        # By feature, for each term that it shares: the term's position, the stride and size of the
        # feature's axis, and each trial value's slot on that axis.
        self._shared: dict[int, list[tuple[int, int, int, Ints]]] = {}
        for at, (term, features) in enumerate(zip(attribution.terms, terms, strict=True)):
            for axis, feature in enumerate(features):
                self._terms_of[feature].append(at)
                if len(features) == 1:
                    self.own_shapes[feature] += by_term[:, at]
                    continue
                slots = slots_of(term.axes[axis].keys, trial_values[feature])
                place = at, math.prod(term.f.shape[axis + 1 :]), term.f.shape[axis], slots
                self._shared.setdefault(feature, []).append(place)

    @property
    def own_terms(self) -> dict[int, int]:
        """Map each feature that has one term, of its own, to the position of that term."""
        pairs = enumerate(self._terms_of)
        return {at: terms[0] for at, terms in pairs if len(terms) == 1 and at not in self._shared}

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        attribution = self._attribution
        cells = attribution.cells(rows)
        contributions = attribution.scores_in(cells, rows)
        changes = self.own_shapes[feature_of_query]
        for feature in set(feature_of_query.tolist()):
            queries = (feature_of_query == feature).nonzero()[0]
            asked = row_of_query[queries]
            change = -contributions[asked[:, None], self._terms_of[feature]].sum(1, keepdims=True)
            for at, stride, size, slots in self._shared.get(feature, ()):
                own = cells[asked, at] - attribution.term_starts[at]
                on_slot_0 = own - own // stride % size * stride
                change = change + attribution.terms[at].f.take(on_slot_0[:, None] + slots * stride)
            changes[queries] += change
        return changes
