"""How groups of applicants fare: approvals, reasons, and what makes up the gap in their scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.changes.prospects import Prospect
from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.letters import Reasons
from triad_server.report.applicants import MOST_LABELS, NOT_GIVEN, Applicants
from triad_server.report.plan_shares import PlanShares, plan_shares
from triad_server.report.rates import (
    Estimate,
    WeightedCount,
    rate_and_sample_size,
    rate_of,
    too_few,
    z_score,
)

FEWEST_IN_GROUP = 30
# A small group can have the best rate by luck, and so cannot be the reference for the others.
LEAST_REFERENCE_SHARE = 0.05


@dataclass(frozen=True)
class GapPart:
    """Part of the gap between two groups' mean raw scores. Positive is worse for the group."""

    total: float
    information: float
    density: float
    missingness: float


@dataclass(frozen=True)
class Group:
    """One group's figures. `ratio` and the gaps compare the group with the reference group.

    `name` is None for the applicants whose group is blank.
    `with_small_groups` says that groups too small to show are counted in this one. `reasons` is by
    code: the share of the group's declines that cite it. Whatever rests on too few rows is None.
    """

    name: str | None
    with_small_groups: bool
    rows: int
    approval_rate: Estimate
    ratio: Estimate | None
    bad_rate: Estimate | None
    reasons: dict[str, float] | None
    gap: GapPart | None
    gap_by_feature: dict[str, GapPart] | None
    plans: PlanShares | None


@dataclass(frozen=True)
class GroupComparison:
    """The groups of a column, the reference first. It is empty unless two are large enough."""

    column: str
    groups: list[Group]


class GroupTally:
    """Sums by group. The last position, which NOT_GIVEN indexes, is for applicants in no group.

    `group_of` gives each applicant's group, and `bad` is the position of the target's bad value.
    """

    def __init__(
        self, model: PreparedModel, group_of: Callable[[Applicants], Ints], bad: int | None
    ) -> None:
        self._model, self._group_of, self._bad = model, group_of, bad
        size, zeros = MOST_LABELS + 1, WeightedCount.zeros
        # Each group's declined and approved rows, and its good and bad rows.
        self._approvals, self._outcomes = zeros(size, 2), zeros(size, 2)
        self._explained, self._declines = zeros(size), zeros(size)
        self._citations = zeros(size, len(model.catalog.codes))
        self._prospects = zeros(size, len(Prospect))
        self._channels = np.zeros((size, 3, len(model.schema)))

    def add_scores(self, applicants: Applicants, declined: Bools) -> None:
        self._approvals.add(applicants.weights, group := self._group_of(applicants), ~declined)
        applicants.count_outcomes(self._outcomes, group, self._bad)

    def add_channels(self, applicants: Applicants, decisions: Decisions) -> None:
        self._explained.add(weights := applicants.weights, group := self._group_of(applicants))
        for at in np.unique(group):
            self._channels[at] += weights[group == at] @ decisions.parts.channels[:, group == at]

    def add_reasons(self, declined: Applicants, reasons: Reasons) -> None:
        self._declines.add(declined.weights, group := self._group_of(declined))
        self._citations.add(declined.weights[reasons.row], group[reasons.row], reasons.code)

    def add_prospects(self, searched: Applicants, prospects: Ints) -> None:
        self._prospects.add(searched.weights, self._group_of(searched), prospects)

    def measure(self, column: str, names: Sequence[str], to_first: bool = False) -> GroupComparison:
        """Compare each group with the best-approved one or, with `to_first`, with the first."""
        rows = self._approvals.total(axis=1).rows
        is_large = rows >= FEWEST_IN_GROUP
        if is_large[:NOT_GIVEN].sum() < 2:
            return GroupComparison(column, [])
        # Small groups are counted in the largest, where they weigh least. If they were just left
        # out, the totals less the other groups would give them away.
        shown = np.flatnonzero(is_large)
        members = (shown[:, None] == np.arange(len(is_large))).astype(np.intp)
        members[np.argmax(rows[shown]), ~is_large & (rows > 0)] = 1
        counts = self._approvals, self._outcomes, self._explained, self._declines, self._citations
        approvals, outcomes, explained, declines, citations, prospects = (
            WeightedCount(np.tensordot(members, count.sums, 1))
            for count in (*counts, self._prospects)
        )
        sizes, is_named = approvals.total(axis=1), shown < MOST_LABELS
        rates = approvals[:, 1].weight / sizes.weight
        least = min(LEAST_REFERENCE_SHARE * sizes.total().weight, sizes.weight[is_named].max())
        is_eligible = is_named & (sizes.weight >= least)
        best = 0 if to_first else int(np.argmax(np.where(is_eligible, rates, -1)))
        means = np.tensordot(members, self._channels, 1)
        means /= np.where(explained.rows, explained.weight, 1)[:, None, None]
        gaps = self._model.reason_policy.sign * (means - means[best])
        no_gap, no_reasons, no_bad_rate, few_searched = (
            too_few(count.rows, FEWEST_IN_GROUP)
            for count in (explained, declines, outcomes.total(axis=1), prospects.total(axis=1))
        )

        def group(at: int) -> Group:
            rate = rate_of(approvals[at])
            assert rate
            has_gap = not (at == best or no_gap[at] or no_gap[best])
            reasons = self._by_code(citations[at].share_of(declines[at]))
            return Group(
                name=names[shown[at]] if is_named[at] else None,
                with_small_groups=bool(members[at].sum() > 1),
                rows=sizes[at].rows,
                approval_rate=rate,
                ratio=None if at == best else _ratio(approvals[at], approvals[best]),
                bad_rate=None if no_bad_rate[at] else rate_of(outcomes[at]),
                reasons=None if no_reasons[at] else reasons,
                gap=_part(gaps[at].sum(axis=1)) if has_gap else None,
                gap_by_feature=self._by_feature(gaps[at]) if has_gap else None,
                plans=None if few_searched[at] else plan_shares(prospects[at]),
            )

        order = sorted(range(len(shown)), key=lambda at: (at != best, rates[at]))
        return GroupComparison(column, list(map(group, order)))

    def _by_code(self, shares: Floats) -> dict[str, float]:
        """Key the shares by code, the most cited first."""
        pairs = zip(self._model.catalog.codes, shares.tolist(), strict=True)
        return {code: share for code, share in sorted(pairs, key=lambda x: -x[1]) if share}

    def _by_feature(self, gaps: Floats) -> dict[str, GapPart]:
        """Key the gaps by feature, the largest first, whether for the group or against it."""
        order = np.argsort(-np.abs(gaps.sum(axis=0)), kind="stable")
        return {self._model.schema.names[at]: _part(gaps[:, at]) for at in order}


def _part(channels: Floats) -> GapPart:
    return GapPart(float(channels.sum()) + 0.0, *(channels + 0.0).tolist())


def _ratio(approvals: WeightedCount, reference: WeightedCount) -> Estimate | None:
    """Estimate the ratio of two approval rates, with Katz's interval."""
    own, other = rate_of(approvals), rate_of(reference)
    assert own and other
    if not other.value:
        return None
    if not own.value:  # Katz's interval is in logarithms, so has no upper end for a rate of zero.
        return Estimate(0.0, 0.0, own.high / other.low)
    samples = map(rate_and_sample_size, (approvals, reference))
    log_variance = sum((1 - rate) / (rate * size) for rate, size in samples)
    ratio, factor = own.value / other.value, float(np.exp(z_score() * np.sqrt(log_variance)))
    return Estimate(ratio, ratio / factor, ratio * factor)
