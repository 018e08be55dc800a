"""The features of a new model, and the levels that it stores for them."""

from collections.abc import Collection, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from triad_server.build.screening import without_columns
from triad_server.data.frames import Data, infer_schema
from triad_server.data.names import is_unnamed
from triad_server.engine.rare_levels import FEWEST_LEVEL_ROWS
from triad_server.errors import DataError
from triad_server.model.arrays import Floats
from triad_server.model.schema import Feature, Schema

_MOSTLY_RARE = f"most of its values are levels that under {FEWEST_LEVEL_ROWS} rows have"


def features_with_common_levels(
    frame: pd.DataFrame, weights: Floats | None, categorical: Collection[str]
) -> tuple[pd.DataFrame, Schema, list[list[Any]]]:
    """Infer a new model's features without their rare levels, which it will score as unseen.

    Returns the columns that remain, their schema, and each categorical feature's levels as values
    of the column's own type. A column that is mostly rare levels does not remain.
    """
    schema, all_levels = infer_schema(frame, categorical)
    features = {feature.name: feature for feature in schema.features}
    names = [feature.name for feature in schema.features if feature.categorical]
    stored_levels, mostly_rare = [], {}
    for name, levels in zip(names, all_levels, strict=True):
        codes = pd.Categorical(frame[name]).codes
        counted = (codes >= 0) if weights is None else (codes >= 0) & (weights > 0)
        rows = np.bincount(codes[counted], minlength=len(levels))
        is_common = rows >= FEWEST_LEVEL_ROWS
        if 2 * rows[~is_common].sum() > rows.sum():
            mostly_rare[name] = _MOSTLY_RARE
            del features[name]
            continue
        features[name] = Feature.of_levels(name, list(compress(features[name].levels, is_common)))
        stored_levels.append(list(compress(levels, is_common)))
    # An array's columns are matched by position, so none of them can be left out.
    if mostly_rare and (is_unnamed(schema.names) or not features):
        raise DataError(
            f"column '{next(iter(mostly_rare))}' looks like an identifier: {_MOSTLY_RARE}"
        )
    return without_columns(frame, mostly_rare), Schema(tuple(features.values())), stored_levels


def require_same_codes(
    original: Data,
    frame: pd.DataFrame,
    schema: Schema,
    levels: Sequence[Sequence[Any]],
    rows: Floats,
) -> None:
    """Refuse a column whose levels the new booster's `predict` would read otherwise than TRIAD.

    The booster looks a pandas column's values up among the stored levels, which can only be text
    or numbers, and it needs an exact match. It takes any other container's numbers for level codes.
    """
    places = [at for at, feature in enumerate(schema.features) if feature.categorical]
    all_numbers = all(dtype.kind in "fiub" for dtype in frame.dtypes)
    as_codes = all_numbers and not isinstance(original, pd.DataFrame)
    for at, own_levels in zip(places, levels, strict=True):
        name = schema.names[at]
        known = range(len(own_levels)) if as_codes else own_levels
        theirs = pd.Categorical(frame[name]).set_categories(pd.Index(known)).codes
        # The booster scores a missing value and an unseen level alike.
        ours = np.where(np.isfinite(rows[:, at]), rows[:, at], -1)
        if np.array_equal(theirs, ours):
            continue
        if as_codes:
            advice = "it takes the numbers for positions. Give X as a pandas DataFrame"
        elif ((theirs >= 0) & (theirs == ours)).any():
            advice = "a rare value differs from a level only in spaces or spelling. Make them alike"
        else:
            advice = "it stores only text and numbers. Use .map(str, 'ignore')"
        raise DataError(f"the fitted booster would misread the levels of '{name}': {advice}")
