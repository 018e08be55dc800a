"""The rule for rare levels: a level that few applicants have may identify one of them.

A model that TRIAD fits holds no rare level. A user's own model may hold some, and still scores
them, but nothing that describes the model may name one.
"""

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.method.exact import ExactAttribution
from triad_server.model.arrays import Floats, Ints
from triad_server.model.schema import Feature

# A level with fewer training rows than this is rare.
FEWEST_LEVEL_ROWS = 5
# What a page or a message prints in place of a rare level's name.
RARE_LABEL = "(rare)"


def shown_levels(model: PreparedModel) -> dict[str, list[str | None]]:
    """List each feature's levels in the order of `Feature.levels`, with None for a rare one."""
    shown = {}
    for at, feature in enumerate(model.schema.features):
        rows = _rows_by_level(model, at) if feature.levels else None
        # The user named these in the catalog or as a fill, and their rows are counted elsewhere.
        declared = {*model.facts[at].specials, *_fill_codes(feature)}
        shown[feature.name] = [
            level if rows is None or rows[place] >= FEWEST_LEVEL_ROWS or code in declared else None
            for place, (level, code) in enumerate(zip(feature.levels, feature.codes, strict=True))
        ]
    return shown


def _fill_codes(feature: Feature) -> list[int]:
    pairs = zip(feature.levels, feature.codes, strict=True)
    return [code for level, code in pairs if level == feature.fill]


def _rows_by_level(model: PreparedModel, at: int) -> Floats | Ints | None:
    """Count a feature's training rows by level, or return None if the bundle has no counts."""
    # On every axis, slot 0 is the missing value and the levels follow it.
    if profile := model.reference.profile:
        return profile.features[at].rows[1:]
    name = model.schema.names[at]
    for term in model.attribution.terms if isinstance(model.attribution, ExactAttribution) else ():
        if name in term.features:
            by_slot = np.moveaxis(term.n, term.features.index(name), 0)
            return np.asarray(by_slot.reshape(len(by_slot), -1).sum(axis=1)[1:])
    return None
