"""A prepared model, and the one path from encoded rows to guarded explanations."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from triad_server.engine.channel_table import ChannelTable, table_of
from triad_server.engine.check_rows import CheckRows, replay_contributions, replay_scores
from triad_server.engine.provenance import NativeFile, Provenance
from triad_server.engine.reference import NO_PROFILE, Reference
from triad_server.errors import InputError, ReconciliationError
from triad_server.method import guard
from triad_server.method.attribution import Attribution
from triad_server.method.channels import Decomposition, Summary, decompose, summarise
from triad_server.method.shrinkage import Shrinkage, Tau2Method
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.encoding import FeatureEncoder, RowErrors
from triad_server.model.link import Link
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.states import StateReader
from triad_server.reasons.baselines import Baseline, baselines_of
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.ranking import Ranker, Reasons
from triad_server.reasons.rules import Rulebook
from triad_server.reasons.scales import PolicyChanges, require_odds_for_points, scales_of
from triad_server.reasons.values import FeatureFacts

# A lender has a few pricing tiers. The bound is for a caller that sends ever new cutoffs.
_MOST_CUTOFFS_KEPT = 64


@dataclass(slots=True, eq=False)
class Explained:
    """Channels for some rows. Those of a row that is not `reconciled` must reach nobody."""

    parts: Decomposition
    summary: Summary
    raw_scores: Floats
    reconciled: Bools

    def failures(self) -> RowErrors:
        if np.count_nonzero(self.reconciled) == len(self.reconciled):
            return {}
        error = ReconciliationError("the channels and the intercept do not sum to the raw score")
        return dict.fromkeys(np.flatnonzero(~self.reconciled).tolist(), error)


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """Everything that an answer depends on. Without a policy it gives channels but no reasons.

    `missing_spellings` are the further spellings of missing with which its data was read. They
    hold for every caller too.
    """

    scorer: ScoringModel
    attribution: Attribution
    tau2: Floats
    tau2_method: Tau2Method
    reference: Reference
    catalog: Catalog
    policy: ReasonPolicy | None
    baselines: Mapping[str, Baseline]
    missing_spellings: tuple[str, ...]
    check_rows: CheckRows
    native: NativeFile | None
    provenance: Provenance

    def __post_init__(self) -> None:
        self.catalog.check_fits(self.schema, self.scorer.scored_features)
        if self.policy:
            require_odds_for_points(self.link, self.policy)

    @property
    def schema(self) -> Schema:
        return self.scorer.schema

    @property
    def link(self) -> Link:
        return self.scorer.link

    @cached_property
    def encoders(self) -> list[FeatureEncoder]:
        return self.catalog.encoders(self.schema, self.missing_spellings)

    @cached_property
    def states(self) -> StateReader:
        runs = [facts.runs for facts in self.facts]
        return StateReader(runs, self.reference.support, self.attribution.decay)

    @property
    def shrinkage(self) -> list[Shrinkage]:
        return self.attribution.shrinkage(self.tau2)

    @property
    def reason_policy(self) -> ReasonPolicy:
        if self.policy is None:
            raise InputError(
                "TRIAD never guesses which end of the score is bad: "
                "build the explainer with adverse='high' or adverse='low'"
            )
        return self.policy

    def explain(self, rows: Floats) -> Explained:
        table = self._channel_table if len(rows) == 1 else None
        parts = (table and table.look_up(rows)) or self._decompose(rows)
        summary = summarise(parts.channels)
        raw_scores = self.scorer.raw_scores(rows)
        reconciled = guard.reconciles(summary, self.attribution.intercept, raw_scores)
        return Explained(parts, summary, raw_scores, reconciled)

    def reasons(
        self, explained: Explained, most: Ints | int = 0, book: Rulebook | None = None
    ) -> Reasons:
        """Under the model's own rulebook, unless another is given."""
        return self._ranker.rank(explained.parts, explained.raw_scores, book or self.rulebook, most)

    def unseen_missing(self, explained: Explained) -> Bools:
        """Row by feature: a scored feature is missing, as it never was in training."""
        states = explained.parts.states
        return states.missing & states.oov & self.scorer.is_scored

    @cached_property
    def rulebook(self) -> Rulebook:
        return Rulebook(
            self.reason_policy,
            dict(self.baselines),
            self.attribution.membership.terms,
            {self.catalog.positions[code] for code in self.catalog.inquiry_codes},
            replicas_may_choose=self.reference.profile is None,
        )

    def rulebook_at(self, cutoff: float | None) -> Rulebook:
        """The rules under another cutoff, such as that of one pricing tier."""
        if cutoff is None:
            return self.rulebook
        if (book := self._rulebooks.get(cutoff)) is None:
            policy = self.reason_policy.with_cutoff(cutoff)
            book = replace(self.rulebook, policy=policy, baselines=self._baselines_under(policy))
            if len(self._rulebooks) >= _MOST_CUTOFFS_KEPT:
                self._rulebooks.clear()
            self._rulebooks[cutoff] = book
        return book

    def with_policy(self, changes: PolicyChanges) -> "PreparedModel":
        policy, provenance = changes.applied_to(self.reason_policy, self.link), self.provenance
        if policy.cutoff != self.reason_policy.cutoff:
            provenance = replace(provenance, declined_rows=None)
        baselines = self._baselines_under(policy)
        return replace(self, policy=policy, baselines=baselines, provenance=provenance)

    def scales(self, raw_scores: Floats) -> dict[str, Floats]:
        """The score as the adverse outcome's `probability` and as `points`, where it has them."""
        return scales_of(raw_scores, self.link, self.policy) if self.policy else {}

    def verify(self) -> None:
        """Replay the check rows through the serving path."""
        # The library scored each value as it stands, even one that a caller would mean as missing.
        rows = self.check_rows.encoded(self.catalog.encoders(self.schema))
        explained = self.explain(rows)
        replay_scores(self.check_rows, explained.raw_scores, self.scorer.rounding)
        if failures := explained.failures():
            raise next(iter(failures.values()))
        replay_contributions(self.check_rows, rows, self.attribution, self.scorer.rounding)

    @cached_property
    def facts(self) -> list[FeatureFacts]:
        return self.reference.facts(self.schema, self.catalog)

    def _decompose(self, rows: Floats) -> Decomposition:
        f, v = self.attribution.contributions(rows)
        return decompose(f, v, self.tau2, self.states.read(rows), self.attribution.membership)

    @cached_property
    def _channel_table(self) -> ChannelTable | None:
        return table_of(self.attribution, [facts.runs for facts in self.facts], self._decompose)

    @cached_property
    def _ranker(self) -> Ranker:
        values = self.reference.values(self.facts, self.catalog, self.reason_policy.sign)
        return Ranker(values, self.attribution.membership, self.reference.profile is not None)

    @cached_property
    def _rulebooks(self) -> dict[float, Rulebook]:
        return {}

    def _baselines_under(self, policy: ReasonPolicy) -> dict[str, Baseline]:
        if policy.cutoff == self.reason_policy.cutoff:
            return dict(self.baselines)
        if self.reference.profile is None:
            raise InputError(f"another cutoff needs {NO_PROFILE}")
        return baselines_of(self.reference.profile.bands, policy)
