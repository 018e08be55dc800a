"""Levers: the fields that a lender lets a counteroffer change, and how each may change."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from triad_server.errors import FeatureError, InputError, name_some
from triad_server.model.encoding import FeatureEncoder, meaning_of
from triad_server.model.schema import Feature, Schema


class Move(StrEnum):
    DOWN = "down"
    UP = "up"
    # A number goes either way, and a level becomes another level.
    EITHER = "either"
    # A missing value is given. An observed value stays as it is.
    SUPPLY = "supply"


@dataclass(frozen=True)
class Lever:
    """One field, and the changes to it that may be advised.

    `least` and `most` bound the advised number, inclusively. `levels` are the levels that may be
    advised, and none means any. With `or_supply`, a field that moves may also be supplied where it
    is missing. Only a request's lever may lack a `move`, and it then keeps the catalog's.
    """

    field: str
    move: Move | None = None
    least: float | None = None
    most: float | None = None
    levels: tuple[str, ...] = ()
    or_supply: bool = False

    @property
    def lowers(self) -> bool:
        return self.move in (Move.DOWN, Move.EITHER)

    @property
    def raises(self) -> bool:
        return self.move in (Move.UP, Move.EITHER)

    @property
    def supplies(self) -> bool:
        return self.or_supply or self.move == Move.SUPPLY

    @property
    def bounds(self) -> tuple[float, float]:
        """Return the least and the most value, which are infinite where none is given."""
        return (
            -math.inf if self.least is None else self.least,
            math.inf if self.most is None else self.most,
        )

    def level_codes(self, feature: Feature) -> tuple[int, ...]:
        """List the codes of the levels that the lever allows, however few rows had them."""
        if not self.levels:
            return feature.codes
        encoder = FeatureEncoder(feature)
        allowed = {encoder.encode(level) for level in self.levels}
        return tuple(code for code in feature.codes if code in allowed)

    def describe(self) -> str:
        """Say how the field may change: "down or supply, at least 5000"."""
        parts = [f"{self.move}{' or supply' if self.or_supply else ''}"]
        parts += [f"at least {self.least:.15g}"] if self.least is not None else []
        parts += [f"at most {self.most:.15g}"] if self.most is not None else []
        parts += [f"to {name_some(list(self.levels))}"] if self.levels else []
        return ", ".join(parts)

    def why_unfit(self, feature: Feature | None = None) -> str | None:
        """Say what is wrong with the lever, in itself or for the model's feature, if anything."""
        given = [bound for bound in (self.least, self.most) if bound is not None]
        if not all(map(math.isfinite, given)):
            return "its least and most must be finite numbers"
        if self.bounds[0] > self.bounds[1]:
            return "its least is above its most"
        if feature is None:
            return None
        if feature.expression is not None:
            return "that is a derived feature; name the fields that it is computed from"
        if feature.is_date:
            return "the field is a date, which a plan cannot advise"
        if not feature.categorical:
            return "the field is a number, so it has no levels" if self.levels else None
        if given or self.move in (Move.DOWN, Move.UP):
            return (
                "the field is categorical, so it has no down, up, least or most; use the move "
                "'either', and list the levels that may be advised"
            )
        encoder = FeatureEncoder(feature)
        if not all(_is_a_level(encoder, level) for level in self.levels):
            return "it lists a level that the model does not have"
        return None


def narrowed(listed: Sequence[Lever], asked: Sequence[Lever], schema: Schema) -> tuple[Lever, ...]:
    """Return the levers of a search, in the catalog's order, or raise an InputError.

    `listed` are the catalog's levers, less those for fields that this model lacks. If a request
    has `asked` for levers, only those move, and each keeps what the request does not narrow.
    """
    allowed = {lever.field: lever for lever in listed if lever.field in schema.positions}
    if not asked:
        return tuple(allowed.values())
    chosen: dict[str, Lever] = {}
    for lever in asked:
        name = name_some([lever.field])
        if lever.field in chosen:
            raise InputError(f"lever {name} is given twice")
        if (own := allowed.get(lever.field)) is None:
            raise InputError(
                f"{name} is not a lever, and a request cannot add one. This model's catalog lists "
                f"{name_some(list(allowed)) or 'none'}"
            )
        joined = _with_defaults(lever, own)
        if problem := joined.why_unfit(schema.features[schema.positions[lever.field]]):
            raise InputError(f"lever {name} cannot be used: {problem}")
        if not _is_within(joined, own):
            raise InputError(
                f"lever {name} is wider than the catalog's, which a request may only narrow: "
                f"{own.describe()}"
            )
        chosen[lever.field] = joined
    return tuple(chosen[field] for field in allowed if field in chosen)


def _with_defaults(asked: Lever, own: Lever) -> Lever:
    return replace(
        asked,
        move=asked.move or own.move,
        or_supply=asked.or_supply or (asked.move is None and own.or_supply),
        least=own.least if asked.least is None else asked.least,
        most=own.most if asked.most is None else asked.most,
        levels=asked.levels or own.levels,
    )


def _is_within(lever: Lever, own: Lever) -> bool:
    levels, own_levels = (set(map(meaning_of, each.levels)) for each in (lever, own))
    return (
        lever.lowers <= own.lowers
        and lever.raises <= own.raises
        and lever.supplies <= own.supplies
        and own.bounds[0] <= lever.bounds[0]
        and lever.bounds[1] <= own.bounds[1]
        and (not own_levels or levels <= own_levels)
    )


def _is_a_level(encoder: FeatureEncoder, text: str) -> bool:
    try:
        return encoder.encode(text) in encoder.feature.codes
    except FeatureError:
        return False
