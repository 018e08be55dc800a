"""Columns that a new model must not be fitted on, and that a bundle must not hold."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd

from triad_server import notices
from triad_server.build.identifiers import (
    DATE,
    IDENTIFIER,
    SERIAL_NUMBER,
    has_email_address,
    identifying_content,
)
from triad_server.data.names import is_unnamed
from triad_server.data.source import loose_name
from triad_server.errors import DataError, name_some
from triad_server.frameworks.refusals import SEND_AS_NUMBER
from triad_server.model.arrays import Floats
from triad_server.model.derivation import Derive, cannot_derive
from triad_server.model.expression_text import names_in
from triad_server.model.schema import Feature, Schema
from triad_server.reasons.protected import prohibited_basis


def without_padding(frame: pd.DataFrame) -> pd.DataFrame:
    """Leave out a file's empty and constant columns, so that no caller has to send them."""
    reasons = {str(name): _why_uninformative(frame[name]) for name in frame}
    return without_columns(frame, {name: why for name, why in reasons.items() if why})


def usable_features(
    frame: pd.DataFrame, declared: Collection[str], keep: Collection[str]
) -> pd.DataFrame:
    """Leave out the columns that could identify a person, and those that name a prohibited basis.

    Being in `declared` overrules a guess at what a column holds, but only `keep` admits a
    prohibited basis. An array keeps all its columns, because they are matched by position.
    """
    if unknown := [name for name in keep if name not in frame.columns]:
        raise DataError(f"the data has no column {name_some(unknown)} to keep")
    if is_unnamed(list(frame.columns)) or frame.columns.has_duplicates:
        return frame
    unusable = screen_columns(frame, declared)
    for name in frame.columns.difference([*keep, *unusable], sort=False):
        if basis := prohibited_basis(name):
            unusable[name] = (
                f"its name says {basis}, on which credit may not be decided; --keep overrules"
            )
    return without_columns(frame, unusable)


def refuse_prohibited_inputs(derive: Derive, keep: Collection[str]) -> None:
    """Refuse a new model's feature that would bring in a prohibited basis under another name."""
    for name, text in derive.items():
        for field in names_in(text):
            if field not in keep and (basis := prohibited_basis(field)):
                raise cannot_derive(
                    name,
                    f"it reads '{field}', whose name says {basis}, on which credit may not be "
                    "decided; --keep overrules",
                )


def screen_columns(frame: pd.DataFrame, keep: Collection[str] = ()) -> dict[str, str]:
    """Map each column that could identify a person to what it holds, such as "a postcode"."""
    kept = {loose_name(name) for name in keep}
    contents = {}
    for name in map(str, frame.columns):
        if content := identifying_content(name, frame[name], loose_name(name) in kept):
            contents[name] = IDENTIFIER if content == SERIAL_NUMBER else content
    return contents


def without_columns(frame: pd.DataFrame, reasons: Mapping[str, str]) -> pd.DataFrame:
    """Drop the columns that `reasons` names, and tell the user why."""
    for name, why in reasons.items():
        notices.note(f"left out column '{name}': {why}")
    return frame.drop(columns=list(reasons))


def refuse_identifiers(schema: Schema, rows: Floats, keep: Collection[str]) -> None:
    """Refuse a model with a feature that identifies people, since a bundle would store its values.

    A bundle holds all of a model's levels, and the smallest and largest value of each number.
    """
    for feature, values in zip(schema.features, rows.T, strict=True):
        # A level that none of these rows has is stored too, so all levels are searched.
        certain = IDENTIFIER if has_email_address(feature.levels) else None
        certain = certain or _content_of(feature, values, kept=True)
        content = certain or _content_of(feature, values, feature.name in keep)
        # A serial number or the date of an event identifies nobody to an outsider.
        if certain or content not in (None, DATE, SERIAL_NUMBER):
            way_out = f". If it holds none, pass --keep '{feature.name}' (keep= in Python)"
            if certain:
                may_be_parsed = feature.categorical and not has_email_address(feature.levels)
                way_out = f". {SEND_AS_NUMBER}" if may_be_parsed else ""
            raise DataError(
                f"the model's feature '{feature.name}' looks like {content}, and a bundle may hold "
                f"no applicant's own values. Train the model without it{way_out}"
            )


def warn_of_features(
    schema: Schema, rows: Floats, scored: Collection[int], keep: Collection[str]
) -> None:
    """Warn of each scored feature that names a prohibited basis or looks like a serial number.

    A field that feeds a scored feature counts as scored.
    """
    for at in sorted(scored):
        feature = schema.features[at]
        if basis := prohibited_basis(feature.name):
            notices.warn(
                f"the model scores '{feature.name}', whose name says {basis}. Credit may not be "
                "decided on that, and letters would cite it: resolve this before any is mailed"
            )
        if feature.categorical:
            continue
        if content := _content_of(feature, rows[:, at], feature.name in keep):
            notices.warn(f"the model scores '{feature.name}', which looks like {content}")


def _content_of(feature: Feature, values: Floats, kept: bool) -> str | None:
    """Say what a feature's encoded values hold, if that could identify a person."""
    if feature.categorical:
        places = np.searchsorted(feature.codes, values[np.isfinite(values)])
        levels = pd.Categorical.from_codes(places, pd.Index(feature.levels))
        return identifying_content(feature.name, pd.Series(levels), kept)
    # One fraction rules an identifier out, and saves counting the column's distinct values.
    if kept or (values[:1000] % 1 > 0).any():
        return None
    return identifying_content(feature.name, pd.Series(values))


def _why_uninformative(column: "pd.Series[Any]") -> str | None:
    filled = column.dropna()
    if filled.empty:
        return "empty"
    return "constant" if len(filled) == len(column) and filled.nunique() == 1 else None
