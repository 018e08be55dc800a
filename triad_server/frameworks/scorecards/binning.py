"""optbinning's fitted binnings as columns of constants.

Only the edges and the levels are read from a binning. What each bin gives is asked of its own
`transform`, since its table does not say: by default a missing value gets 0, whatever is printed.
"""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.exceptions import NotFittedError

from triad_server.errors import ModelError
from triad_server.frameworks.library_frames import plain_levels
from triad_server.model.arrays import LARGEST_FLOAT, Floats
from triad_server.model.columns import Column
from triad_server.model.encoding import level_text
from triad_server.model.schema import Feature

_STEP_BINNINGS = ("OptimalBinning", "ContinuousOptimalBinning", "MulticlassOptimalBinning")
_UNSEEN = "\0a level that no binning has"


def selected_binnings(process: Any) -> dict[str, Any]:
    """Get the binning of each variable that a BinningProcess keeps, in its output's order."""
    try:
        names = map(str, process.get_support(names=True))
    except NotFittedError:
        raise ModelError("the BinningProcess is not fitted") from None
    return {name: process.get_binned_variable(name) for name in names}


def transform_options(process: Any, name: str, **given: object) -> dict[str, Any]:
    """Get the options with which `process.transform(X, **given)` transforms one variable."""
    options = given | (process.binning_transform_params or {}).get(name, {})
    known = ("metric", "metric_special", "metric_missing")
    return {option: options[option] for option in known if options.get(option) is not None}


def feature_of(name: str, binning: Any) -> tuple[Feature, list[object]]:
    """Make the feature that a binning reads, and list its levels in the binning's own types."""
    _require_steps(name, binning)
    if binning.dtype != "categorical":
        return Feature(name), []
    found = [level for levels in binning.splits for level in levels] + _special_codes(binning)
    # A process gives every variable its special codes, so the level "-9" may meet the code -9.
    spelled: dict[str, Any] = {}
    for level in plain_levels(found):
        spelled.setdefault(level_text(level), level)
    levels = list(spelled.values())
    if not all(isinstance(level, str | int | float) for level in levels):
        raise ModelError(f"feature '{name}' has levels that are neither numbers nor text")
    levels.sort(key=lambda level: (isinstance(level, str), level))
    return Feature.of_levels(name, list(map(level_text, levels))), levels


def binned_column(
    binning: Any, at: int, feature: Feature, levels: Sequence[object], options: Mapping[str, Any]
) -> Column:
    """Make the column that `binning.transform(x, **options)` gives for the feature at `at`.

    `levels` are a categorical feature's levels, in the types that the binning expects.
    """
    _require_steps(feature.name, binning)
    if options.get("metric") == "bins":
        raise ModelError(
            f"feature '{feature.name}' is binned with metric='bins', which gives text; "
            "use 'woe' or 'indices'"
        )

    def transform(values: NDArray[Any]) -> Floats:
        try:
            return np.asarray(binning.transform(values, **options), dtype=np.float64)
        except (TypeError, ValueError, IndexError):
            raise ModelError(
                f"optbinning cannot transform feature '{feature.name}'; check its cat_unknown, "
                "metric_special and metric_missing"
            ) from None

    if feature.categorical:
        if binning.dtype != "categorical":
            raise ModelError(
                f"feature '{feature.name}' has levels, and its binning takes numbers; give its "
                "column a numeric type, or list it in categorical_variables"
            )
        missing, *values, unseen = transform(np.array([None, *levels, _UNSEEN], dtype=object))
        return Column.of_levels(at, feature, values, missing, unseen)
    if binning.dtype == "categorical":
        # Numbers that the binning takes as levels: any other number is a level that it never saw.
        tops = _tops([], [level for group in binning.splits for level in group], binning)
    else:
        tops = _tops(binning.splits, [], binning)
    missing, *values = transform(np.array([np.nan, *tops, LARGEST_FLOAT]))
    return Column.of_bins(at, tops, values, missing)


def _tops(splits: ArrayLike, levels: list[object], binning: Any) -> Floats:
    """List the largest value of each bin but the last.

    A value equal to a split is in the upper bin. A level or special code is a bin by itself.
    """
    alone = [float(v) for v in (*levels, *_special_codes(binning)) if isinstance(v, numbers.Real)]
    starts = np.append(np.asarray(splits, dtype=np.float64), alone)
    tops = np.append(np.nextafter(starts, -np.inf), alone)
    return np.unique(tops[np.abs(tops) < LARGEST_FLOAT])


def _special_codes(binning: Any) -> list[object]:
    codes = binning.special_codes
    if not isinstance(codes, dict):
        return [] if codes is None else list(codes)
    groups = (each if isinstance(each, list | np.ndarray) else [each] for each in codes.values())
    return [code for group in groups for code in group]


def _require_steps(name: str, binning: Any) -> None:
    kinds = [kind.__name__ for kind in type(binning).__mro__]
    if "OptimalBinning2D" in kinds or not set(kinds).intersection(_STEP_BINNINGS):
        raise ModelError(
            f"feature '{name}' is binned by a {kinds[0]}, which TRIAD cannot read; use "
            "OptimalBinning or ContinuousOptimalBinning"
        )
    try:
        _ = binning.status
    except NotFittedError:
        raise ModelError(f"the binning of feature '{name}' is not fitted") from None
