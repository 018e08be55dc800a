"""The one path from encoded rows to counteroffers, beside `decide`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations, product

import numpy as np

from triad_server.changes import plans
from triad_server.changes.answers import ChangeStatus, Counteroffer, LeverCurve, Plan
from triad_server.changes.applicant import Applicant, Trial, are_entangled
from triad_server.changes.combinations import Combinations, Side
from triad_server.changes.curves import Approvals, Reach, cells_of, reach_of
from triad_server.changes.space import MovableField, Space
from triad_server.engine.caller_decisions import CallerDecisions
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import InputError, ReconciliationError, TriadError, name_some
from triad_server.method import guard
from triad_server.model.arrays import Floats
from triad_server.model.schema import MISSPELT_LEVEL
from triad_server.reasons.levers import Lever, narrowed
from triad_server.reasons.notice import Caution

MOST_CHANGES = 3
# Beside a supplied value, another change is advised only if it lowers the plan's shift this much.
WORTH_A_CHANGE = 10


def what_would_change(
    model: PreparedModel,
    rows: Floats,
    *,
    refused: Mapping[int, TriadError] | None = None,
    levers: Sequence[Lever] = (),
    cutoff: float | None = None,
    policy_codes: Sequence[Sequence[str]] = (),
) -> list[Counteroffer | TriadError]:
    """Find the least plans that would get each encoded row approved. A row fails alone.

    `levers` narrow the catalog's, and none means all of those. The other arguments are as for
    `decide`.
    """
    asked = narrowed(model.catalog.levers, levers, model.schema) if levers else ()
    policy = model.policy if cutoff is None else model.reason_policy.with_cutoff(cutoff)
    rows, errors = model.schema.with_derived(rows), dict[int, TriadError]()
    if any(policy_codes):
        errors |= CallerDecisions.of(model.catalog, [None] * len(rows), policy_codes)[1]
    errors |= model.scorer.errors_of(rows) | dict(refused or {})
    # A bundle that can give no advice is refused here, whoever the applicants are.
    space = Space.of(model) if model.levers else None
    by_field = {} if space is None else space.by_field(asked) if asked else space.catalog_levers
    scores = model.scorer.raw_scores(rows)
    declined = policy.declined(scores).tolist() if policy else []

    def answer(at: int, score: float) -> Counteroffer | TriadError:
        if at in errors or not math.isfinite(score):
            return errors.get(at) or ReconciliationError(guard.FAILURE)
        if policy_codes and policy_codes[at]:
            return Counteroffer(ChangeStatus.DECLINED_BY_POLICY, score)
        if policy is None or policy.cutoff is None:
            return Counteroffer(ChangeStatus.NO_CUTOFF, score)
        if _has_a_misspelt_level(model, rows[at]):
            return Counteroffer(ChangeStatus.MISSPELT_LEVEL, score)
        if not declined[at]:
            return Counteroffer(ChangeStatus.ALREADY_APPROVED, score)
        if space is None:
            return Counteroffer(ChangeStatus.NO_LEVERS, score)
        applicant = Applicant(space, policy, rows[at])
        status, found = _search(applicant, by_field)
        found.sort(key=lambda plan: plan.shift)
        return Counteroffer(status, score, tuple(found), applicant.work)

    return [answer(at, score) for at, score in enumerate(scores.tolist())]


def warm_up(model: PreparedModel) -> None:
    """Prepare the search of a model's levers, or raise an InputError if its bundle is too old."""
    if model.catalog.levers:
        Space.of(model)


