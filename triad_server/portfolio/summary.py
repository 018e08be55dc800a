"""What explaining a file came to, and the signs that the file does not belong to its model."""

from collections.abc import Iterator

from triad_server.data.source import counted
from triad_server.model.schema import Schema
from triad_server.monitoring.counts import Counts
from triad_server.portfolio.scoring import Scored
from triad_server.reasons.rules import Status

# A few numbers always fall outside the training range, so only a larger share gets a warning.
# Levels have no such allowance: even one that training never saw may be a misspelling.
_MANY_OUT_OF_RANGE = 0.05
_ROWS_TO_CALL_EMPTY = 10


class RunSummary:
    def __init__(self, schema: Schema) -> None:
        self._schema = schema
        self.counts = Counts(len(schema))
        self.first_failure = ""

    def add(self, scored: Scored) -> None:
        if scored.errors and not self.counts.failed:
            at = min(scored.errors)
            self.first_failure = f"row {scored.rows[at]}: {scored.errors[at]}"
        self.counts.add(scored.explained, scored.reasons, scored.errors)

    def notes(self) -> Iterator[str]:
        """Warnings for whoever ran the file."""
        counts = self.counts
        per_feature = zip(self._schema.features, counts.oov, counts.missing, strict=True)
        for feature, oov, missing in per_feature:
            if oov > (0 if feature.categorical else _MANY_OUT_OF_RANGE * counts.rows):
                what, check = (
                    ("a level that training never saw", "spelling and case")
                    if feature.categorical
                    else ("outside its training range", "unit")
                )
                yield (
                    f"'{feature.name}' is {what} in {oov:,} of "
                    f"{counted(counts.rows, 'row')}; check its {check}"
                )
            if missing == counts.rows >= _ROWS_TO_CALL_EMPTY:
                yield f"'{feature.name}' is missing in every row; check that it was exported"
        if needs_review := int(counts.statuses[Status.NEEDS_REVIEW]):
            yield (
                f"no true reason exists for {counted(needs_review, 'decline')}: see the "
                "rows whose status is needs review"
            )
