"""A model that was trained on dummies, behind the raw columns that those were made from."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from triad_server import notices
from triad_server.build.data_checks import require_own_data
from triad_server.build.doubts import Doubt, how_to_keep_blanks
from triad_server.data.frames import plain_rows
from triad_server.data.imputed import how_to_declare
from triad_server.data.names import match_columns
from triad_server.data.source import counted
from triad_server.errors import DataError, name_some
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.protocol import Source, Trained
from triad_server.frameworks.training import Training
from triad_server.frameworks.wrapped import WrappedSource
from triad_server.model.columns import Column, ColumnReader
from triad_server.model.encoding import FeatureEncoder, level_text
from triad_server.model.schema import Feature, Schema

# The names of a level into which people gather the rare ones.
_CATCH_ALL_LEVELS = "other", "others", "rare", "misc"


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
        scored = {schema.names[at] for at in inner.model.scored_features}
        doubts = [doubt for name in names for doubt in self._doubts(frame[name], scored)]
        return DummySource(inner, fields, columns, doubts)

    def _doubts(self, column: "pd.Series[Any]", scored: Collection[str]) -> Iterator[Doubt]:
        """Describe the values that get no dummy here, and that may have had one in training."""
        field = str(column.name)
        own = {name: dummy.level for name, dummy in self._dummies.items() if dummy.field == field}
        used = [level for name, level in own.items() if name in scored]
        if used and None not in used and (blanks := int(column.isna().sum())):
            yield Doubt(
                f"'{field}' is blank in {counted(blanks, 'row')}, and its dummies do not show "
                f"whether those were filled before training. If so, say with what: "
                f"{how_to_declare(field)}. If not, say so: {how_to_keep_blanks(field)}",
                field,
            )
        catch_all = [level for level in used if str(level).lower() in _CATCH_ALL_LEVELS]
        # One level without a dummy is what drop_first leaves.
        if catch_all and (lacking := len({*levels_of(column)} - {*own.values()})) > 1:
            yield Doubt(
                f"{lacking} levels of '{field}' have no dummy, and may have been counted as "
                f"'{catch_all[0]}' in training. In Python, give the function that made the dummies "
                "as prepare="
            )

    def _column(self, name: str, fields: Schema) -> Column:
        """Make a dummy from its field. As with get_dummies, an unseen level has no dummy."""
        at, dummy = fields.positions[self._fields[name]], self._dummies.get(name)
        if dummy is None or dummy.level is None:
            return Column.of_bins(at, [], [0], dummy is not None)
        code = FeatureEncoder(fields.features[at]).encode(dummy.level)
        return Column.of_bins(at, [code - 1, code], [0, 1, 0], 0)


class DummySource(WrappedSource):
    """A tied model, behind the `columns` that make its dummies, by name, from the `fields`.

    It has no native file, since the library's own would not take the raw fields.
    """

    def __init__(
        self,
        inner: Source,
        fields: Schema,
        columns: Mapping[str, Column],
        doubts: Sequence[Doubt] = (),
    ) -> None:
        self._fields, self._columns, self.doubts = fields, columns, doubts
        own = inner.model.schema
        owners = [
            fields.features[columns[each.name].feature] if each.name in columns else each
            for each in own.features
        ]
        schema = Schema(tuple(dict.fromkeys(owners)))
        places = [schema.positions[owner.name] for owner in owners]
        inputs = list(map(self._input, own.features, places))
        super().__init__(inner, inner.model.behind(schema, inputs), places, inner.library_object)
        self._reader = ColumnReader(inputs, len(schema))
        self.monotone = [name for name in inner.monotone if name not in columns]

    def refit(self, training: Training) -> list[Source]:
        return list(map(self._around, self.inner.refit(self._inner_training(training))))

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        is_field = feature.name in self._fields.positions
        return feature.levels if is_field else self.inner.typed_levels(feature)

    def never_saw_missing(self) -> list[int]:
        return self._unchanged(self.inner.never_saw_missing())

    def may_be_empty(self) -> list[int]:
        return self._unchanged(self.inner.may_be_empty())

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        return self._around(self.inner.with_parameters(params))

    def fill_in_training(self, training: Training) -> tuple[int, str] | None:
        found = self.inner.fill_in_training(self._inner_training(training))
        return found and (self._owners[found[0]], found[1])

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

    def _inner_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        made = library_frame(self.inner, self._reader.read(plain_rows(frame, self.model.schema)))
        # The other columns go to the library as they were given, so that it checks their encoding.
        others = [name for name in made.columns if name not in self._columns]
        made[others] = frame[others].set_axis(made.index)
        return made

    def _inner_training(self, training: Training) -> Training:
        rows = self._reader.read(training.rows)
        return replace(training, rows=rows, frame=partial(library_frame, self.inner, rows))
