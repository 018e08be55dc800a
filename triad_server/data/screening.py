"""Columns that a model must not be fitted on."""

import re
from collections.abc import Sequence

import pandas as pd

from triad_server.data.source import loose_name

_ID_NAME = re.compile(r"\b(id|uuid|guid|ssn|key)\b|^(unnamed: \d+|index|row|rowid)$")
_SERIAL_NAME = re.compile(r"(\b(no|nr|num|number|ref|reference)\.?|#|(?<!pa)(?<!b)id)$")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d-(0\d|1[0-2])"
    rf"|(\d\d?[-. ]*)?{_MONTH}[- ]?(\d\d?,? )?(\d\d){{1,2}})([T, ]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
# With fewer distinct values than this, a pattern among them may be chance.
_ENOUGH = 20


def screen_columns(frame: pd.DataFrame, keep: Sequence[str] = ()) -> dict[str, str]:
    """The columns to leave out, each with its reason.

    `keep` overrules guesses. It does not admit text that is mostly unique, whose levels would put
    applicants' records in the bundle.
    """
    kept = {loose_name(name) for name in keep}
    reasons = {
        name: _reason(str(name), frame[name], loose_name(str(name)) in kept) for name in frame
    }
    return {str(name): reason for name, reason in reasons.items() if reason}


def _reason(name: str, column: "pd.Series[float]", kept: bool) -> str | None:
    counts = column.value_counts()
    counts = counts[counts > 0]
    filled, distinct = int(counts.sum()), len(counts)
    if distinct <= 1:
        return "empty" if not filled else "constant" if filled == len(column) else None
    words = loose_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    if pd.api.types.is_numeric_dtype(column):
        return "an identifier" if not kept and _is_serial(words, counts) else None
    levels = [str(level) for level in counts.index[:1000]]
    singles = (counts == 1).sum()
    mostly_unique = singles > max(2, filled / 2) or distinct > max(_ENOUGH, filled / 3)
    if kept and not mostly_unique:
        return None
    if sum(bool(_DATE.fullmatch(level)) for level in levels) >= 0.9 * len(levels):
        return "a date"
    # A stock phrase in most rows does not make the rest of a notes column safe.
    long_tail = singles > max(_ENOUGH, distinct / 2)
    repeated_ids = _ID_NAME.search(words) and distinct > max(_ENOUGH, filled / 20)
    if not (mostly_unique or long_tail or repeated_ids):
        return None
    return "free text" if 2 * sum(" " in text for text in levels) > len(levels) else "an identifier"


def _is_serial(words: str, counts: "pd.Series[int]") -> bool:
    values = counts.index.to_numpy(float)
    unique_share = len(values) / counts.sum()
    if (values % 1).any():
        return False
    if _ID_NAME.search(words):
        return bool(unique_share > 0.5 or len(values) > max(_ENOUGH, counts.sum() / 20))
    if len(values) < _ENOUGH or unique_share < 0.99:
        return False
    low, high = values.min(), values.max()
    consecutive = high - low < 1.1 * len(values)
    # Amounts spread over orders of magnitude; account numbers are long and of one length.
    one_length = low >= 1e8 and len(f"{low:.0f}") == len(f"{high:.0f}")
    return bool(consecutive or one_length or _SERIAL_NAME.search(words))
