"""What a search needs to know of a model and of its fields, worked out once for all applicants."""

import math
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from triad_server.changes.influence import Influence
from triad_server.changes.scales import NumberScale
from triad_server.changes.surfaces import as_tables, effort_of, surface_of
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError, name_some
from triad_server.method.what_if_approximate import is_sum_by_column
from triad_server.method.what_if_trees import FixedCurves
from triad_server.model.arrays import Bools, Floats
from triad_server.model.encoding import MissingSpellings
from triad_server.model.forest import Forest
from triad_server.model.number_grammar import parse_number
from triad_server.model.predictor import Predictor
from triad_server.reasons.levers import Lever
from triad_server.reasons.rule_set import RuleSet
from triad_server.reasons.values import FeatureFacts

# The first and the last of some consecutive steps.
Run = tuple[float, float]


class MovableField:
    """A field that may be a lever. Cell i of its values runs from step `lows[i]` to `highs[i]`.

    A number's cells cover its training range, less its special values, and end at its edges. A
    categorical field has no `scale`. Each level with enough rows is a cell, whose step is its code.
    `specials` maps each value that is no ordinary number or level to whether it means missing.
    """

    def __init__(
        self,
        at: int,
        facts: FeatureFacts,
        influence: Influence,
        specials: dict[float, bool],
        finer: int,
    ) -> None:
        profile, support = facts.profile, facts.support
        if profile is None or profile.whole_numbers is None:
            raise InputError(
                "this bundle knows too little of its training values to say what would change a "
                "decision. Run `triad upgrade --data` on it, or build it again"
            )
        self.at, self.feature = at, facts.feature
        self.influence, self.specials = influence, specials
        self.scale: NumberScale | None = None
        self.steps_in_one = 1.0
        self.level_shares: dict[float, float] = {}
        self.lows = self.highs = np.empty(0)
        if self.feature.categorical:
            rows = profile.rows[1 : 1 + len(self.feature.codes)]
            levels = zip(map(float, self.feature.codes), rows.tolist(), strict=True)
            self.level_shares = {
                c: n / int(rows.sum()) for c, n in levels if n >= RuleSet.thin_rows
            }
            self.lows = self.highs = np.array(list(self.level_shares))
        elif support.low <= support.high:
            self.scale = scale = NumberScale(support, profile, finer)
            self.steps_in_one = scale.steps_in_one
            barred = np.array(
                [s for v in specials if (s := scale.step_up_to(v)) == scale.step_from(v)]
            )
            cuts = np.array([*map(scale.step_up_to, influence.edges), *barred, *(barred - 1)])
            lows, highs = cut_after(np.array([scale.first]), np.array([scale.last]), cuts)
            is_kept = (lows <= highs) & ~np.isin(lows, barred)
            self.lows, self.highs = lows[is_kept], highs[is_kept]

    def is_missing(self, value: float) -> bool:
        return math.isnan(value) or self.specials.get(value, False)

    def shares_of(self, lows: Floats, highs: Floats) -> Floats:
        """Estimate the share of the training values that lies in each of some cells."""
        if self.scale:
            return self.scale.shares_of(lows, highs)
        return np.array([self.level_shares[code] for code in lows.tolist()])

    def level_of(self, code: float) -> str:
        return self.feature.levels[self.feature.codes.index(int(code))]


