"""Whether declines keep their reasons under another fit, and under the other baseline."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.method.channels import decompose
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.baselines import Baseline
from triad_server.reasons.policy import BaselineName
from triad_server.reasons.ranking import Reasons
from triad_server.reasons.rules import Subtype
from triad_server.report.declines import DeclineRule, baseline_rows, missing_terms
from triad_server.report.sampling import Sample, in_blocks
from triad_server.report.totals import largest_features, rows_and_ranks

DRAWS = 8
_BLOCK_ROWS = 256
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
    code, `leads` counts the declines whose first reason it is, and `still_leads` how many of those
    keep it first, averaged over replicas. `same_groups` is the share of declines whose reasons
    would all keep their group under another set of replicas.
    """

    declines: int
    drawn: bool
    replicas: list[Agreement]
    leads: Ints
    still_leads: Floats
    same_groups: float

    @property
    def mean(self) -> Agreement:
        measures = [list(vars(replica).values()) for replica in self.replicas]
        return Agreement(*np.mean(measures, axis=0).tolist())


@dataclass(frozen=True, eq=False)
class Overlap:
    """How far the reasons under the baseline in use agree with those under the other one."""

    declines: int
    agreement: Agreement


def agreement(ours: Reasons, theirs: Reasons) -> Agreement:
    own, other = _code_table(ours), _code_table(theirs)
    has_reason = own[:, 0] != _NO_CODE
    own, other = own[has_reason], other[has_reason]
    given = own != _NO_CODE
    found = given & np.logical_or.reduce([own == codes[:, None] for codes in other.T])
    n_found, n_own, n_other = found.sum(axis=1), given.sum(axis=1), (other != _NO_CODE).sum(axis=1)
    return Agreement(
        same_first=float(np.mean(own[:, 0] == other[:, 0])),
        first_still_cited=float(found[:, 0].mean()),
        kept=float(np.mean(n_found / n_own)),
        same_set=float(np.mean((n_found == n_own) & (n_own == n_other))),
    )


def measure_stability(
    model: PreparedModel,
    declines: Floats,
    explained: Explained,
    peers: dict[str, Floats],
    random: np.random.Generator,
) -> Stability:
    """`peers` holds the rows of each of the model's baselines."""
    replicas = model.attribution.replica_contributions(declines)
    fits = _drawn(model, declines, random) if replicas is None else _own(model, replicas, peers)
    served, n_codes = model.reasons(explained), len(model.catalog.codes)
    first = _code_table(served)[:, 0]
    led = first != _NO_CODE
    agreements, still_leads = [], []
    for f, baselines in fits:
        # The decision and the support weights stay the served model's: only the gaps move.
        parts = replace(explained.parts, term_contribution=f)
        book = replace(model.rulebook, baselines=baselines)
        reasons = model.reasons(replace(explained, parts=parts), book=book)
        agreements.append(agreement(served, reasons))
        same = led & (_code_table(reasons)[:, 0] == first)
        still_leads.append(np.bincount(first[same], minlength=n_codes))
    leads = np.bincount(first[led], minlength=n_codes)
    same_groups = _same_groups(model, declines, explained, len(agreements), random)
    return Stability(
        int(led.sum()), replicas is None, agreements, leads, np.mean(still_leads, 0), same_groups
    )


def measure_overlap(
    model: PreparedModel, explained: Explained, sample: Sample, rule: DeclineRule
) -> Overlap | None:
    """None where the bundle lacks the cutoff baseline, and the sample cannot supply it."""
    baselines = dict(model.baselines)
    if "cutoff" not in baselines:
        if (peers := baseline_rows(model, sample, rule, "cutoff")) is None:
            return None
        f, _ = model.attribution.contributions(peers)
        baselines["cutoff"] = _baseline(f, missing_terms(model, peers))
    in_use = model.reason_policy.baseline
    name: BaselineName = "all" if in_use == "cutoff" else "cutoff"
    other = replace(model.rulebook, policy=replace(rule.policy, baseline=name), baselines=baselines)
    ours, theirs = model.reasons(explained), model.reasons(explained, book=other)
    return Overlap(len(explained.raw_scores), agreement(ours, theirs))


_Fits = Iterator[tuple[Floats, dict[str, Baseline]]]


def _own(model: PreparedModel, replicas: Floats, peers: dict[str, Floats]) -> _Fits:
    """Each replica's contributions, with baselines of its own.

    Those are the stored baselines, shifted by the mean difference between the replica and the
    served model on `peers`. The replica's plain mean on `peers` would also take in any drift
    between the training rows and this file, which would then look like instability.
    """
    attribution = model.attribution
    baselines = [dict(model.baselines) for _ in range(replicas.shape[1])]
    for name, rows in peers.items():
        blocks = []
        for block in in_blocks(rows, _BLOCK_ROWS):
            theirs = attribution.replica_contributions(block)
            assert theirs is not None
            blocks.append(theirs - attribution.contributions(block)[0][:, None])
        stored, missing = model.baselines[name], missing_terms(model, rows)
        for at, own in enumerate(baselines):
            shift = _baseline(np.concatenate([block[:, at] for block in blocks]), missing)
            own[name] = Baseline(
                stored.overall + shift.overall, stored.where_observed + shift.where_observed
            )
    return zip(replicas.transpose(1, 0, 2), baselines, strict=True)


def _drawn(model: PreparedModel, rows: Floats, random: np.random.Generator) -> _Fits:
    f, v = model.attribution.contributions(rows)
    # An empty bin has no estimate, so it varies as much as its term does between bins.
    deviation = np.sqrt(np.where(np.isfinite(v), v, model.tau2))
    return ((random.normal(f, deviation), dict(model.baselines)) for _ in range(DRAWS))


def _same_groups(
    model: PreparedModel,
    declines: Floats,
    explained: Explained,
    n_replicas: int,
    random: np.random.Generator,
) -> float:
    """A group rests on v, the replicas' variance, which other replicas would put elsewhere.

    The ratio of two independent estimates of one variance has an F distribution, so each v is
    multiplied by a draw from that, and the reasons are classed again.
    """
    f, v = model.attribution.contributions(declines)
    served, freedom = model.reasons(explained), max(n_replicas - 1, 1)
    has_reason = np.diff(served.row_starts) > 0
    shares = []
    for _ in range(DRAWS):
        other_v = v * random.f(freedom, freedom, v.shape)
        states, membership = explained.parts.states, model.attribution.membership
        parts = decompose(f, other_v, model.tau2, states, membership)
        other = model.reasons(replace(explained, parts=parts))
        ours, theirs = (_in_group_b(each, len(model.schema)) for each in (served, other))
        shares.append((ours == theirs).all(axis=1)[has_reason].mean())
    return float(np.mean(shares))


def _in_group_b(reasons: Reasons, n_features: int) -> Bools:
    """Row by feature: whether it is the largest feature of a reason in Group B."""
    table = np.zeros((len(reasons.status), n_features), dtype=np.bool_)
    table[rows_and_ranks(reasons)[0], largest_features(reasons)] = reasons.subtype != Subtype.NONE
    return table


def _baseline(f: Floats, missing: Bools) -> Baseline:
    return Baseline.of(f, missing, np.ones(len(f)))


def _code_table(reasons: Reasons) -> Ints:
    """The reasons' codes as a table of row by rank, padded with _NO_CODE."""
    row, rank = rows_and_ranks(reasons)
    table = np.full((len(reasons.status), rank.max(initial=0) + 1), _NO_CODE)
    table[row, rank] = reasons.code
    return table
