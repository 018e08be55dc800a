"""A LightGBM model's features under the user's own names, with their levels.

Trees hold positions in `pandas_categorical`. Its lists follow the columns' order but carry no
names, and an ordered category among them is split like a number. So the data must say which
column each list belongs to.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from triad_server.data.names import is_unnamed, match_columns
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.category_codes import coded_feature, codes_in_splits
from triad_server.frameworks.lightgbm.text import Level, LightGbmText
from triad_server.frameworks.lightgbm.trees import damaged
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder, level_text
from triad_server.model.schema import UNSEEN_LEVEL, Feature, Schema

# A column can be read as numbers, or as the levels of one of the model's lists. The misfit of a
# reading is the share of the column's values that training would then never have seen. Levels or
# category codes with a larger misfit than this are not the model's.
_MOST_MISFIT = 0.5
# Two ways to assign the lists are ambiguous when their misfits are this close.
_TOO_CLOSE = 0.005
# A float32 that was written as text reads back as a double this near to the one that training saw.
_FLOAT32_ROUNDING = 2.0**-23


class _DataColumn:
    """One column of the data, with what the model's header says of that feature."""

    def __init__(self, name: str, values: "pd.Series[Any]", info: str) -> None:
        self.name, self._values = name, values
        self.codes = None if info[0] in "[n" else {int(code) for code in info.split(":")} - {-1}
        try:
            bounds = info.strip("[]").split(":") if info[0] == "[" else ("-inf", "inf")
            self.low, self.high = map(float, bounds)
        except ValueError:
            raise damaged("bad feature_infos") from None
        read = self._numbers()
        self.is_numbers = read is not None
        self.misfit_as_numbers = np.inf if read is None else self._misfit_of(*read)

    @lazy
    def distinct(self) -> tuple[list[Any], Floats]:
        """List the distinct values, and the share of the rows that each has."""
        counts = self._values.value_counts(normalize=True)
        counts = counts[counts > 0]
        return counts.index.tolist(), np.asarray(counts, np.float64)

    def _numbers(self) -> tuple[Floats, Floats] | None:
        """Read the column as numbers and the share of each, or return None if it has text."""
        if self._values.dtype.kind not in "fiu":
            values, shares = self.distinct
            numbers, errors = FeatureEncoder(Feature(self.name)).encode_column(values)
            return None if errors else (numbers, shares)
        numbers = self._values.to_numpy(np.float64, na_value=np.nan)
        observed = ~np.isnan(numbers)
        return None if np.isinf(numbers).any() else (numbers, observed / max(1, observed.sum()))

    @property
    def numbers(self) -> Floats:
        """List the column's numbers, without the missing ones."""
        numbers = read[0] if (read := self._numbers()) else np.empty(0)
        return numbers[~np.isnan(numbers)]

    def _misfit_of(self, numbers: Floats, shares: Floats) -> float:
        if self.codes is None:
            beyond = (numbers < self.low) | (numbers > self.high)
            numbers, shares = numbers[beyond], shares[beyond]
            slack = _FLOAT32_ROUNDING * np.abs(numbers)
            outside = (numbers + slack < self.low) | (numbers - slack > self.high)
            return float(shares[outside].sum())
        codes = np.trunc(numbers)
        unlisted = float(shares[(codes >= 0) & ~np.isin(codes, list(self.codes))].sum())
        # LightGBM drops rare codes, so codes that it does not list prove little. If the data also
        # lacks codes that it does list, the numbers are levels whose map to codes has been lost.
        if np.isin(list(self.codes), codes).all():
            return min(unlisted, _MOST_MISFIT)
        return np.inf if unlisted > 0.05 else unlisted

    def misfit_as_levels(self, levels: list[Level]) -> float:
        split_as_number = np.isfinite(self.high)
        highest = self.high if split_as_number else max(self.codes or (0,))
        if highest >= max(len(levels), 1) or (split_as_number and self.low < 0):
            return np.inf
        encoder = FeatureEncoder(_with_levels(self.name, levels))
        values, shares = self.distinct
        codes, _ = encoder.encode_column(
            str(v) if isinstance(v, pd.Interval) else v for v in values
        )
        misfit = float(shares[codes == UNSEEN_LEVEL].sum())
        # The levels 0, 1, 2 fit any count or flag, so prefer a column that is split as a category.
        counts_up = levels == list(range(len(levels)))
        return misfit + 2 * _TOO_CLOSE * (counts_up and self.codes is None)


