"""Follow each raw field through a pipeline's steps, to the columns that the model reads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils import _safe_indexing  # Public, for all its underscore.

from triad_server.errors import ModelError
from triad_server.frameworks.pipelines.preprocessing import transformed
from triad_server.frameworks.pipelines.steps import Operation, kind_of, operations_of
from triad_server.model.columns import Column, Scaling


@dataclass(frozen=True, eq=False)
class Strand:
    """One column on its way through the pipeline, and the steps that it has been through.

    `shape.feature` is the position of its raw field. The constants of `shape` mean nothing yet.
    """

    shape: Column
    steps: tuple[Any, ...] = ()


class Trace:
    """The `strands` that leave some fitted steps, and what those steps showed of each field.

    `sample` is a row that the steps take, and `output` is what they make of it.
    """

    def __init__(self, steps: Any, sample: Any) -> None:
        # By field: the levels that lookups know, and the values that imputers take for missing.
        self.levels = defaultdict[int, list[object]](list)
        self.markers = defaultdict[int, list[object]](list)
        # The fields that something cuts, scales or weighs as a number.
        self.measured = set[int]()
        # The fields that the model takes as codes, whose fractions it cuts off.
        self.truncated = set[int]()
        self.may_be_empty = set[int]()
        # The steps, by `id`, whose values a later lookup takes as its levels.
        self.level_makers = set[int]()
        self.packages = set[str]()
        fields = [Strand(Column(at)) for at in range(sample.shape[1])]
        self.strands = self._follow(steps, "", sample, fields)
        self.output = transformed(steps, sample)

    def apply(self, operation: Operation, strand: Strand, step: Any = None) -> Strand:
        """The strand after one more operation."""
        shape, field = strand.shape, strand.shape.feature
        if operation.may_be_empty:
            self.may_be_empty.add(field)
        if operation.levels is not None:
            # The most frequent value is a level in any resample, unlike a mean or a bin's label.
            makers = (s for s in strand.steps if getattr(s, "strategy", "") != "most_frequent")
            self.level_makers.update(map(id, makers))
        if shape.passes.any() and not shape.scalings:
            if operation.levels is not None:
                self.levels[field] += operation.levels
            elif _is_marker(operation.marker):
                self.markers[field].append(operation.marker)
            elif operation.shape.scalings or len(operation.shape.keys) > 2:
                self.measured.add(field)
        return Strand(shape.then(operation.shape), (*strand.steps, step))

    def _follow(self, step: Any, path: str, given: Any, strands: list[Strand]) -> list[Strand]:
        if is_passthrough(step):
            return strands
        kind = kind_of(step)
        if kind == ("sklearn", "Pipeline"):
            for name, inner in step.steps:
                strands = self._follow(inner, f"{path}__{name}", given, strands)
                given = transformed(inner, given)
            return strands
        if kind in (("sklearn", "ColumnTransformer"), ("sklearn", "FeatureUnion")):
            return list(self._side_by_side(step, path, given, strands))
        if hasattr(step, "fitted_step"):  # A replica's wrapper.
            return self._follow(step.fitted_step, path, given, strands)
        if kind == ("sklearn", "FrozenEstimator"):
            return self._follow(step.estimator, path, given, strands)
        try:
            operations = operations_of(step, given)
        except ModelError as error:
            raise refusal(path, step, str(error)) from None
        self.packages.add(kind[0])
        # The many columns of a one-hot group share one operation, and so one strand.
        made = {op: self.apply(op, strands[op.source], step) for op in dict.fromkeys(operations)}
        if np.shape(transformed(step, given))[1:] != (len(operations),):
            raise refusal(path, step, "it gives other columns than TRIAD expects of its kind")
        return [made[operation] for operation in operations]

    def _side_by_side(
        self, step: Any, path: str, given: Any, strands: list[Strand]
    ) -> Iterator[Strand]:
        for name, inner, places in branches_of(step):
            part = given if places is None else _safe_indexing(given, places, axis=1)
            chosen = strands if places is None else [strands[at] for at in places]
            made = self._follow(inner, f"{path}__{name}", part, chosen)
            if (weight := (step.transformer_weights or {}).get(name)) is not None:
                if not (np.isscalar(weight) and 0 < float(weight) < np.inf):  # type: ignore[arg-type]
                    raise refusal(path, step, f"the weight of '{name}' is not one positive number")
                scaling = Column(0, scalings=(Scaling(multiplier=float(weight)),))  # type: ignore[arg-type]
                made = [self.apply(Operation(0, scaling), strand) for strand in made]
            yield from made


def branches_of(step: Any) -> list[tuple[str, Any, list[int] | None]]:
    """Each branch that gives columns: its name, its step, and its inputs unless it takes all."""
    if hasattr(step, "transformer_list"):
        return [(name, inner, None) for name, inner in step.transformer_list if inner != "drop"]
    names = list(getattr(step, "feature_names_in_", ()))
    return [
        (name, inner, _places(columns, names, step.n_features_in_))
        for name, inner, columns in step.transformers_
        if step.output_indices_[name].stop > step.output_indices_[name].start
    ]


def is_passthrough(step: object) -> bool:
    return step is None or (isinstance(step, str) and step == "passthrough")


def refusal(path: str, step: object, why: str) -> ModelError:
    return ModelError(
        f"cannot explain the pipeline's step '{path.removeprefix('__')}' "
        f"({type(step).__name__}): {why}. Apply it before TRIAD: explain the pipeline of the steps "
        "that follow it, and have callers send the fields that it makes"
    )


def _places(columns: Any, names: Sequence[str], width: int) -> list[int]:
    """A ColumnTransformer takes names, positions, a slice of either, or a mask."""
    if isinstance(columns, slice):
        if isinstance(columns.start, str) or isinstance(columns.stop, str):
            last = None if columns.stop is None else names.index(columns.stop) + 1
            columns = slice(None if columns.start is None else names.index(columns.start), last)
        return list(range(width)[columns])
    listed = np.atleast_1d(columns)
    if listed.dtype.kind in "biu":
        places: list[int] = np.arange(width)[listed].tolist()
        return places
    return [names.index(name) for name in listed]


def _is_marker(value: object) -> bool:
    """NaN, which every imputer takes for missing by default, needs no marker."""
    return not (isinstance(value, float) and np.isnan(value))
