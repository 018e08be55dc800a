"""The one path from encoded rows to decisions: explain, guard, check the caller's score, rank."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from triad_server.engine.caller_decisions import CallerDecisions, decisions_of, mismatches
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import Reason, ReconciliationError, TriadError
from triad_server.lazy import lazy
from triad_server.method import guard
from triad_server.method.channels import Decomposition, Summary, decompose, summarise
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.letters import Reasons
from triad_server.reasons.notice import NOTICES, Caution, Decision
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rulebook import Rulebook
from triad_server.reasons.rules import FOUND, NEEDS_REVIEW, POLICY

Answer = TypeVar("Answer")

_CAUTION_OF_DECISION = np.array([Caution.NO_DECISION * (d is Decision.UNDECIDED) for d in Decision])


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
    callers: CallerDecisions | None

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
            callers=self.callers and self.callers.of_rows(chosen),
        )

    @property
    def policy(self) -> ReasonPolicy | None:
        return self.rulebook.policy if self.rulebook else None

    @property
    def decision(self) -> Ints:
        """Return each row's Decision."""
        return self._decision_and_cause[0]

    @property
    def declined(self) -> Bools:
        declined: Bools = self.decision == Decision.DECLINED.value
        return declined

    @lazy
    def reasons(self) -> Reasons:
        """Rank each row's reasons: any policy rules that fired, and then the model's."""
        by_score = self._decision_and_cause[1]
        reasons = self._rules.reasons(
            self.rows, self.parts, by_score, self.max_reasons, self.may_load_compiler
        )
        if self.callers is None or not (by_rule := self.callers.fired.any(axis=1)).any():
            return reasons
        # Where a rule alone declines, the score is no cause of the decline, and has no reasons.
        by_rule_alone, (row, rule) = by_rule & ~by_score, self.callers.fired.nonzero()
        reasons = reasons.only(~by_rule_alone[reasons.row])
        reasons.status[by_rule_alone], reasons.unworded[by_rule_alone] = FOUND, -1
        catalog = self.model.catalog
        codes = np.array([catalog.positions[code] for code in catalog.policy_codes])
        as_sent = np.lexsort((self.callers.fired[row, rule], row))
        return reasons.after(row=row, code=codes[rule[as_sent]], subtype=np.full(len(row), POLICY))

    @lazy
    def cautions(self) -> Ints:
        """Return each row's Caution flags, as an integer."""
        reasons = self.reasons
        cautions: Ints = np.bitwise_or.reduce(self._cautions_by_feature, 1).astype(np.intp)
        cautions |= _CAUTION_OF_DECISION[self.decision]
        if self.model.catalog.placeholder:
            cautions |= Caution.PLACEHOLDER.value
        if len(held := (reasons.status == NEEDS_REVIEW).nonzero()[0]):
            lacks_wording = reasons.unworded[held] >= 0
            cautions[held] |= np.where(lacks_wording, Caution.NO_WORDING, Caution.NO_REASON)
        return cautions

    def lacking_wording(self) -> tuple[Ints, Ints, Ints]:
        """List the rows that have no true wording, with each one's feature and its Direction."""
        row = np.flatnonzero(self.reasons.unworded >= 0)
        feature = self.reasons.unworded[row]
        directions = self._rules.values.table["direction"]
        return row, feature, directions[self.parts.states.interval[row, feature]].astype(np.intp)

    @property
    def notice(self) -> Ints:
        """Return each row's Notice."""
        return NOTICES[self.decision, self.cautions]

    @property
    def _rules(self) -> Rulebook:
        return self.rulebook or self.model.rulebook  # Without a policy, this says why not.

    @lazy
    def _decision_and_cause(self) -> tuple[Ints, Bools]:
        return decisions_of(self._rules.policy, self.raw_scores, self.callers)

    @lazy
    def summary(self) -> Summary:
        return summarise(self.parts.channels)

    @lazy
    def scales(self) -> dict[str, Floats]:
        return self.model.scales(self.raw_scores)

    @property
    def unseen_missing(self) -> Bools:
        """Row by feature: a feature that the model uses is missing, as it never was in training."""
        return (self._cautions_by_feature & Caution.UNSEEN_MISSING.value).astype(np.bool_)

    @lazy
    def _cautions_by_feature(self) -> Ints:
        flags: Ints = self._rules.values.table["cautions"][self.parts.states.interval]
        return flags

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
    policy_codes: Sequence[Sequence[str]] = (),
    expected_declined: Sequence[bool | None] = (),
    may_load_compiler: bool = True,
) -> Decisions:
    """Decide on encoded rows. Each row is answered or fails alone.

    `refused` has the errors of the rows that could not be encoded. `cutoff` takes the place of the
    model's own. `max_reasons` is one limit or a limit for each row, where 0 means the policy's.
    `policy_codes` and `expected_declined` are empty, or have what the caller sent for each row.
    `may_load_compiler` is False for single calls, which must not make a server load Numba.
    """
    rulebook = model.rulebook_at(cutoff) if model.policy or cutoff is not None else None
    attribution, rows = model.attribution, model.schema.with_derived(rows)
    f, v = attribution.contributions(rows)
    parts = decompose(f, v, model.tau2, model.states.read(rows), attribution.membership)
    raw_scores, positions = model.scorer.raw_scores(rows), np.arange(len(rows))
    callers, unknown_codes = None, dict[int, TriadError]()
    if any(policy_codes) or any(each is not None for each in expected_declined):
        callers, unknown_codes = CallerDecisions.of(
            model.catalog, expected_declined or [None] * len(rows), policy_codes or [()] * len(rows)
        )
    decisions = Decisions(
        model,
        rows,
        positions,
        {},
        raw_scores,
        parts,
        rulebook,
        max_reasons,
        may_load_compiler,
        callers,
    )

    # A row with several faults gets the error that is added last, the nearest to the cause.
    errors = mismatches(decisions.decision, callers) if callers else {}
    if expected:
        errors |= _score_mismatches(expected, raw_scores, model.scorer.rounding_of(rows))
    reconciled = guard.reconciles(decisions.summary, attribution.intercept, raw_scores)
    if unreconciled := (~reconciled).nonzero()[0].tolist():
        errors |= dict.fromkeys(unreconciled, ReconciliationError(guard.FAILURE))
    errors |= unknown_codes | model.scorer.errors_of(rows) | dict(refused or {})
    if not errors:
        return decisions
    return replace(decisions[np.delete(positions, list(errors))], errors=errors)


def _score_mismatches(
    expected: ScoreCheck, raw_scores: Floats, rounding: Floats | float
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
