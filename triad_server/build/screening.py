"""Columns that a new model must not be fitted on, and that a bundle must not hold."""

import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pandas as pd

from triad_server import notices
from triad_server.data.names import is_unnamed
from triad_server.data.source import loose_name
from triad_server.errors import DataError, name_some
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.reasons.protected import prohibited_basis

_ID_NAME = re.compile(r"\b(id|uuid|guid|ssn|key|iban|passport)\b|^(unnamed: \d+|index|row|rowid)$")
_SERIAL_NAME = re.compile(r"(\b(no|nr|num|number|ref|reference)\.?|#|(?<!pa)(?<!b)id)$")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d-(0\d|1[0-2])"
    rf"|(\d\d?[-. ]*)?{_MONTH}[- ]?(\d\d?,? )?(\d\d){{1,2}})([T, ]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
# With fewer distinct values than this, a pattern among them may be chance.
_ENOUGH = 20
_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.[a-z]{2,}", re.IGNORECASE)
IDENTIFIER, FREE_TEXT, DATE = "an identifier", "free text", "a date"


def without_padding(frame: pd.DataFrame) -> pd.DataFrame:
    """A file's empty and constant columns are left out, so that no caller has to send them."""
    reasons = {str(name): _padding(frame[name]) for name in frame}
    return _without(frame, {name: why for name, why in reasons.items() if why})


def usable_features(
    frame: pd.DataFrame, declared: Collection[str], keep: Collection[str]
) -> pd.DataFrame:
    """What a new model may be fitted on. An array's columns have no names, so none can be left out.

    Declaring a column overrules a guess at what it holds. Only `keep` admits a prohibited basis.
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
    return _without(frame, unusable)


def screen_columns(frame: pd.DataFrame, keep: Collection[str] = ()) -> dict[str, str]:
    """The columns that hold identifiers, dates or free text, each with which.

    `keep` overrules guesses. It does not admit text that is mostly unique, whose levels would put
    applicants' records in the bundle.
    """
    kept = {loose_name(name) for name in keep}
    reasons = {
        name: _reason(str(name), frame[name], loose_name(str(name)) in kept) for name in frame
    }
    return {str(name): reason for name, reason in reasons.items() if reason}


def refuse_identifiers(schema: Schema, rows: Floats, keep: Collection[str]) -> None:
    """A bundle holds every level and the ends of each range, and GetModel gives the levels out."""
    for feature, values in zip(schema.features, rows.T, strict=True):
        if feature.categorical:
            place = np.searchsorted(feature.codes, values[np.isfinite(values)])
            column = pd.Series(pd.Categorical.from_codes(place, pd.Index(feature.levels)))
            certain, guessed = (_reason(feature.name, column, kept) for kept in (True, False))
            certain = certain or IDENTIFIER * _holds_addresses(feature.levels)
            guessed = None if guessed == DATE else guessed
        elif _starts_with_fractions(values):
            continue
        else:
            distinct = np.unique(values[~np.isnan(values)])
            certain, guessed = None, IDENTIFIER * _are_account_numbers(distinct, len(values))
        if why := certain or (feature.name not in keep and guessed):
            way_out = (
                ""
                if certain
                else f". If it holds none, pass --keep '{feature.name}' (keep= in Python)"
            )
            raise DataError(
                f"the model's feature '{feature.name}' looks like {why}, and a bundle may hold no "
                f"applicant's own values. Train the model without it{way_out}"
            )


def warn_of_features(
    schema: Schema, rows: Floats, scored: Collection[int], keep: Collection[str]
) -> None:
    """What `usable_features` would have left out, in a model that has it."""
    for at in sorted(scored):
        feature = schema.features[at]
        if basis := prohibited_basis(feature.name):
            notices.warn(
                f"the model scores '{feature.name}', whose name says {basis}. Credit may not be "
                "decided on that, and letters would cite it: resolve this before any is mailed"
            )
        is_guessed_at = not feature.categorical and feature.name not in keep
        is_guessed_at = is_guessed_at and not _starts_with_fractions(rows[:, at])
        if is_guessed_at and _reason(feature.name, pd.Series(rows[:, at]), kept=False):
            notices.warn(f"the model scores '{feature.name}', which looks like a serial number")


def _without(frame: pd.DataFrame, reasons: dict[str, str]) -> pd.DataFrame:
    for name, why in reasons.items():
        notices.note(f"left out column '{name}': {why}")
    return frame.drop(columns=list(reasons))


def _padding(column: "pd.Series[Any]") -> str | None:
    filled = column.dropna()
    if filled.empty:
        return "empty"
    return "constant" if len(filled) == len(column) and filled.nunique() == 1 else None


def _reason(name: str, column: "pd.Series[Any]", kept: bool) -> str | None:
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    is_text = (
        values.dtype in (object, "str", "string") and pd.api.types.infer_dtype(values) == "string"
    )
    if not is_text and values.dtype.kind not in "fiu":
        return None  # Whether a model can read any other type is for the schema to say.
    counts = column.value_counts()
    counts = counts[counts > 0]
    filled, distinct = int(counts.sum()), len(counts)
    if distinct <= 1:
        return None
    words = loose_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    if pd.api.types.is_numeric_dtype(column):
        return IDENTIFIER if not kept and _is_serial(words, counts) else None
    levels = [str(level) for level in counts.index[:1000]]
    if _holds_addresses(levels):
        return IDENTIFIER
    singles = (counts == 1).sum()
    mostly_unique = singles > max(2, filled / 2) or distinct > max(_ENOUGH, filled / 3)
    if kept and not mostly_unique:
        return None
    if sum(bool(_DATE.fullmatch(level)) for level in levels) >= 0.9 * len(levels):
        return DATE
    # A stock phrase in most rows does not make the rest of a notes column safe.
    long_tail = singles > max(_ENOUGH, distinct / 2)
    repeated_ids = _ID_NAME.search(words) and distinct > max(_ENOUGH, filled / 20)
    if not (mostly_unique or long_tail or repeated_ids):
        return None
    return FREE_TEXT if 2 * sum(" " in text for text in levels) > len(levels) else IDENTIFIER


def _holds_addresses(levels: Sequence[str]) -> bool:
    """E-mail addresses identify someone however often each recurs."""
    return any(len(level) <= 254 and _ADDRESS.fullmatch(level.strip()) for level in levels)


def _starts_with_fractions(values: Floats) -> bool:
    """One fraction rules out a serial number, and saves counting a column's different values."""
    return bool((values[:1000] % 1 > 0).any())


def _are_account_numbers(distinct: Floats, n_rows: int) -> bool:
    """Amounts spread over orders of magnitude; account numbers are long and of one length."""
    if len(distinct) < max(_ENOUGH, 0.99 * n_rows) or (distinct % 1).any():
        return False
    low, high = distinct.min(), distinct.max()
    return bool(low >= 1e8 and len(f"{low:.0f}") == len(f"{high:.0f}"))


def _is_serial(words: str, counts: "pd.Series[int]") -> bool:
    values = counts.index.to_numpy(float)
    unique_share = len(values) / counts.sum()
    if (values % 1).any():
        return False
    if _ID_NAME.search(words):
        return bool(unique_share > 0.5 or len(values) > max(_ENOUGH, counts.sum() / 20))
    if len(values) < _ENOUGH or unique_share < 0.99:
        return False
    consecutive = np.ptp(values) < 1.1 * len(values)
    return bool(
        consecutive or _SERIAL_NAME.search(words) or _are_account_numbers(values, counts.sum())
    )
