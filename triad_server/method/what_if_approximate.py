"""What-if curves of a model in approximate mode, by the quickest way that fits its predictor."""

from collections.abc import Collection, Iterator, Mapping
from typing import Protocol

import numpy as np

from triad_server.method.approximate import ModelByModel
from triad_server.method.what_if_trees import ForestCurves, ForestSurface, Sweep
from triad_server.model.additive import Linear, Tables
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.columns import ColumnReader
from triad_server.model.ensemble import Ensemble
from triad_server.model.forest import Forest
from triad_server.model.predictor import Predictor
from triad_server.model.scoring_model import ScoringModel

# Each query makes a copy of its row for each trial value, so this bounds the memory.
_BLOCK_QUERIES = 128


class Curves(Protocol):
    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        """Compute the change in the raw score, as query by trial value.

        Each feature is one that the model uses, and no row is asked about one feature twice.
        """


def approximate_curves(model: ScoringModel, trial_values: Floats) -> Curves:
    """Choose the curves for a model's predictor. `trial_values` is feature by value."""
    predictor = model.predictor
    mixes_features = any(len(column.features) > 1 for column in model.columns)
    if isinstance(predictor, Ensemble):
        return MemberCurves(model, predictor, trial_values)
    if isinstance(predictor, Forest):
        kind = CombinationCurves if mixes_features else ForestCurves
        return kind(model, predictor, trial_values)
    if is_sum_by_column(predictor) and not mixes_features:
        return AddendCurves(model, trial_values)
    return RescoredCurves(model, trial_values)


def is_sum_by_column(predictor: Predictor) -> bool:
    """Tell whether the score is a sum of addends that each read one column."""
    if isinstance(predictor, Tables):
        return all(len(table.columns) <= 1 for table in predictor.tables)
    return isinstance(predictor, Linear)


class MemberCurves:
    """Curves of an ensemble: each member's own curves, through that member's link."""

    def __init__(self, model: ScoringModel, ensemble: Ensemble, trial_values: Floats) -> None:
        self._members = [
            (member, alone, approximate_curves(alone, trial_values))
            for member, alone in zip(ensemble.members, model.members, strict=True)
        ]
        self._n_values = trial_values.shape[1]

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        total = np.zeros((len(row_of_query), self._n_values))
        for member, alone, curves in self._members:
            # The last column is left at 0, and so gives the member's output for the row as it is.
            moves = np.zeros((len(row_of_query), self._n_values + 1))
            moves[:, :-1] = curves.changes(rows, row_of_query, feature_of_query)
            outputs = member.output(alone.raw_scores(rows)[row_of_query, None] + moves)
            total += outputs[:, :-1] - outputs[:, -1:]
        return total


class AddendCurves:
    """Curves of a sum whose addends each read one feature, so that all rows share a curve."""

    def __init__(self, model: ScoringModel, trial_values: Floats) -> None:
        self._contributions = ModelByModel([model])
        self._shapes = self._contributions.of_first(np.ascontiguousarray(trial_values.T)).T

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        own = self._contributions.of_first(rows)[row_of_query, feature_of_query]
        return self._shapes[feature_of_query] - own[:, None]


class CombinationCurves:
    """Curves of a forest, some of whose columns combine several features.

    The trial values of such a feature give each row other columns, so each query has its own walk.
    """

    def __init__(self, model: ScoringModel, forest: Forest, trial_values: Floats) -> None:
        self._trial_values, self._plain = trial_values, ForestCurves(model, forest, trial_values)
        combined = {at for each in model.columns if len(each.features) > 1 for at in each.features}
        self._is_combined = np.isin(np.arange(len(model.schema)), list(combined))
        self._scorer = TrialScorer(model, {feature: [feature] for feature in combined})

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        changes = np.zeros((len(row_of_query), self._trial_values.shape[1]))
        if (is_plain := ~self._is_combined[feature_of_query]).any():
            asked = row_of_query[is_plain], feature_of_query[is_plain]
            changes[is_plain] = self._plain.changes(rows, *asked)
        for feature, block in blocks_by_feature(feature_of_query, ~is_plain):
            values = self._trial_values[feature]
            values = values[~np.isnan(values)]  # The list is padded at its end.
            trials = trials_of(rows[row_of_query[block]], feature, values)
            scores = self._scorer.scores(trials, feature)
            changes[block, : len(values)] = scores[:, :-1] - scores[:, -1:]
        return changes


