"""How groups of applicants fare: approvals, reasons, and what makes up the gap in their scores."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats.contingency import relative_risk

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.ranking import Reasons
from triad_server.report.applicants import MOST_LABELS, NOT_GIVEN
from triad_server.report.rates import CONFIDENCE, Estimate, rate_of, too_few
from triad_server.report.totals import rows_and_ranks

FEWEST_IN_GROUP = 30
# A small group can have the best rate by luck, and every other group would be measured by it.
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
    """`name` is None for applicants who have none. `ratio` and the gaps are to the reference.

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


@dataclass(frozen=True)
class Comparison:
    """The reference group comes first. There are no `groups` unless two are large enough."""

    column: str
    groups: list[Group]


class GroupTally:
    """Sums by group. The last place, which NOT_GIVEN indexes, is for applicants in none."""

    def __init__(self, model: PreparedModel) -> None:
        self._model, size = model, MOST_LABELS + 1
        self._rows, self._approved, self._labelled, self._bad = np.zeros((4, size), dtype=np.intp)
        self._explained, self._declines = np.zeros((2, size), dtype=np.intp)
        self._citations = np.zeros((size, len(model.catalog.codes)), dtype=np.intp)
        self._channels = np.zeros((size, 3, len(model.schema)))

    def add_scores(self, group: Ints, declined: Bools, outcome: Ints, bad: int | None) -> None:
        np.add.at(self._rows, group, 1)
        np.add.at(self._approved, group[~declined], 1)
        np.add.at(self._labelled, group[outcome != NOT_GIVEN], 1)
        np.add.at(self._bad, group[outcome == bad], 1)

    def add_reasons(
        self, group: Ints, explained: Explained, reasons: Reasons, declined: Bools
    ) -> None:
        np.add.at(self._explained, group, 1)
        np.add.at(self._declines, group[declined], 1)
        row = rows_and_ranks(reasons)[0]
        np.add.at(self._citations, (group[row[declined[row]]], reasons.code[declined[row]]), 1)
        for at in np.unique(group):
            self._channels[at] += explained.parts.channels[:, group == at].sum(axis=1)

    def measure(self, column: str, names: Sequence[str], to_first: bool = False) -> Comparison:
        """The reference is the group with the best approval rate, or the first of `names`."""
        is_large = self._rows >= FEWEST_IN_GROUP
        if is_large[:NOT_GIVEN].sum() < 2:
            return Comparison(column, [])
        # Small groups are counted in the largest, where they weigh least. If they were just left
        # out, the totals less the other groups would give them away.
        shown = np.flatnonzero(is_large)
        members = (shown[:, None] == np.arange(len(is_large))).astype(np.intp)
        members[np.argmax(self._rows[shown]), ~is_large & (self._rows > 0)] = 1
        rows, approved, labelled, bad, explained, declines, citations = (
            members @ sums
            for sums in (
                *(self._rows, self._approved, self._labelled, self._bad),
                *(self._explained, self._declines, self._citations),
            )
        )
        is_named = shown < MOST_LABELS
        least = min(LEAST_REFERENCE_SHARE * rows.sum(), rows[is_named].max())
        rates = np.where(is_named & (rows >= least), approved / rows, -1)
        best = 0 if to_first else int(np.argmax(rates))
        means = np.tensordot(members, self._channels, 1) / np.maximum(explained, 1)[:, None, None]
        gaps = self._model.reason_policy.sign * (means - means[best])
        no_gap, no_mix, no_bad_rate = (
            too_few(counts, FEWEST_IN_GROUP) for counts in (explained, declines, labelled)
        )

        def group(at: int) -> Group:
            rate = rate_of(approved[at], rows[at])
            assert rate
            has_gap = not (at == best or no_gap[at] or no_gap[best])
            counts = approved[at], rows[at], approved[best], rows[best]
            return Group(
                name=names[shown[at]] if is_named[at] else None,
                with_small_groups=bool(members[at].sum() > 1),
                rows=int(rows[at]),
                approval_rate=rate,
                ratio=None if at == best else _ratio(*map(int, counts)),
                bad_rate=None if no_bad_rate[at] else rate_of(bad[at], labelled[at]),
                reasons=None if no_mix[at] else self._by_code(citations[at] / declines[at]),
                gap=_part(gaps[at].sum(axis=1)) if has_gap else None,
                gap_by_feature=self._by_feature(gaps[at]) if has_gap else None,
            )

        order = sorted(range(len(shown)), key=lambda at: (at != best, approved[at] / rows[at]))
        return Comparison(column, list(map(group, order)))

    def _by_code(self, shares: Floats) -> dict[str, float]:
        """The most cited first."""
        pairs = zip(self._model.catalog.codes, shares.tolist(), strict=True)
        return {code: share for code, share in sorted(pairs, key=lambda x: -x[1]) if share}

    def _by_feature(self, gaps: Floats) -> dict[str, GapPart]:
        """The largest first, for the group or against it."""
        order = np.argsort(-np.abs(gaps.sum(axis=0)), kind="stable")
        return {self._model.schema.names[at]: _part(gaps[:, at]) for at in order}


def _part(channels: Floats) -> GapPart:
    return GapPart(float(channels.sum()) + 0.0, *(channels + 0.0).tolist())


def _ratio(approved: int, rows: int, their_approved: int, their_rows: int) -> Estimate | None:
    """Of the two approval rates, with Katz's interval."""
    if not their_approved:
        return None
    if not approved:  # That interval is in logarithms, so it has no upper end for a rate of zero.
        ours, theirs = rate_of(0, rows), rate_of(their_approved, their_rows)
        assert ours and theirs
        return Estimate(0.0, 0.0, ours.high / theirs.low)
    risk = relative_risk(approved, rows, their_approved, their_rows)
    low, high = risk.confidence_interval(CONFIDENCE)
    return Estimate(float(risk.relative_risk), float(low), float(high))
