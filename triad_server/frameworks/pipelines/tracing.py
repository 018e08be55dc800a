"""Tracing of each raw field through a pipeline's steps, to the columns that the model reads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from triad_server.errors import ModelError
from triad_server.frameworks.pipelines.preprocessing import take, transformed
from triad_server.frameworks.pipelines.steps import Operation, kind_of, operations_of
from triad_server.model.columns import Column, Scaling
from triad_server.model.schema import Feature

# The field of a column that comes out of a step which cannot be read.
_NO_FIELD = -1


@dataclass(frozen=True, eq=False)
class TracedColumn:
    """One column on its way through the pipeline, and the steps that it has been through.

    `shape` is a Column whose slots and scalings are known, but whose constants are not yet.
    `shape.feature` is the position of the raw field.
    """

    shape: Column
    steps: tuple[Any, ...] = ()


class StepTrace:
    """The `columns` that leave some fitted steps, and what those steps show of each raw field.

    `sample` is some of the steps' input, and `output` is their output for it.
    """

    def __init__(self, steps: Any, sample: Any) -> None:
        # By field: the levels that lookups know, and the values that imputers take for missing.
        self.levels = defaultdict[int, list[object]](list)
        self.markers = defaultdict[int, list[object]](list)
        # The fields that something cuts, scales or weighs as a number.
        self.used_as_numbers = set[int]()
        # By field: the final model's feature, where that takes the field as a category code.
        self.taken_as_codes = dict[int, Feature]()
        self.may_be_empty = set[int]()
        # The `id` of each step whose output a later encoder takes as its levels. Refitting such a
        # step would give the encoder levels that it does not know.
        self.steps_that_make_levels = set[int]()
        fields = [TracedColumn(Column(at)) for at in range(sample.shape[1])]
        self.columns = self._follow(steps, "", sample, fields)
        self.output = transformed(steps, sample)

    def apply(self, operation: Operation, column: TracedColumn, step: Any = None) -> TracedColumn:
        """Apply one more operation to a column, and note what that shows of the raw field."""
        shape, field = column.shape, column.shape.feature
        if operation.may_be_empty:
            self.may_be_empty.add(field)
        if operation.levels is not None:
            # The most frequent value is a level in any resample, unlike a mean or a bin's label.
            makers = (s for s in column.steps if getattr(s, "strategy", "") != "most_frequent")
            self.steps_that_make_levels.update(map(id, makers))
        if shape.passes.any() and not shape.scalings:
            if operation.levels is not None:
                self.levels[field] += operation.levels
            elif _is_marker(operation.marker):
                self.markers[field].append(operation.marker)
            elif operation.shape.scalings or len(operation.shape.keys) > 2:
                self.used_as_numbers.add(field)
        return TracedColumn(shape.then(operation.shape), (*column.steps, step))

    def _follow(
        self, step: Any, path: str, given: Any, columns: list[TracedColumn]
    ) -> list[TracedColumn]:
        if is_passthrough(step):
            return columns
        kind = kind_of(step)
        if kind == ("sklearn", "Pipeline"):
            for name, inner in step.steps:
                columns = self._follow(inner, f"{path}__{name}", given, columns)
                given = transformed(inner, given)
            return columns
        if kind in (("sklearn", "ColumnTransformer"), ("sklearn", "FeatureUnion")):
            return list(self._side_by_side(step, path, given, columns))
        if hasattr(step, "fitted_step"):  # A replica's wrapper.
            return self._follow(step.fitted_step, path, given, columns)
        if kind == ("sklearn", "FrozenEstimator"):
            return self._follow(step.estimator, path, given, columns)
        if (operations := operations_of(step, given)) is None:
            before = dict.fromkeys(earlier for column in columns for earlier in column.steps)
            lost = TracedColumn(Column(_NO_FIELD), (*before, step))
            return [lost] * np.shape(transformed(step, given))[1]
        # The many columns of a one-hot group share one operation, so it is applied once.
        made = {op: self.apply(op, columns[op.source], step) for op in dict.fromkeys(operations)}
        if np.shape(transformed(step, given))[1:] != (len(operations),):
            raise _refusal(path, step, "it gives other columns than TRIAD expects of its kind")
        return [made[operation] for operation in operations]

    def _side_by_side(
        self, step: Any, path: str, given: Any, columns: list[TracedColumn]
    ) -> Iterator[TracedColumn]:
        for name, inner, places in branches_of(step):
            part = given if places is None else take(given, places, axis=1)
            chosen = columns if places is None else [columns[at] for at in places]
            made = self._follow(inner, f"{path}__{name}", part, chosen)
            if (weight := (step.transformer_weights or {}).get(name)) is not None:
                if not (np.isscalar(weight) and 0 < float(weight) < np.inf):  # type: ignore[arg-type]
                    raise _refusal(path, step, f"the weight of '{name}' is not one positive number")
                scaling = Column(0, scalings=(Scaling(multiplier=float(weight)),))  # type: ignore[arg-type]
                made = [self.apply(Operation(0, scaling), column) for column in made]
            yield from made


def branches_of(step: Any) -> list[tuple[str, Any, list[int] | None]]:
    """List the branches that give columns, as name, step and input positions (None for all)."""
    if hasattr(step, "transformer_list"):
        return [(name, inner, None) for name, inner in step.transformer_list if inner != "drop"]
    names = list(getattr(step, "feature_names_in_", ()))
    return [
        (name, inner, _places(selection, names, step.n_features_in_))
        for name, inner, selection in step.transformers_
        if step.output_indices_[name].stop > step.output_indices_[name].start
    ]


def is_passthrough(step: object) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def leaves_of(step: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the steps that do the work, each under its path as `set_params` spells it."""
    kind = kind_of(step)
    if kind == ("sklearn", "Pipeline"):
        inner = step.steps
    elif kind in (("sklearn", "ColumnTransformer"), ("sklearn", "FeatureUnion")):
        inner = [branch[:2] for branch in branches_of(step)]
    elif kind == ("sklearn", "FrozenEstimator"):
        inner = [("estimator", step.estimator)]
    else:
        inner = []
        yield from [] if is_passthrough(step) else [(path.removeprefix("__"), step)]
    for name, each in inner:
        yield from leaves_of(each, f"{path}__{name}")


def _refusal(path: str, step: object, why: str) -> ModelError:
    name = f"'{path.removeprefix('__')}' ({type(step).__name__})"
    return ModelError(f"cannot explain the pipeline's step {name}: {why}")


def _places(selection: Any, names: Sequence[str], width: int) -> list[int]:
    """Resolve a ColumnTransformer's selection: names, positions, a slice of either, or a mask."""
    places = pd.Series(np.arange(width), index=list(names) or None)
    if isinstance(selection, slice):
        by_name = isinstance(selection.start, str) or isinstance(selection.stop, str)
    else:
        selection = np.atleast_1d(selection)
        by_name = selection.dtype.kind not in "biu"
    return list(places.loc[selection] if by_name else places.iloc[selection])


def _is_marker(value: object) -> bool:
    """Say whether an imputer's `missing_values` is other than the default, NaN."""
    return not (isinstance(value, float) and np.isnan(value))
