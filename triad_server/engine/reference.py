"""What training saw, and the rules by which letters read it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.errors import InputError
from triad_server.model.arrays import Ints
from triad_server.model.profile import Profile
from triad_server.model.schema import Schema
from triad_server.model.states import Intervals, Support
from triad_server.reasons.baselines import Baseline, baselines_of
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rule_set import Rule, RuleSet
from triad_server.reasons.values import (
    VALUE_FACTS,
    FeatureFacts,
    ValueTable,
    number_factors,
    value_table,
)

NO_PROFILE = (
    "a profile of the training rows, which this bundle lacks. Add one with `triad upgrade --data`, "
    "or build the bundle again"
)


@dataclass(frozen=True, eq=False)
class Reference:
    """Measurements of the training rows. They depend on the catalog's special values alone.

    `citations` is feature by Direction: how many of the population's letters cite an ordinary
    value of a numeric feature in that direction, out of `counted_letters`, which is 0 if unknown.
    Without a `profile` the citations are all zero. `score_unit` is `Link.score_unit` of the
    training rows' scores.

    `applicants` is the profile with the score bands, and each slot's rows and weight, of a file of
    applicants. Its other members remain those of the training rows.
    """

    rule_set: RuleSet
    support: Sequence[Support]
    profile: Profile | None
    citations: Ints
    score_unit: float = 1.0
    applicants: Profile | None = None
    counted_letters: int = 0

    @property
    def population(self) -> Profile | None:
        """Return the profile of the rows that baselines and drift are measured against."""
        return self.applicants or self.profile

    @property
    def population_name(self) -> str:
        return "applicants" if self.applicants else "training rows"

    def facts(self, schema: Schema, catalog: Catalog) -> list[FeatureFacts]:
        profiles = self.profile.features if self.profile else [None] * len(schema)
        facts = []
        for encoder, support, profile in zip(
            catalog.encoders(schema), self.support, profiles, strict=True
        ):
            specials = catalog.encoded_specials(encoder)
            cuts = np.append(profile.axis.edges, profile.rank_cuts) if profile else np.empty(0)
            intervals = Intervals.of(encoder.feature, support, specials, cuts)
            if Rule.FLAG_UNSEEN_BLANK in self.rule_set:
                intervals.oov[0] = not support.missing_seen  # The first interval is the blank.
            facts.append(FeatureFacts(encoder.feature, support, list(specials), intervals, profile))
        return facts

    def values(self, facts: Sequence[FeatureFacts], catalog: Catalog, sign: float) -> ValueTable:
        tables = [
            value_table(each, catalog, sign, citations, self.score_unit, self.rule_set)
            for each, citations in zip(facts, self.citations, strict=True)
        ]
        entries = filter(None, (catalog.features.get(each.feature.name) for each in facts))
        linked = [[catalog.positions[code] for code in entry.observed_codes] for entry in entries]
        is_linking = Rule.ONE_REASON_PER_FACTOR in self.rule_set
        return number_factors(
            np.concatenate(tables, dtype=VALUE_FACTS), linked if is_linking else ()
        )

    def baselines(self, policy: ReasonPolicy | None) -> dict[str, Baseline]:
        if self.population is None:
            raise InputError(f"another cutoff needs {NO_PROFILE}")
        return baselines_of(self.population.bands, policy, self.rule_set, self.population_name)
