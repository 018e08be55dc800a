"""What every framework is given to fit a model or its replicas."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar

import numpy as np

from triad_server.cpu import usable_cores
from triad_server.errors import InputError
from triad_server.frameworks.copies import assign_folds, group_copies
from triad_server.lazy import lazy
from triad_server.model.arrays import Bools, Floats, Ints

if TYPE_CHECKING:
    import pandas as pd

T = TypeVar("T")

MAX_BAGS = 256
_FOLDS = 5
_OUT_OF_BAG_ROWS = 50_000


@dataclass(frozen=True, eq=False)
class Labels:
    """The target. A binary target is 1 for the outcome that the score rises with, and else 0."""

    values: Floats
    binary: bool


@dataclass(frozen=True)
class Bagging:
    """How to fit replicas. `params` holds training parameters, under the library's names."""

    n_bags: int = 8
    seed: int = 0
    params: Mapping[str, Any] = field(default_factory=dict)
    progress: bool = True

    def __post_init__(self) -> None:
        if not 2 <= self.n_bags <= MAX_BAGS:
            raise InputError(f"the number of bags must be from 2 to {MAX_BAGS}")
        if not 0 <= self.seed < 2**31:
            raise InputError(f"the seed must be from 0 to {2**31 - 1}")


@dataclass(frozen=True)
class FitOptions:
    """The options of a new model. `directions` has the monotone constraints: 1, -1 or 0."""

    kind: str
    directions: Sequence[int] | None = None
    n_rounds: int | None = None


@dataclass(frozen=True, eq=False)
class Training:
    """The training data as encoded `rows`. `frame()` gives the same data as a Source takes it."""

    rows: Floats
    frame: Callable[[], "pd.DataFrame"]
    labels: Labels
    weights: Floats | None
    bagging: Bagging
    # Called with a new model before its replicas are fitted. It raises if they would be too large.
    vet: Callable[[Any], None] = field(default=lambda _: None, kw_only=True)

    @property
    def cores(self) -> int:
        """Count the fits that may run side by side."""
        return usable_cores()

    @lazy
    def copy_groups(self) -> Ints:
        """Give each row a number that its copies share. No split may separate a group."""
        return group_copies(self.rows, self.labels.values)

    def with_columns(self, rows: Floats, frame: Callable[[], "pd.DataFrame"]) -> Self:
        """Give the same applicants other columns. The resamples stay the same."""
        other = replace(self, rows=rows, frame=frame)
        vars(other)["copy_groups"] = self.copy_groups
        return other

    def resample(self, bag: int) -> Ints:
        """Draw the rows of one seeded bootstrap resample. A row is drawn with all its copies."""
        random = np.random.default_rng([self.bagging.seed, 1, bag])
        n_groups = self.copy_groups.max() + 1
        draws = np.bincount(random.integers(n_groups, size=n_groups), minlength=n_groups)
        return np.repeat(np.arange(len(self.rows)), draws[self.copy_groups])

    def holdout(self) -> Bools:
        """Choose a fifth of the rows, spread evenly over the labels, each with all its copies."""
        folds = assign_folds(self.copy_groups, self.labels.values, _FOLDS, self.bagging.seed)
        held: Bools = folds == _FOLDS // 2
        return held

    def out_of_bag_predictions(self, predict: Callable[[int, Ints], Floats]) -> Floats:
        """Average each row's predictions over the bags that left it out, giving NaN if none did.

        `predict` takes a bag's number and some row numbers. A large table is sampled.
        """
        sums, counts = np.zeros((2, len(self.rows)))
        random = np.random.default_rng([self.bagging.seed, 2])
        is_sampled = random.random(len(sums)) < _OUT_OF_BAG_ROWS / len(sums)
        for bag in range(self.bagging.n_bags):
            is_left_out = np.bincount(self.resample(bag), minlength=len(sums)) == 0
            if len(left_out := np.flatnonzero(is_left_out & is_sampled)):
                sums[left_out] += predict(bag, left_out)
                counts[left_out] += 1
        return np.where(counts > 0, sums / np.maximum(counts, 1), np.nan)

    def fit_each(self, fit_one: Callable[[Ints], T], all_rows_first: bool = False) -> list[T]:
        """Call `fit_one` on each resample, side by side, under a progress bar.

        Each fit should use one thread, so that the result does not depend on the machine's cores.
        """
        from triad_server.progress import progress_bar  # The sidecar has no terminal library.

        bags = range(-all_rows_first, self.bagging.n_bags)
        with progress_bar("Fitting replicas", len(bags), self.bagging.progress) as advance:

            def fit_bag(bag: int) -> T:
                fitted = fit_one(np.arange(len(self.rows)) if bag < 0 else self.resample(bag))
                if bag < 0:
                    self.vet(fitted)
                advance(1)
                return fitted

            with ThreadPoolExecutor(self.cores) as pool:
                return list(pool.map(fit_bag, bags))


def spread_sample(rows: Floats, size: int) -> Floats:
    """Take evenly spaced rows: at least `size` of them, if there are that many."""
    return rows[:: max(1, len(rows) // size)]