def lever_curve(model: PreparedModel, row: Floats, name: str) -> LeverCurve:
    """Score one encoded row over the training range of a field, for a chart."""
    if name not in (each.name for each in model.schema.fields):
        raise InputError(f"the model has no field {name_some([name])}")
    space = Space.of(model)
    field, row = space.field(name), model.schema.with_derived(row[None])[0]
    if not len(field.lows):
        return LeverCurve(np.empty(0), np.empty(0))
    applicant = Applicant(space, model.reason_policy, row)
    everywhere = Reach(
        field, False, field.lows[0], field.highs[-1], codes=tuple(field.level_shares)
    )
    steps = np.union1d(*cells_of(applicant, everywhere))
    trial = Trial(field, steps)
    levels = () if field.scale else tuple(map(field.level_of, steps))
    return LeverCurve(trial.values, applicant.scores([trial]), levels)


def _has_a_misspelt_level(model: PreparedModel, row: Floats) -> bool:
    """Say whether the applicant's notice would be held for a misspelt level."""
    # This spares nearly every search the reading of its states.
    if MISSPELT_LEVEL not in row.tolist():
        return False
    cautions = model.rulebook.values.table["cautions"][model.states.read(row[None]).interval]
    return bool((cautions & Caution.MISSPELT_LEVEL).any())


def _search(
    applicant: Applicant, levers: dict[MovableField, Lever]
) -> tuple[ChangeStatus, list[Plan]]:
    """Try each lever alone, then the pairs, then the triples, and say how much that proves.

    A plan that needs a supplied value may yet be declined, so only a sure plan ends the search.
    """
    own, traced = applicant.row.tolist(), applicant.traced_runs()

    def reaches_of(fields: Iterable[MovableField]) -> list[Reach]:
        return [reach for f in fields if (reach := reach_of(f, levers[f], own[f.at]))]

    reaches = reaches_of(field for field in levers if traced.get(field) != [])
    approvals = (
        Approvals.among(traced[r.field], r) if r.field in traced else Approvals.of(applicant, r)
        for r in reaches
    )
    sufficient = [each for each in approvals if each.runs]
    alone = plans.plans_of_one(applicant, sufficient) if sufficient else []
    # Whether every plan with as few changes as have been tried would have been found.
    misses_none = all(alone) and all(reach.field.influence.is_exact for reach in reaches)
    if _has_a_sure_plan(found := list(filter(None, alone))):
        return ChangeStatus.PROVED_LEAST if misses_none else ChangeStatus.VALID, found

    reaches = reaches_of(levers)
    indirect = [reach.field for reach in reaches if reach.field.influence.is_indirect]
    entangled = {f for pair in combinations(indirect, 2) if are_entangled(*pair) for f in pair}
    sides = [Side.of(applicant, reach, reach.field in entangled) for reach in reaches]
    sides = [side for side in sides if len(side.shifts)]
    misses_none &= not entangled
    observed = [side for side in sides if side.shares is None]
    # Along a slope, the least combination may lie between the steps that are tried.
    has_slope = any(reach.field.influence.has_slope for reach in reaches)
    for size, may_supply in product(range(2, MOST_CHANGES + 1), (True, False)):
        tried = sides if may_supply else observed
        # If the search of all the levers found nothing, the observed ones have no plan either.
        if _has_a_sure_plan(found) or len(tried) < size or not (may_supply or found):
            continue
        below = min(p.shift for p in found) - WORTH_A_CHANGE if found and may_supply else math.inf
        best = Combinations(applicant, tried, size, below)
        misses_none &= best.is_complete
        if not (steps := best.steps()):
            misses_none &= best.shift == below
            continue
        shift = best.shift
        if has_slope or not misses_none:
            steps, shift = plans.tightened(applicant, reaches, steps, shift)
        plan = plans.plan_of_several(applicant, reaches, steps, shift)
        found += [plan] if plan else []
        misses_none &= plan is not None
    if found:
        is_least = misses_none and not has_slope
        return ChangeStatus.PROVED_LEAST if is_least else ChangeStatus.VALID, found
    return ChangeStatus.NONE_WITHIN_THREE if misses_none else ChangeStatus.LIMIT_REACHED, []


def _has_a_sure_plan(found: Sequence[Plan]) -> bool:
    return not all(plan.needs_supply for plan in found)
