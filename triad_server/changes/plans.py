"""From approved steps to a plan: round values, their intervals, and the guard's score."""

from collections.abc import Sequence

import numpy as np

from triad_server.changes.answers import Change, Interval, Plan
from triad_server.changes.applicant import Applicant
from triad_server.changes.curves import CellCurve, Reach
from triad_server.changes.space import MovableField

_SHIFT_DECIMALS = 3


def plan_of_one(applicant: Applicant, curve: CellCurve, step: float, shift: float) -> Plan | None:
    """Make the plan of one lever. Give None if the guard's evaluator does not approve it."""
    field = curve.reach.field
    for each in dict.fromkeys((_rounded(curve, step), step)):
        if (score := applicant.approved_score({field: each})) is not None:
            return Plan((_change(curve, each),), score, round(shift, _SHIFT_DECIMALS))
    return None


def plan_of_several(
    applicant: Applicant, reaches: Sequence[Reach], steps: dict[MovableField, float], shift: float
) -> Plan | None:
    """Round each value in turn, inside the interval that the other values leave it."""
    reaches, steps = [reach for reach in reaches if reach.field in steps], dict(steps)
    score = None
    for reach in reaches:
        rounded = _rounded(_curve(applicant, reach, steps), steps[reach.field])
        for step in dict.fromkeys((rounded, steps[reach.field])):
            if (score := applicant.approved_score(steps | {reach.field: step})) is not None:
                steps[reach.field] = step
                break
    if score is None:
        return None
    changes = (_change(_curve(applicant, each, steps), steps[each.field]) for each in reaches)
    return Plan(tuple(changes), score, round(shift, _SHIFT_DECIMALS))


def tightened(
    applicant: Applicant, curves: Sequence[CellCurve], steps: dict[MovableField, float]
) -> tuple[dict[MovableField, float], float]:
    """Take back as much of each change as the others allow, and sum the shifts that are left."""
    steps, shift = dict(steps), 0.0
    for curve in curves:
        if (field := curve.reach.field) not in steps:
            continue
        if applicant.approved_score(_without(field, steps)) is not None:
            del steps[field]
            continue
        found = steps[field], float(curve.shifts[curve.steps == steps[field]][0])
        least = _curve(applicant, curve.reach, steps).least() or found
        steps[field], its_shift = min(found, least, key=lambda each: each[1])
        shift += its_shift
    return steps, shift


def _without(field: MovableField, steps: dict[MovableField, float]) -> dict[MovableField, float]:
    return {other: step for other, step in steps.items() if other is not field}


def _curve(applicant: Applicant, reach: Reach, steps: dict[MovableField, float]) -> CellCurve:
    """Trace one lever's curve while the plan's other changes hold."""
    return CellCurve(applicant.changed(_without(reach.field, steps)), reach)


def _rounded(curve: CellCurve, step: float) -> float:
    scale = curve.reach.field.scale
    return scale.rounded(step, *curve.interval_around(step)) if scale else step


def _change(curve: CellCurve, step: float) -> Change:
    field, is_supplied = curve.reach.field, curve.reach.is_supplied
    name, scale = field.feature.name, field.scale
    if scale is None:
        codes = curve.steps[curve.approved].tolist()
        share = min(1.0, sum(field.level_shares[code] for code in codes)) if is_supplied else None
        levels = tuple(map(field.level_of, codes))
        return Change(name, field.level_of(step), levels=levels, approved_share=share)

    def number(step: float) -> float:
        return step / scale.steps_in_one + 0.0  # Adding zero turns -0.0 into 0.0.

    value, low, high = map(number, (step, *curve.interval_around(step)))
    if not is_supplied:
        return Change(name, value, low, high)
    runs = sorted({*curve.intervals, curve.interval_around(step)})
    intervals = tuple(Interval(number(first), number(last)) for first, last in runs)
    return Change(name, value, low, high, (), scale.share_within(*np.array(runs).T), intervals)
