"""Every measurement of a report, taken in bounded memory."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from triad_server.data import Table
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import ReconciliationError
from triad_server.model.arrays import Floats
from triad_server.report.agreement import Overlap, Stability, measure_overlap, measure_stability
from triad_server.report.declines import DeclineRule, baseline_rows, check_cutoff, decline_rule
from triad_server.report.fidelity import (
    Fidelity,
    MissingAdvantage,
    measure_fidelity,
    missing_advantages,
)
from triad_server.report.sampling import (
    Advance,
    Sample,
    draw_sample,
    in_blocks,
    readable_rows,
    reconciled_only,
)
from triad_server.report.shapes import Shapes, measure_shapes
from triad_server.report.totals import Totals

PROBED_DECLINES = 2000


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a report shows. It holds aggregates, and no applicant's values.

    `stability`, `overlap` and `fidelity` are None where the data cannot support them.
    """

    readable: int
    unreadable: Counter[str | None]
    reading_notes: list[str]
    sampled: int
    seed: int
    rule: DeclineRule
    totals: Totals
    shapes: Shapes
    noise_terms: list[str]
    unused_features: list[str]
    missing_advantages: list[MissingAdvantage]
    stability: Stability | None
    overlap: Overlap | None
    fidelity: Fidelity | None


def gather_evidence(
    model: PreparedModel,
    table: Table,
    cutoff: float | None,
    sample_rows: int,
    seed: int,
    advance: Advance = lambda _: None,
) -> Evidence:
    check_cutoff(model.reason_policy, cutoff)  # Refuse a bad cutoff before reading the file.
    random = np.random.default_rng(seed)
    sample = draw_sample(model, table, sample_rows, random, lambda done: advance(0.25 * done))
    rule = decline_rule(model.reason_policy, cutoff, sample.raw_scores)
    totals = _add_up(model, table, sample, rule, lambda done: advance(0.5 * done))
    shapes = measure_shapes(model, sample.rows)
    advantages = missing_advantages(model, sample, totals)
    advance(0.1)
    probes = _probe_declines(model, sample, rule, random)
    advance(0.15)
    unused = [
        n for at, n in enumerate(model.schema.names) if at not in model.scorer.scored_features
    ]
    noise = [row.term for row in model.shrinkage if not row.tau2 and row.term not in unused]
    return Evidence(
        sample.readable,
        sample.unreadable,
        table.notes,
        len(sample.rows),
        seed,
        rule,
        totals,
        shapes,
        noise,
        unused,
        advantages,
        *probes,
    )


def _add_up(
    model: PreparedModel, table: Table, sample: Sample, rule: DeclineRule, advance: Advance
) -> Totals:
    """Totals over the whole file in exact mode. TreeSHAP is slow, so it gets only the sample."""
    totals = Totals(model, rule.policy)
    if model.attribution.mode == "exact" and sample.readable > len(sample.rows):
        for rows, _ in readable_rows(model, table, advance):
            for block in in_blocks(rows):
                totals.add(block)
    else:
        for block in in_blocks(sample.rows):
            totals.add(block)
            advance(len(block) / len(sample.rows))
    if not totals.rows:
        raise ReconciliationError("no row's channels sum to its raw score")
    return totals


def _probe_declines(
    model: PreparedModel, sample: Sample, rule: DeclineRule, random: np.random.Generator
) -> tuple[Stability | None, Overlap | None, Fidelity | None]:
    rows = sample.rows[rule.policy.declined(sample.raw_scores)][:PROBED_DECLINES]
    if not len(rows) or not (explained := model.explain(rows)).reconciled.any():
        return None, None, None
    rows, explained = reconciled_only(model, rows, explained)
    reasons = model.reasons(explained)
    if not len(reasons.code):
        return None, None, None
    overlap = measure_overlap(model, explained, sample, rule)
    in_use = model.reason_policy.baseline
    peers: dict[str, Floats] = {}
    for name in {in_use, "cutoff"}.intersection(model.baselines):
        if (
            found := baseline_rows(model, sample, rule, "all" if name == "all" else "cutoff")
        ) is not None:
            peers[name] = found
    if in_use not in peers:
        return None, overlap, None
    stability = measure_stability(model, rows, explained, peers, random)
    fidelity = measure_fidelity(model, rows, reasons, peers[in_use], rule.policy, random)
    return stability, overlap, fidelity
