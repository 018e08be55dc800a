"""Feeds a model's arrays to the reason rules, interpreted or compiled, and collects the reasons."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from triad_server.lazy import lazy
from triad_server.method.channels import Decomposition
from triad_server.method.compiling import CompiledFunction
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.membership import Membership
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.reasons.rules import LetterArrays, Standards, write_letters
from triad_server.reasons.values import VALUE_FACTS, ValueFacts, ValueTable

# Loading the compiled rules takes about as long as interpreting them for this many input values.
# So a process loads them only once its batches have added up to that much work.
_VALUES_WORTH_COMPILING = 200_000


@dataclass(slots=True, eq=False)
class Reasons:
    """The reasons of many rows, laid end to end, with each row's reasons in rank order.

    Row r has reasons `row_starts[r]:row_starts[r + 1]`, and reason i cites
    `features[feature_starts[i]:feature_starts[i + 1]]`. `code` is a position in the catalog's
    codes. `channels` stacks I, D and M. `declined`, `status` and `against_cutoff` are by row.
    """

    row_starts: Ints
    row: Ints
    code: Ints
    gap: Floats
    subtype: Ints
    direction: Ints
    training_rows: Ints
    channels: Floats
    feature_starts: Ints
    features: Ints
    declined: Bools
    status: Ints
    against_cutoff: Bools

    @property
    def rank(self) -> Ints:
        """Return each reason's place in its row's list, from 0."""
        return np.arange(len(self.row)) - self.row_starts[self.row]

    @property
    def largest_feature(self) -> Ints:
        """Return the feature that gives each reason its direction and its group."""
        return self.features[self.feature_starts[:-1]]


@dataclass(frozen=True, eq=False)
class Rulebook:
    """All that the rules need of one model under one policy.

    `values` has an entry for each interval of each feature, as InputStates numbers them.
    """

    policy: ReasonPolicy
    baselines: Mapping[str, Baseline]
    rule_set: RuleSet
    membership: Membership
    values: ValueTable
    # The rulebooks that `dataclasses.replace` makes for other cutoffs share these.
    _value_tuples: dict[int, ValueFacts] = field(default_factory=dict)

    def reasons(
        self,
        parts: Decomposition,
        raw_scores: Floats,
        max_reasons: Ints | int = 0,
        may_load_compiler: bool = True,
    ) -> Reasons:
        """Rank each row's reasons. A `max_reasons` of 0 stands for the policy's own limit."""
        intervals, declined = parts.states.interval, self.policy.declined(raw_scores)
        limits = np.full(len(intervals), max_reasons, dtype=np.intp)
        limits[limits == 0] = self.policy.max_reasons
        shares = gap_shares(parts.states.missing, self.membership)
        by_row = parts.term_contribution, parts.term_weight, shares, declined, limits
        out, values = _empty_letters(*intervals.shape), self.values.take(intervals)
        if COMPILED.pays_for(intervals.size, may_load_compiler):
            COMPILED.rules(values, *map(np.ascontiguousarray, by_row), self._standards, out)
        else:
            tuples = [list(map(self._value_tuple, row)) for row in intervals.tolist()]
            write_letters(tuples, *(each.tolist() for each in by_row), self._listed_standards, out)  # type: ignore[call-arg]
        return _collected(out, values, parts.channels, declined)

    def _value_tuple(self, interval: int) -> ValueFacts:
        if (found := self._value_tuples.get(interval)) is None:
            found = self._value_tuples[interval] = ValueFacts(*self.values[interval].tolist())
        return found

    @lazy
    def _standards(self) -> Standards:
        policy, everyone = self.policy, self.baselines["all"]
        near_cutoff = self.baselines.get("cutoff", everyone)
        usual = float(policy.min_share)
        for_missing = max(usual, float(policy.min_insufficient_share))
        for_density = usual if Rule.DENSITY_NEEDS_USUAL_SHARE in self.rule_set else for_missing
        arrays: list[Any] = [
            np.column_stack((self.membership.term, self.membership.feature)),
            *(np.array(means) for each in (everyone, near_cutoff) for means in vars(each).values()),
        ]
        return Standards(
            policy.sign,
            policy.cutoff is not None,
            policy.baseline == "cutoff",
            float(policy.min_gap),
            (usual, for_missing, for_density),
            int(self.values["factor"].max()) + 1,
            *arrays,
        )

    @lazy
    def _listed_standards(self) -> Standards:
        """Turn the standards' arrays into lists, which the interpreter reads much faster."""
        return Standards._make(
            each.tolist() if isinstance(each, np.ndarray) else each for each in self._standards
        )


def gap_shares(missing: Bools, membership: Membership) -> Floats:
    """Share each term's gap among its missing features, or among all its features if none is.

    The result has a row for each applicant, and a column for each feature of each term.
    """
    if membership.one_to_one:
        return np.ones(missing.shape)
    absent = membership.from_features(missing).astype(np.float64)
    n_absent = membership.from_terms(membership.to_terms(np.add, absent))
    return np.where(n_absent > 0, absent / np.maximum(n_absent, 1), membership.equal_share)


def _empty_letters(n_rows: int, n_features: int) -> LetterArrays:
    """Make room for every feature of every row to be a reason."""
    most = n_rows * n_features
    return LetterArrays(
        status=np.empty(n_rows, np.intp),
        against_cutoff=np.empty(n_rows, np.bool_),
        row_starts=np.zeros(n_rows + 1, np.intp),
        code=np.empty(most, np.intp),
        gap=np.empty(most),
        subtype=np.empty(most, np.intp),
        feature_starts=np.zeros(most + 1, np.intp),
        features=np.empty(most, np.intp),
    )


def _collected(out: LetterArrays, values: ValueTable, channels: Floats, declined: Bools) -> Reasons:
    """Trim the arrays that the rules filled, and add what each reason reports of its features."""
    n_reasons = out.row_starts[-1]
    starts = out.feature_starts[: n_reasons + 1]
    features = out.features[: starts[-1]]
    row = np.arange(len(declined)).repeat(out.row_starts[1:] - out.row_starts[:-1])
    largest = values[row, features[starts[:-1]]]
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
        declined=declined,
        status=out.status,
        against_cutoff=out.against_cutoff,
    )


class CompiledRules:
    """The compiled form of the rules, and the choice of when this process loads it."""

    def __init__(self) -> None:
        table, means = np.empty((0, 1)), np.zeros(1)
        links: Any = np.zeros((1, 2), np.intp)
        example = (
            *(np.empty((0, 1), VALUE_FACTS), table, table, table),
            *(np.empty(0, np.bool_), np.empty(0, np.intp)),
            Standards(1.0, True, True, 0.0, (0.0, 0.0, 0.0), 1, links, *[means] * 4),  # type: ignore[arg-type]
            _empty_letters(0, 1),
        )
        self.rules = CompiledFunction(write_letters, example, allocates=True)
        self.values_in_batches = 0

    def pays_for(self, n_values: int, may_load_compiler: bool) -> bool:
        self.values_in_batches += n_values * may_load_compiler
        return self.values_in_batches >= _VALUES_WORTH_COMPILING


COMPILED = CompiledRules()
