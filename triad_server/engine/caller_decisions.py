"""What callers say of their own decisions, and how that combines with the cutoff."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from triad_server.errors import InputError, Reason, TriadError
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.notice import Decision
from triad_server.reasons.policy import ReasonPolicy


class CallerDecisions(NamedTuple):
    """For each row, the caller's own Decision, and which of the catalog's policy rules fired.

    `fired` is row by `Catalog.policy_codes`. It has the place of each fired rule in the caller's
    list, from 1, and 0 for the other rules.
    """

    expected: Ints
    fired: Ints

    @classmethod
    def of(
        cls,
        catalog: Catalog,
        expected_declined: Sequence[bool | None],
        policy_codes: Sequence[Sequence[str]],
    ) -> tuple["CallerDecisions", dict[int, TriadError]]:
        """Read what was sent for each row. A row with a code that the catalog lacks is an error."""
        errors: dict[int, TriadError] = {}
        rule_of = {code: at for at, code in enumerate(catalog.policy_codes)}
        fired = np.zeros((len(policy_codes), len(rule_of)), np.min_scalar_type(len(rule_of)))
        for row, codes in enumerate(policy_codes):
            for place, code in enumerate(dict.fromkeys(codes), start=1):
                if code not in rule_of:
                    # The message leaves the code out, since which rule fired is personal data.
                    errors[row] = InputError("a policy code is not in the catalog's policy_codes")
                    break
                fired[row, rule_of[code]] = place
        expected = [Decision.UNDECIDED if each is None else each for each in expected_declined]
        return cls(np.array(expected, np.intp), fired), errors

    def of_rows(self, chosen: Bools | Ints | slice) -> "CallerDecisions":
        return CallerDecisions(self.expected[chosen], self.fired[chosen])


def decisions_of(
    policy: ReasonPolicy, raw_scores: Floats, callers: CallerDecisions | None
) -> tuple[Ints, Bools]:
    """Return each row's Decision, and whether its score is a cause of a decline."""
    by_score = policy.declined(raw_scores)
    if callers is None:
        undecided = Decision.UNDECIDED.value * (policy.cutoff is None)
        return np.add(by_score, undecided, dtype=np.intp), by_score
    by_rule = callers.fired.any(axis=1)
    if policy.cutoff is not None:
        return (by_score | by_rule).astype(np.intp), by_score
    # With no cutoff the caller decides. A decline that no rule explains must come from the score.
    by_score = (callers.expected == Decision.DECLINED) & ~by_rule
    return np.where(by_rule, Decision.DECLINED, callers.expected), by_score


def mismatches(decision: Ints, callers: CallerDecisions) -> dict[int, TriadError]:
    """Give an error for each row whose caller made another decision."""
    differs = (callers.expected != Decision.UNDECIDED) & (callers.expected != decision)
    error = TriadError(
        "expected_declined is not what the cutoff and the policy codes give: the caller and the "
        "sidecar hold different cutoffs, or a rule that fired was not sent",
        Reason.DECISION_MISMATCH,
    )
    return dict.fromkeys(differs.nonzero()[0].tolist(), error)
