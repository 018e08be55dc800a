"""Running a pipeline's fitted steps on fields in TRIAD's form."""

import copy
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd
import sklearn
from scipy import sparse
from sklearn.pipeline import Pipeline

from triad_server.data.frames import as_frame
from triad_server.model.arrays import Ints

# What steps raise on values that they cannot take. TRIAD's own errors are ValueErrors too.
STEP_ERRORS = (ValueError, TypeError, LookupError, AttributeError)


@dataclass(frozen=True, eq=False)
class RawField:
    """A column of the pipeline's input.

    `blank` is the value by which the training data said that the field was missing. `ordinary` is a
    value that the pipeline accepts, which is used wherever this field does not matter.
    """

    name: str
    blank: object
    ordinary: object
    holds_objects: bool

    def typed(self, column: "pd.Series[Any]") -> "pd.Series[Any]":
        """Give a column the type that it had in training, with `blank` for each missing value."""
        values = column.to_numpy(copy=True)
        if values.dtype != object and not isinstance(self.blank, int | float | np.number):
            if not isinstance(self.blank, str):  # Among numbers, None and pd.NA are NaN.
                return pd.Series(values)
            values = values.astype(object)
        values[pd.isna(values)] = self.blank
        typed = pd.Series(values, dtype=values.dtype)
        return typed if self.holds_objects else typed.infer_objects()


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """All the steps before the model.

    `labels` are the steps' own names for the fields, or None if they were fitted on an array.
    `settings` is scikit-learn's configuration, which can decide the type of a step's output. It is
    kept here because a new thread does not inherit it.
    """

    steps: Any
    fields: Sequence[RawField]
    labels: Sequence[object] | None
    settings: Mapping[str, Any]
    takes_sparse: bool

    def inputs(self, columns: "Mapping[str, pd.Series[Any]] | pd.DataFrame") -> Any:
        """Build the first step's input from equally long columns for some of the fields."""
        length = len(next(column for _, column in columns.items()))
        typed = {
            at: field.typed(
                columns[field.name]
                if field.name in columns
                else pd.Series([field.ordinary] * length, dtype=object)
            )
            for at, field in enumerate(self.fields)
        }
        return first_input(pd.DataFrame(typed), self.labels, self.takes_sparse)

    def transform(self, columns: "Mapping[str, pd.Series[Any]] | pd.DataFrame") -> Any:
        with running_under(self.settings):
            return transformed(self.steps, self.inputs(columns))


@contextmanager
def running_under(settings: Mapping[str, Any]) -> Iterator[None]:
    """Configure scikit-learn, and silence the steps' warnings, which concern made-up rows."""
    with sklearn.config_context(**settings), warnings.catch_warnings(action="ignore"):
        yield


def transformed(step: Any, given: Any) -> Any:
    """Run a fitted step on a copy of its input, since a step with copy=False overwrites that."""
    if step is None or isinstance(step, str):
        return given
    if not isinstance(step, Pipeline):
        return step.transform(copy.deepcopy(given))
    # Pipeline.transform wrongly calls a pipeline unfitted if it ends in a BinningProcess.
    for _, inner in step.steps:
        given = transformed(inner, given)
    return given


def first_input(frame: pd.DataFrame, labels: Sequence[object] | None, takes_sparse: bool) -> Any:
    """Put the raw fields in the kind of container that the pipeline was fitted on."""
    if takes_sparse:
        return sparse.csr_matrix(frame.infer_objects().to_numpy())
    if labels is None:
        return frame.to_numpy()
    labelled = frame.set_axis(list(labels), axis="columns")
    labelled.attrs = {}  # They describe the user's data, and must not reach the final model's.
    return labelled


def take(table: Any, places: Sequence[int] | Ints, axis: int) -> Any:
    """Select rows or columns by position, from any container that passes between steps."""
    if isinstance(table, pd.DataFrame):
        return table.take(places, axis=cast(Any, axis))
    table = cast(Any, table).tocsr() if sparse.issparse(table) else table
    return table[:, places] if axis else table[places]


def as_table(output: Any, names: Sequence[str], absent_is_missing: bool = False) -> pd.DataFrame:
    """Convert the steps' output to a frame, with the final model's names for the columns."""
    if sparse.issparse(output):
        entries = sparse.coo_array(cast(Any, output))
        output = np.full(entries.shape, np.nan if absent_is_missing else 0.0)
        output[entries.row, entries.col] = entries.data
    return as_frame(output).set_axis(list(names), axis="columns").infer_objects()
