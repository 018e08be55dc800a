"""The user's preprocessing as one call, from raw fields to the rows that the final model reads."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import sklearn

from triad_server.data.frames import encode_frame, feature_columns
from triad_server.frameworks.pipelines.preprocessing import as_table, running_under
from triad_server.frameworks.protocol import Source
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.columns import NO_SCORE
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.expressions import made_finite
from triad_server.model.text_forms import TextForm

# pandas has a high fixed cost for each column, so each call is given many rows.
_CELLS_A_CALL = 2**22

# The values of some fields, by name. None or NaN is a blank.
Values = Mapping[str, Sequence[object] | Floats]


class StepsFail(Exception):
    """The user's code gave no usable answer. The message says how, and quotes no value."""


class DropsRows(StepsFail):
    """The user's code did not return one row for each row, in the same order."""


class LooksAtOtherRows(StepsFail):
    """Some rows changed because of the others. `changed` marks the final model's features."""

    def __init__(self, changed: Bools) -> None:
        super().__init__("makes a row depend on the other rows")
        self.changed = changed


@dataclass(frozen=True, eq=False)
class Steps:
    """Some preprocessing. `name` is its name in messages, and `code` is the user's own object.

    `settings` is scikit-learn's configuration, which a new thread does not inherit.
    """

    name: str
    code: object
    function: Callable[[pd.DataFrame], Any]
    settings: Mapping[str, Any] = field(default_factory=sklearn.get_config)

    def output(self, frame: pd.DataFrame) -> Any:
        """Run the steps on a copy of the frame, which they may change."""
        given = frame.reset_index(drop=True).copy()
        given.attrs = {}
        try:
            with running_under(self.settings), np.errstate(all="ignore"):
                output = self.function(given)
        except MemoryError:
            raise
        except Exception as error:
            # The error's own message is left out, since it may quote applicants' values.
            raise StepsFail(f"raises a {type(error).__name__}") from None
        output = output.to_frame() if isinstance(output, pd.Series) else output
        if len(getattr(output, "shape", ())) != 2:
            raise StepsFail(f"returns a {type(output).__name__}, and not a frame or a 2-D array")
        index = output.index if isinstance(output, pd.DataFrame) else pd.RangeIndex(0)
        is_shuffled = index.dtype.kind == "i" and np.array_equal(np.sort(index), given.index)
        if output.shape[0] != len(frame) or (is_shuffled and not index.is_monotonic_increasing):
            raise DropsRows("drops, adds or reorders rows")
        return output


class ParsedField(NamedTuple):
    """A field that the steps parse. They take it in this `form`, as a column of this `dtype`."""

    form: TextForm
    dtype: Any
    missing_marker: str | None


