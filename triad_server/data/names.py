"""Which of the user's columns is which feature of an existing model."""

import re
from collections import defaultdict
from collections.abc import Sequence

from triad_server.errors import DataError, name_some

_DEFAULT_NAME = re.compile(r"Column_[0-9]+|feature_[0-9]+")


def with_underscores(name: str) -> str:
    """Replace the characters that a model's library may change or refuse in a feature's name."""
    return re.sub(r'[\x00-\x20",:\[\]{}\\]', "_", name)


def is_unnamed(features: Sequence[str]) -> bool:
    return all(map(_DEFAULT_NAME.fullmatch, features))


def match_columns(features: Sequence[str], columns: Sequence[str]) -> list[str]:
    """Name the column of each feature. A model trained on an array is matched by position."""
    if set(features) <= set(columns):
        return list(features)
    if is_unnamed(features):
        if len(columns) != len(features):
            raise DataError(
                f"the model's {len(features)} features have no names, so they are matched by "
                f"position, and the data has {len(columns)} feature columns"
            )
        return list(columns)
    alike = defaultdict(list)
    for column in columns:
        alike[_loose_key(column)].append(column)
    matches = {name: _closest(name, alike[_loose_key(name)]) for name in features}
    if absent := [name for name, found in matches.items() if not found]:
        raise DataError(f"the data has no column for the model's features {name_some(absent)}")
    for name, found in matches.items():
        if len(found) > 1:
            raise DataError(f"the model's feature '{name}' could be {name_some(found)}")
    return [found[0] for found in matches.values()]


def _loose_key(name: str) -> str:
    return with_underscores(name.strip()).strip("_").casefold()


def _closest(feature: str, candidates: list[str]) -> list[str]:
    return [c for c in candidates if with_underscores(c) == feature] or candidates
