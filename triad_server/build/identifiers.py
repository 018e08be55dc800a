"""Recognise a column whose values could identify a person, by its name and by its content."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from triad_server.data.source import loose_name
from triad_server.model.arrays import Floats
from triad_server.model.encoding import level_text
from triad_server.reasons.protected import names_birth_date, words_of

# What a column can be found to hold, in the words of a note to the user.
IDENTIFIER, SERIAL_NUMBER, FREE_TEXT = "an identifier", "a serial number", "free text"
DATE, BIRTH_DATE, PHONE, POSTCODE = "a date", "a date of birth", "a phone number", "a postcode"

# With fewer distinct values than this, a pattern among them may be chance.
_ENOUGH_VALUES = 20
# Patterns are tried on this many of a column's distinct values.
_VALUES_TRIED = 1000

_ID_NAME = re.compile(r"\b(id|uuid|guid|ssn|key|iban|passport)\b|^(unnamed: \d+|index|row|rowid)$")
_SERIAL_NAME = re.compile(r"(\b(no|nr|num|number|ref|reference)\.?|#|(?<!pa)(?<!b)id)$")
_PHONE_NAME = re.compile(
    r"(phone|\b(tel|mob(ile)?|cell|fax|msisdn|landline)|\bcontact(?= ?n))"
    r" ?(no|nr|num|number|home|work|mobile)?$"
)
_POSTCODE_NAME = re.compile(
    r"(zip|post(al)? ?(code|cd)|pin ?code|\b(postal|plz|cep))( ?code| cd)?$"
)
# A figure about a place, such as income_by_zip or months_at_postcode, is no postcode.
_PREPOSITION = re.compile(r"\b(at|by|in|per)\b")

_EMAIL_ADDRESS = re.compile(r"[^@\s]+@[^@\s]+\.[a-z]{2,}", re.IGNORECASE)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TEXT_DATE = re.compile(
    r"(\d{4}[-/.]\d\d?[-/.]\d\d?|\d\d?[-/.]\d\d?[-/.](\d\d){1,2}|(19|20)\d\d-(0\d|1[0-2])"
    rf"|(\d\d?[-. ]*)?{_MONTH}[- ]?(\d\d?,? )?(\d\d){{1,2}})([T, ]+\d\d?:\d\d.*)?",
    re.IGNORECASE,
)
_NUMBER_DATE = re.compile(r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])")
# These two fit many amounts and codes as well, so the column's name must agree.
_POSSIBLE_PHONE = re.compile(r"[+(]{0,2}(\d[-.() /]{0,2}){7,15}")
_POSSIBLE_POSTCODE = re.compile(r"(?=.*\d)[a-z\d][-a-z\d ]{2,9}", re.IGNORECASE)
# These two fit nothing else. The postcodes are the British, the Canadian and the US ZIP+4.
_SURE_PHONE = re.compile(r"\+(\d[-.() ]{0,2}){9,15}|\(?\d{3}[-.) ] ?\d{3}[-. ]\d{4}")
_SURE_POSTCODE = re.compile(
    r"[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2}|[A-Z]\d[A-Z] \d[A-Z]\d|\d{5}-\d{4}", re.IGNORECASE
)


def identifying_content(name: str, column: "pd.Series[Any]", kept: bool = False) -> str | None:
    """Say what a column holds, if that could identify a person.

    `kept` is the user's word that the column is a feature. It overrules every guess, but not
    e-mail addresses or text that is mostly unique, which are certain to identify people.
    """
    if not kept and names_birth_date(name) and column.dtype.kind == "M":
        return BIRTH_DATE
    values = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column
    may_be_text = values.dtype in (object, "str", "string")
    is_text = may_be_text and pd.api.types.infer_dtype(values) == "string"
    if not is_text and values.dtype.kind not in "fiu":
        return None  # Schema inference refuses any other type that a model cannot read.
    counts = column.value_counts()
    counts = counts[counts > 0]
    if len(counts) <= 1:
        return None
    texts = [level_text(value).strip() for value in counts.index[:_VALUES_TRIED].tolist()]
    if pd.api.types.is_numeric_dtype(column):
        return None if kept else _personal_detail(name, texts) or _number_content(name, counts)
    if has_email_address(texts):
        return IDENTIFIER
    mostly_unique = _is_mostly_unique(counts)
    if kept and not mostly_unique:
        return None
    if detail := _personal_detail(name, texts):
        return detail
    many_ids = _ID_NAME.search(_spaced(name)) and _has_many_values(counts)
    if mostly_unique or many_ids or _has_unique_tail(counts):
        return FREE_TEXT if 2 * sum(" " in text for text in texts) > len(texts) else IDENTIFIER
    return None


def has_email_address(texts: Sequence[str]) -> bool:
    """Look for an e-mail address, which identifies someone however many rows share it."""
    return any(len(text) <= 254 and _EMAIL_ADDRESS.fullmatch(text.strip()) for text in texts)


def _personal_detail(name: str, texts: Sequence[str]) -> str | None:
    """Recognise dates, phone numbers and postcodes among a column's distinct values."""

    def share(pattern: re.Pattern[str]) -> float:
        return sum(bool(pattern.fullmatch(text)) for text in texts) / len(texts)

    words = words_of(name)
    # A column of two values, such as has_phone, is a flag whatever its name says.
    if len(texts) > 2:
        if names_birth_date(name):
            return BIRTH_DATE
        if not _PREPOSITION.search(words):
            if _PHONE_NAME.search(words) and share(_POSSIBLE_PHONE) > 0.5:
                return PHONE
            if _POSTCODE_NAME.search(words) and share(_POSSIBLE_POSTCODE) > 0.5:
                return POSTCODE
    sure = {_TEXT_DATE: DATE, _SURE_PHONE: PHONE, _SURE_POSTCODE: POSTCODE}
    if len(texts) >= _ENOUGH_VALUES:
        sure[_NUMBER_DATE] = DATE
    return next((content for pattern, content in sure.items() if share(pattern) >= 0.9), None)