@dataclass(frozen=True, eq=False)
class BlackBox:
    """Steps in front of the `final` model, with the training `data` that both were fitted on.

    `names` are the final model's names for the steps' output, and `labels` the steps' own. `blanks`
    has the value by which each field says that it is missing. A final model that `takes_infinity`
    scores an infinite value as it scores NEARLY_INFINITE. `data` holds each `parsed` field as
    numbers.

    Every probe follows the `anchors`: training rows that hold each level. So `get_dummies` and a
    `LabelEncoder` lay out the levels as they did in training. An anchor's own result must never
    change, which shows that no row depends on the others in any further way.
    """

    steps: Steps
    data: pd.DataFrame
    blanks: Mapping[str, object]
    final: Source
    names: Sequence[str]
    labels: Sequence[object]
    anchors: Ints
    takes_infinity: bool = False
    parsed: Mapping[str, ParsedField] = field(default_factory=dict)

    @lazy
    def training_rows(self) -> Floats:
        return self.encoded(self.steps.output(self.as_given(self.data)))

    def as_given(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Write the parsed fields as the steps take them."""
        written = {}
        for name, (form, dtype, _) in self.parsed.items():
            texts = pd.Series(form.write(frame[name].to_numpy()), frame.index, object)
            written[name] = texts.where(texts.notna(), self.blanks[name]).astype(dtype)
        return frame.assign(**written) if written else frame

    def rows(self, values: Values, like: Ints | None = None) -> Floats:
        """Get the final model's rows for some values. Other fields are as in the rows `like`."""
        if like is None:
            like = np.zeros(len(next(iter(values.values()))), dtype=np.intp)
        frame = self.data.take(np.append(self.anchors, like)).reset_index(drop=True)
        for name, own in values.items():
            frame[name] = self._typed(name, own)
        of_anchors, rows = np.split(self.rows_of(frame), [len(self.anchors)])
        if (changed := differing(of_anchors, self.training_rows[self.anchors])).any():
            raise LooksAtOtherRows(changed)
        return rows

    def rows_of(self, frame: pd.DataFrame) -> Floats:
        """Get the final model's rows for a frame of raw fields.

        scikit-learn fails a whole table for one infinity. So after a failure the steps run without
        that check, and the infinity leaves only its own column without a score.
        """
        frame = self.as_given(frame)
        with suppress(StepsFail):
            return self.encoded(self.steps.output(frame))
        unchecked = replace(self.steps, settings={**self.steps.settings, "assume_finite": True})
        rows = self.encoded(unchecked.output(frame))
        # A step such as binning hides an infinity, so the rows with scores must pass the check.
        self.steps.output(frame[(rows != NO_SCORE).all(axis=1)])
        return rows

    @property
    def rows_a_call(self) -> int:
        """Count the rows that one call may be given, when many fields' trials share it."""
        return _CELLS_A_CALL // max(len(self.names), self.data.shape[1])

    def encoded(self, output: Any) -> Floats:
        """Encode the steps' output, with NO_SCORE for each value that the final model refuses."""
        if labels_of(output) != self.labels:
            raise StepsFail("gives other columns than it does for the training rows")
        table = as_table(output, self.names, self.final.absent_is_missing)
        table = feature_columns(table, self._encoders)
        pairs = zip(self._encoders, table.dtypes, strict=True)
        is_number = [not each.feature.categorical and dtype.kind in "fiub" for each, dtype in pairs]
        # A wide model is probed many times, and pandas is slow to give one column at a time.
        rows = np.empty(table.shape, order="F")
        rows[:, is_number] = table.loc[:, is_number].to_numpy(np.float64, na_value=np.nan)
        for at, encoder in enumerate(self._encoders):
            if is_number[at]:
                numbers = encoder.with_blanks(rows[:, at])
                numbers = made_finite(numbers) if self.takes_infinity else numbers
                rows[:, at] = np.where(encoder.refuses(numbers), NO_SCORE, numbers)
            else:
                rows[:, [at]], errors = encode_frame(table.iloc[:, [at]], [encoder])
                rows[list(errors), at] = NO_SCORE
        return rows

    @lazy
    def _encoders(self) -> list[FeatureEncoder]:
        return list(map(FeatureEncoder, self.final.model.schema.features))

    def _typed(self, name: str, values: Sequence[object] | Floats) -> "pd.Series[Any]":
        """Put values after the anchors' own, in the field's training type if they all fit that."""
        own, blank = self.data[name].take(self.anchors), self.blanks[name]
        if own.dtype.kind in "fiu":
            numbers = np.append(own.to_numpy(np.float64, na_value=np.nan), _as_floats(values))
            numbers[len(own) :][np.isnan(numbers[len(own) :])] = _as_floats([blank])[0]
            # Only pandas' own integer types have a blank.
            checked = numbers if isinstance(own.dtype, np.dtype) else np.nan_to_num(numbers)
            is_whole = ((checked == np.trunc(checked)) & (np.abs(checked) < 2**53)).all()
            if own.dtype.kind == "f" or not is_whole:
                return pd.Series(numbers)
            return pd.Series(numbers).astype("int64" if checked is numbers else "Int64")
        given = np.array(values, dtype=object)
        given[pd.isna(given)] = blank
        column = pd.Series(np.append(own.to_numpy(object), given), dtype=object)
        if isinstance(own.dtype, pd.CategoricalDtype):
            levels = list(dict.fromkeys([*own.dtype.categories, *column.dropna().unique()]))
            is_known = len(levels) == len(own.dtype.categories)
            wider = pd.CategoricalDtype(levels, own.dtype.ordered)
            return column.astype(own.dtype if is_known else wider)
        return column if own.dtype == bool and column.hasnans else column.astype(own.dtype)


def _as_floats(values: Sequence[object] | Floats) -> Floats:
    """Convert numbers and blanks, among which NumPy alone would fail on pd.NA."""
    given = np.asarray(values)
    return np.array(np.where(pd.isna(given), np.nan, given), dtype=np.float64)


def labels_of(output: Any) -> list[object]:
    return list(getattr(output, "columns", range(output.shape[1])))


def differing(first: Floats, second: Floats) -> Bools:
    """Mark the columns in which two sets of rows differ by more than rounding."""
    first, second = np.broadcast_arrays(first, second)
    # Most columns are exactly equal, which is much quicker to see.
    differs: Bools = (first != second).any(axis=0)
    is_close = np.isclose(first[:, differs], second[:, differs], 1e-13, 1e-14, equal_nan=True)
    differs[differs] = ~is_close.all(axis=0)
    return differs