class TrialScorer:
    """A scorer of trials, which walks a forest once for all the trials of one row.

    `moved` gives, for each feature that is tried, the features in which its trials differ.
    """

    def __init__(self, model: ScoringModel, moved: Mapping[int, Collection[int]]) -> None:
        self._model = model
        self._members = [TrialScorer(alone, moved) for alone in model.members]
        self._moved_columns: dict[int, tuple[Ints, ColumnReader]] = {}
        if isinstance(model.predictor, Forest):
            self._surface = ForestSurface(model.predictor)
            for tried, features in moved.items():
                stays = [set(features).isdisjoint(column.features) for column in model.columns]
                places = np.flatnonzero(np.logical_not(stays))
                reader = ColumnReader([model.columns[at] for at in places], len(model.schema))
                self._moved_columns[tried] = places, reader

    def scores(self, trials: Floats, feature: int) -> Floats:
        """Score trials of a feature, as row by trial. A refused trial's score means nothing."""
        model, shape, flat = self._model, trials.shape[:2], trials.reshape(-1, trials.shape[2])
        if isinstance(model.predictor, Ensemble):
            pairs = zip(model.predictor.members, self._members, strict=True)
            outputs = [member.output(own.scores(trials, feature)) for member, own in pairs]
            total: Floats = model.predictor.base_score + np.sum(outputs, axis=0)
            return total
        if not isinstance(model.predictor, Forest):
            return model.raw_scores(flat).reshape(shape)
        places, reader = self._moved_columns[feature]
        columns = np.array(model.reader.read(trials[:, -1]), order="C")
        swept = reader.read(flat).reshape(*shape, len(places)).transpose(0, 2, 1).copy()
        rows = zip(columns, swept, strict=True)
        return np.array([self._surface(own, [Sweep(places, values)]) for own, values in rows])


def blocks_by_feature(feature_of_query: Ints, is_chosen: Bools) -> Iterator[tuple[int, Ints]]:
    """Yield the chosen queries in blocks that each ask about one feature, with that feature."""
    for feature in set(feature_of_query[is_chosen].tolist()):
        queries = np.flatnonzero(feature_of_query == feature)
        for start in range(0, len(queries), _BLOCK_QUERIES):
            yield feature, queries[start : start + _BLOCK_QUERIES]


def trials_of(rows: Floats, feature: int, values: Floats) -> Floats:
    """Copy each row with each value of a feature, and last as it is: row by trial by feature."""
    trials = rows[:, None].repeat(len(values) + 1, axis=1)
    trials[:, :-1, feature] = values
    return trials


class RescoredCurves:
    """Curves of any model, from scoring each changed row anew."""

    def __init__(self, model: ScoringModel, trial_values: Floats) -> None:
        self._model, self._trial_values = model, trial_values

    def changes(self, rows: Floats, row_of_query: Ints, feature_of_query: Ints) -> Floats:
        changes = np.empty((len(row_of_query), self._trial_values.shape[1]))
        scores = self._model.raw_scores(rows)
        for start in range(0, len(changes), _BLOCK_QUERIES):
            block = slice(start, start + _BLOCK_QUERIES)
            row, feature = row_of_query[block], feature_of_query[block]
            trials = rows[row, None].repeat(changes.shape[1], axis=1)
            trials[np.arange(len(row)), :, feature] = self._trial_values[feature]
            tried = self._model.raw_scores(trials.reshape(-1, rows.shape[1]))
            changes[block] = tried.reshape(len(row), -1) - scores[row, None]
        return changes
