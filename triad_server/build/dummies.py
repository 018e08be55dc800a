"""Recognise a model's features, such as JOB_Office, as dummies of the raw data's columns."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from triad_server.build.dummy_models import Dummy, TrainedOnDummies, levels_of
from triad_server.data.names import is_unnamed, match_columns, with_underscores
from triad_server.errors import DataError, name_some
from triad_server.frameworks.protocol import Trained
from triad_server.model.encoding import level_text
from triad_server.model.number_grammar import parse_number

# What pandas, scikit-learn, R and others put between a column's name and its level.
_SEPARATORS = "_", ".", "=", ":", "-", " "
_MISSING_NAMES = "nan", "None", "<NA>"
_MOST_LEVELS = 10_000


def behind_dummies(model: Trained, frame: pd.DataFrame) -> Trained:
    """Have a model take a column of the data in place of its dummies, where the data lacks those.

    `frame` has any declared fills in place of its blanks. Any other model is returned as it is.
    """
    absent, owners = possible_dummies(model.feature_names, list(frame.columns))
    if not owners or not (dummies := _dummies_among(absent, frame[owners])):
        return model
    fields = dict.fromkeys(dummy.field for dummy in dummies.values())
    strays = {
        name: field
        for name in absent
        for field in fields
        if name not in dummies and any(name.startswith(field + each) for each in _SEPARATORS)
    }
    return TrainedOnDummies(model, dummies, strays)


def possible_dummies(names: list[str], columns: list[str]) -> tuple[list[str], list[str]]:
    """List the features that the data lacks, and the columns whose dummies they may be."""
    if is_unnamed(names) or set(names) <= set(columns):
        return [], []
    matched: dict[str, str] = {}
    for name in names:
        with suppress(DataError):
            matched[name] = match_columns([name], columns)[0]
    absent = [name for name in names if name not in matched]
    spare = [column for column in columns if column not in matched.values()]
    # The dummies of a Series have no prefix, so for those every column must be read.
    owners = [[column for column in spare if _is_prefix(column, name)] for name in absent]
    if all(owners):
        spare = [column for column in spare if any(column in each for each in owners)]
    return absent, spare


def _dummies_among(names: list[str], frame: pd.DataFrame) -> dict[str, Dummy]:
    """Match each name to the one level that it can stand for, trying exact spellings first."""
    levels = {field: _levels_to_match(frame[field]) for field in frame.columns}
    found: dict[str, Dummy] = {}
    for spell in str, with_underscores, _letters_and_digits:
        by_spelling: dict[str, set[Dummy]] = defaultdict(set)
        for field, own in levels.items():
            # A level that is spelled "nan" takes that name from a missing value.
            blank = [] if "nan" in own else [None]
            for dummy in {Dummy(field, level) for level in (*own, *blank)} - set(found.values()):
                for name in _names_of(dummy):
                    by_spelling[spell(name)].add(dummy)
        for name in (name for name in names if name not in found):
            if len(candidates := by_spelling[spell(name)]) > 1 or candidates & {*found.values()}:
                fields = name_some(sorted({dummy.field for dummy in candidates}))
                raise DataError(
                    f"the model's feature '{name}' looks like a dummy of {fields}, but its name "
                    "does not single out one level. Give the dummies themselves, or, in Python, "
                    "the function that made them as prepare="
                )
            if candidates:
                (found[name],) = candidates
    proved = {field for field in levels if _is_proved(field, levels[field], found)}
    return {name: found[name] for name in names if name in found and found[name].field in proved}


def _is_proved(field: str, levels: Sequence[str], found: Mapping[str, Dummy]) -> bool:
    """Tell whether a field's matches are more than chance.

    A name with the field and a text level is enough. DEBT_2 may be a square or a lag, and a bare
    "rent" may be an amount, so such names count only if all levels have one, but for a first.
    """
    own = {name: dummy for name, dummy in found.items() if dummy.field == field}
    with_levels = [name for name, dummy in own.items() if dummy.level is not None]
    is_text = any(parse_number(level) is None for level in levels)
    if is_text and any(_is_prefix(field, name) for name in own):
        return True
    return len(with_levels) >= max(1, len(levels) - 1)


def _levels_to_match(column: "pd.Series[Any]") -> list[str]:
    """List a column's levels, or none if it has too many, or holds lists or other objects."""
    with suppress(TypeError):
        if column.nunique() <= _MOST_LEVELS:
            return levels_of(column)
    return []


def _names_of(dummy: Dummy) -> Iterable[str]:
    """Yield the names that the usual tools would give a dummy."""
    texts = list(_MISSING_NAMES) if dummy.level is None else [dummy.level]
    if dummy.level is not None and (number := parse_number(dummy.level)) is not None:
        texts += [level_text(number), str(number)]  # With blanks, pandas writes 36 as 36.0.
    elif dummy.level is not None:
        yield dummy.level
    for text in texts:
        yield from (f"{dummy.field}{separator}{text}" for separator in _SEPARATORS)


def _is_prefix(field: str, name: str) -> bool:
    return _letters_and_digits(name).startswith(_letters_and_digits(field))


def _letters_and_digits(name: str) -> str:
    """Drop what people strip from names to suit a library, along with any separator."""
    return re.sub(r"[\W_]", "", name).casefold()
