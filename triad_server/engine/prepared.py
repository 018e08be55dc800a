"""A prepared model: everything that an answer depends on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from triad_server.engine.check_rows import CheckRows
from triad_server.engine.population import Population
from triad_server.engine.provenance import NativeFile, Provenance
from triad_server.engine.reference import Reference
from triad_server.errors import InputError
from triad_server.lazy import lazy
from triad_server.method.attribution import Attribution
from triad_server.method.shrinkage import Shrinkage, Tau2Method
from triad_server.model.arrays import Floats
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.link import Link
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.states import DerivedBlanks, StateReader
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.confirmation import Confirmer
from triad_server.reasons.levers import Lever, narrowed
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.reasons.rulebook import Rulebook, ValueLookup
from triad_server.reasons.scales import PolicyChanges, require_odds_for_points, scales_of
from triad_server.reasons.values import FeatureFacts

# A lender has a few pricing tiers. The bound is for a caller that sends ever new cutoffs.
_MOST_CUTOFFS_KEPT = 64


@dataclass(frozen=True, eq=False)
class _LazyConfirmer:
    """A Confirmer that is built at its first use, since channels alone need none.

    `functools.cache` would do the same, but a result that holds it could not be pickled.
    """

    build: Callable[[], Confirmer]

    def __call__(self) -> Confirmer:
        return self._built

    @lazy
    def _built(self) -> Confirmer:
        return self.build()


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """A model with its variances, wording and policy. Without a policy it gives no reasons.

    `missing_spellings` are the extra spellings of a missing value with which the training data was
    read. They mean missing for every caller too.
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

    @lazy
    def population(self) -> Population:
        return Population.of(self.reference, self.provenance)

    @property
    def has_older_rules(self) -> bool:
        """Say whether a bundle built today with the same settings could write other letters."""
        policy = self.policy
        has_two_shares = policy is not None and policy.min_insufficient_share > policy.min_share
        return has_two_shares or self.reference.rule_set != RuleSet()

    @lazy
    def levers(self) -> tuple[Lever, ...]:
        """List the catalog's levers, less those for fields that this model lacks."""
        return narrowed(self.catalog.levers, (), self.schema)

    @lazy
    def has_a_categorical_lever(self) -> bool:
        levers = {lever.field for lever in self.catalog.levers}
        return any(field.categorical for field in self.schema.fields if field.name in levers)

    @lazy
    def encoders(self) -> list[FeatureEncoder]:
        """Return an encoder for each field that callers send. `decide` derives the rest."""
        fields = Schema(self.schema.fields)
        return self.catalog.encoders(fields, self.missing_spellings, marks_misspelt=True)

    @lazy
    def states(self) -> StateReader:
        intervals = [facts.intervals for facts in self.facts]
        blanks = DerivedBlanks(self.schema, [facts.specials for facts in self.facts])
        return StateReader(intervals, self.reference.support, self.attribution.decay, blanks)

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

    @lazy
    def rulebook(self) -> Rulebook:
        policy, reference = self.reason_policy, self.reference
        values = reference.values(self.facts, self.catalog, policy.sign)
        used = self.schema.with_inputs(self.scorer.scored_features)
        is_unused = np.array([at not in used for at in range(len(self.schema))])
        values["cautions"][is_unused.repeat(self.states.sizes)] = 0
        confirmer = None
        if Rule.CONFIRM_WITH_MODEL in reference.rule_set:
            least_gain = reference.rule_set.least_gain * reference.score_unit
            parts = self.scorer, self.attribution, self.facts, values["direction"]
            confirmer = _LazyConfirmer(partial(Confirmer, *parts, policy.sign, least_gain))
        membership, lookup = self.attribution.membership, ValueLookup(values)
        return Rulebook(policy, self.baselines, reference.rule_set, membership, lookup, confirmer)

    def rulebook_at(self, cutoff: float | None) -> Rulebook:
        """Return the rulebook under another cutoff, such as the cutoff of one pricing tier."""
        if cutoff is None:
            return self.rulebook
        if (rulebook := self._rulebooks.get(cutoff)) is None:
            policy = self.reason_policy.with_cutoff(cutoff)
            baselines = self._baselines_under(policy)
            rulebook = replace(self.rulebook, policy=policy, baselines=baselines)
            if len(self._rulebooks) >= _MOST_CUTOFFS_KEPT:
                self._rulebooks.clear()
            self._rulebooks[cutoff] = rulebook
        return rulebook

    def with_policy(
        self, changes: PolicyChanges, baselines: Mapping[str, Baseline] | None = None
    ) -> "PreparedModel":
        """Change the settings. Unless `baselines` are given, they follow the new cutoff."""
        policy, provenance = changes.applied_to(self.reason_policy, self.link), self.provenance
        if policy.cutoff != self.reason_policy.cutoff:
            provenance = replace(provenance, declined_rows=None)
        baselines = baselines or self._baselines_under(policy)
        return replace(self, policy=policy, baselines=baselines, provenance=provenance)

    def scales(self, raw_scores: Floats) -> dict[str, Floats]:
        """Convert raw scores to `probability` and to `points`, where the model has those scales."""
        return scales_of(raw_scores, self.link, self.policy) if self.policy else {}

    @lazy
    def facts(self) -> list[FeatureFacts]:
        return self.reference.facts(self.schema, self.catalog)

    @lazy
    def _rulebooks(self) -> dict[float, Rulebook]:
        return {}

    def _baselines_under(self, policy: ReasonPolicy) -> Mapping[str, Baseline]:
        if policy.cutoff == self.reason_policy.cutoff:
            return self.baselines
        return self.reference.baselines(policy)
