"""Whether a catalog's wording can be true of both ends of a feature, and placeholders that are."""

from dataclasses import replace

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.engine.reference import NO_PROFILE, Reference
from triad_server.errors import CatalogError
from triad_server.model.schema import Schema
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.standing import Direction

_WAYS = {Direction.HIGH: "as too high", Direction.LOW: "as too low", Direction.NONE: "as neither"}


class OneWordingError(CatalogError):
    """A refused catalog. `draft` has placeholders for the lacking codes, so no fit is lost."""

    def __init__(self, message: str, draft: PreparedModel) -> None:
        super().__init__(message)
        self.draft = draft


def placeholder_catalog(schema: Schema, reference: Reference, sign: float) -> Catalog:
    """Make placeholders, with two more codes for a feature that can be too high and too low.

    Which features those are depends on the profile alone, so another cutoff renames no code.
    """
    catalog = Catalog.from_names(schema.names)
    facts = reference.facts(schema, catalog)
    values = reference.values(facts, catalog, sign)
    ends = np.cumsum([len(each.intervals.keys) for each in facts])
    ways = np.split(values["direction"], ends[:-1])
    pairs = zip(schema.names, ways, strict=True)
    return catalog.with_direction_codes(
        name for name, own in pairs if Direction.HIGH in own and Direction.LOW in own
    )


def starter_catalog(model: PreparedModel) -> Catalog:
    """Return a bundle's catalog, with the codes that it would need to be accepted from a file."""
    return model.catalog.with_direction_codes(cited_in_several_ways(model))


def cited_in_several_ways(model: PreparedModel) -> list[str]:
    """List the features for which the training rows' letters need more than one wording."""
    several = np.count_nonzero(model.reference.citations, axis=1) > 1
    names = (name for name, needs in zip(model.schema.names, several, strict=True) if needs)
    return [name for name in names if not model.catalog.minds_direction(name)]


def require_true_wording(model: PreparedModel) -> None:
    """Refuse one wording for both ends of a feature, unless the lender says it is true of both."""
    entries = model.catalog.features.values()
    if model.reference.profile is None and any(e.high_code or e.low_code for e in entries):
        raise CatalogError(f"high_code and low_code need {NO_PROFILE}")
    for name, entry in model.catalog.features.items():
        if entry.missing_code in (entry.high_code, entry.low_code):
            raise CatalogError(
                f"catalog entry features.{name}: a missing value is neither too high nor too low, "
                "so its missing_code needs a wording of its own"
            )
    if not (names := cited_in_several_ways(model)):
        return

    def counted(name: str) -> str:
        counts = model.reference.citations[model.schema.positions[name]]
        ways = [f"{counts[way]:,} {text}" for way, text in _WAYS.items() if counts[way]]
        return f"'{name}' ({', '.join(ways)})"

    raise OneWordingError(
        "the catalog has one wording for features that the training rows' letters cite in more "
        f"than one way: {'; '.join(map(counted, names))}. Give each a high_code or a low_code, "
        "and another code that is true of any value; or, if its code is so already, set "
        "either_way = true",
        draft=replace(model, catalog=starter_catalog(model)),
    )
