"""The neutral form into which every framework reads its models."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.additive import Linear, Tables
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.columns import Column, ColumnReader
from triad_server.model.evaluators import Evaluator, Predictor, evaluator_of
from triad_server.model.forest import Forest
from triad_server.model.link import Link
from triad_server.model.schema import Schema

# Reading and evaluating make several copies of their rows, so a large table goes in blocks.
_BLOCK_ROWS = 32_768


@dataclass(frozen=True, eq=False)
class ScoringModel:
    """Features become columns, the predictor turns those into a raw score, and the link reads it.

    `rounding` bounds how far the library's own score can be from ours, where it adds in float32.
    `identity` is the library's own text of the model, less all that cannot change a score. Where
    there is one, the model_digest is taken from it.
    """

    schema: Schema
    columns: tuple[Column, ...]
    predictor: Predictor
    link: Link
    rounding: float = 0.0
    identity: str = ""

    def __post_init__(self) -> None:
        known = all(0 <= column.feature < len(self.schema) for column in self.columns)
        if not known or not 0 < len(self.columns) == self.predictor.n_columns:
            raise ModelError("the model and its feature list differ in length")
        if not 0 <= self.rounding < np.inf:
            raise ModelError("the model's bound on its rounding is out of range")

    @cached_property
    def reader(self) -> ColumnReader:
        return ColumnReader(self.columns, len(self.schema))

    @cached_property
    def feature_of_column(self) -> Ints:
        return np.array([column.feature for column in self.columns], dtype=np.intp)

    @cached_property
    def scored_features(self) -> set[int]:
        """The positions of the features that the model uses."""
        match self.predictor:
            case Forest(column=column):
                used = np.unique(column).tolist()
            case Tables(tables=tables):
                used = [column for table in tables for column in table.columns]
            case Linear(coefficients=coefficients):
                used = np.flatnonzero(coefficients).tolist()
        return {self.columns[column].feature for column in used}

    @cached_property
    def is_scored(self) -> Bools:
        return np.isin(np.arange(len(self.schema)), list(self.scored_features))

    @cached_property
    def is_additive(self) -> bool:
        """Whether the score is a sum of terms: for trees, whether none uses two features."""
        if not isinstance(forest := self.predictor, Forest):
            return True
        feature = self.feature_of_column[forest.column]
        return bool((feature == feature[forest.roots[forest.split_tree]]).all())

    def raw_scores(self, rows: Floats) -> Floats:
        if len(rows) > _BLOCK_ROWS:
            blocks = np.array_split(rows, len(rows) // _BLOCK_ROWS + 1)
            return np.concatenate(list(map(self.raw_scores, blocks)))
        return self._evaluator(self.reader.read(rows))

    def columns_of(self, feature: int) -> list[int]:
        columns: list[int] = np.flatnonzero(self.feature_of_column == feature).tolist()
        return columns

    def edges(self, feature: int) -> Floats:
        """The sorted values of a numeric feature just after which the score can jump."""
        edges = [
            self.columns[at].edges(self.predictor.edges(at)) for at in self.columns_of(feature)
        ]
        return np.unique(np.concatenate([np.empty(0), *edges]))

    def behind(self, schema: Schema, inputs: Sequence[Column]) -> "ScoringModel":
        """This model, with each of its features made by one of `inputs` from those of `schema`."""
        columns = tuple(inputs[column.feature].then(column) for column in self.columns)
        return replace(self, schema=schema, columns=columns, identity="")

    @cached_property
    def _evaluator(self) -> Evaluator:
        return evaluator_of(self.predictor)
