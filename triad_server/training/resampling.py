"""Seeded bootstrap resamples and holdouts."""

import numpy as np

from triad_server.errors import DataError, InputError
from triad_server.model.arrays import Bools, Ints
from triad_server.training.targets import Labels

MAX_BAGS = 256
_HOLDOUT_EVERY = 5
_FEWEST_ROWS = 50
_FEWEST_OF_A_CLASS = 10


def check_bags(n_bags: int, seed: int) -> None:
    if not 2 <= n_bags <= MAX_BAGS:
        raise InputError(f"the number of bags must be from 2 to {MAX_BAGS}")
    if not 0 <= seed < 2**31:
        raise InputError(f"the seed must be from 0 to {2**31 - 1}")


def check_enough(labels: Labels) -> None:
    rarer = min(labels.values.sum(), (1 - labels.values).sum()) if labels.binary else np.inf
    if len(labels.values) < _FEWEST_ROWS or rarer < _FEWEST_OF_A_CLASS:
        raise DataError(
            f"a fit needs at least {_FEWEST_ROWS} rows, and {_FEWEST_OF_A_CLASS} of each outcome"
        )


def bootstrap(n_rows: int, seed: int, bag: int) -> Ints:
    return np.sort(np.random.default_rng([seed, 1, bag]).integers(n_rows, size=n_rows))


def holdout(labels: Labels, seed: int) -> Bools:
    """A fifth of the rows, spread evenly over the labels."""
    shuffled = np.random.default_rng([seed, 0]).permutation(len(labels.values))
    by_label = shuffled[np.argsort(labels.values[shuffled], kind="stable")]
    held = np.zeros(len(by_label), dtype=np.bool_)
    held[by_label[_HOLDOUT_EVERY // 2 :: _HOLDOUT_EVERY]] = True
    return held