class TracedLevers(NamedTuple):
    """The numeric levers whose cells are the same for everyone, so that one walk scores them all.

    The arrays describe the cells as `curves` lays them out, with an empty cell after each field.
    """

    curves: FixedCurves
    fields: list[MovableField]
    field_of_cell: list[MovableField]
    lows: Floats
    highs: Floats
    # The cells after which a special value is left out, so that no run goes on from them.
    before_gaps: list[int]

    @classmethod
    def of(cls, predictor: Predictor, levers: Sequence[MovableField]) -> "TracedLevers | None":
        numbers = (f for f in levers if f.scale and len(f.lows) and not f.influence.is_indirect)
        direct = [field for field in numbers if not field.influence.may_be_refused]
        if not direct or not isinstance(predictor, Forest):
            return None
        sweeps = [f.influence.sweep(np.empty(0), f.lows / f.steps_in_one) for f in direct]
        curves = FixedCurves(predictor, sweeps)
        if not (fields := [direct[at] for at in curves.traced]):
            return None
        cells = [np.column_stack(([f.lows, f.highs], [np.nan] * 2)) for f in fields]
        lows, highs = np.hstack(cells)
        field_of_cell = [field for field in fields for _ in range(len(field.lows) + 1)]
        before_gaps = np.flatnonzero(lows[1:] > highs[:-1] + 1).tolist()
        return cls(curves, fields, field_of_cell, lows, highs, before_gaps)

    def runs(self, chosen: Bools) -> dict[MovableField, list[Run]]:
        """Join each field's chosen cells where they touch. The empty cells must not be chosen."""
        # Each run has two turns: the cell before its first, which may be -1, and its last cell.
        turns: list[int] = (chosen[:-1] != chosen[1:]).nonzero()[0].tolist()
        if chosen[0]:
            turns.insert(0, -1)
        if gaps := [cell for cell in self.before_gaps if chosen[cell] and chosen[cell + 1]]:
            turns = sorted(turns + 2 * gaps)  # At a gap, one run ends and the next one starts.
        found: dict[MovableField, list[Run]] = {field: [] for field in self.fields}
        for before, last in zip(turns[::2], turns[1::2], strict=True):
            run = self.lows.item(before + 1), self.highs.item(last)
            found[self.field_of_cell[last]].append(run)
        return found


class Space:
    """A model's surface and fields.

    `scorer` is the guard's evaluator. `searched` is the same model, in the form that the surface
    reads. `members` and `parts` measure how much work a surface is.
    """

    def __init__(self, model: PreparedModel) -> None:
        self.scorer = self.searched = model.scorer
        if model.attribution.mode == "exact" and isinstance(self.scorer.predictor, Forest):
            self.searched = as_tables(self.scorer)
        self.surface = surface_of(self.searched.predictor)
        self.members, self.parts = effort_of(self.searched.predictor)
        self.is_sum_by_column = is_sum_by_column(self.searched.predictor)
        self._facts, self._catalog, self._encoders = model.facts, model.catalog, model.encoders
        self._missing_numbers = MissingSpellings(model.missing_spellings).numbers
        self._fields: dict[tuple[str, int], MovableField] = {}
        self.catalog_levers = self.by_field(model.levers)
        self.traced = TracedLevers.of(self.searched.predictor, list(self.catalog_levers))

    @staticmethod
    def of(model: PreparedModel) -> "Space":
        return _SPACES.get(model) or _SPACES.setdefault(model, Space(model))

    def by_field(self, levers: Sequence[Lever]) -> dict[MovableField, Lever]:
        return {self.field_of(lever): lever for lever in levers}

    def field_of(self, lever: Lever) -> MovableField:
        """Give a lever's field, with steps so fine that one lies between the lever's bounds."""
        field, finer = self.field(lever.field), 0
        if lever.least is None or lever.most is None:
            return field
        while field.scale and not field.scale.has_a_step(lever.least, lever.most):
            if (finer := finer + 1) > field.scale.spare_decimals:
                raise InputError(
                    f"lever {name_some([lever.field])} has no number to advise between its least "
                    "and its most. A plan's number has at most 15 digits, and is whole if every "
                    "training value was"
                )
            field = self.field(lever.field, finer)
        return field

    def field(self, name: str, finer: int = 0) -> MovableField:
        if (name, finer) not in self._fields:
            at = self.scorer.schema.positions[name]
            facts = self._facts[at]
            specials = dict(self._catalog.encoded_specials(self._encoders[at]))
            if not facts.feature.categorical:
                # A caller who sent one of these numbers would be taken to have sent a blank.
                blanks = [*self._missing_numbers, parse_number(facts.feature.missing_marker or "")]
                specials |= {blank: True for blank in blanks if blank is not None}
            specials = {value: means for value, means in specials.items() if math.isfinite(value)}
            self._fields[name, finer] = MovableField(
                at, facts, Influence(self.scorer, self.searched, at), specials, finer
            )
        return self._fields[name, finer]


_SPACES: WeakKeyDictionary[PreparedModel, Space] = WeakKeyDictionary()


def cut_after(lows: Floats, highs: Floats, cuts: Floats) -> tuple[Floats, Floats]:
    """Divide cells so that one ends at each of the steps `cuts` that lies inside a cell."""
    holder = lows.searchsorted(cuts, "right") - 1
    inside = cuts[(holder >= 0) & (cuts < highs[holder]) & (cuts + 1 > cuts)]
    return np.union1d(lows, inside + 1), np.union1d(highs, inside)
