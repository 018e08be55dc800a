"""A pipeline's raw fields as features: which are used, which are categories, and their levels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from triad_server.errors import DataError, ModelError
from triad_server.frameworks.library_frames import plain_levels
from triad_server.frameworks.pipelines.preprocessing import RawField
from triad_server.frameworks.pipelines.tracing import StepTrace
from triad_server.model.encoding import FeatureEncoder, level_text
from triad_server.model.schema import Feature


def field_of(name: str, column: "pd.Series[Any]", markers: Sequence[Any]) -> RawField:
    """Describe a raw field. Its blank is an imputer's `missing_values`, or else the data's own."""
    values, absent = np.asarray(column), column.isna().to_numpy()
    holds_objects = values.dtype == object
    # None and pd.NA can stand only among objects.
    own = [marker for marker in markers if holds_objects or not pd.isna(marker)]
    blank = [*own, *(values[absent][:1] if holds_objects else ()), np.nan][0]
    ordinary = [*plain_levels(values[~absent][:1]), None][0]
    return RawField(name, blank, ordinary, holds_objects)


def feature_of(
    name: str, column: "pd.Series[Any]", at: int, trace: StepTrace
) -> tuple[Feature, list[object]]:
    """Make a raw field's feature, and list its levels in the types that the pipeline expects."""
    markers = plain_levels(trace.markers[at])
    if len(markers) > 1:
        raise ModelError(f"the pipeline has several values that mean that '{name}' is missing")
    marker = level_text(markers[0]) if markers else None
    numeric = Feature(name, missing_marker=marker)
    if at in trace.levels and at not in trace.used_as_numbers:
        levels = plain_levels(trace.levels[at])
    elif column.dtype.kind in "fiub":
        return numeric, []
    else:
        levels = plain_levels(column.unique())
        is_numbers = not FeatureEncoder(numeric).encode_column(levels)[1]
        if is_numbers and not any(isinstance(level, str) for level in trace.levels.get(at, ())):
            return numeric, []
        levels = plain_levels([*trace.levels.get(at, ()), *levels])
    feature, levels = feature_of_levels(name, [level for level in levels if level not in markers])
    feature = replace(feature, missing_marker=marker)
    if coded := trace.taken_as_codes.get(at):
        negative_unseen = coded.negative_fractions_unseen
        feature = replace(feature, truncates=True, negative_fractions_unseen=negative_unseen)
    return feature, levels


def feature_of_levels(name: str, levels: list[object]) -> tuple[Feature, list[object]]:
    """Make a categorical feature, and list its levels in the order of their codes."""
    if not all(
        isinstance(v, str | int) or (isinstance(v, float) and math.isfinite(v)) for v in levels
    ):
        raise DataError(f"column '{name}' has levels that are neither finite numbers nor text")
    levels = sorted(levels, key=lambda level: (isinstance(level, str), level))
    return Feature.of_levels(name, list(map(level_text, levels))), levels
