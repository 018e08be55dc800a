"""A model of any library, some of whose features are computed from the fields that callers send."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from triad_server.data.frames import plain_rows
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Training
from triad_server.frameworks.wrapped import WrappedSource
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.derivation import Derive, cannot_derive, derived_features
from triad_server.model.schema import Feature, Schema


class DerivedSource(WrappedSource):
    """The library's own source, `inner`, under a schema of fields and then derived features.

    `inputs` are the fields that the expressions read. Those that `inner` lacks are sent by callers,
    but not scored. A derived feature that `inner` lacks is only a step toward another. The fields
    keep the order of the data's `columns`, by which an array is matched.
    """

    def __init__(
        self, inner: Source, inputs: Sequence[Feature], derive: Derive, columns: Sequence[str]
    ) -> None:
        self._inputs, self._derive, self._columns = inputs, derive, columns
        own = inner.model.schema
        fields = [feature for feature in own.features if feature.name not in derive]
        fields += [feature for feature in inputs if feature.name not in own.positions]
        fields.sort(key=lambda field: columns.index(field.name))
        derived = [
            replace(own.features[own.positions[each.name]], expression=each.expression)
            for each in derived_features(derive, fields)
            if each.name in own.positions
        ]
        for feature in derived:
            if feature.categorical:
                raise cannot_derive(feature.name, "the model takes it as levels, not as a number")
        schema = Schema((*fields, *derived))
        places = [schema.positions[name] for name in own.names]
        model = inner.model.behind(schema, list(map(Column, places)))
        super().__init__(inner, model, places, inner.library_object)
        self.native = inner.native

    def around(self, inner: Source) -> "DerivedSource":
        """Give another model of the same features, such as a replica, the same derivation."""
        return DerivedSource(inner, self._inputs, self._derive, self._columns)

    def scores_as_typed(self, data: Any) -> Floats | None:
        """Have the library score the user's own fields, beside the derived features."""
        if not isinstance(data, pd.DataFrame):
            return None
        schema = self.model.schema
        # A field that is imputed has blanks here, which the inner model may refuse.
        rows = plain_rows(
            data, Schema(tuple(replace(f, takes_missing=True) for f in schema.features))
        )
        derived = {schema.names[at]: rows[:, at] for at in schema.expressions}
        return self.inner.scores_as_typed(data.assign(**derived).iloc[:, self._owners])

    def refit(self, training: Training) -> list[Source]:
        return list(map(self.around, self.inner.refit(self._inner_training(training))))

    def fill_in_training(self, training: Training) -> tuple[int, str] | None:
        found = self.inner.fill_in_training(self._inner_training(training))
        return found and (self._owners[found[0]], found[1])

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        return self.around(self.inner.with_parameters(params))

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        is_own = feature.name in self.inner.model.schema.positions
        return self.inner.typed_levels(feature) if is_own else feature.levels

    def never_saw_missing(self) -> Collection[int]:
        return [self._owners[at] for at in self.inner.never_saw_missing()]

    def may_be_empty(self) -> Collection[int]:
        return [self._owners[at] for at in self.inner.may_be_empty()]

    def _inner_frame(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame[self.inner.model.schema.names]

    def _inner_training(self, training: Training) -> Training:
        rows = training.rows[:, self._owners]
        return replace(training, rows=rows, frame=lambda: library_frame(self.inner, rows))
