"""What training saw, as the channels and the rules read it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from triad_server.model.arrays import Floats, Ints
from triad_server.model.profile import Profile
from triad_server.model.schema import Schema
from triad_server.model.states import Runs, Support
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.values import FeatureFacts, Values, values_of

NO_PROFILE = (
    "a profile of the training rows, which a bundle of format 1 lacks. Add one with `triad reword "
    "--data`, or build the bundle again"
)


@dataclass(frozen=True, eq=False)
class Reference:
    """It depends on the catalog's special values, and on nothing else in it.

    `citations` is feature by Direction: how many of the training rows' letters cite an ordinary
    value of a numeric feature in that way. A bundle of format 1 has no `profile`, and no citations.
    `score_unit` is that of the model's link.
    """

    support: Sequence[Support]
    profile: Profile | None
    citations: Ints
    score_unit: float = 1.0

    def facts(self, schema: Schema, catalog: Catalog) -> list[FeatureFacts]:
        profiles = self.profile.features if self.profile else [None] * len(schema)
        facts = []
        for encoder, support, profile in zip(
            catalog.encoders(schema), self.support, profiles, strict=True
        ):
            specials = catalog.encoded_specials(encoder)
            cuts: Floats = (
                np.append(profile.axis.edges, profile.rank_cuts) if profile else np.empty(0)
            )
            runs = Runs.of(encoder.feature, support, specials, cuts)
            if profile:  # A bundle of format 1 keeps the flags that it gave.
                runs = runs.flagging_unseen_blank()
            facts.append(FeatureFacts(encoder.feature, support, list(specials), runs, profile))
        return facts

    def values(self, facts: Sequence[FeatureFacts], catalog: Catalog, sign: float) -> Values:
        pairs = zip(facts, self.citations, strict=True)
        return np.concatenate(
            [values_of(each, catalog, sign, cited, self.score_unit) for each, cited in pairs]
        )