def lightgbm_schema(
    model: LightGbmText, frame: pd.DataFrame, categorical: Collection[str] = ()
) -> Schema:
    """Name the model's features after the data's columns, and give each its levels.

    `categorical` names the columns that were pandas categories, in case the data leaves a doubt.
    """
    names = match_columns(model.feature_names, list(frame.columns))
    columns = [
        _DataColumn(n, frame[n], info) for n, info in zip(names, model.feature_infos, strict=True)
    ]
    if is_unnamed(model.feature_names):
        _refuse_swaps(columns)
    owners = _assign_level_lists(columns, model.pandas_levels, categorical)
    levels_at = dict(zip(owners, model.pandas_levels, strict=True))
    features = []
    for at, column in enumerate(columns):
        levels = levels_at.get(at)
        misfit = column.misfit_as_numbers if levels is None else column.misfit_as_levels(levels)
        # The build checks plain numbers against the thresholds, as it does for every library.
        is_plain = levels is None and column.codes is None and column.is_numbers
        if misfit > _MOST_MISFIT and not is_plain:
            raise _misfit_error(column)
        if levels is not None:
            features.append(_with_levels(column.name, levels))
        elif column.codes is not None:
            known = column.codes | codes_in_splits(model.forest, at)
            features.append(coded_feature(column.name, known, column.numbers))
        else:
            features.append(Feature(column.name))
    return Schema(tuple(features))


def _with_levels(name: str, levels: list[Level]) -> Feature:
    return Feature.of_levels(name, list(map(level_text, levels)))


def _misfit_error(column: _DataColumn) -> DataError:
    if column.is_numbers:
        problem = "holds numbers that are not the model's levels or category codes"
    elif any(value in (np.inf, -np.inf) for value in column.distinct[0]):
        return DataError(f"column '{column.name}' holds infinities, which TRIAD does not score")
    else:
        problem = "holds text that the model has no levels for, or its file has lost its last line"
    return DataError(f"the data does not belong to the model: column '{column.name}' {problem}")


def _refuse_swaps(columns: list[_DataColumn]) -> None:
    """Refuse columns that are matched by position and seem to be in another order than before."""
    numeric = (c for c in columns if c.is_numbers and np.isfinite(c.high))
    tops = {column: numbers.max() for column in numeric if len(numbers := column.numbers)}
    for column in (c for c in tops if tops[c] > c.high):
        for other in (c for c in tops if tops[column] == c.high != tops[c]):
            raise DataError(
                f"the model's features have no names, so they are matched by position, and "
                f"'{column.name}' seems to belong where '{other.name}' stands"
            )


def _assign_level_lists(
    columns: list[_DataColumn], lists: list[list[Level]], named: Collection[str]
) -> list[int]:
    """Assign each list of levels to a column, keeping their order, with the least total misfit."""
    # For each number of lists placed so far, the two best ways to have placed them.
    ways: list[list[tuple[float, list[int]]]] = [[(0.0, [])], *([] for _ in lists)]
    for at, column in enumerate(columns):
        # Naming a column settles a close call. It cannot overrule the data, since users also name
        # columns that were categorical without being pandas categories.
        as_numbers = min(column.misfit_as_numbers, 2.0) + 6 * _TOO_CLOSE * (column.name in named)
        for placed in range(len(lists), -1, -1):
            options = [(cost + as_numbers, owners) for cost, owners in ways[placed]]
            if placed and ways[placed - 1]:
                as_levels = min(column.misfit_as_levels(lists[placed - 1]), 3.0)
                options += [(cost + as_levels, [*owners, at]) for cost, owners in ways[placed - 1]]
            ways[placed] = sorted(options)[:2]
    if not ways[-1]:
        raise ModelError("the model has more lists of levels than features")
    (cost, owners), *others = ways[-1]
    for other_cost, other in others:
        if other_cost - cost < _TOO_CLOSE and cost < _MOST_MISFIT:
            doubtful = [columns[at].name for at in sorted(set(owners) ^ set(other))]
            raise DataError(
                f"the model's level map is ambiguous: a list of levels fits {name_some(doubtful)} "
                f"alike. Name just the columns that were pandas categories in training, "
                "with --categorical or, in Python, by giving them the category dtype"
            )
    return owners
