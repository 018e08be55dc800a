"""What-if curves: how a row's raw score changes when one feature takes each of its trial values.

The rest of the applicant stays as it is, except that a field moves the features derived from it.
"""

import math
from collections.abc import Collection, Mapping

import numpy as np

from triad_server.method.attribution import Attribution
from triad_server.method.exact import ExactAttribution
from triad_server.method.what_if_approximate import (
    Curves,
    TrialScorer,
    approximate_curves,
    blocks_by_feature,
    trials_of,
)
from triad_server.model.arrays import Floats, Ints, starts_of
from triad_server.model.grid import slots_of
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel

_MANY_RUNS = 64
# NumPy adds the lines of a longer run in pairs, which rounds differently.
_LONGEST_RUN = 8


def curves_of(model: ScoringModel, attribution: Attribution, trial_values: Floats) -> Curves:
    """Choose the quickest way that fits the model. `trial_values` is feature by value."""
    alone = _curves_of_one_feature(model, attribution, trial_values)
    scored, schema = model.scored_features, model.schema
    inputs = schema.with_inputs(scored.intersection(schema.expressions)) - schema.expressions.keys()
    if not (inputs := inputs & scored):
        return alone
    return DerivedCurves(model, attribution, trial_values, alone, inputs)


def own_shapes(curves: Curves) -> dict[int, tuple[int, Floats]]:
    """Find the features whose curve is simply their own term's, as `TermCurves.additive` has it."""
    if isinstance(curves, DerivedCurves):
        return {at: own for at, own in own_shapes(curves.alone).items() if at not in curves.inputs}
    return curves.additive if isinstance(curves, TermCurves) else {}


def _curves_of_one_feature(
    model: ScoringModel, attribution: Attribution, trial_values: Floats
) -> Curves:
    if isinstance(attribution, ExactAttribution):
        return TermCurves(attribution, trial_values)
    return approximate_curves(model, trial_values)


class DerivedCurves:
    """Curves of a model that scores both some fields, its `inputs`, and features derived from them.

    To say that a loan is too small, a larger one must score better even with the higher
    loan-to-value ratio that it brings. Every other feature moves `alone`. So does a derived one:
    its reason is about the ratio, whichever field might change it.

    A trial value may leave a derived feature without a score: log(income - debt) has none when the
    trial income is below the debt. Such a trial counts as neither better nor worse.
    """

    def __init__(
        self,
        model: ScoringModel,
        attribution: Attribution,
        trial_values: Floats,
        alone: Curves,
        inputs: Collection[int],
    ) -> None:
        self._trial_values, self.alone, self.inputs = trial_values, alone, inputs
        self._is_input = np.isin(np.arange(len(model.schema)), list(inputs))
        self._model = model
        moved = {field: [field, *model.schema.derived_from[field]] for field in inputs}
        self._scorer: TrialScorer | MovedTerms = (
            MovedTerms(model.schema, attribution, moved)
            if isinstance(attribution, ExactAttribution)
            else TrialScorer(model, moved)
        )

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        changes = np.empty((len(row_of_query), self._trial_values.shape[1]))
        is_input = self._is_input[feature_of_query]
        if not is_input.all():
            others = ~is_input
            changes[others] = self.alone.changes(
                rows, row_of_query[others], feature_of_query[others]
            )
        for field, block in blocks_by_feature(feature_of_query, is_input):
            trials = trials_of(rows[row_of_query[block]], field, self._trial_values[field])
            flat = trials.reshape(-1, rows.shape[1])
            self._model.schema.update_derived(flat, [field])
            scores = self._scorer.scores(trials, field)
            changes[block] = scores[:, :-1] - scores[:, -1:]
            if unscored := self._model.unscored_trials(flat, field):
                lacks = np.isin(np.arange(len(flat)), unscored).reshape(scores.shape)
                changes[block] = np.where(lacks[:, :-1] | lacks[:, -1:], 0, changes[block])
        return changes


class MovedTerms:
    """A scorer of trials in exact mode, which reads only the terms that the tried field moves."""

    def __init__(
        self, schema: Schema, attribution: ExactAttribution, moved: Mapping[int, Collection[int]]
    ) -> None:
        self._terms: dict[int, ExactAttribution] = {}
        for field, features in moved.items():
            names = {schema.names[at] for at in features}
            terms = [term for term in attribution.terms if names.intersection(term.features)]
            self._terms[field] = ExactAttribution(schema, 0, terms, 0)

    def scores(self, trials: Floats, field: int) -> Floats:
        """Add up the terms that a field moves, as row by trial."""
        by_term = self._terms[field].served_contributions(trials.reshape(-1, trials.shape[2]))
        scores: Floats = by_term.sum(axis=1)
        return scores.reshape(trials.shape[:2])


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
        # A term of one feature may be a line, so its curve is computed, and put after the cells.
        shapes = attribution.served_contributions(np.ascontiguousarray(trial_values.T)).T
        self._table = np.concatenate([*(term.f.ravel() for term in terms), shapes.ravel()])
        shape_places = np.arange(len(self._table) - shapes.size, len(self._table))
        # By entry, each trial value's place in the table if the term's other slots are all 0.
        self._places = shape_places.reshape(shapes.shape)[self._term]
        for entry, (feature, at, axis) in enumerate(entries):
            if terms[at].f.ndim > 1:
                slots = slots_of(terms[at].axes[axis].keys, trial_values[feature])
                self._places[entry] = attribution.term_starts[at] + slots * self._stride[entry]
        self.additive = {
            feature: (at, shapes[at])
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
        own_cell = cells[row, term] - attribution.term_starts[term]
        other_slots = own_cell - own_cell // stride % self._size[entry] * stride
        places = self._places[entry]
        places += other_slots[:, None]
        own_scores = np.add.reduceat(attribution.scores_in(cells, rows)[row, term], starts[:-1])
        return _sums_of_runs(self._table.take(places), starts[:-1], counts) - own_scores[:, None]


def _sums_of_runs(lines: Floats, starts: Ints, counts: Ints) -> Floats:
    """Add up runs of consecutive lines, with exactly the result of `np.add.reduceat`.

    That function has a fixed cost for each number of its result. So where there are many runs,
    all those of one length are summed at once. The order is that of `reduceat`, which sums the
    rest of a run and then adds its first line.
    """
    if len(starts) < _MANY_RUNS or counts.max() > _LONGEST_RUN:
        return np.add.reduceat(lines, starts)
    sums = lines[starts]
    for count in np.unique(counts[counts > 1]).tolist():
        runs = np.flatnonzero(counts == count)
        sums[runs] += lines[starts[runs] + np.arange(1, count)[:, None]].sum(axis=0)
    return sums
