"""Feeds a model's arrays to the reason rules, interpreted or compiled, and collects the reasons."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from triad_server.lazy import lazy
from triad_server.method.channels import Decomposition
from triad_server.method.compiling import CompiledFunction
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.membership import Membership
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.confirmation import Confirmer
from triad_server.reasons.letters import Reasons
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.reasons.rules import (
    FOUND,
    HELPS_ALONE,
    HELPS_WITH_OTHERS,
    NO_HELP,
    UNCHECKED,
    LetterArrays,
    Standards,
    write_letters,
)
from triad_server.reasons.values import VALUE_FACTS, ValueFacts, ValueTable

# Loading the compiled rules takes about as long as interpreting them for this many input values.
# So a process loads them only once its batches have added up to that much work.
_VALUES_WORTH_COMPILING = 200_000
# Added to the size of a contribution, so that a term's support weight counts even at exactly zero.
_LEAST_SIZE = 1e-150


class ValueLookup(dict[int, ValueFacts]):
    """The entries of a value table as named tuples, each made when it is first looked up."""

    def __init__(self, table: ValueTable) -> None:
        self.table = table

    def __missing__(self, interval: int) -> ValueFacts:
        return self.setdefault(interval, ValueFacts(*self.table[interval].tolist()))


class ScoredBatch(NamedTuple):
    """Applicants as arrays, row first. `write_letters` takes the arrays after `intervals`."""

    rows: Floats
    intervals: Ints
    gaps: Floats
    mostly_density: Bools
    verdicts: Ints
    declined: Bools
    max_reasons: Ints


@dataclass(frozen=True, eq=False)
class Rulebook:
    """All that the rules need of one model under one policy.

    `values` has an entry for each interval of each feature, as InputStates numbers them.
    `confirmer` returns the model's Confirmer, and is None under rules that confirm nothing.
    """

    policy: ReasonPolicy
    baselines: Mapping[str, Baseline]
    rule_set: RuleSet
    membership: Membership
    values: ValueLookup
    confirmer: Callable[[], Confirmer] | None

    def reasons(
        self,
        rows: Floats,
        parts: Decomposition,
        declined: Bools,
        max_reasons: Ints | int = 0,
        may_load_compiler: bool = True,
    ) -> Reasons:
        """Rank the reasons of encoded rows. A `max_reasons` of 0 stands for the policy's limit."""
        intervals, confirmer = parts.states.interval, self.confirmer and self.confirmer()
        limits = np.empty(len(intervals), np.intp)
        limits[:] = np.where(max_reasons, max_reasons, self.policy.max_reasons)
        verdicts = confirmer.first_verdicts(parts) if confirmer else np.zeros(rows.shape, np.intp)
        batch = ScoredBatch(rows, intervals, *self._measure(parts), verdicts, declined, limits)
        is_compiled = COMPILED.pays_for(intervals.size, may_load_compiler)
        reasons = self._confirmed_reasons(batch, parts.channels, is_compiled)
        stands = (reasons.verdict != NO_HELP) & (reasons.status[reasons.row] == FOUND)
        return reasons if np.count_nonzero(stands) == len(stands) else reasons.only(stands)

    def _confirmed_reasons(
        self, batch: ScoredBatch, channels: Floats, is_compiled: bool
    ) -> Reasons:
        """Apply the rules until the model has given its verdict on every reason.

        Whenever the model refutes a reason, the next one moves up, and must be checked too.
        """
        while True:
            reasons = self._collected(self._apply_rules(batch, is_compiled), batch, channels)
            if not (self.confirmer and (refuted := self._check(batch, reasons))):
                return reasons
            # One row may need as many rounds as it has features, so a few rows go on by themselves.
            if 2 * len(refuted) < len(batch.rows):
                few = ScoredBatch(*(each[refuted] for each in batch))  # type: ignore[arg-type]
                theirs = self._confirmed_reasons(few, channels[:, refuted], is_compiled)
                return reasons.with_rows(np.array(refuted), theirs)

    def _apply_rules(self, batch: ScoredBatch, is_compiled: bool) -> LetterArrays:
        _, intervals, *by_row = batch
        out = _empty_letters(*intervals.shape)
        if is_compiled:
            COMPILED.rules(self.values.table.take(intervals), *by_row, self._standards, out)
        else:
            # The interpreter reads lists and tuples much faster than arrays.
            values = [list(map(self.values.__getitem__, row)) for row in intervals.tolist()]
            write_letters(values, *[each.tolist() for each in by_row], self._listed_standards, out)  # type: ignore[call-arg]
        return out

    def _check(self, batch: ScoredBatch, reasons: Reasons) -> list[int]:
        """Have the model check the unchecked reasons, and return the rows where it refutes one.

        The verdicts are written into both `batch` and `reasons`.
        """
        assert self.confirmer
        if not len(unchecked := (reasons.verdict == UNCHECKED).nonzero()[0]):
            return []
        would_help = self.confirmer().would_help
        row, feature = reasons.row[unchecked], reasons.largest_feature[unchecked]
        interval = batch.intervals[row, feature]
        found = np.where(would_help(batch.rows, row, feature, interval), HELPS_ALONE, NO_HELP)
        if len(doubted := (found == NO_HELP).nonzero()[0]):
            put_right = self._put_right(batch.rows, reasons, row[doubted], feature[doubted])
            own_row = np.arange(len(doubted))
            helps = would_help(put_right, own_row, feature[doubted], interval[doubted])
            found[doubted[helps]] = HELPS_WITH_OTHERS
        reasons.verdict[unchecked] = batch.verdicts[row, feature] = found
        return sorted(set(row[found == NO_HELP].tolist()))

    def _put_right(self, rows: Floats, reasons: Reasons, row: Ints, spared: Ints) -> Floats:
        """Copy each `row`, with all that its letter cites put right, but for its `spared` feature.

        Factors that rank lower are put right too. Where either of two factors is enough for a
        decline, the larger would otherwise be dropped, and only the smaller cited.
        """
        cited = np.zeros(rows.shape, np.bool_)
        cited[reasons.row.repeat(np.diff(reasons.feature_starts)), reasons.features] = True
        cited = cited[row]
        cited[np.arange(len(row)), spared] = False
        good_values = self._good_values[reasons.against_cutoff[row].astype(np.intp)]
        return np.where(cited, good_values, rows[row])

    @lazy
    def _good_values(self) -> Floats:
        """Find the value that puts each feature right: against all rows, then the cutoff's."""
        assert self.confirmer
        baselines = self.baselines["all"], self.baselines.get("cutoff", self.baselines["all"])
        membership, means = self.membership, np.array([each.overall for each in baselines])
        by_feature = membership.share_out(means, membership.equal_share)
        return np.array([self.confirmer().good_values(each) for each in by_feature])

    def _measure(self, parts: Decomposition) -> tuple[Floats, Bools]:
        """Compute `ScoredApplicant.gaps` and `mostly_density` for each row."""
        f, membership = parts.term_contribution, self.membership
        gaps = np.subtract(f[:, None], self._baseline_means, order="C")
        gaps *= self.policy.sign
        excess_density = (np.abs(f) + _LEAST_SIZE) * (1 - 2 * parts.term_weight)
        if not membership.one_to_one:
            shares = gap_shares(parts.states.missing, membership)
            gaps = np.stack([membership.share_out(each, shares) for each in gaps.swapaxes(0, 1)], 1)
            excess_density = membership.share_out(excess_density, shares)
        return gaps, np.greater(excess_density, 0, order="C")

    @lazy
    def _baseline_means(self) -> Floats:
        """Stack each baseline's two lists of means, in the order in which they are tried."""
        fallback = ["cutoff"] if self.policy.cutoff is not None else []
        tried = [self.baselines[name] for name in dict.fromkeys([self.policy.baseline, *fallback])]
        return np.array([means for each in tried for means in (each.overall, each.where_observed)])

    @lazy
    def _standards(self) -> Standards:
        policy, table, usual = self.policy, self.values.table, float(self.policy.min_share)
        for_missing = max(usual, float(policy.min_insufficient_share))
        for_density = usual if Rule.DENSITY_NEEDS_USUAL_SHARE in self.rule_set else for_missing
        is_inquiry: Any = np.bincount(table["factor"], table["is_inquiry"]) > 0
        shares = usual, for_missing, for_density
        return Standards(
            policy.cutoff is None or Rule.WORDING_FOR_ITS_OWN_END in self.rule_set,
            Rule.INQUIRIES_OF_ANY_SHARE not in self.rule_set,
            Rule.ONE_REASON_PER_FACTOR in self.rule_set,
            float(policy.min_gap),
            shares,
            is_inquiry,
        )

    @lazy
    def _listed_standards(self) -> Standards:
        return self._standards._replace(is_inquiry=list(map(bool, self._standards.is_inquiry)))

    def _collected(self, out: LetterArrays, batch: ScoredBatch, channels: Floats) -> Reasons:
        """Trim the arrays that the rules filled, and add what a reason reports of its features."""
        n_reasons = out.row_starts[-1]
        starts = out.feature_starts[: n_reasons + 1]
        features = out.features[: starts[-1]]
        row = np.arange(len(batch.rows)).repeat(out.row_starts[1:] - out.row_starts[:-1])
        cell = row, features[starts[:-1]]
        largest = self.values.table.take(batch.intervals[cell])
        cited = channels[:, row.repeat(starts[1:] - starts[:-1]), features]
        return Reasons(
            row_starts=out.row_starts,
            row=row,
            code=out.code[:n_reasons],
            gap=out.gap[:n_reasons],
            subtype=out.subtype[:n_reasons],
            direction=largest["direction"].astype(np.intp),
            training_rows=largest["training_rows"].astype(np.intp),
            channels=np.add.reduceat(cited, starts[:-1], axis=1),
            feature_starts=starts,
            features=features,
            verdict=batch.verdicts[cell],
            unworded=out.unworded,
            status=out.status,
            against_cutoff=out.fell_back | (self.policy.baseline == "cutoff"),
        )


