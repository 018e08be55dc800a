"""The neutral form into which every framework reads its models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from triad_server.errors import FeatureError, ModelError, TriadError
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats
from triad_server.model.columns import NO_SCORE, AnyColumn, Column, ColumnReader
from triad_server.model.ensemble import Ensemble, Member
from triad_server.model.link import Link
from triad_server.model.predictor import Predictor
from triad_server.model.schema import Schema
from triad_server.model.terms import UncentredTerm

# Reading and evaluating make several copies of their rows, so a large table goes in blocks.
_BLOCK_ROWS = 32_768
_UNSCORED = "has a value that the model's own preprocessing gives no score for"


@dataclass(frozen=True, eq=False)
class ScoringModel:
    """A model: features become columns, the predictor scores those, and the link reads the score.

    `rounding` bounds how far the library's own score can be from ours, where the library adds in
    float32. `identity` is the library's own text of the model, without the parts that cannot change
    a score. If there is such a text, the model_digest is taken from it.
    """

    schema: Schema
    columns: tuple[AnyColumn, ...]
    predictor: Predictor
    link: Link
    rounding: float = 0.0
    identity: str = ""

    def __post_init__(self) -> None:
        known = all(0 <= at < len(self.schema) for each in self.columns for at in each.features)
        if not known or not 0 < len(self.columns) == self.predictor.n_columns:
            raise ModelError("the model and its feature list differ in length")
        if not 0 <= self.rounding < np.inf:
            raise ModelError("the model's bound on its rounding is out of range")

    @classmethod
    def sum_of(
        cls, models: Sequence["ScoringModel"], weights: Sequence[float], link: Link, base: float = 0
    ) -> "ScoringModel":
        """Make a model whose raw score is `base` plus the weighted predictions of some models."""
        schema = Schema.shared_by([model.schema for model in models])
        pairs = list(zip(models, weights, strict=True))
        members = tuple(Member(m.predictor, m.link, weight, m.rounding) for m, weight in pairs)
        columns = tuple(column for model in models for column in model.columns)
        return cls(schema, columns, Ensemble(members, base), link)

    @lazy
    def members(self) -> list["ScoringModel"]:
        """List an ensemble's members as models of their own. Any other model has none."""
        if not isinstance(self.predictor, Ensemble):
            return []
        return [
            ScoringModel(self.schema, self.columns[own], member.predictor, member.link)
            for member, own in self.predictor.with_columns()
        ]

    @lazy
    def reader(self) -> ColumnReader:
        return ColumnReader(self.columns, len(self.schema))

    @lazy
    def scored_features(self) -> set[int]:
        """Find the features that the predictor reads, not counting a derived feature's inputs."""
        return {at for used in self.predictor.used_columns() for at in self.columns[used].features}

    @lazy
    def is_scored(self) -> Bools:
        return np.isin(np.arange(len(self.schema)), list(self.scored_features))

    @lazy
    def is_additive(self) -> bool:
        """Tell whether the score is a sum of terms that are steps or lines, as exact mode needs."""
        features = np.array([column.feature for column in self._plain_columns])
        return len(features) == len(self.columns) and self.predictor.is_additive(features)

    def terms(self) -> tuple[float, list[UncentredTerm]]:
        """Write an additive model's score as a constant, plus terms over its features."""
        if not self.is_additive:
            raise ModelError("exact mode needs an additive model")
        return self.predictor.terms(self.schema, self._plain_columns)

    def raw_scores(self, rows: Floats) -> Floats:
        if len(rows) > _BLOCK_ROWS:
            blocks = np.array_split(rows, len(rows) // _BLOCK_ROWS + 1)
            return np.concatenate(list(map(self.raw_scores, blocks)))
        return self._where_scored(self.predictor.score(self.reader.read(rows)), rows)

    def rounding_of(self, rows: Floats) -> Floats | float:
        """Bound the library's rounding for each row.

        An ensemble's `rounding` is for the steepest part of each member's link, so under an
        isotonic calibration it is far too wide for nearly every row.
        """
        if self.rounding and isinstance(self.predictor, Ensemble):
            blocks = np.array_split(rows, len(rows) // _BLOCK_ROWS + 1)
            return np.concatenate([self.predictor.rounding_of(self.reader.read(b)) for b in blocks])
        return self.rounding

    def errors_of(self, rows: Floats) -> dict[int, TriadError]:
        """Refuse each encoded row that the model has no score for, naming the feature."""
        errors = self.schema.errors_of_derived(rows)
        for marks in self._unscored:
            name = self.schema.names[marks.feature]
            for row in np.flatnonzero(marks.of(rows[:, marks.feature])).tolist():
                errors[row] = FeatureError(name, _UNSCORED)
        return errors

    def is_unscored(self, feature: int, values: Floats) -> Bools:
        """Mark the values of a feature that the model's own preprocessing fails on."""
        marks = [each.of(values) for each in self._unscored if each.feature == feature]
        unscored: Bools = np.any([np.zeros(len(values)), *marks], axis=0)
        return unscored

    def unscored_trials(self, trials: Floats, field: int) -> list[int]:
        """List the rows that have no score because of a field, or of a feature derived from it."""
        derived, found = self.schema.derived_from[field], list[int]()
        for at in derived:
            found += chain(*self.schema.refused_rows(trials, at))
        for marks in self._unscored:
            if marks.feature == field or marks.feature in derived:
                found += np.flatnonzero(marks.of(trials[:, marks.feature])).tolist()
        return found

    def what_if(self, row: Floats, feature: int, values: Floats) -> Floats:
        """Score one encoded row with each of `values` for a feature: the feature's what-if curve.

        Every feature that is derived from the changed feature changes with it.
        """
        trials = np.tile(row, (len(values), 1))
        trials[:, feature] = values
        self.schema.update_derived(trials, [feature])
        moved = {feature, *self.schema.derived_from[feature]}
        changed = np.flatnonzero([not moved.isdisjoint(each.features) for each in self.columns])
        own, tried = self.reader.read(row[None])[0], self.reader.read(trials)
        return self._where_scored(self.predictor.what_if(own, changed, tried[:, changed]), trials)

    def edges(self, feature: int) -> Floats:
        """Find the sorted values of a numeric feature just after which the score can jump.

        A jump that comes through a derived feature, or from a formula's result, is not listed.
        """
        edges = [np.empty(0)]
        for at, column in enumerate(self.columns):
            if feature in column.features:
                plain = isinstance(column, Column)
                thresholds = self.predictor.edges(at) if plain else np.empty(0)
                edges += [own.edges(thresholds) for own in column.inputs if own.feature == feature]
        return np.unique(np.concatenate(edges))

    def centred_on(self, rows: Floats, weights: Floats) -> "ScoringModel":
        """Return the model with the training means that approximate mode needs, if any."""
        return replace(self, predictor=self.predictor.centred_on(self.reader.read(rows), weights))

    def behind(self, schema: Schema, inputs: Sequence[Column]) -> "ScoringModel":
        """Put preprocessing in front: `inputs` make this model's features from `schema`'s."""
        columns = tuple(column.behind(inputs) for column in self.columns)
        return replace(self, schema=schema, columns=columns, identity="")

    def _where_scored(self, scores: Floats, rows: Floats) -> Floats:
        for marks in self._unscored:
            scores = np.where(marks.of(rows[:, marks.feature]), np.nan, scores)
        return scores

    @lazy
    def _unscored(self) -> list[Column]:
        """Mark the values that have no score, once for all the columns that lack the same ones."""
        inputs = (own for column in self.columns for own in column.inputs)
        marks = (own.unscored() for own in inputs if NO_SCORE in own.constants)
        return list({each.signature: each for each in marks}.values())

    @lazy
    def _plain_columns(self) -> list[Column]:
        return [column for column in self.columns if isinstance(column, Column)]
