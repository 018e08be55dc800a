"""A model trained behind an imputer. The caller sends null, and the model sees the fill."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from triad_server.errors import FeatureError, InputError, name_some
from triad_server.model.arrays import Floats
from triad_server.model.columns import Column
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel

# By feature, what the model was given in place of a missing value. None leaves it missing.
Impute = Mapping[str, object]


def behind_fills(model: ScoringModel, impute: Impute) -> ScoringModel:
    """Put an imputer in front of the model, so that a blank is scored as its feature's fill."""
    if not impute:
        return model
    if unknown := [name for name in impute if name not in model.schema.positions]:
        raise InputError(f"the model has no feature {name_some(unknown)} to impute")
    features = (
        _with_fill(f, impute[f.name]) if impute.get(f.name) is not None else f
        for f in model.schema.features
    )
    schema = Schema(tuple(features))
    return model.behind(schema, [Column.filling(*each) for each in enumerate(_fills(schema))])


def filled_rows(rows: Floats, schema: Schema) -> Floats:
    """Fill the blanks in encoded rows, as the library's own model saw them."""
    fills = _fills(schema)
    return rows if np.isnan(fills).all() else np.where(np.isnan(rows), fills, rows)


def filled_frame(frame: pd.DataFrame, impute: Impute) -> pd.DataFrame:
    """Fill the blanks in the user's frame, before the model's features are known."""
    if unknown := [name for name in impute if name not in frame.columns]:
        raise InputError(f"the data has no column {name_some(unknown)} to impute")
    columns = {}
    for name, fill in impute.items():
        if fill is None:
            continue
        column = frame[name]
        if column.dtype.kind in "fiub" and not isinstance(fill, str):
            columns[name] = column.astype(np.float64).fillna(fill)  # type: ignore[arg-type]
        elif isinstance(column.dtype, pd.CategoricalDtype) and fill in column.cat.categories:
            # The order of the categories may be all that tells a model's codes.
            columns[name] = column.where(column.notna(), fill)
        else:
            columns[name] = column.astype(object).where(column.notna(), fill).infer_objects()
    return frame.assign(**columns) if columns else frame


def _with_fill(feature: Feature, fill: object) -> Feature:
    try:
        encoded = FeatureEncoder(feature).encode(fill)
    except FeatureError:
        encoded = math.nan
    if not math.isfinite(encoded):
        wanted = "one of the model's levels" if feature.categorical else "a number"
        raise InputError(f"the value to impute for '{feature.name}' must be {wanted}")
    level = feature.levels[feature.codes.index(int(encoded))] if feature.categorical else None
    return replace(feature, takes_missing=True, fill=encoded if level is None else level)


def _fills(schema: Schema) -> Floats:
    """Encode each feature's fill, with NaN for a feature that has none."""
    return np.array(
        [np.nan if f.fill is None else FeatureEncoder(f).encode(f.fill) for f in schema.features]
    )
