"""The two predictors that are plain sums: of looked-up scores, and of weighted columns."""

from dataclasses import dataclass

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.arrays import Floats

MOST_DECIMALS = 8


@dataclass(frozen=True, eq=False)
class Table:
    """Scores with an axis for each of `columns`.

    Along an axis, NaN has slot 0. Any other value has slot 1, plus one for each of that axis's
    rising `cuts` that it reaches.
    """

    columns: tuple[int, ...]
    cuts: tuple[Floats, ...]
    scores: Floats

    def __post_init__(self) -> None:
        shape = tuple(len(cuts) + 2 for cuts in self.cuts)
        rising = all((cuts[1:] > cuts[:-1]).all() for cuts in self.cuts)
        fitting = self.scores.shape == shape and 0 < len(self.columns) == len(shape)
        if not (rising and fitting and np.isfinite(self.scores).all()):
            raise ModelError("a table needs rising cuts, and a finite score for each cell")


@dataclass(frozen=True, eq=False)
class Tables:
    """The raw score is `base_score` plus one cell from each table."""

    n_columns: int
    base_score: float
    tables: tuple[Table, ...]

    def __post_init__(self) -> None:
        used = [column for table in self.tables for column in table.columns]
        if not used or not 0 <= min(used) <= max(used) < self.n_columns:
            raise ModelError("the model has no tables, or one that reads no column")

    def edges(self, column: int) -> Floats:
        """The sorted points past which some table changes its slot."""
        cuts = [
            cuts
            for table in self.tables
            for read, cuts in zip(table.columns, table.cuts, strict=True)
            if read == column
        ]
        return last_before(np.concatenate([np.empty(0), *cuts]))


@dataclass(frozen=True, eq=False)
class Linear:
    """The raw score is `base_score` plus each column times its coefficient. NaN adds nothing.

    Where every term has only a few `decimals`, the sum is rounded to as many. In binary, 10.1 and
    20.2 points would fall just short of a cutoff of 30.3.
    """

    base_score: float
    coefficients: Floats
    decimals: int = 0

    def __post_init__(self) -> None:
        if not 0 <= self.decimals <= MOST_DECIMALS:
            raise ModelError("the model's number of decimals is out of range")
        if not np.isfinite([self.base_score, *self.coefficients]).all():
            raise ModelError("a coefficient of the model is not finite")

    @property
    def n_columns(self) -> int:
        return len(self.coefficients)

    def edges(self, column: int) -> Floats:
        return np.empty(0)


def last_before(cuts: Floats) -> Floats:
    """The largest value below each finite cut."""
    return np.nextafter(np.unique(cuts[np.isfinite(cuts)]), -np.inf)