def gap_shares(missing: Bools, membership: Membership) -> Floats:
    """Share each term's gap among its missing features, or among all its features if none is.

    The result has a row for each applicant, and a column for each feature of each term.
    """
    absent = membership.from_features(missing).astype(np.float64)
    n_absent = membership.from_terms(membership.to_terms(np.add, absent))
    return np.where(n_absent > 0, absent / np.maximum(n_absent, 1), membership.equal_share)


def _empty_letters(n_rows: int, n_features: int) -> LetterArrays:
    """Make room for every feature of every row to be a reason."""
    most = n_rows * n_features
    return LetterArrays(
        status=np.empty(n_rows, np.intp),
        fell_back=np.empty(n_rows, np.bool_),
        unworded=np.empty(n_rows, np.intp),
        row_starts=np.zeros(n_rows + 1, np.intp),
        code=np.empty(most, np.intp),
        gap=np.empty(most),
        subtype=np.empty(most, np.intp),
        feature_starts=np.zeros(most + 1, np.intp),
        features=np.empty(most, np.intp),
    )


class CompiledRules:
    """The compiled form of the rules, and the choice of when this process loads it."""

    def __init__(self) -> None:
        flags: Any = np.empty(0, np.bool_)
        by_feature = np.empty((0, 1), VALUE_FACTS), np.empty((0, 2, 1)), np.empty((0, 1), np.bool_)
        standards = Standards(True, True, True, 0.0, (0.0, 0.0, 0.0), flags)
        example = (
            *by_feature,
            np.empty((0, 1), np.intp),
            flags,
            np.empty(0, np.intp),
            standards,
            _empty_letters(0, 1),
        )
        self.rules = CompiledFunction(write_letters, example, allocates=True)
        self.values_in_batches = 0

    def pays_for(self, n_values: int, may_load_compiler: bool) -> bool:
        self.values_in_batches += n_values * may_load_compiler
        return self.values_in_batches >= _VALUES_WORTH_COMPILING


COMPILED = CompiledRules()
