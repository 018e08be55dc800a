"""Categorical features that a tree library was given as numeric codes, and not as levels."""

import numpy as np

from triad_server.model.arrays import Floats
from triad_server.model.forest import Forest
from triad_server.model.schema import Feature


def codes_in_splits(forest: Forest, column: int) -> set[int]:
    splits = np.flatnonzero((forest.column == column) & forest.is_categorical)
    return {code for split in splits.tolist() for code in forest.codes_sent_left(split)}


def coded_feature(name: str, known: set[int], numbers: Floats) -> Feature:
    """Make a feature whose levels are the codes that the model knows, and those in the data."""
    codes = tuple(sorted(known.union(map(int, np.unique(numbers[np.abs(numbers) < 2**31])))))
    return Feature(name, True, tuple(map(str, codes)), codes, truncates=True)
