"""Rows that the model's training may have prepared otherwise than TRIAD would prepare them.

Neither the data nor the model shows which way is right, so the build is refused unless the user
says, or gives production's scores, or the model comes out the same when it is trained again.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import numpy as np

from triad_server.build.imputation import Impute
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.protocol import Source
from triad_server.frameworks.training import Bagging, Labels, Training
from triad_server.model.arrays import Floats, Ints

T = TypeVar("T")

# Training again on the same values repeats each raw score this closely, unless it draws at random.
_SAME_SCORE = 1e-5


class Doubt(NamedTuple):
    """A problem and its remedy.

    The user settles a doubt about a `feature` by saying that its blanks stay blank, or, if
    `a_fill_settles`, by giving their fill.
    """

    text: str
    feature: str | None = None
    a_fill_settles: bool = True


def how_to_keep_blanks(feature: str) -> str:
    return f"--impute '{feature}=', or impute={{'{feature}': None}} in Python"


def open_doubts(doubts: Sequence[Doubt], impute: Impute) -> list[Doubt]:
    def is_settled(doubt: Doubt) -> bool:
        if doubt.feature is None or doubt.feature not in impute:
            return False
        return doubt.a_fill_settles or impute[doubt.feature] is None

    return [doubt for doubt in doubts if not is_settled(doubt)]


def refuse_doubts(doubts: Sequence[Doubt], impute: Impute) -> None:
    if texts := [doubt.text for doubt in open_doubts(doubts, impute)]:
        raise DataError(
            f"{'. '.join(texts)}. Production's own scores would also settle it: give them by "
            "--score, or scores= in TriadExplainer"
        )


def trains_again_alike(
    source: Source, rows: Floats, labels: Labels, weights: Floats | None, bagging: Bagging
) -> bool:
    """Tell whether a fit to all of TRIAD's rows gives the model, which proves those rows right."""
    training = _AllRows(rows, partial(library_frame, source, rows), labels, weights, bagging)
    with suppress(ModelError):
        again = source.refit(training)[0].model
        if again.schema == source.model.schema:
            gaps = again.raw_scores(rows) - source.model.raw_scores(rows)
            return bool(np.abs(gaps).max() <= _SAME_SCORE)
    return False


@dataclass(frozen=True, eq=False)
class _AllRows(Training):
    """Training data that makes a framework fit one replica, on every row once."""

    def resample(self, bag: int) -> Ints:
        return np.arange(len(self.rows))

    def fit_each(self, fit_one: Callable[[Ints], T], all_rows_first: bool = False) -> list[T]:
        return [fit_one(self.resample(0))]
