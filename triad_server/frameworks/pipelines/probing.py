"""Probing of the fitted steps, to learn their output for each level, bin and blank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from triad_server.data.frames import plain_rows
from triad_server.errors import ModelError
from triad_server.frameworks.library_frames import plain_levels, unseen_level
from triad_server.frameworks.pipelines.preprocessing import (
    STEP_ERRORS,
    Preprocessing,
    RawField,
    as_table,
)
from triad_server.frameworks.protocol import Source
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.grid import slots_of
from triad_server.model.schema import Feature, Schema

# A field's name, and some values of that field to run through the steps.
Probe = tuple[str, Sequence[object]]


@dataclass(frozen=True, eq=False)
class Prober:
    """Runs made-up values through the steps. `names` are the final model's input columns."""

    preprocessing: Preprocessing
    final: Source
    names: Sequence[str]

    def encoded(self, output: object) -> Floats:
        """Encode the steps' output as rows of the final model."""
        table = as_table(output, self.names, self.final.absent_is_missing)
        return plain_rows(table, self.final.model.schema)

    def answers(self, probes: Sequence[Probe]) -> list[Floats | None]:
        """Get the final model's rows for each probe, or None where the pipeline fails on it.

        No column depends on two fields, so one call can probe many fields. Each field may appear
        once.
        """
        if not probes:
            return []
        length = max(len(values) for _, values in probes)
        columns = {
            name: pd.Series([*values, *[values[-1]] * (length - len(values))], dtype=object)
            for name, values in probes
        }
        try:
            rows = self.encoded(self.preprocessing.transform(columns))
        except STEP_ERRORS:
            if len(probes) == 1:
                return [None]
            half = len(probes) // 2
            return self.answers(probes[:half]) + self.answers(probes[half:])
        return [rows[: len(values)] for _, values in probes]

    def with_refusals(self, schema: Schema, levels: Mapping[str, Sequence[object]]) -> Schema:
        """Mark each feature to refuse a blank, or an unseen level, if the pipeline fails on it."""
        blanks = self._accepted([(name, [None]) for name in schema.names])
        unseen = self._accepted(
            [(name, [self._unseen(name, each)]) for name, each in levels.items()]
        )
        features = (
            replace(f, takes_missing=blanks[f.name], takes_unseen=unseen.get(f.name, True))
            for f in schema.features
        )
        return Schema(tuple(features))

    def columns(
        self, schema: Schema, levels: Mapping[str, Sequence[object]], shapes: Sequence[Column]
    ) -> list[Column]:
        """Fill in the constants of each shape, to give the columns that the final model reads."""
        keys = [[np.array([-np.inf, np.inf])] for _ in schema.features]
        for shape in shapes:
            keys[shape.feature].append(shape.keys)
        joined = [np.unique(np.concatenate(each)) for each in keys]
        probes = [
            (f.name, self._one_in_each_slot(f, levels.get(f.name, ()), own))
            for f, own in zip(schema.features, joined, strict=True)
        ]
        answers = self.answers(probes)
        columns = []
        for at, shape in enumerate(shapes):
            feature, rows = schema.features[shape.feature], answers[shape.feature]
            if rows is None:
                raise ModelError(
                    f"the pipeline fails on some values of '{feature.name}', which it takes both "
                    "as a number and as a category; give its encoder a handle_unknown that does "
                    "not raise an error"
                )
            blank, values = rows[0, at] if feature.takes_missing else np.nan, rows[1:, at]
            if feature.categorical:
                columns.append(column_of_levels(shape.feature, values, blank))
            else:
                constants = np.append(blank, values)[slots_of(joined[shape.feature], shape.keys)]
                columns.append(replace(shape, constants=np.where(shape.passes, np.nan, constants)))
        return columns

    def _accepted(self, probes: Sequence[Probe]) -> dict[str, bool]:
        pairs = zip(probes, self.answers(probes), strict=True)
        return {name: rows is not None for (name, _), rows in pairs}

    def _one_in_each_slot(
        self, feature: Feature, levels: Sequence[object], keys: Floats
    ) -> list[object]:
        """List a blank, then a value for each level or bin.

        An ordinary value stands in for a blank or an unseen level that the feature refuses.
        """
        ordinary = self._field(feature.name).ordinary
        if feature.categorical:
            unseen = self._unseen(feature.name, levels) if feature.takes_unseen else ordinary
            values = [*levels, unseen]
        elif len(keys) > 2:
            values = [*keys[1:-1].tolist(), float(np.nextafter(keys[-2], np.inf))]
        else:
            values = [0.0]
        return [None if feature.takes_missing else ordinary, *values]

    def _unseen(self, name: str, levels: Sequence[object]) -> object:
        """Make up an unseen level that is not the imputer's marker, as 9 may be after 1 to 8."""
        return unseen_level(plain_levels([*levels, self._field(name).blank]))

    def _field(self, name: str) -> RawField:
        return next(field for field in self.preprocessing.fields if field.name == name)


def column_of_levels(feature: int, values: Floats, blank: float) -> Column:
    """Make a column from each level's value.

    Neighbouring levels with one value share a slot. Otherwise a one-hot group of n levels would
    take n * n slots.
    """
    same = (values[:-1] == values[1:]) | (np.isnan(values[:-1]) & np.isnan(values[1:]))
    tops = np.flatnonzero(~same)
    return Column.of_bins(feature, tops, np.append(values[tops], values[-1]), blank)
