"""A chart of one applicant's raw score over a lever's values, for the foot of a waterfall."""

from dataclasses import dataclass
from itertools import compress

import numpy as np
from matplotlib.axes import Axes

from triad_server.changes.answers import ChangeStatus, Counteroffer, LeverCurve
from triad_server.changes.searching import lever_curve, what_would_change
from triad_server.changes.sentences import plan_sentence
from triad_server.engine.deciding import Decisions
from triad_server.errors import TriadError
from triad_server.reasons.levers import Lever
from triad_server.report.drawing import (
    BETTER,
    CUTOFF_LINE,
    FAINT,
    INK,
    NAME_CHARACTERS,
    VALUE_CHARACTERS,
    WORSE,
    shortened,
    wrapped,
)

_MOST_LEVELS_NAMED, _MOST_LEVELS_UPRIGHT = 30, 6
# The most that is shown of a flat end, as a share of the part of the curve that moves.
_FLAT_END = 0.25
_WITHOUT_A_PLAN = {
    ChangeStatus.NONE_WITHIN_THREE: "No value that this lever allows would be approved alone.",
    ChangeStatus.LIMIT_REACHED: "No approved value was found, but not every value was tried.",
    ChangeStatus.NO_CUTOFF: "There is no cutoff.",
    ChangeStatus.ALREADY_APPROVED: "The applicant is approved as they are.",
    ChangeStatus.DECLINED_BY_POLICY: "A policy rule declines the applicant, whatever the score.",
    ChangeStatus.MISSPELT_LEVEL: "A level is misspelt, so no advice can be trusted.",
}


@dataclass(frozen=True, eq=False)
class LeverChart:
    """One answered applicant, their curve over `field`, and what that lever alone would do."""

    decision: Decisions
    field: str
    curve: LeverCurve
    offer: Counteroffer

    @classmethod
    def of(cls, decision: Decisions, field: str) -> "LeverChart":
        """Trace the curve. A field that is not one of the catalog's levers is refused."""
        model, callers = decision.model, decision.callers
        fired = list(compress(model.catalog.policy_codes, callers.fired[0])) if callers else []
        cutoff = decision.policy.cutoff if decision.policy else None
        (offer,) = what_would_change(
            model, decision.rows, levers=[Lever(field)], cutoff=cutoff, policy_codes=[fired]
        )
        if isinstance(offer, TriadError):
            raise offer
        return cls(decision, field, lever_curve(model, decision.rows[0], field), offer)

    @property
    def heading(self) -> str:
        return f"If only {shortened(self.field, NAME_CHARACTERS, 1)} changed"

    @property
    def verdict(self) -> list[str]:
        plans = self.offer.plans
        return wrapped(plan_sentence(plans[0]) if plans else _WITHOUT_A_PLAN[self.offer.status], 3)

    def draw(self, axes: Axes, given: str | None) -> None:
        """Draw the curve, the cutoff, the plan, and the applicant's value, `given` as text."""
        if self.curve.levels:
            self._draw_levels(axes)
        else:
            self._draw_numbers(axes)
        if (policy := self.decision.policy) and policy.cutoff is not None:
            axes.axhline(policy.cutoff, label="cutoff", **CUTOFF_LINE)
        own = f"this applicant: {shortened(given or 'missing', VALUE_CHARACTERS, 1)}"
        if (place := self._own_place()) is None:
            axes.axhline(self.offer.raw_score, color=WORSE, linewidth=1.2, label=own)
        else:
            axes.plot(place, self.offer.raw_score, "o", color=WORSE, zorder=6, label=own)
        self._draw_plan(axes)
        axes.set_ylabel(
            "raw score" + (f" ({policy.adverse} is worse)" if policy else ""), color=INK
        )
        axes.set_facecolor("white")
        axes.margins(x=0.1 if self.curve.levels else 0.02, y=0.12)
        axes.locator_params(axis="y", nbins=5)
        axes.tick_params(colors=FAINT, length=0)
        axes.grid(color="#DDDDDD", linewidth=0.6)
        axes.spines[:].set_visible(False)
        axes.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=4, frameon=False, borderpad=0)

    def _draw_numbers(self, axes: Axes) -> None:
        values, scores, _ = self.curve
        axes.plot(values, scores, color=INK, linewidth=1.2, zorder=3)
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:z,.10g}")
        axes.locator_params(axis="x", nbins=7)
        # One huge training value would squeeze all that matters into a corner, so a long flat end
        # runs off the chart.
        own, moves = self._own_place(), np.flatnonzero(np.diff(scores))
        marks = [*values[moves], *values[moves + 1], *([] if own is None else [own])]
        if len(moves) > 1:
            low, high = min(marks), max(marks)
            start = max(min(values[0], low), low - _FLAT_END * (high - low))
            end = min(max(values[-1], high), high + _FLAT_END * (high - low))
            axes.set_xlim(start - 0.02 * (end - start), end + 0.02 * (end - start))

    def _draw_levels(self, axes: Axes) -> None:
        levels = self.curve.levels
        axes.plot(self.curve.raw_scores, "o", color=INK, markersize=4, zorder=3)
        named = levels if len(levels) <= _MOST_LEVELS_NAMED else ()
        labels = [shortened(level, VALUE_CHARACTERS // 2, 1) for level in named]
        axes.set_xticks(range(len(named)), labels)
        if len(named) > _MOST_LEVELS_UPRIGHT:
            axes.set_xticklabels(labels, rotation=25, ha="right")

    def _own_place(self) -> float | None:
        """Find the applicant on the axis. A blank, a special value or a rare level has no place."""
        model = self.decision.model
        own = float(self.decision.rows[0, at := model.schema.positions[self.field]])
        if model.schema.features[at].categorical:
            return next(iter(np.flatnonzero(self.curve.values == own).tolist()), None)
        return None if np.isnan(own) or own in model.facts[at].specials else own

    def _draw_plan(self, axes: Axes) -> None:
        if not self.offer.plans:
            return
        (change,), levels = self.offer.plans[0].changes, self.curve.levels
        if levels:
            spans = [(at - 0.3, at + 0.3) for at in map(levels.index, change.levels)]
        else:
            spans = list(change.intervals) or [(change.low or 0.0, change.high or 0.0)]
        for number, span in enumerate(spans):
            label = None if number else "approved values of the plan"
            axes.axvspan(*span, color=BETTER, alpha=0.15, zorder=1, label=label)
