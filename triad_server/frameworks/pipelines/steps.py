"""What each well-known step does to its columns, apart from the constants that it outputs.

Such a step states things that no probe could show for certain: levels that the given rows lack,
which numbers are codes, and which value means missing. Any other step is learnt by calling it.
"""

import numbers
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from sklearn.feature_selection import SelectorMixin

from triad_server.frameworks.library_frames import plain_levels
from triad_server.frameworks.scorecards import binning
from triad_server.model.columns import Column, Scaling
from triad_server.model.forest import largest_passing

# The encoders of category_encoders that learn a number for each level, and those that do not.
_LEARNT_LOOKUPS = (
    "CatBoostEncoder", "CountEncoder", "CountTargetEncoder", "GLMMEncoder", "JamesSteinEncoder",
    "LeaveOneOutEncoder", "MEstimateEncoder", "QuantileEncoder", "SummaryEncoder", "TargetEncoder",
    "WOEEncoder",
)  # fmt: skip
_FIXED_LOOKUPS = (
    "BackwardDifferenceEncoder", "BaseNEncoder", "BinaryEncoder", "GrayEncoder", "HelmertEncoder",
    "OneHotEncoder", "OrdinalEncoder", "PolynomialEncoder", "RankHotEncoder", "SumEncoder",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class Operation:
    """What a step does to its input column `source`, which gives one or more output columns.

    `shape` says which numbers pass through, how they are scaled, and at which values a constant
    output jumps. An encoder also has `levels`. `marker` is the value that the step takes for
    missing. `may_be_empty` says that the step may have seen no value in the column.
    """

    source: int
    shape: Column
    levels: Sequence[object] | None = None
    marker: object = np.nan
    may_be_empty: bool = False


def operations_of(step: Any, given: Any) -> list[Operation] | None:
    """List an operation for each output column of a fitted step, if it is of a well-known kind.

    `given` is a sample of the step's input.
    """
    return reader(step, given) if (reader := _reader_of(step)) else None


def is_read(step: Any) -> bool:
    return _reader_of(step) is not None


def _reader_of(step: Any) -> Callable[[Any, Any], list[Operation]] | None:
    package, name = kind_of(step)
    if package == "sklearn" and isinstance(step, SelectorMixin):
        return _selector
    if package == "sklearn" and getattr(step, "func", None) is None:
        return _READERS.get(name)
    if package == "category_encoders" and name in _LEARNT_LOOKUPS + _FIXED_LOOKUPS:
        runs_code = callable(step.handle_unknown) or callable(step.handle_missing)
        return None if runs_code or getattr(step, "composite_cols", None) else _category_encoder
    return _binning_process if (package, name) == ("optbinning", "BinningProcess") else None


def learns_numbers(step: Any) -> bool:
    """Say whether a step may estimate values from the data, and does not just lay out columns."""
    package, name = kind_of(step)
    if not is_read(step):
        return hasattr(step, "fit") and name not in ("FunctionTransformer", "FrozenEstimator")
    if package == "category_encoders":
        return name in _LEARNT_LOOKUPS
    return name.endswith("Scaler") or name in (
        "SimpleImputer", "KBinsDiscretizer", "TargetEncoder", "BinningProcess",
    )  # fmt: skip


def leaves_own_label_out(step: Any) -> bool:
    """Say whether an encoder computes each training row's value from other rows' labels alone."""
    return kind_of(step) in (
        ("sklearn", "TargetEncoder"),
        ("category_encoders", "LeaveOneOutEncoder"),
        ("category_encoders", "CatBoostEncoder"),
    )


def kind_of(step: object) -> tuple[str, str]:
    """Name a step's package and exact class. A user's subclass may do anything, so it differs."""
    return type(step).__module__.partition(".")[0], type(step).__name__


def lookup(source: int, found: Iterable[object], truncates: bool = False) -> Operation:
    """Make an encoder's operation. Each numeric level gets a slot, for fields that stay numeric."""
    levels = plain_levels(found)
    alone = np.array([v for v in levels if isinstance(v, numbers.Real)], dtype=np.float64)
    if truncates:  # Truncation is toward zero, so a level's slot can end 1 above or below it.
        alone = np.concatenate((alone, alone + 1, alone - 1))
    return Operation(source, _bins(np.append(alone, np.nextafter(alone, -np.inf))), levels)


def all_passing_except(value: object) -> Column:
    """Make a column that passes every number through, except this one."""
    if isinstance(value, numbers.Real) and np.isfinite(number := float(value)):
        return Column.replacing(0, number, number, np.nan)
    return Column(0)


def _bins(tops: ArrayLike) -> Column:
    tops = np.unique(np.extract(np.isfinite(tops), tops))
    return Column.of_bins(0, tops, np.full(len(tops) + 1, np.nan), np.nan)


def _selector(step: Any, given: Any) -> list[Operation]:
    return [Operation(at, Column(0)) for at in step.get_support(indices=True)]


def _imputer(step: Any, given: Any) -> list[Operation]:
    # A column that was all empty in training has no fill, and is dropped.
    kept = [step.keep_empty_features or fill == fill for fill in step.statistics_]
    shape, marker = all_passing_except(step.missing_values), step.missing_values
    filled = [Operation(at, shape, marker=marker) for at in np.flatnonzero(kept).tolist()]
    indicators = _indicator(step.indicator_, given) if step.add_indicator else []
    return filled + [
        replace(each, may_be_empty=step.keep_empty_features or not kept[each.source])
        for each in indicators
    ]


def _indicator(step: Any, given: Any) -> list[Operation]:
    shape = lookup(0, [step.missing_values]).shape
    return [Operation(at, shape, marker=step.missing_values) for at in step.features_.tolist()]


def _one_hot(step: Any, given: Any) -> list[Operation]:
    operations = []
    grouped = getattr(step, "infrequent_categories_", [None] * len(step.categories_))
    for at, (levels, rare) in enumerate(zip(step.categories_, grouped, strict=True)):
        dropped = step.drop_idx_ is not None and step.drop_idx_[at] is not None
        width = len(levels) - (0 if rare is None else len(rare) - 1) - dropped
        operations += [lookup(at, levels)] * width
    return operations


def _one_number_a_level(step: Any, given: Any) -> list[Operation]:
    return [lookup(at, levels) for at, levels in enumerate(step.categories_)]


def _discretizer(step: Any, given: Any) -> list[Operation]:
    operations = []
    for at, edges in enumerate(step.bin_edges_):
        tops = largest_passing(
            edges[1:-1].astype(np.float64),
            "<",
            "float32" if step.dtype == np.float32 else "float64",
        )
        width = 1 if step.encode == "ordinal" else step.n_bins_[at]
        operations += [Operation(at, _bins(tops))] * width
    return operations


def _binarizer(step: Any, given: Any) -> list[Operation]:
    return [Operation(at, _bins([float(step.threshold)])) for at in range(given.shape[1])]


def _standard_scaler(step: Any, given: Any) -> list[Operation]:
    return _dividing(given, step.mean_ if step.with_mean else None, step.scale_)


def _robust_scaler(step: Any, given: Any) -> list[Operation]:
    return _dividing(given, step.center_, step.scale_)


def _max_abs_scaler(step: Any, given: Any) -> list[Operation]:
    limits = (-1.0, 1.0) if getattr(step, "clip", False) else None
    return _dividing(given, None, step.scale_, limits)


def _min_max_scaler(step: Any, given: Any) -> list[Operation]:
    pairs = zip(step.scale_.tolist(), step.min_.tolist(), strict=True)
    scalings = [Scaling(multiplier=scale, offset=offset) for scale, offset in pairs]
    return _scaling(scalings, step.feature_range if step.clip else None)


def _dividing(
    given: Any, centres: Any, scales: Any, limits: tuple[float, float] | None = None
) -> list[Operation]:
    centres = np.zeros(given.shape[1]) if centres is None else centres
    scales = np.ones(given.shape[1]) if scales is None else scales
    if sparse.issparse(given):  # Sparse input is multiplied by 1 / scale, which rounds differently.
        return _scaling([Scaling(multiplier=each) for each in (1 / scales).tolist()], limits)
    pairs = zip(centres.tolist(), scales.tolist(), strict=True)
    return _scaling([Scaling(shift=-centre, divisor=scale) for centre, scale in pairs], limits)


def _scaling(scalings: list[Scaling], limits: tuple[float, float] | None) -> list[Operation]:
    # A column that was all empty in training is scaled by NaN, so it gives NaN for every value.
    shapes = [Column(0, scalings=(s,)) if np.isfinite(s).all() else _bins([]) for s in scalings]
    if limits:
        keys, passes = np.array([-np.inf, *limits, np.inf]), np.array([False, False, True, False])
        clipping = Column(0, keys, np.full(4, np.nan), passes)
        shapes = [shape.then(clipping) for shape in shapes]
    return [Operation(at, shape) for at, shape in enumerate(shapes)]


def _identity(step: Any, given: Any) -> list[Operation]:
    return [Operation(at, Column(0)) for at in range(given.shape[1])]


def _category_encoder(step: Any, given: Any) -> list[Operation]:
    inputs, levels = list(step.feature_names_in_), _category_levels(step)
    made = {name: Operation(at, Column(0)) for at, name in enumerate(inputs)}
    made |= {name: lookup(inputs.index(name), found) for name, found in levels.items()}
    if isinstance(mapping := getattr(step, "mapping", None), list):
        for each in mapping:
            made |= dict.fromkeys(getattr(each["mapping"], "columns", ()), made[each["col"]])
    # A SummaryEncoder calls its columns after their field and their quantile.
    return [
        made[name] if name in made else made[name.rpartition("_")[0]]
        for name in step.transform(given, override_return_df=True).columns
    ]


def _category_levels(step: Any) -> dict[object, list[object]]:
    inner = getattr(step, "encoder_list", [step])[0]
    mapping = (getattr(inner, "ordinal_encoder", None) or inner).mapping
    if isinstance(mapping, list):
        mapping = {each["col"]: pd.Series(each["mapping"]) for each in mapping}
    levels = {name: list(table.index) for name, table in mapping.items()}
    for name, groups in getattr(step, "min_group_lumping_", {}).items():
        made_up = set(groups.values()) - set(groups)
        levels[name] = [level for level in (*levels[name], *groups) if level not in made_up]
    return levels


def _binning_process(step: Any, given: Any) -> list[Operation]:
    inputs = list(map(str, getattr(given, "columns", step.variable_names)))
    operations = []
    for name, binned in binning.selected_binnings(step).items():
        feature, levels = binning.feature_of(name, binned)
        if feature.categorical:
            operations.append(lookup(inputs.index(name), levels))
        else:
            tops = binning.binned_column(binned, 0, feature, levels, {}).keys
            operations.append(Operation(inputs.index(name), _bins(tops)))
    return operations


_READERS: dict[str, Callable[[Any, Any], list[Operation]]] = {
    "Binarizer": _binarizer,
    "FunctionTransformer": _identity,
    "KBinsDiscretizer": _discretizer,
    "MaxAbsScaler": _max_abs_scaler,
    "MinMaxScaler": _min_max_scaler,
    "MissingIndicator": _indicator,
    "OneHotEncoder": _one_hot,
    "OrdinalEncoder": _one_number_a_level,
    "RobustScaler": _robust_scaler,
    "SimpleImputer": _imputer,
    "StandardScaler": _standard_scaler,
    "TargetEncoder": _one_number_a_level,
}
