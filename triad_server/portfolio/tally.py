"""What a run came to, and the signs that a file does not belong to its model."""

from collections.abc import Iterator

import numpy as np

from triad_server.data.source import counted
from triad_server.model.schema import Schema
from triad_server.portfolio.scoring import Scored
from triad_server.reasons.ranking import Status

# Some values always fall outside the range, but even one unseen level may be a misspelling.
_MANY_OUT_OF_RANGE = 0.05
_ROWS_TO_CALL_EMPTY = 10


class Tally:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self._oov, self._missing = np.zeros((2, len(schema)), dtype=np.int64)
        self._needs_review = self.explained = self.failed = 0
        self.first_failure = ""

    def add(self, scored: Scored) -> None:
        good, states = ~scored.failed, scored.explained.parts.states
        if scored.errors and not self.failed:
            at = min(scored.errors)
            self.first_failure = f"row {scored.rows[at]}: {scored.errors[at]}"
        self.explained += int(good.sum())
        self.failed += len(scored.errors)
        self._needs_review += int((scored.reasons.status[good] == Status.NEEDS_REVIEW).sum())
        self._oov += states.oov[good].sum(axis=0)
        self._missing += states.missing[good].sum(axis=0)

    def notes(self) -> Iterator[str]:
        counts = zip(self._schema.features, self._oov, self._missing, strict=True)
        for feature, oov, missing in counts:
            if oov > (0 if feature.categorical else _MANY_OUT_OF_RANGE * self.explained):
                what, check = (
                    ("a level that training never saw", "spelling and case")
                    if feature.categorical
                    else ("outside its training range", "unit")
                )
                yield (
                    f"'{feature.name}' is {what} in {oov:,} of "
                    f"{counted(self.explained, 'row')}; check its {check}"
                )
            if missing == self.explained >= _ROWS_TO_CALL_EMPTY:
                yield f"'{feature.name}' is missing in every row; check that it was exported"
        if self._needs_review:
            yield (
                f"no true reason exists for {counted(self._needs_review, 'decline')}: see the "
                "rows whose status is needs review"
            )
