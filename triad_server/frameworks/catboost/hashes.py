"""The keys under which CatBoost's tables of counts hold levels, and combinations of them."""

from collections.abc import Sequence
from itertools import product

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Bools

Hashes = NDArray[np.uint64]

_MULTIPLIER = 0x4906BA494954CB65


def key_of(level_hash: int) -> int:
    """Compute a level's key from the level's 32-bit hash."""
    signed = (level_hash + 2**31) % 2**32 - 2**31
    return _MULTIPLIER * _MULTIPLIER * signed % 2**64


def combined_keys(level_keys: Sequence[Hashes], bits: Sequence[Bools | bool]) -> Hashes:
    """Compute the keys of combinations, from each feature's key and then each test's result."""
    keys = np.zeros(len(level_keys[0]), np.uint64)
    for part in *level_keys, *(np.uint64(key_of(1)) * np.asarray(bit) for bit in bits):
        keys = keys * np.uint64(_MULTIPLIER) + part
    return keys


def keys_in_any_bin(level_keys: Sequence[Hashes], n_tests: int) -> Hashes:
    """Compute the keys under every result of the tests, as result by combination of levels."""
    results = product((False, True), repeat=n_tests)
    return np.array([combined_keys(level_keys, bits) for bits in results])
