"""A model that was trained on dummies, behind the raw columns that those were made from."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd

from triad_server import notices
from triad_server.build.data_checks import require_own_data
from triad_server.data.frames import plain_rows
from triad_server.data.imputed import how_to_declare
from triad_server.data.names import match_columns
from triad_server.errors import DataError, name_some
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.training import Labels, Training, spread_sample
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import Column, ColumnReader
from triad_server.model.encoding import FeatureEncoder, level_text
from triad_server.model.schema import Feature, Schema
from triad_server.reasons.policy import Adverse

T = TypeVar("T")

_COMPARED_ROWS = 2000
# A fill is proved if a refit with it comes this many times nearer to the model than one without.
_TIMES_NEARER = 4
# Each try is a fit. Past this many fields with blanks, they are only tried all together.
_MOST_FIELDS_TRIED_SINGLY = 4


class Dummy(NamedTuple):
    """A column that is 1 where `field` has this level. The level None is a missing value."""

    field: str
    level: str | None


def levels_of(column: "pd.Series[Any]") -> list[str]:
    return sorted(set(map(level_text, column.dropna().unique().tolist())))


class TrainedOnDummies(Trained):
    """A model some of whose features are `dummies`.

    `strays` gives the field of each feature that is named like a dummy, for a level that the data
    lacks. Making dummies before the split into training and test rows leaves such features.
    """

    def __init__(
        self, inner: Trained, dummies: Mapping[str, Dummy], strays: Mapping[str, str]
    ) -> None:
        self._inner, self._dummies, self._strays = inner, dummies, strays
        self._fields = {name: dummy.field for name, dummy in dummies.items()} | dict(strays)
        pairs = zip(inner.feature_names, inner.known_categorical, strict=True)
        known = {self._fields.get(name, name): name in self._fields or own for name, own in pairs}
        self.framework, self.feature_names = inner.framework, list(known)
        self.known_categorical = list(known.values())
        self.raw_columns = list(dict.fromkeys(self._fields.values()))

    def tie(self, frame: pd.DataFrame, categorical: Collection[str]) -> Source:
        notices.note(f"callers send {name_some(self.raw_columns)}, and TRIAD makes the dummies")
        others = [name for name in categorical if name not in self.raw_columns]
        return self._tied(frame, lambda data: self._inner.tie(data, others))

    def tie_as_replica(self, served: Source, frame: pd.DataFrame) -> Source:
        inner = served.inner if isinstance(served, DummySource) else served
        return self._tied(frame, partial(self._inner.tie_as_replica, inner))

    def _tied(self, frame: pd.DataFrame, tie: Callable[[pd.DataFrame], Source]) -> Source:
        frame = frame[match_columns(self.feature_names, list(frame.columns))]
        names = self.raw_columns
        fields = Schema(tuple(Feature.of_levels(name, levels_of(frame[name])) for name in names))
        columns = {name: self._column(name, fields) for name in self._fields}
        made = ColumnReader(list(columns.values()), len(fields)).read(plain_rows(frame, fields))
        dummies = pd.DataFrame(made, frame.index, list(columns))
        data = pd.concat([frame.drop(columns=names), dummies], axis=1)
        data.attrs = frame.attrs
        inner = tie(data)
        schema = inner.model.schema
        for name, field in self._strays.items():
            if schema.positions.get(name) in inner.model.scored_features:
                raise DataError(
                    f"the model's feature '{name}' is named like a dummy of '{field}', but the "
                    "data has no such level. Give the rows that the model was trained on. If "
                    f"blanks were filled with that level, say so: {how_to_declare(field)}"
                )
        # A feature that only looks like a dummy shows here, by thresholds that are not 0 or 1.
        require_own_data(inner, inner.model, plain_rows(data, schema))
        return DummySource(inner, fields, columns)

    def _column(self, name: str, fields: Schema) -> Column:
        """Make a dummy from its field. As with get_dummies, an unseen level has no dummy."""
        at, dummy = fields.positions[self._fields[name]], self._dummies.get(name)
        if dummy is None or dummy.level is None:
            return Column.of_bins(at, [], [0], dummy is not None)
        code = FeatureEncoder(fields.features[at]).encode(dummy.level)
        return Column.of_bins(at, [code - 1, code], [0, 1, 0], 0)


class DummySource(Source):
    """A tied model, behind the `columns` that make its dummies, by name, from the `fields`.

    It has no native file, since the library's own would not take the raw fields.
    """

    def __init__(self, inner: Source, fields: Schema, columns: Mapping[str, Column]) -> None:
        self.inner, self._fields, self._columns = inner, fields, columns
        own = inner.model.schema
        owners = [
            fields.features[columns[each.name].feature] if each.name in columns else each
            for each in own.features
        ]
        schema = Schema(tuple(dict.fromkeys(owners)))
        self._owners = [schema.positions[owner.name] for owner in owners]
        inputs = list(map(self._input, own.features, self._owners))
        self.model = inner.model.behind(schema, inputs)
        self._reader = ColumnReader(inputs, len(schema))
        self.framework, self.packages = inner.framework, inner.packages
        self.library_object, self.scored_by = inner.library_object, inner.scored_by
        self.binary, self.classes = inner.binary, inner.classes
        self.falls_with_target = inner.falls_with_target
        self.monotone = [name for name in inner.monotone if name not in columns]

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self.inner.library_scores(self._with_dummies(frame))

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        return self.inner.library_predictions(self._with_dummies(frame))

    def library_contributions(self, frame: pd.DataFrame) -> Floats | None:
        if (by_dummy := self.inner.library_contributions(self._with_dummies(frame))) is None:
            return None
        summed = np.zeros(frame.shape)
        np.add.at(summed.T, self._owners, by_dummy.T)
        return summed

    def refit(self, training: Training) -> list[Source]:
        return list(map(self._around, self.inner.refit(self._inner_training(training))))

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        is_field = feature.name in self._fields.positions
        return feature.levels if is_field else self.inner.typed_levels(feature)

    def own_statistics(self) -> Sequence[OwnStatistics]:
        return self.inner.own_statistics()

    def why_replicas(self) -> str | None:
        return self.inner.why_replicas()

    def why_not_adverse(self, adverse: Adverse) -> str | None:
        return self.inner.why_not_adverse(adverse)

    def never_saw_missing(self) -> list[int]:
        return self._unchanged(self.inner.never_saw_missing())

    def may_be_empty(self) -> list[int]:
        return self._unchanged(self.inner.may_be_empty())

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        return self._around(self.inner.with_parameters(params))

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        return self.inner.started_from_offset(labels, weights)

    def fill_in_training(self, training: Training) -> tuple[int, str] | None:
        if found := self.inner.fill_in_training(self._inner_training(training)):
            return self._owners[found[0]], found[1]
        at = self._field_filled_with_its_mode(training)
        return None if at is None else (at, "its commonest level")

    def _field_filled_with_its_mode(self, training: Training) -> int | None:
        """Refit on all rows, as they are and with the usual fill, and see which gives the model.

        No dummy is ever blank, so the model itself cannot show whether its field had blanks.
        """
        rows, labels, weights = training.rows, training.labels, training.weights
        modes: dict[int, float] = {}

        def filled(fields: Iterable[int]) -> Floats:
            copy = rows.copy()
            for at in fields:
                copy[np.isnan(copy[:, at]), at] = modes[at]
            return copy

        def distance(fields: list[int]) -> float:
            data = _AllRows(filled(fields), training.frame, labels, weights, training.bagging)
            again, sample = self.refit(data)[0].model, spread_sample(rows, _COMPARED_ROWS)
            return float(np.std(again.raw_scores(sample) - self.model.raw_scores(sample)))

        for at, name in enumerate(self.model.schema.names):
            if name in self._fields.positions and (blank := np.isnan(rows[:, at])).any():
                pair = rows[[blank.argmax()] * 2]
                pair[1, at] = np.bincount(rows[~blank, at].astype(np.intp)).argmax()
                # With drop_first, a blank may have the commonest level's dummies anyway.
                as_blank, as_mode = self._reader.read(pair)
                if not np.array_equal(as_blank, as_mode, equal_nan=True):
                    modes[at] = pair[1, at]
        if not modes:
            return None
        singly = [[at] for at in modes] if 1 < len(modes) <= _MOST_FIELDS_TRIED_SINGLY else []
        nearest, fields = min((distance(each), each) for each in (list(modes), *singly))
        return fields[0] if _TIMES_NEARER * nearest < distance([]) else None

    def _around(self, inner: Source) -> "DummySource":
        return DummySource(inner, self._fields, self._columns)

    def _input(self, feature: Feature, owner: int) -> Column:
        if (column := self._columns.get(feature.name)) is None:
            return Column(owner)
        # A library may take a dummy for a category, whose codes need not be 0 and 1.
        codes, _ = FeatureEncoder(feature).encode_column(column.constants.tolist())
        return replace(column, feature=owner, constants=codes)

    def _unchanged(self, positions: Collection[int]) -> list[int]:
        """Give the new positions of the inner model's features, leaving out the dummies."""
        names = self.inner.model.schema.names
        return [self._owners[at] for at in positions if names[at] not in self._columns]

    def _with_dummies(self, frame: pd.DataFrame) -> pd.DataFrame:
        made = library_frame(self.inner, self._reader.read(plain_rows(frame, self.model.schema)))
        # The other columns go to the library as they were given, so that it checks their encoding.
        others = [name for name in made.columns if name not in self._columns]
        made[others] = frame[others].set_axis(made.index)
        return made

    def _inner_training(self, training: Training) -> Training:
        rows = self._reader.read(training.rows)
        return replace(training, rows=rows, frame=partial(library_frame, self.inner, rows))


@dataclass(frozen=True, eq=False)
class _AllRows(Training):
    """Training data that makes a framework fit one replica, on every row once."""

    def resample(self, bag: int) -> Ints:
        return np.arange(len(self.rows))

    def fit_each(self, fit_one: Callable[[Ints], T], all_rows_first: bool = False) -> list[T]:
        return [fit_one(self.resample(0))]
