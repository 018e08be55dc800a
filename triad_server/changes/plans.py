"""From approved steps to plans: round values, their intervals, and the guard's score."""

from collections.abc import Sequence

import numpy as np

from triad_server.changes.answers import Change, Interval, Plan
from triad_server.changes.applicant import Applicant, Run, Steps
from triad_server.changes.curves import Approvals, Reach
from triad_server.changes.space import MovableField

_SHIFT_DECIMALS = 3


def plans_of_one(applicant: Applicant, sufficient: Sequence[Approvals]) -> list[Plan | None]:
    """Make the plan of each lever that suffices, or None if the guard's evaluator declines it."""
    least = [each.least() for each in sufficient]
    steps = [_rounded(each, step) for each, (_, step) in zip(sufficient, least, strict=True)]
    scores = applicant.approved_scores(
        [{each.reach.field: step} for each, step in zip(sufficient, steps, strict=True)]
    )
    return [
        None
        if score is None
        else Plan((_change(each, step),), score, round(shift, _SHIFT_DECIMALS))
        for each, (shift, _), step, score in zip(sufficient, least, steps, scores, strict=True)
    ]


def plan_of_several(applicant: Applicant, reaches: Sequence[Reach], found: Steps) -> Plan | None:
    """Round each value in turn, inside the interval that the other values leave it."""
    reaches, steps = [reach for reach in reaches if reach.field in found], dict(found)
    for reach in reaches:
        steps[reach.field] = _rounded(_approvals(applicant, reach, steps), steps[reach.field])
    if (score := applicant.approved_scores([steps])[0]) is None:
        return None
    changes = (_change(_approvals(applicant, each, steps), steps[each.field]) for each in reaches)
    shift = sum(reach.shift_to(found[reach.field]) for reach in reaches)
    return Plan(tuple(changes), score, round(shift, _SHIFT_DECIMALS))


def tightened(applicant: Applicant, reaches: Sequence[Reach], found: Steps) -> Steps:
    """Take back as much of each change in turn as the others allow, which may be all of it."""
    steps = dict(found)
    for reach in (each for each in reaches if each.field in found):
        field = reach.field
        if applicant.approved_scores([_without(field, steps)])[0] is not None:
            del steps[field]
            continue
        runs = [*_approvals(applicant, reach, steps).runs, (steps[field], steps[field])]
        steps[field] = Approvals(reach, runs).least()[1]
    return steps


def _without(field: MovableField, steps: Steps) -> Steps:
    return {other: step for other, step in steps.items() if other is not field}


def _approvals(applicant: Applicant, reach: Reach, steps: Steps) -> Approvals:
    """Find one lever's approved steps while the plan's other changes hold."""
    return Approvals.of(applicant.changed(_without(reach.field, steps)), reach)


def _rounded(approvals: Approvals, step: float) -> float:
    scale = approvals.reach.field.scale
    return scale.rounded(step, *approvals.run_around(step)) if scale else step


def _change(approvals: Approvals, step: float) -> Change:
    field, is_supplied = approvals.reach.field, approvals.reach.is_supplied
    name, scale = field.feature.name, field.scale
    if scale is None:
        codes = [code for code, _ in approvals.runs]
        share = min(1.0, sum(field.level_shares[code] for code in codes)) if is_supplied else None
        levels = tuple(map(field.level_of, codes))
        return Change(name, field.level_of(step), levels=levels, approved_share=share)

    def numbers(run: Run) -> Interval:
        # Adding zero turns -0.0 into 0.0.
        return Interval(run[0] / field.steps_in_one + 0.0, run[1] / field.steps_in_one + 0.0)

    value, own_run = step / field.steps_in_one + 0.0, approvals.run_around(step)
    if not is_supplied:
        return Change(name, value, *numbers(own_run))
    runs = sorted({*approvals.runs, own_run})
    share = min(1.0, scale.share_within(*np.array(runs).T))
    return Change(name, value, *numbers(own_run), (), share, tuple(map(numbers, runs)))
