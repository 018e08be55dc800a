"""How many notices are ready or held, and why they are held."""

from dataclasses import dataclass

import numpy as np

from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Floats
from triad_server.reasons.notice import ALL_CAUTIONS, NOTICES, Caution, Decision, Notice
from triad_server.reasons.standing import Direction
from triad_server.reasons.values import CODE_KEYS
from triad_server.report.rates import WeightedCount, shown


@dataclass(frozen=True)
class CautionCount:
    """The applicants who have a caution, and how many of them it holds, with their `share`."""

    rows: int
    held: int
    share: float


@dataclass(frozen=True)
class LackingWording:
    """The declines that are held because a feature has no wording for one `end` of its values.

    `end` is "high", "low", or None for a value with no clear direction. `line` is what the
    feature's entry in the catalog lacks. `share` is of all declines, and None for too few letters.
    """

    feature: str
    end: str | None
    line: str
    letters: int
    share: float | None


@dataclass(frozen=True)
class Notices:
    """The explained rows by notice. A held row is a decline, or an approval from a broken feed.

    `held_share` is the share of declines that are held, and a caution's `share` is the share that
    it holds. One row can have several cautions. `misspelt` names the features of the broken feed.
    """

    ready: int
    not_due: int
    held: int
    held_declines: int
    held_share: float
    cautions: dict[str, CautionCount]
    lacking_wording: list[LackingWording]
    misspelt: list[str]

    def held_by(self, caution: Caution) -> int:
        return self.cautions[str(caution.name).lower()].held


class NoticeTally:
    """Counts of the explained rows by decision and cautions, which together give the notice."""

    def __init__(self, model: PreparedModel) -> None:
        self._model = model
        self._counts = WeightedCount.zeros(len(Decision), len(ALL_CAUTIONS))
        # By feature and Direction: the declines that have no true wording.
        self._unworded = WeightedCount.zeros(len(model.schema), len(Direction))
        self._is_misspelt = np.zeros(len(model.schema), np.bool_)

    def add(self, decisions: Decisions, weights: Floats) -> None:
        self._counts.add(weights, decisions.decision, decisions.cautions)
        values, intervals = self._model.rulebook.values.table, decisions.parts.states.interval
        self._is_misspelt |= (values["cautions"][intervals] & Caution.MISSPELT_LEVEL).any(axis=0)
        row, feature, direction = decisions.lacking_wording()
        is_held = decisions.declined[row]
        self._unworded.add(weights[row][is_held], feature[is_held], direction[is_held])

    def measure(self) -> Notices:
        counts, declines = self._counts, self._counts[Decision.DECLINED]
        all_declines, is_held = declines.total(), NOTICES == Notice.HOLD
        held_declines = declines[is_held[Decision.DECLINED]].total()
        cautions = {}
        for caution in Caution:
            has_it = np.array([caution in each for each in ALL_CAUTIONS])
            # A caution holds the rows of each decision that it would hold were it their only one.
            holds = (NOTICES[:, caution] == Notice.HOLD)[:, None] & has_it
            cautions[str(caution.name).lower()] = CautionCount(
                rows=counts.total()[has_it].total().rows,
                held=counts[holds].total().rows,
                share=float(declines[holds[Decision.DECLINED]].total().share_of(all_declines)),
            )
        return Notices(
            ready=counts[NOTICES == Notice.READY].total().rows,
            not_due=counts[NOTICES == Notice.NOT_DUE].total().rows,
            held=counts[is_held].total().rows,
            held_declines=held_declines.rows,
            held_share=float(held_declines.share_of(all_declines)),
            cautions=cautions,
            lacking_wording=self._lacking_wording(all_declines),
            misspelt=[self._model.schema.names[at] for at in np.flatnonzero(self._is_misspelt)],
        )

    def _lacking_wording(self, all_declines: WeightedCount) -> list[LackingWording]:
        """List the features and ends that hold letters, the commonest first."""
        found = []
        for feature, end in np.argwhere(self._unworded.rows).tolist():
            count, direction = self._unworded[feature, end], Direction(end)
            found.append(
                LackingWording(
                    feature=self._model.schema.names[feature],
                    end=direction.name.lower() if direction else None,
                    line=f'{CODE_KEYS[direction]} = "CODE"',
                    letters=count.rows,
                    share=float(count.share_of(all_declines)) if shown(count.rows) else None,
                )
            )
        return sorted(found, key=lambda each: (-(each.share or 0), -each.letters))
