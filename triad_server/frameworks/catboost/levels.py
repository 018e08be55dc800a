"""A model holds only hashes of its levels, so their names must come from the training data."""

import json
from collections.abc import Callable, Collection, Sequence
from functools import partial
from itertools import chain
from typing import Any

import catboost
import pandas as pd

from triad_server.data.numerals import MISSING
from triad_server.errors import DataError
from triad_server.frameworks.catboost.export import CategoricalFeature, Export
from triad_server.frameworks.catboost.files import ALONE_AND_QUIET, saved
from triad_server.model.encoding import level_text
from triad_server.model.number_grammar import BOOLEANS, parse_number

# For each level's text, the key by which the model knows it.
Keys = dict[str, int]

_MIXER = 0x4906BA494954CB65
_WIDEST_CODE = 6
# A file's reader takes these for blanks until it is told that they are levels. The hashes tell.
_BLANK_WORDS = sorted({"None", "NaN", *MISSING, *map(str.upper, MISSING)} - {""})


def key_of(level_hash: int) -> int:
    """The key of a level in a table of counts, from its 32-bit hash."""
    signed = (level_hash + 2**31) % 2**32 - 2**31
    return _MIXER * _MIXER * signed % 2**64


def levels_in(export: Export, columns: Sequence["pd.Series[Any]"]) -> list[Keys]:
    """The levels of each categorical feature's column, spelt as they were in training."""
    spellings = [_spellings(column) for column in columns]
    keys = _keys(set(_BLANK_WORDS).union(*chain.from_iterable(spellings)))
    features = export.features_info.categorical_features
    return [
        _best_spelling(column, ways, keys, _known_keys(export, feature))
        for feature, column, ways in zip(features, columns, spellings, strict=True)
    ]


def _best_spelling(
    column: "pd.Series[Any]", ways: list[list[str]], keys: Keys, known: set[int]
) -> Keys:
    words = {word: keys[word] for word in _BLANK_WORDS if keys[word] in known}
    how = f"--impute '{column.name}=WORD', or impute={{...}} in Python"
    if column.isna().any() and not words:
        raise DataError(
            f"'{column.name}' has missing values, which CatBoost refuses in a categorical feature. "
            f"Name the word that stood for them in training: {how}"
        )
    choices = [{level: keys[level] for level in levels} | words for levels in ways]
    best = min(choices, key=lambda choice: len(known.difference(choice.values())))
    if lacking := known.difference(best.values()):
        raise DataError(
            f"the data lacks {len(lacking)} of the levels of '{column.name}' that the model knows, "
            "and a CatBoost model does not hold their names. Give all of the training data, spelt "
            "as it was then, or in Python a category dtype that lists every level. If a word "
            f"stood for a blank in training, name it: {how}"
        )
    return best


def _known_keys(export: Export, feature: CategoricalFeature) -> set[int]:
    known = set(map(key_of, feature.values or ()))
    for statistic in export.features_info.ctrs:
        if statistic.feature_index == feature.feature_index:
            known.update(export.table_of(statistic).counts)
    return known


def _spellings(column: "pd.Series[Any]") -> list[list[str]]:
    """CatBoost hashes a level's text, and a file's 1 may have been "1.0", "001" or True."""
    values = pd.Categorical(column).categories.tolist()
    ways: list[Callable[[Any], str]] = [level_text]
    ways += [_as_number(level_text), _as_number(str), _as_number(_as_boolean)]
    ways += [_as_number(partial(_with_zeros, width)) for width in range(2, _WIDEST_CODE + 1)]
    return [list(dict.fromkeys(map(spell, values))) for spell in ways]


def _as_number(spell: Callable[[float], str]) -> Callable[[Any], str]:
    def spelt(value: object) -> str:
        text = level_text(value)
        number = BOOLEANS.get(text.lower(), parse_number(text))
        return text if number is None else spell(float(number))

    return spelt


def _as_boolean(number: float) -> str:
    return str(bool(number)) if number in (0, 1) else level_text(number)


def _with_zeros(width: int, number: float) -> str:
    return level_text(number).zfill(width)


def _keys(levels: Collection[str]) -> Keys:
    """CatBoost's one public way to its hashes: any model's export lists those of a given pool."""
    keys, carrier = Keys(), catboost.CatBoost(ALONE_AND_QUIET | {"iterations": 1})
    carrier.fit(_pool(["a", "b"], label=[0, 1]))
    # Of two levels that share a hash it lists one, so the other is asked for again.
    while rest := [level for level in levels if level not in keys]:
        listed = json.loads(saved(carrier, "json", _pool(rest)))["features_info"]
        keys |= {entry["value"]: key_of(entry["hash"]) for entry in listed["cat_features_hash"]}
        if keys.keys().isdisjoint(rest):
            raise DataError("a categorical feature has a level whose text CatBoost cannot store")
    return keys


def _pool(levels: list[str], label: list[int] | None = None) -> catboost.Pool:
    return catboost.Pool([[level] for level in levels], label, cat_features=[0], thread_count=1)
