"""The levels of categorical features. A model holds only hashes, so the data gives the names."""

import json
from collections.abc import Collection, Sequence
from itertools import chain
from typing import Any

import catboost
import pandas as pd

from triad_server.data.numerals import MISSING
from triad_server.errors import DataError
from triad_server.frameworks.catboost.export import CatBoostJson, CategoricalFeature
from triad_server.frameworks.catboost.files import ONE_THREAD_NO_OUTPUT, saved
from triad_server.model.encoding import level_text
from triad_server.model.number_grammar import BOOLEANS, parse_number

# For each level's text, the key by which the model knows it.
Keys = dict[str, int]

_HASH_MULTIPLIER = 0x4906BA494954CB65
_CODE_WIDTHS = range(2, 7)
# A file's reader takes these words for missing, unless the model's hashes show them to be levels.
_BLANK_WORDS = sorted({"None", "NaN", *MISSING, *map(str.upper, MISSING)} - {""})


def key_of(level_hash: int) -> int:
    """Compute a level's key in a table of counts from the level's 32-bit hash."""
    signed = (level_hash + 2**31) % 2**32 - 2**31
    return _HASH_MULTIPLIER * _HASH_MULTIPLIER * signed % 2**64


def levels_in(export: CatBoostJson, columns: Sequence["pd.Series[Any]"]) -> list[Keys]:
    """Find the levels of each categorical feature's column, spelt as they were in training."""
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
    """Choose the spelling of a column's levels that gives every key that the model knows."""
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


def _known_keys(export: CatBoostJson, feature: CategoricalFeature) -> set[int]:
    known = set(map(key_of, feature.values or ()))
    for statistic, table in export.tables:
        if statistic.feature_index == feature.feature_index:
            known.update(table.counts)
    return known


def _spellings(column: "pd.Series[Any]") -> list[list[str]]:
    """Spell all of a column's levels in each way that training may have spelt them."""
    texts = map(level_text, pd.Categorical(column).categories.tolist())
    by_way = zip(*map(_ways_to_spell, texts), strict=True)
    return [list(dict.fromkeys(levels)) for levels in by_way] or [[]]


def _ways_to_spell(text: str) -> list[str]:
    """List a level's possible texts, which CatBoost hashes: 1 may have been "1.0", True or "01"."""
    number = BOOLEANS.get(text.lower(), parse_number(text))
    plain = as_float = as_boolean = text
    if number is not None:
        plain, as_float = level_text(float(number)), str(float(number))
        as_boolean = str(bool(number)) if number in (0, 1) else plain
    padded = [text if number is None else plain.zfill(width) for width in _CODE_WIDTHS]
    return [text, plain, as_float, as_boolean, *padded]


def _keys(levels: Collection[str]) -> Keys:
    """Have CatBoost hash some levels.

    The only public way is to export any model with a pool of data: the export lists that pool's
    hashes.
    """
    keys, tiny_model = Keys(), catboost.CatBoost(ONE_THREAD_NO_OUTPUT | {"iterations": 1})
    tiny_model.fit(_pool(["a", "b"], label=[0, 1]))
    # The export lists only one of two levels that share a hash, so the other takes a second round.
    while rest := [level for level in levels if level not in keys]:
        listed = json.loads(saved(tiny_model, "json", _pool(rest)))["features_info"]
        keys |= {entry["value"]: key_of(entry["hash"]) for entry in listed["cat_features_hash"]}
        if keys.keys().isdisjoint(rest):
            raise DataError("a categorical feature has a level whose text CatBoost cannot store")
    return keys


def _pool(levels: list[str], label: list[int] | None = None) -> catboost.Pool:
    return catboost.Pool([[level] for level in levels], label, cat_features=[0], thread_count=1)
