"""What explaining a file came to, and the signs that the file does not belong to its model."""

from collections import Counter
from collections.abc import Iterator

from triad_server.data.source import counted
from triad_server.engine.prepared import PreparedModel
from triad_server.monitoring.counts import Counts
from triad_server.monitoring.drift import PSI_THRESHOLD, FileDrift
from triad_server.portfolio.scoring import Scored
from triad_server.reasons.rules import Status

# A few numbers always fall outside the training range, so only a larger share gets a warning.
# Levels have no such allowance: even one that training never saw may be a misspelling.
_MANY_OUT_OF_RANGE = 0.05
_ROWS_TO_CALL_EMPTY = 10
_MOST_LISTED = 10


class RunSummary:
    def __init__(self, model: PreparedModel) -> None:
        self._schema = model.schema
        self.counts, self._drift = Counts(len(model.schema)), FileDrift(model)
        self.first_failure = ""

    def add(self, scored: Scored) -> None:
        if scored.errors and not self.counts.failed:
            at = min(scored.errors)
            self.first_failure = f"row {scored.rows[at]}: {scored.errors[at]}"
        self.counts.add(scored.explained, scored.reasons, scored.errors)
        self._drift.add(scored.explained, scored.reasons, scored.errors)

    def notes(self) -> Iterator[str]:
        """For whoever ran the file."""
        yield from self._measures()
        yield from self._warnings()

    def _measures(self) -> Iterator[str]:
        drift = self._drift
        if drift.decline_rate is not None:
            training = drift.training_decline_rate
            yield (
                f"declined {drift.outcomes.declines:,} of {counted(drift.rows, 'row')} "
                f"({drift.decline_rate:.1%})"
                + ("" if training is None else f", against {training:.1%} in training")
            )
        if given := (+Counter(drift.outcomes.codes)).most_common():
            yield "reasons by code: " + _listed([f"{code} {count:,}" for code, count in given])
        if not (shift := drift.shift()):
            return
        verdict = ", so it has drifted" if shift.score_psi > PSI_THRESHOLD else ""
        yield f"the score's PSI against training is {shift.score_psi:.2f}{verdict}"
        if drifted := [f"'{n}' {shift.feature_psi[n]:.2f}" for n in shift.drifted_features]:
            yield f"drifted from training, with a PSI over {PSI_THRESHOLD}: {_listed(drifted)}"
        else:
            yield f"no feature has a PSI over {PSI_THRESHOLD}"

    def _warnings(self) -> Iterator[str]:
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


def _listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
