"""From approved steps to plans: round values, their intervals, and the guard's score."""

from collections.abc import Sequence

from triad_server.changes.answers import Change, Interval, Plan
from triad_server.changes.applicant import Applicant, Steps
from triad_server.changes.curves import Approvals, Reach, cells_of
from triad_server.changes.space import MovableField, Run

_SHIFT_DECIMALS = 3


def plans_of_one(applicant: Applicant, sufficient: Sequence[Approvals]) -> list[Plan | None]:
    """Make the plan of each lever that suffices, or None if the guard's evaluator declines it."""
    changes, shifts, steps = [], [], []
    for approvals in sufficient:
        shift, step = approvals.least()
        step = _rounded(approvals.reach, step, approvals.run_around(step))
        changes.append(change := _change(approvals, step))
        share = change.approved_share
        shifts.append(shift if share is None else 100 * (1 - share))
        steps.append({approvals.reach.field: step})
    return [
        None if score is None else Plan((change,), score, round(shift, _SHIFT_DECIMALS))
        for change, shift, score in zip(
            changes, shifts, applicant.approved_scores(steps), strict=True
        )
    ]


def plan_of_several(
    applicant: Applicant, reaches: Sequence[Reach], found: Steps, shift: float
) -> Plan | None:
    """Round each value in turn, inside the interval that the other values leave it."""
    reaches, steps = [reach for reach in reaches if reach.field in found], dict(found)
    has_supplied = any(reach.is_supplied for reach in reaches)
    for reach in reaches:
        step = steps[reach.field]
        low, high = _approvals(applicant, reach, steps).run_around(step)
        if has_supplied and not reach.is_supplied:
            # In another cell, fewer of the supplied values might be approved.
            lows, highs = cells_of(applicant.changed(_without(reach.field, steps)), reach)
            cell = highs.searchsorted(step)
            low, high = max(low, float(lows[cell])), min(high, float(highs[cell]))
        steps[reach.field] = _rounded(reach, step, (low, high))
    if (score := applicant.approved_scores([steps])[0]) is None:
        return None
    changes = (_change(_approvals(applicant, each, steps), steps[each.field]) for each in reaches)
    return Plan(tuple(changes), score, round(shift, _SHIFT_DECIMALS))


def tightened(
    applicant: Applicant, reaches: Sequence[Reach], found: Steps, shift: float
) -> tuple[Steps, float]:
    """Take back as much of each change in turn as the others allow, which may be all of it.

    Beside a supplied value a change is kept whole, since it lets more values be approved.
    """
    reaches, steps = [reach for reach in reaches if reach.field in found], dict(found)
    has_supplied = any(reach.is_supplied for reach in reaches)
    for reach in (each for each in reaches if not each.is_supplied):
        field, step = reach.field, steps[reach.field]
        if has_supplied and step / field.steps_in_one != applicant.row[field.at]:
            continue
        shift -= reach.shift_to(step)
        if applicant.approved_scores([_without(field, steps)])[0] is not None:
            del steps[field]
            continue
        runs = [*_approvals(applicant, reach, steps).runs, (step, step)]
        least, steps[field] = Approvals(reach, runs).least()
        shift += least
    return steps, shift


def _without(field: MovableField, steps: Steps) -> Steps:
    return {other: step for other, step in steps.items() if other is not field}


def _approvals(applicant: Applicant, reach: Reach, steps: Steps) -> Approvals:
    """Find one lever's approved steps while the plan's other changes hold."""
    return Approvals.of(applicant.changed(_without(reach.field, steps)), reach)


def _rounded(reach: Reach, step: float, within: Run) -> float:
    return reach.field.scale.rounded(step, *within) if reach.field.scale else step


def _change(approvals: Approvals, step: float) -> Change:
    field, is_supplied = approvals.reach.field, approvals.reach.is_supplied
    name = field.feature.name
    if field.scale is None:
        codes = [code for code, _ in approvals.runs]
        share = approvals.share() if is_supplied else None
        levels = tuple(map(field.level_of, codes))
        return Change(name, field.level_of(step), levels=levels, approved_share=share)

    def numbers(run: Run) -> Interval:
        # Adding zero turns -0.0 into 0.0.
        return Interval(run[0] / field.steps_in_one + 0.0, run[1] / field.steps_in_one + 0.0)

    value, own_run = step / field.steps_in_one + 0.0, approvals.run_around(step)
    if not is_supplied:
        return Change(name, value, *numbers(own_run))
    runs = sorted({*approvals.runs, own_run})
    share = Approvals(approvals.reach, runs).share()
    return Change(name, value, *numbers(own_run), (), share, tuple(map(numbers, runs)))
