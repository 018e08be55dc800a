"""A model of any library, some of whose features are computed from the fields that callers send."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from triad_server.data.frames import plain_rows
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Labels, Training
from triad_server.method.exact_terms import OwnStatistics
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.derivation import Derive, cannot_derive, derived_features
from triad_server.model.schema import Feature, Schema
from triad_server.reasons.policy import Adverse


class DerivedSource(Source):
    """The library's own source, `inner`, under a schema of fields and then derived features.

    `inputs` are the fields that the expressions read. Those that `inner` lacks are sent by callers,
    but not scored. A derived feature that `inner` lacks is only a step toward another. The fields
    keep the order of the data's `columns`, by which an array is matched.
    """

    def __init__(
        self, inner: Source, inputs: Sequence[Feature], derive: Derive, columns: Sequence[str]
    ) -> None:
        self.inner, self._inputs, self._derive, self._columns = inner, inputs, derive, columns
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
        self._places = [schema.positions[name] for name in own.names]
        self.model = inner.model.behind(schema, list(map(Column, self._places)))
        self.framework, self.packages, self.native = inner.framework, inner.packages, inner.native
        self.scored_by, self.monotone = inner.scored_by, inner.monotone
        self.binary, self.classes = inner.binary, inner.classes
        self.falls_with_target = inner.falls_with_target

    def around(self, inner: Source) -> "DerivedSource":
        """Give another model of the same features, such as a replica, the same derivation."""
        return DerivedSource(inner, self._inputs, self._derive, self._columns)

    @property
    def library_object(self) -> Any:
        return self.inner.library_object

    def library_scores(self, frame: pd.DataFrame) -> Floats:
        return self.inner.library_scores(self._own_columns(frame))

    def library_predictions(self, frame: pd.DataFrame) -> Floats | None:
        return self.inner.library_predictions(self._own_columns(frame))

    def library_contributions(self, frame: pd.DataFrame) -> Floats | None:
        if (own := self.inner.library_contributions(self._own_columns(frame))) is None:
            return None
        contributions = np.zeros(frame.shape)
        contributions[:, self._places] = own
        return contributions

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
        return self.inner.scores_as_typed(data.assign(**derived).iloc[:, self._places])

    def refit(self, training: Training) -> list[Source]:
        return list(map(self.around, self.inner.refit(self._own_training(training))))

    def fill_in_training(self, training: Training) -> tuple[int, str] | None:
        found = self.inner.fill_in_training(self._own_training(training))
        return found and (self._places[found[0]], found[1])

    def with_parameters(self, params: Mapping[str, Any]) -> Source:
        return self.around(self.inner.with_parameters(params))

    def typed_levels(self, feature: Feature) -> Sequence[object]:
        is_own = feature.name in self.inner.model.schema.positions
        return self.inner.typed_levels(feature) if is_own else feature.levels

    def never_saw_missing(self) -> Collection[int]:
        return [self._places[at] for at in self.inner.never_saw_missing()]

    def may_be_empty(self) -> Collection[int]:
        return [self._places[at] for at in self.inner.may_be_empty()]

    def own_statistics(self) -> Sequence[OwnStatistics]:
        return self.inner.own_statistics()

    def why_replicas(self) -> str | None:
        return self.inner.why_replicas()

    def why_not_adverse(self, adverse: Adverse) -> str | None:
        return self.inner.why_not_adverse(adverse)

    def started_from_offset(self, labels: Labels | None, weights: Floats | None) -> bool | None:
        return self.inner.started_from_offset(labels, weights)

    def _own_columns(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame[self.inner.model.schema.names]

    def _own_training(self, training: Training) -> Training:
        rows = training.rows[:, self._places]
        return replace(training, rows=rows, frame=lambda: library_frame(self.inner, rows))
