"""The rule for rare levels: a level that few applicants have may identify one of them.

A model that TRIAD fits holds no rare level. A user's own model may hold some, and still scores
them, but nothing that describes the model may name one.
"""

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.method.exact import ExactAttribution
from triad_server.model.arrays import Floats, Ints

# A level with fewer training rows than this is rare.
FEWEST_LEVEL_ROWS = 5
# What a page or a message prints in place of a rare level's name.
RARE_LABEL = "(rare)"


def shown_levels(model: PreparedModel) -> dict[str, list[str | None]]:
    """List each feature's levels in the order of `Feature.levels`, with None for a rare one."""
    shown = {}
    for at, feature in enumerate(model.schema.features):
        rows = _rows_by_level(model, at)
        shown[feature.name] = levels = list[str | None](feature.levels)
        for place, code in enumerate(feature.codes):
            # The user named a special value or a fill, and its rows are counted elsewhere.
            declared = code in model.facts[at].specials or levels[place] == feature.fill
            if rows[place] < FEWEST_LEVEL_ROWS and not declared:
                levels[place] = None
    return shown


def _rows_by_level(model: PreparedModel, at: int) -> Floats | Ints:
    """Count a feature's training rows by level, or give zeros if the bundle has no counts."""
    # On every axis, slot 0 is the missing value and the levels follow it.
    if profile := model.reference.profile:
        return profile.features[at].rows[1:]
    name = model.schema.names[at]
    for term in model.attribution.terms if isinstance(model.attribution, ExactAttribution) else ():
        if name in term.features:
            by_slot = np.moveaxis(term.n, term.features.index(name), 0)
            return np.asarray(by_slot.reshape(len(by_slot), -1).sum(axis=1)[1:])
    return np.zeros(len(model.schema.features[at].levels))
