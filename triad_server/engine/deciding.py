"""The one path from encoded rows to decisions: explain, guard, check the caller's score, rank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.errors import Reason, ReconciliationError, TriadError
from triad_server.lazy import lazy
from triad_server.method import guard
from triad_server.method.channels import Decomposition, Summary, decompose, summarise
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rulebook import Reasons, Rulebook

Answer = TypeVar("Answer")


class ScoreCheck(NamedTuple):
    """The raw scores that callers acted on, with NaN where none was sent.

    `metadata` goes into the error of a row whose score differs.
    """

    scores: Floats
    tolerance: float
    metadata: Mapping[str, str]


@dataclass(eq=False)
class Decisions:
    """The outcome of `decide`. Its arrays hold only the rows that were answered.

    `positions` gives the place of each answered row among the rows that `decide` was given, and
    `errors` has an error for each of the other places. A failed row's numbers are not kept, so no
    caller can show them. `rulebook` is None where the model has no policy.

    Reasons are ranked when they are first read. So `dataclasses.replace` with another `rulebook`
    or `max_reasons` gives other reasons, without explaining the rows again.
    """

    model: PreparedModel
    rows: Floats
    positions: Ints
    errors: Mapping[int, TriadError]
    raw_scores: Floats
    parts: Decomposition
    rulebook: Rulebook | None
    max_reasons: Ints | int
    may_load_compiler: bool

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: Bools | Ints | slice) -> "Decisions":
        """Select some of the answered rows. They keep their `positions`, and there is no error."""
        limits = self.max_reasons
        return replace(
            self,
            rows=self.rows[chosen],
            positions=self.positions[chosen],
            errors={},
            raw_scores=self.raw_scores[chosen],
            parts=self.parts.of_rows(chosen),
            max_reasons=limits[chosen] if isinstance(limits, np.ndarray) else limits,
        )

    @property
    def policy(self) -> ReasonPolicy | None:
        return self.rulebook.policy if self.rulebook else None

    @lazy
    def reasons(self) -> Reasons:
        rulebook = self.rulebook or self.model.rulebook  # Without a policy, this says why not.
        return rulebook.reasons(
            self.parts, self.raw_scores, self.max_reasons, self.may_load_compiler
        )

    @lazy
    def summary(self) -> Summary:
        return summarise(self.parts.channels)

    @lazy
    def scales(self) -> dict[str, Floats]:
        return self.model.scales(self.raw_scores)

    @property
    def unseen_missing(self) -> Bools:
        """Row by feature: a feature that the model uses is missing, as it never was in training."""
        states = self.parts.states
        return states.missing & states.oov & self.model.scorer.is_scored

    def in_input_order(self, answers: Sequence[Answer]) -> Sequence[Answer | TriadError]:
        """Merge one answer for each answered row with the errors of the other rows."""
        if not self.errors:
            return answers
        by_position: dict[int, Answer | TriadError] = dict(self.errors)
        by_position.update(zip(self.positions.tolist(), answers, strict=True))
        return [by_position[at] for at in range(len(by_position))]


def decide(
    model: PreparedModel,
    rows: Floats,
    *,
    refused: Mapping[int, TriadError] | None = None,
    expected: ScoreCheck | None = None,
    cutoff: float | None = None,
    max_reasons: Ints | int = 0,
    may_load_compiler: bool = True,
) -> Decisions:
    """Decide on encoded rows. Each row is answered or fails alone.

    `refused` has the errors of the rows that could not be encoded. `cutoff` takes the place of the
    model's own. `max_reasons` is one limit or a limit for each row, where 0 means the policy's.
    `may_load_compiler` is False for single calls, which must not make a server load Numba.
    """
    rulebook = model.rulebook_at(cutoff) if model.policy or cutoff is not None else None
    attribution, rows = model.attribution, model.schema.with_derived(rows)
    f, v = attribution.contributions(rows)
    parts = decompose(f, v, model.tau2, model.states.read(rows), attribution.membership)
    raw_scores, positions = model.scorer.raw_scores(rows), np.arange(len(rows))
    decisions = Decisions(
        model, rows, positions, {}, raw_scores, parts, rulebook, max_reasons, may_load_compiler
    )

    errors = _score_mismatches(expected, raw_scores, model.scorer.rounding) if expected else {}
    reconciled = guard.reconciles(decisions.summary, attribution.intercept, raw_scores)
    if unreconciled := (~reconciled).nonzero()[0].tolist():
        error = ReconciliationError("the channels and the intercept do not sum to the raw score")
        errors |= dict.fromkeys(unreconciled, error)
    errors |= model.schema.errors_of_derived(rows) | dict(refused or {})
    if not errors:
        return decisions
    return replace(decisions[np.delete(positions, list(errors))], errors=errors)


def _score_mismatches(
    expected: ScoreCheck, raw_scores: Floats, rounding: float
) -> dict[int, TriadError]:
    agrees = guard.agrees(expected.scores, raw_scores, expected.tolerance, rounding)
    if not (differing := (~(agrees | np.isnan(expected.scores))).nonzero()[0].tolist()):
        return {}
    # The message gives neither score, because a score is an applicant's value too.
    error = TriadError(
        "expected_raw_score is not this model's raw score for these features: the scorer and "
        "the sidecar hold different models, or saw different features",
        Reason.SCORE_MISMATCH,
        **expected.metadata,
    )
    return dict.fromkeys(differing, error)
