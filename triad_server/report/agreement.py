"""Whether declines keep their reasons under another fit, and under the other baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.method.channels import decompose
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.letters import Reasons
from triad_server.reasons.policy import BaselineName, ReasonPolicy
from triad_server.reasons.rules import Subtype
from triad_server.report.applicants import Applicants

DRAWS = 8
_NO_CODE = -1


@dataclass(frozen=True)
class Agreement:
    """How far a second list of reasons agrees with a first, averaged over declines.

    `same_first`: both lead with the same code. `first_still_cited`: the first list's leading code
    is anywhere in the second. `kept`: the share of the first list's codes that the second has.
    `same_set`: both have the same codes. Declines with an empty first list are left out.
    """

    same_first: float
    first_still_cited: float
    kept: float
    same_set: float


@dataclass(frozen=True, eq=False)
class Stability:
    """How far the served reasons agree with those that each replica would give.

    `drawn` says that the model has no replicas, so draws from N(f, v) stood in for them. For each
    code, `leads` counts the declines whose first reason it is, and `stays_first` is the share of
    those that keep it first, averaged over replicas. `same_groups` is the share of declines whose
    reasons would all keep their group under another set of replicas.
    """

    declines: int
    drawn: bool
    replicas: list[Agreement]
    leads: Ints
    stays_first: Floats
    same_groups: float

    @property
    def mean(self) -> Agreement:
        measures = [list(vars(replica).values()) for replica in self.replicas]
        return Agreement(*np.mean(measures, axis=0).tolist())


def agreement(ours: Reasons, theirs: Reasons, weights: Floats) -> Agreement:
    own, other = _code_table(ours), _code_table(theirs)
    has_reason = own[:, 0] != _NO_CODE
    own, other = own[has_reason], other[has_reason]
    given = own != _NO_CODE
    found = given & np.logical_or.reduce([own == codes[:, None] for codes in other.T])
    n_found, n_own, n_other = found.sum(axis=1), given.sum(axis=1), (other != _NO_CODE).sum(axis=1)
    same_first, same_set = own[:, 0] == other[:, 0], (n_found == n_own) & (n_own == n_other)
    by_decline = np.array([same_first, found[:, 0], n_found / n_own, same_set])
    return Agreement(*np.average(by_decline, axis=1, weights=weights[has_reason]).tolist())


def measure_stability(
    declines: Decisions, weights: Floats, peers: dict[str, Applicants], random: np.random.Generator
) -> Stability:
    """Rank the declines' reasons under each replica. `peers` has each baseline's applicants."""
    model = declines.model
    replicas = model.attribution.replica_contributions(declines.rows)
    if replicas is None:
        fits = _drawn_fits(model, declines.rows, random)
    else:
        fits = _replica_fits(model, replicas, peers)
    served, n_codes = declines.reasons, len(model.catalog.codes)
    first = _code_table(served)[:, 0]
    has_reason = first != _NO_CODE
    agreements, still_first = [], []
    for f, baselines in fits:
        # The decision and the support weights stay the served model's: only the gaps move.
        parts = replace(declines.parts, term_contribution=f)
        rules = replace(model.rulebook, baselines=baselines)
        reasons = replace(declines, parts=parts, rulebook=rules).reasons
        agreements.append(agreement(served, reasons, weights))
        same = has_reason & (_code_table(reasons)[:, 0] == first)
        still_first.append(np.bincount(first[same], weights[same], n_codes))
    leads = np.bincount(first[has_reason], minlength=n_codes)
    lead_weights = np.bincount(first[has_reason], weights[has_reason], n_codes)
    return Stability(
        declines=int(has_reason.sum()),
        drawn=replicas is None,
        replicas=agreements,
        leads=leads,
        stays_first=np.mean(still_first, axis=0) / np.where(leads, lead_weights, 1),
        same_groups=_same_groups(declines, weights, len(agreements), random),
    )


def measure_overlap(
    declines: Decisions, weights: Floats, near_cutoff: Applicants | None, deciding: ReasonPolicy
) -> Agreement | None:
    """Rank the declines' reasons against the other baseline, if the bundle or sample has it."""
    model = declines.model
    baselines = dict(model.baselines)
    if "cutoff" not in baselines:
        if near_cutoff is None:
            return None
        f, _ = model.attribution.contributions(near_cutoff.rows)
        baselines["cutoff"] = _baseline(model, f, near_cutoff)
    name: BaselineName = "all" if deciding.baseline == "cutoff" else "cutoff"
    other = replace(model.rulebook, policy=replace(deciding, baseline=name), baselines=baselines)
    return agreement(declines.reasons, replace(declines, rulebook=other).reasons, weights)