def _number_content(name: str, counts: "pd.Series[int]") -> str | None:
    values, words = counts.index.to_numpy(float), _spaced(name)
    unique_share = len(values) / counts.sum()
    if (values % 1).any():
        return None
    if len(values) >= _ENOUGH_VALUES and unique_share > 0.9 and _are_account_numbers(values):
        return IDENTIFIER
    if _ID_NAME.search(words):
        return SERIAL_NUMBER if unique_share > 0.5 or _has_many_values(counts) else None
    if len(values) < _ENOUGH_VALUES or unique_share < 0.99:
        return None
    consecutive = np.ptp(values) < 1.1 * len(values)
    return SERIAL_NUMBER if consecutive or _SERIAL_NAME.search(words) else None


def _are_account_numbers(values: Floats) -> bool:
    """Say whether the numbers are long and of one length, as amounts of money seldom are."""
    low, high = values.min(), values.max()
    return bool(low >= 1e8 and len(f"{low:.0f}") == len(f"{high:.0f}"))


def _is_mostly_unique(counts: "pd.Series[int]") -> bool:
    n_rows, n_singles = counts.sum(), (counts == 1).sum()
    return bool(n_singles > max(2, n_rows / 2) or len(counts) > max(_ENOUGH_VALUES, n_rows / 3))


def _has_many_values(counts: "pd.Series[int]") -> bool:
    return bool(len(counts) > max(_ENOUGH_VALUES, counts.sum() / 20))


def _has_unique_tail(counts: "pd.Series[int]") -> bool:
    """Recognise notes or references among stock phrases, but not a category with typing slips."""
    singles = [str(value) for value in counts.index[counts == 1]]
    if len(singles) <= max(_ENOUGH_VALUES, len(counts) / 2):
        return False
    is_category = len(counts) - len(singles) >= 3 and len(singles) <= counts.sum() / 5
    # A slip looks like a level: a word or two, with no long number in it.
    unlike_slips = sum(text.count(" ") > 1 or bool(re.search(r"\d{4}", text)) for text in singles)
    return not is_category or 2 * unlike_slips > len(singles)


def _spaced(name: str) -> str:
    """Split a name into lower-case words, and keep its digits and signs, such as # and :."""
    return loose_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
