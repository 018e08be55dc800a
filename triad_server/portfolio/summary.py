"""The totals of an explained file, and the signs that the file does not belong to its model."""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from triad_server.data.source import counted
from triad_server.engine.prepared import PreparedModel
from triad_server.monitoring.drift import PSI_THRESHOLD, FileDrift, training_decline_rate
from triad_server.monitoring.tally import Tally
from triad_server.portfolio.scoring import ScoredChunk
from triad_server.reasons.caution_meanings import CAUTION_MEANINGS
from triad_server.reasons.notice import NOTICES, Caution, Decision, Notice

# A few numbers always fall outside the training range, so only a larger share gets a warning.
# Levels have no such allowance: even one that training never saw may be a misspelling.
_MANY_OUT_OF_RANGE = 0.05
_ROWS_TO_CALL_EMPTY = 10
_MOST_LISTED = 10


class RunSummary:
    """The counts and the drift of the chunks that have been explained so far."""

    def __init__(self, model: PreparedModel) -> None:
        self._model, self._drift = model, FileDrift(model)
        self.tally, self.first_failure = Tally(model), ""
        self._codes_of_declines = np.zeros(len(model.catalog.codes), np.intp)

    def add(self, scored: ScoredChunk) -> None:
        if (errors := scored.decisions.errors) and not self.first_failure:
            self.first_failure = f"row {scored.rows[min(errors)]}: {errors[min(errors)]}"
        self.tally.add(scored.decisions)
        reasons = scored.decisions.reasons
        np.add.at(self._codes_of_declines, reasons.code[scored.decisions.declined[reasons.row]], 1)
        self._drift.add(scored.decisions)

    def notes(self) -> Iterator[str]:
        """Yield the totals and the warnings, for whoever ran the file."""
        yield from self._measures()
        yield from self._warnings()

    def _measures(self) -> Iterator[str]:
        model, tally = self._model, self.tally
        usual = f"the {model.population.name} in the bundle"
        if model.reason_policy.cutoff is not None and tally.rows:
            training = training_decline_rate(model)
            yield (
                f"declined {tally.declines:,.0f} of {counted(tally.rows, 'row')} "
                f"({tally.declines / tally.rows:.1%})"
                + ("" if training is None else f", against {training:.1%} of {usual}")
            )
        counts = (f"{tally.notices(n):,.0f} {n.name.lower().replace('_', ' ')}" for n in Notice)
        yield f"notices: {', '.join(counts)}"
        # An approval's reasons are key factors and go into no letter, so only declines' count.
        undecided = tally.notices(Notice.HOLD, Caution.NO_DECISION) == tally.rows
        codes = tally.codes.astype(int) if undecided else self._codes_of_declines
        if given := (+Counter(dict(zip(model.catalog.codes, codes, strict=True)))).most_common():
            yield f"{'reasons' if undecided else 'reasons of the declines'} by code: " + listed(
                [f"{code} {count:,}" for code, count in given]
            )
        if not (shift := self._drift.shift()):
            return
        verdict = ", so it has drifted" if shift.score_psi > PSI_THRESHOLD else ""
        yield f"the score's PSI against {usual} is {shift.score_psi:.2f}{verdict}"
        if drifted := [f"'{n}' {shift.feature_psi[n]:.2f}" for n in shift.drifted_features]:
            yield f"drifted from {usual}, with a PSI over {PSI_THRESHOLD}: {listed(drifted)}"
        else:
            yield f"no feature has a PSI over {PSI_THRESHOLD}"

    def _warnings(self) -> Iterator[str]:
        tally = self.tally
        per_feature = zip(self._model.schema.features, tally.oov, tally.missing, strict=True)
        for feature, oov, missing in per_feature:
            if oov > (0 if feature.categorical else _MANY_OUT_OF_RANGE * tally.rows):
                what, check = (
                    ("a level that training never saw", "spelling and case")
                    if feature.categorical
                    else ("outside its training range", "unit")
                )
                yield (
                    f"'{feature.name}' is {what} in {oov:,.0f} of "
                    f"{counted(tally.rows, 'row')}; check its {check}"
                )
            if missing == tally.rows >= _ROWS_TO_CALL_EMPTY:
                yield f"'{feature.name}' is missing in every row; check that it was exported"
        for caution, cause in CAUTION_MEANINGS.items():
            # Some cautions only inform. A row that has one of those is held for another cause.
            holds = (
                caution is Caution.NO_DECISION or NOTICES[Decision.DECLINED, caution] == Notice.HOLD
            )
            if holds and (held := int(tally.notices(Notice.HOLD, caution))):
                yield f"{counted(held, 'row')} on hold, with {str(caution.name).lower()}: {cause}"


def listed(items: list[str]) -> str:
    more = len(items) - _MOST_LISTED
    return ", ".join(items[:_MOST_LISTED]) + (f" and {more:,} more" if more > 0 else "")
