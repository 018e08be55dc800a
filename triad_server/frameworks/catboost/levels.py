"""The levels of categorical features. A model holds only hashes, so the data gives the names."""

import json
import math
from collections.abc import Collection, Sequence
from functools import partial
from itertools import chain, product
from typing import Any

import catboost
import numpy as np
import pandas as pd

from triad_server.data.numerals import MISSING
from triad_server.errors import DataError
from triad_server.frameworks.catboost.export import (
    CatBoostJson,
    CategoricalFeature,
    CountTable,
    Statistic,
)
from triad_server.frameworks.catboost.files import ONE_THREAD_NO_OUTPUT, saved
from triad_server.frameworks.catboost.hashes import key_of, keys_in_any_bin
from triad_server.model.arrays import Ints
from triad_server.model.encoding import level_text
from triad_server.model.number_grammar import BOOLEANS, parse_number

# For each level's text, the key by which the model knows it.
Keys = dict[str, int]

_SPELLING_ROWS, _MOST_SPELLINGS = 500, 10_000
_CODE_WIDTHS = range(2, 7)
# A file's reader takes these words for missing, unless the model's hashes show them to be levels.
_BLANK_WORDS = sorted({"None", "NaN", *MISSING, *map(str.upper, MISSING)} - {""})


class TrainingLevels:
    """The levels of each categorical feature's column, spelt as they were in training."""

    def __init__(self, export: CatBoostJson, columns: Sequence["pd.Series[Any]"]) -> None:
        self.names = [str(column.name) for column in columns]
        typed = [pd.Categorical(column) for column in columns]
        spellings = list(map(_spellings, typed))
        keys = _keys(set(_BLANK_WORDS).union(*chain.from_iterable(spellings)))
        known = [_known_keys(export, each) for each in export.features_info.categorical_features]
        words = [
            {word: keys[word] for word in _BLANK_WORDS if keys[word] in each} for each in known
        ]
        fitting = list(map(partial(_fitting_spellings, keys), columns, spellings, words, known))
        for statistic, table in export.tables:
            if statistic.is_combination:
                _narrow_spellings(fitting, typed, keys, statistic, table)
        self.keys: list[Keys] = []
        self._codes = np.empty((len(columns[0]) if columns else 0, len(columns)), np.intp)
        for at, (ways, column) in enumerate(zip(fitting, typed, strict=True)):
            self.keys.append({level: keys[level] for level in ways[0]} | words[at])
            code_of = {level: code for code, level in enumerate(self.keys[at])}
            # A missing value has the code -1 in pandas, and keeps it.
            self._codes[:, at] = np.array([*map(code_of.get, ways[0]), -1])[column.codes]
        self._combinations: dict[tuple[int, ...], Ints] = {}

    def combinations(self, categories: tuple[int, ...]) -> Ints:
        """List the distinct combinations of these features' level codes that the data has."""
        if categories not in self._combinations:
            found = pd.DataFrame(self._codes[:, categories]).drop_duplicates().to_numpy()
            found = found[(found >= 0).all(axis=1)]
            # In the data's own order, the combinations would tell which applicant has each.
            self._combinations[categories] = found[np.lexsort(found.T[::-1])]
        return self._combinations[categories]


def _narrow_spellings(
    fitting: list[list[list[str]]],
    columns: Sequence["pd.Categorical[Any]"],
    keys: Keys,
    statistic: Statistic,
    table: CountTable,
) -> None:
    """Keep the spellings under which the table knows the data's first combinations best.

    This settles the spelling of a feature that the model reads only in combination.
    """
    categories = statistic.categories
    if not 1 < math.prod(len(fitting[at]) for at in categories) <= _MOST_SPELLINGS:
        return

    def n_known(ways: tuple[list[str], ...]) -> int:
        level_keys = [
            np.array([*map(keys.get, way), 0], np.uint64)[columns[at].codes[:_SPELLING_ROWS]]
            for at, way in zip(categories, ways, strict=True)
        ]
        tried = keys_in_any_bin(level_keys, len(statistic.tests))
        return len(table.counts.keys() & tried.ravel().tolist())

    best = max(product(*(fitting[at] for at in categories)), key=n_known)
    for at, way in zip(categories, best, strict=True):
        fitting[at] = [way]


def _fitting_spellings(
    keys: Keys, column: "pd.Series[Any]", ways: list[list[str]], words: Keys, known: set[int]
) -> list[list[str]]:
    """List the spellings of a column's levels that give every key that the model knows."""
    how = f"--impute '{column.name}=WORD', or impute={{...}} in Python"
    if column.isna().any() and not words:
        raise DataError(
            f"'{column.name}' has missing values, which CatBoost refuses in a categorical feature. "
            f"Name the word that stood for them in training: {how}"
        )
    n_lacking = [len(known.difference(map(keys.get, way), words.values())) for way in ways]
    if lacking := min(n_lacking):
        raise DataError(
            f"the data lacks {lacking} of the levels of '{column.name}' that the model knows, "
            "and a CatBoost model does not hold their names. Give all of the training data, spelt "
            "as it was then, or in Python a category dtype that lists every level. If a word "
            f"stood for a blank in training, name it: {how}"
        )
    return [way for way, count in zip(ways, n_lacking, strict=True) if not count]


def _known_keys(export: CatBoostJson, feature: CategoricalFeature) -> set[int]:
    known = set(map(key_of, feature.values or ()))
    for statistic, table in export.tables:
        if not statistic.is_combination and statistic.categories == (feature.feature_index,):
            known.update(table.counts)
    return known


def _spellings(column: "pd.Categorical[Any]") -> list[list[str]]:
    """Spell all of a column's levels in each way that training may have spelt them."""
    texts = map(level_text, column.categories.tolist())
    by_way = zip(*map(_ways_to_spell, texts), strict=True)
    return list(map(list, dict.fromkeys(by_way))) or [[]]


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
