"""Run a pipeline's fitted steps on fields in TRIAD's form, and encode what comes out."""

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

# What the libraries' steps raise on values that they cannot take. TRIAD's own are ValueErrors.
STEP_ERRORS = (ValueError, TypeError, LookupError, AttributeError)


@dataclass(frozen=True, eq=False)
class Field:
    """A raw column. `blank` is how the pipeline's training data said that it was missing.

    `ordinary` is a value that the pipeline takes. It stands in wherever the field does not matter.
    """

    name: str
    blank: object
    ordinary: object
    holds_objects: bool

    def typed(self, column: "pd.Series[Any]") -> "pd.Series[Any]":
        """Numbers get a numeric type if they had one in training, and a blank its own spelling."""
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

    `labels` are their own names for the fields, or None if they were fitted on an array. `settings`
    are scikit-learn's, which can decide the type of a step's output, and which a thread lacks.
    """

    steps: Any
    fields: Sequence[Field]
    labels: Sequence[object] | None
    settings: Mapping[str, Any]

    def inputs(self, columns: "Mapping[str, pd.Series[Any]] | pd.DataFrame") -> Any:
        """What the first step takes, from equally long columns for some of the fields."""
        length = len(next(column for _, column in columns.items()))
        typed = {
            at: field.typed(
                columns[field.name]
                if field.name in columns
                else pd.Series([field.ordinary] * length, dtype=object)
            )
            for at, field in enumerate(self.fields)
        }
        return labelled(pd.DataFrame(typed), self.labels)

    def transform(self, columns: "Mapping[str, pd.Series[Any]] | pd.DataFrame") -> Any:
        with self.running():
            return transformed(self.steps, self.inputs(columns))

    @contextmanager
    def running(self) -> Iterator[None]:
        """The steps' warnings, of unseen levels and the like, would be of our made-up rows."""
        with sklearn.config_context(**self.settings), warnings.catch_warnings(action="ignore"):
            yield


def transformed(step: Any, given: Any) -> Any:
    """What a fitted step gives. It gets a copy, since one with copy=False writes over its input."""
    if step is None or isinstance(step, str):
        return given
    if not isinstance(step, Pipeline):
        return step.transform(copy.deepcopy(given))
    # A Pipeline's own transform takes one that ends in a BinningProcess for unfitted.
    for _, inner in step.steps:
        given = transformed(inner, given)
    return given


def labelled(frame: pd.DataFrame, labels: Sequence[object] | None) -> Any:
    return frame.to_numpy() if labels is None else frame.set_axis(list(labels), axis="columns")


def as_table(output: Any, names: Sequence[str], absent_is_missing: bool = False) -> pd.DataFrame:
    """The steps' output, of whichever type, under the final model's names for its columns."""
    if sparse.issparse(output):
        entries = sparse.coo_array(cast(Any, output))
        output = np.full(entries.shape, np.nan if absent_is_missing else 0.0)
        output[entries.row, entries.col] = entries.data
    return as_frame(output).set_axis(list(names), axis="columns").infer_objects()
