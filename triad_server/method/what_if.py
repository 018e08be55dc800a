"""What-if curves: how a row's raw score changes when one feature takes each of its trial values.

The rest of the applicant stays as it is.
"""

import math
from typing import Protocol

import numpy as np

from triad_server.method.attribution import Attribution
from triad_server.method.exact import ExactAttribution
from triad_server.method.what_if_trees import ForestCurves
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.columns import Column
from triad_server.model.forest import Forest
from triad_server.model.grid import slots_of
from triad_server.model.scoring_model import ScoringModel


class Curves(Protocol):
    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        """Compute the change in the raw score, as query by trial value.

        Each feature is one that the model uses, and no row is asked about one feature twice.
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

    An entry is one feature of one term, and each feature's entries lie together. `additive` maps
    each feature that has only a term of its own to that term's position, and to the term's
    contribution at each trial value.
    """

    def __init__(self, attribution: ExactAttribution, trial_values: Floats) -> None:
        self._attribution, terms = attribution, attribution.terms
        entries = sorted(
            (feature, at, axis)
            for at, features in enumerate(attribution.membership.terms)
            for axis, feature in enumerate(features)
        )
        features, self._term, _ = np.array(entries).T
        self._n_entries = np.bincount(features, minlength=len(trial_values))
        self._first_entry = starts_of(self._n_entries)
        self._stride = np.array([math.prod(terms[at].f.shape[a + 1 :]) for _, at, a in entries])
        self._size = np.array([terms[at].f.shape[axis] for _, at, axis in entries])
        self._trial_slots = np.array(
            [slots_of(terms[at].axes[a].keys, trial_values[feature]) for feature, at, a in entries]
        )
        # A term of one feature has the same curve for every applicant, and it may be a line.
        self._is_shared = np.array([terms[at].f.ndim > 1 for at in self._term])
        self._shapes = attribution.served_contributions(np.ascontiguousarray(trial_values.T)).T
        self.additive = {
            feature: (at, self._shapes[at])
            for feature, at, _ in entries
            if self._n_entries[feature] == terms[at].f.ndim == 1
        }

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        attribution, counts = self._attribution, self._n_entries[feature_of_query]
        starts = starts_of(counts)
        offsets = self._first_entry[feature_of_query] - starts[:-1]
        entry = np.arange(starts[-1]) + offsets.repeat(counts)
        row, term, stride = row_of_query.repeat(counts), self._term[entry], self._stride[entry]
        cells = attribution.cells(rows)
        own_cell = cells[row, term]
        own_slot = (own_cell - attribution.term_starts[term]) // stride % self._size[entry]
        tried = own_cell[:, None] + (self._trial_slots[entry] - own_slot[:, None]) * stride[:, None]
        curves = np.where(self._is_shared[entry, None], attribution.f[tried], self._shapes[term])
        curves -= attribution.scores_in(cells, rows)[row, term, None]
        return np.add.reduceat(curves, starts[:-1])
