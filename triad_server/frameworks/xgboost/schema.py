"""An XGBoost model's features under the user's own names, with their levels.

Trees hold a level's position among its pandas categories. Before version 3.1 a model does not say
what those were, so the data must.
"""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from triad_server.data.frames import STORED_ZEROS, WAS_SPARSE
from triad_server.errors import DataError
from triad_server.frameworks.category_codes import coded_feature, codes_in_splits
from triad_server.frameworks.xgboost.document import SavedBooster
from triad_server.model.encoding import FeatureEncoder, level_text
from triad_server.model.schema import Feature, Schema


@dataclass(frozen=True, eq=False)
class Inputs:
    """The form in which the model takes its features.

    `categories` has the pandas categories of each feature that XGBoost is not given as codes.
    `is_sparse` says that the model takes a sparse matrix, and so scores a zero as missing.
    """

    schema: Schema
    categories: dict[str, "pd.Index[Any]"]
    is_sparse: bool


def inputs_of(
    document: SavedBooster, frame: pd.DataFrame, declared: Collection[str], missing: float
) -> Inputs:
    """Work out the model's features and their levels.

    `frame` has just the model's columns. `declared` names those that were pandas categories.
    """
    if frame.attrs.get(STORED_ZEROS):
        raise DataError(
            "X is a sparse matrix that stores some zeros. XGBoost reads those as numbers, and the "
            "entries that are left out as missing, so give X as a dense array with NaN for each "
            "entry that is left out. Callers then send null for such an entry"
        )
    features, categories = [], {}
    for at, (label, column) in enumerate(frame.items()):
        name = str(label)
        if document.feature_types[at] != "c":
            features.append(_numeric(name, column, missing))
        elif (levels := _levels(document, at, name, column, name in declared)) is None:
            numbers = np.append(column.dropna().to_numpy(np.float64), missing)
            feature = coded_feature(name, codes_in_splits(document.forest, at), numbers)
            features.append(replace(feature, negative_fractions_unseen=True))
        else:
            # For a level that it never saw, XGBoost raises an error or scores another level.
            feature = Feature.of_levels(name, list(map(level_text, levels)))
            features.append(replace(feature, takes_unseen=False))
            categories[name] = levels
    return Inputs(Schema(tuple(features)), categories, frame.attrs.get(WAS_SPARSE, False))


def refuse_doubtful_codes(inputs: Inputs, frame: pd.DataFrame) -> None:
    """Refuse a column of numbers that might be levels and not their codes.

    A data file cannot say whether its 1, 2, 3 were codes, or categories with the codes 0, 1, 2.
    """
    for feature in (each for each in inputs.schema.features if each.truncates):
        if set(frame[feature.name].dropna()) != set(range(len(feature.codes))):
            raise _no_levels(feature.name)


def _numeric(name: str, column: "pd.Series[Any]", missing: float) -> Feature:
    if column.dtype.kind not in "fiub":
        _, errors = FeatureEncoder(Feature(name)).encode_column(column.dropna().unique())
        if errors:
            raise DataError(
                f"the data does not belong to the model: column '{name}' holds text, and the "
                "model reads it as numbers"
            )
    # With missing=0 a zero is scored as missing, but a letter must not call a real zero missing.
    is_marker = np.isfinite(missing) and missing != 0
    return Feature(name, missing_marker=level_text(missing) if is_marker else None)


def _levels(
    document: SavedBooster, at: int, name: str, column: "pd.Series[Any]", declared: bool
) -> "pd.Index[Any] | None":
    """Find a categorical feature's levels, or return None if the column holds their codes."""
    if document.levels and (saved := document.levels[at]):
        levels = saved.read(column.astype("category").cat.categories.tolist())
        if levels is None:
            raise DataError(
                f"XGBoost saved the levels of '{name}' garbled, as it does with letters outside "
                "ASCII, and the data's own levels do not fit them. Pass the column in Python, "
                "with the same categories in the same order as in training"
            )
        return levels
    if column.dtype.kind in "fiub" and not declared:
        return None
    if not declared:
        raise _no_levels(name)
    levels = column.astype("category").cat.categories
    if max(codes_in_splits(document.forest, at), default=0) >= len(levels):
        raise DataError(
            f"the data does not belong to the model: '{name}' has fewer levels than in training, "
            "and the model does not say which it had"
        )
    return levels


def _no_levels(name: str) -> DataError:
    return DataError(
        f"the model knows the levels of '{name}' only by their positions, as XGBoost saved no "
        "levels before version 3.1. If they were pandas categories in sorted order, and this data "
        f"has them all, pass --categorical '{name}', and prove it with --score. Otherwise pass the "
        "Booster in Python, with the column just as it was in training"
    )