_Fits = Iterator[tuple[Floats, dict[str, Baseline]]]


def _replica_fits(model: PreparedModel, replicas: Floats, peers: dict[str, Applicants]) -> _Fits:
    """Pair each replica's contributions with baselines of its own.

    Those are the stored baselines, shifted by the mean difference between the replica and the
    served model on `peers`. The replica's plain mean on `peers` would also take in any drift
    between the training rows and this file, which would then look like instability.
    """
    attribution = model.attribution
    baselines = [dict(model.baselines) for _ in range(replicas.shape[1])]
    for name in peers.keys() & model.baselines.keys():
        stored, rows = model.baselines[name], peers[name].rows
        served, theirs = attribution.contributions(rows)[0], attribution.replica_contributions(rows)
        assert theirs is not None
        for at, own in enumerate(baselines):
            shift = _baseline(model, theirs[:, at] - served, peers[name])
            own[name] = Baseline(
                stored.overall + shift.overall, stored.where_observed + shift.where_observed
            )
    return zip(replicas.transpose(1, 0, 2), baselines, strict=True)


def _drawn_fits(model: PreparedModel, rows: Floats, random: np.random.Generator) -> _Fits:
    f, v = model.attribution.contributions(rows)
    # An empty bin has no estimate, so it varies as much as its term does between bins.
    deviation = np.sqrt(np.where(np.isfinite(v), v, model.tau2))
    return ((random.normal(f, deviation), dict(model.baselines)) for _ in range(DRAWS))


def _same_groups(
    declines: Decisions, weights: Floats, n_replicas: int, random: np.random.Generator
) -> float:
    """Estimate the share of declines whose reasons keep their groups under other replicas.

    A reason's group depends on v, the replicas' variance. The ratio of two independent estimates of
    one variance has an F distribution, so each v is multiplied by a draw from that distribution,
    and the reasons are classed again.
    """
    model = declines.model
    f, v = model.attribution.contributions(declines.rows)
    served, freedom = declines.reasons, max(n_replicas - 1, 1)
    has_reason = np.diff(served.row_starts) > 0
    shares = []
    for _ in range(DRAWS):
        other_v = v * random.f(freedom, freedom, v.shape)
        states, membership = declines.parts.states, model.attribution.membership
        parts = decompose(f, other_v, model.tau2, states, membership)
        other = replace(declines, parts=parts).reasons
        ours, theirs = (_in_group_b(each, len(model.schema)) for each in (served, other))
        shares.append(np.average((ours == theirs).all(axis=1), weights=weights * has_reason))
    return float(np.mean(shares))


def _in_group_b(reasons: Reasons, n_features: int) -> Bools:
    """Mark, row by feature, the largest feature of each reason in Group B."""
    table = np.zeros((len(reasons.status), n_features), dtype=np.bool_)
    table[reasons.row, reasons.largest_feature] = reasons.subtype != Subtype.NONE
    return table


def _baseline(model: PreparedModel, f: Floats, applicants: Applicants) -> Baseline:
    missing = model.states.read(applicants.rows).missing
    term_missing = model.attribution.membership.over_features(np.logical_or, missing)
    return Baseline.of(f, term_missing, applicants.weights)


def _code_table(reasons: Reasons) -> Ints:
    """Lay the reasons' codes out as a table of row by rank, padded with _NO_CODE."""
    row, rank = reasons.row, reasons.rank
    table = np.full((len(reasons.status), rank.max(initial=0) + 1), _NO_CODE)
    table[row, rank] = reasons.code
    return table
