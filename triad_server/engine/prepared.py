"""A prepared model, and the one path from encoded rows to guarded explanations."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from triad_server.errors import InputError, ReconciliationError
from triad_server.method import guard
from triad_server.method.attribution import Attribution
from triad_server.method.channels import Decomposition, Summary, decompose, summarise
from triad_server.method.shrinkage import Shrinkage, Tau2Method
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.encoding import FeatureEncoder, RowErrors
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Schema
from triad_server.model.scorer import Scorer
from triad_server.model.states import StateReader, Support
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.ranking import Ranker, Reasons

CODED_MONOTONE_NOTE = "monotone features with special codes"


@dataclass(frozen=True, eq=False)
class CheckRows:
    """Made-up applicants, as a caller would send them, and what the training library made of them.

    `contributions` is row by model by feature, for the first rows, in approximate mode.
    """

    values: Sequence[Sequence[Any]]
    raw_scores: Floats
    scored_by: str
    contributions: Floats | None = None


@dataclass(frozen=True, eq=False)
class Explained:
    """Channels for some rows. Those of a row that is not `reconciled` must reach nobody."""

    parts: Decomposition
    summary: Summary
    raw_scores: Floats
    reconciled: Bools

    def failures(self) -> RowErrors:
        if self.reconciled.all():
            return {}
        error = ReconciliationError("the channels and the intercept do not sum to the raw score")
        return dict.fromkeys(np.flatnonzero(~self.reconciled).tolist(), error)


@dataclass(frozen=True, eq=False)
class PreparedModel:
    """Everything that an answer depends on. Without a policy it gives channels but no reasons."""

    schema: Schema
    scorer: Scorer
    link: Link
    attribution: Attribution
    tau2: Floats
    tau2_method: Tau2Method
    support: Sequence[Support]
    catalog: Catalog
    policy: ReasonPolicy | None
    baselines: dict[str, Baseline]
    check_rows: CheckRows
    native_model: str
    notes: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.catalog.check_fits(self.schema, self.scorer.scored_features)
        if self.policy and self.policy.points and self.link.kind is not LinkKind.LOGIT:
            raise InputError(f"points need log-odds, and this model's link is {self.link.kind}")

    @cached_property
    def encoders(self) -> list[FeatureEncoder]:
        return self.catalog.encoders(self.schema)

    @cached_property
    def states(self) -> StateReader:
        specials = [self.catalog.encoded_specials(encoder) for encoder in self.encoders]
        return StateReader(self.schema, self.support, specials, self.attribution.decay)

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
        attribution = self.attribution
        f, v = attribution.contributions(rows)
        parts = decompose(f, v, self.tau2, self.states.read(rows), attribution.membership)
        summary = summarise(parts.channels)
        raw_scores = self.scorer.raw_scores(rows)
        reconciled = guard.reconciles(summary, attribution.intercept, raw_scores)
        return Explained(parts, summary, raw_scores, reconciled)

    def reasons(self, explained: Explained, most: Ints | int = 0) -> Reasons:
        return self.ranker.rank(explained.parts, explained.raw_scores, most)

    @cached_property
    def ranker(self) -> Ranker:
        membership = self.attribution.membership
        return Ranker(self.schema, membership, self.catalog, self.reason_policy, self.baselines)

    def scales(self, raw_scores: Floats) -> dict[str, Floats]:
        """The score as the adverse outcome's `probability` and as `points`, where it has them."""
        if self.policy is None or self.link.kind is not LinkKind.LOGIT:
            return {}
        log_odds = self.policy.sign * self.link.scale * raw_scores
        scales = {"probability": np.exp(-np.logaddexp(0, -log_odds))}
        if self.policy.points:
            scales["points"] = self.policy.points.points(log_odds)
        return scales
