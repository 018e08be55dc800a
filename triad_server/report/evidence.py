"""Every measurement of a report, taken in bounded memory."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from triad_server.data.imputed import has_a_fill, has_blanks_that_were_filled
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import ReconciliationError
from triad_server.model.arrays import Floats
from triad_server.monitoring.drift import FileDrift
from triad_server.reasons.policy import ReasonPolicy
from triad_server.report.age import AGE_GROUPS, AgeProbe, AgeRule, age_groups, require_years
from triad_server.report.agreement import Overlap, Stability, measure_overlap, measure_stability
from triad_server.report.applicants import Advance, ApplicantReader, Applicants
from triad_server.report.declines import DeclineRule, baseline_rows, check_cutoff, decline_rule
from triad_server.report.fidelity import (
    Fidelity,
    MissingAdvantage,
    measure_fidelity,
    missing_advantages,
)
from triad_server.report.groups import Comparison, GroupTally
from triad_server.report.letters import CitedCode, Letters
from triad_server.report.outcomes import Outcomes, OutcomeTally
from triad_server.report.sampling import BLOCK_ROWS, Sample, draw_sample, reconciled_only
from triad_server.report.shapes import Shapes, measure_shapes
from triad_server.report.totals import Totals
from triad_server.report.training_rows import TrainingRows, TrainingRowsCheck

PROBED_DECLINES = 2000


@dataclass(frozen=True, eq=False)
class Evidence:
    """All that a report shows. It holds aggregates, and no applicant's values.

    `declined` counts among all the `readable` rows, and `totals` only among those explained. A
    measurement is None where it was not asked for, or where the data cannot support it.
    """

    readable: int
    declined: int
    unreadable: Counter[str | None]
    reading_notes: list[str]
    sampled: int
    seed: int
    rule: DeclineRule
    totals: Totals
    letters: list[CitedCode]
    withheld: Counter[str]
    withheld_letters: int
    outcomes: Outcomes | None
    groups: Comparison | None
    ages: Comparison | None
    age_rule: AgeRule | None
    training_rows: TrainingRows
    drift: FileDrift
    look_imputed: list[str]
    shapes: Shapes
    noise_terms: list[str]
    unused_features: list[str]
    missing_advantages: list[MissingAdvantage]
    stability: Stability | None
    overlap: Overlap | None
    fidelity: Fidelity | None


def gather_evidence(
    model: PreparedModel,
    reader: ApplicantReader,
    cutoff: float | None,
    sample_rows: int,
    seed: int,
    advance: Advance = lambda _: None,
) -> Evidence:
    check_cutoff(model.reason_policy, cutoff)  # Refuse a bad cutoff before reading the file.
    random = np.random.default_rng(seed)
    sample = draw_sample(reader, sample_rows, random, lambda done: advance(0.25 * done))
    rule = decline_rule(model.reason_policy, cutoff, sample.raw_scores)
    tallies = _Tallies(model, reader, sample, rule.policy)
    _add_up(model, reader, sample, tallies, lambda done: advance(0.5 * done))
    shapes = measure_shapes(model, sample.rows)
    advantages = missing_advantages(model, sample, tallies.totals)
    advance(0.1)
    stability, overlap, fidelity = _probe_declines(model, sample, rule, random)
    advance(0.15)
    unused = [
        n for at, n in enumerate(model.schema.names) if at not in model.scorer.scored_features
    ]
    return Evidence(
        readable=sample.readable,
        declined=tallies.declined,
        unreadable=reader.unreadable,
        reading_notes=reader.notes,
        sampled=len(sample.rows),
        seed=seed,
        rule=rule,
        totals=tallies.totals,
        letters=tallies.letters.codes(),
        withheld=tallies.letters.withheld,
        withheld_letters=tallies.letters.withheld_letters,
        outcomes=tallies.outcomes.measure() if tallies.outcomes else None,
        groups=tallies.groups.measure(reader.group, reader.groups.names) if reader.group else None,
        # Favouring the elderly is lawful, so the younger are always the reference.
        ages=tallies.ages.measure(reader.age, AGE_GROUPS, to_first=True) if reader.age else None,
        age_rule=tallies.age_probe.measure() if tallies.age_probe else None,
        training_rows=tallies.training_rows.verdict(),
        drift=tallies.drift,
        look_imputed=_look_imputed(model, sample.rows),
        shapes=shapes,
        noise_terms=[s.term for s in model.shrinkage if not s.tau2 and s.term not in unused],
        unused_features=unused,
        missing_advantages=advantages,
        stability=stability,
        overlap=overlap,
        fidelity=fidelity,
    )


class _Tallies:
    """Whatever is added up over the file. Some of it needs scores alone, and the rest reasons."""

    def __init__(
        self, model: PreparedModel, reader: ApplicantReader, sample: Sample, deciding: ReasonPolicy
    ) -> None:
        self._model, self._deciding = model, deciding
        self.declined = 0
        self.totals, self.letters = Totals(model), Letters(model, sample.rows)
        self.drift, self.training_rows = FileDrift(model), TrainingRowsCheck(model)
        self.outcomes = OutcomeTally(model, reader, sample) if reader.target else None
        self.groups, self.ages = GroupTally(model), GroupTally(model)
        self.age_probe = None
        if reader.age:
            require_years(reader)
            at = model.schema.positions.get(reader.age)
            if at is not None and at in model.scorer.scored_features:
                self.age_probe = AgeProbe(model, at, sample.rows, deciding)

    def add_scores(self, applicants: Applicants) -> None:
        declined = self._deciding.declined(applicants.raw_scores)
        self.declined += int(declined.sum())
        self.training_rows.add(applicants.rows)
        bad = self.outcomes.bad if self.outcomes else None
        self.groups.add_scores(applicants.group, declined, applicants.outcome, bad)
        self.ages.add_scores(age_groups(applicants.age), declined, applicants.outcome, bad)
        if self.outcomes:
            self.outcomes.add_scores(applicants, declined)
        if self.age_probe:
            self.age_probe.add(applicants, declined)

    def add_reasons(self, applicants: Applicants) -> None:
        explained = self._model.explain(applicants.rows)
        self.totals.add_guard(explained)
        if not (applicants := applicants[explained.reconciled]):
            return
        if not explained.reconciled.all():
            explained = self._model.explain(applicants.rows)
        reasons = self._model.reasons(explained)
        declined = self._deciding.declined(explained.raw_scores)
        self.totals.add(explained, reasons, declined)
        self.letters.add(applicants.rows, explained, reasons, declined)
        self.drift.add(explained, reasons)
        self.groups.add_reasons(applicants.group, explained, reasons, declined)
        self.ages.add_reasons(age_groups(applicants.age), explained, reasons, declined)
        if self.outcomes:
            self.outcomes.add_reasons(applicants, reasons, declined)


def _add_up(
    model: PreparedModel,
    reader: ApplicantReader,
    sample: Sample,
    tallies: _Tallies,
    advance: Advance,
) -> None:
    """Every row is scored. TreeSHAP is slow, so approximate mode explains only the sample."""
    is_whole = sample.readable == len(sample.rows)
    explains_all = model.attribution.mode == "exact" and not is_whole

    def explain(applicants: Applicants, share_of_work: float) -> None:
        for start in range(0, len(applicants), BLOCK_ROWS):
            tallies.add_reasons(block := applicants[start : start + BLOCK_ROWS])
            advance(share_of_work * len(block) / len(applicants))

    reading = 0 if is_whole else 1 if explains_all else 0.3
    chunks = (
        [sample.applicants] if is_whole else reader.chunks(lambda done: advance(reading * done))
    )
    for chunk in chunks:
        tallies.add_scores(chunk)
        if explains_all:
            explain(chunk, 0)
    if not explains_all:
        explain(sample.applicants, 1 - reading)
    if not tallies.totals.rows:
        raise ReconciliationError("no row's channels sum to its raw score")


def _look_imputed(model: PreparedModel, rows: Floats) -> list[str]:
    """Features that training never saw missing, yet that have blanks here, or look filled in."""
    found = []
    for at in sorted(model.scorer.scored_features):
        facts, values = model.facts[at], rows[:, at]
        if facts.support.missing_seen or facts.feature.fill is not None:
            continue
        numbers = values[~np.isnan(values) & ~np.isin(values, facts.specials)]
        looks_filled = not facts.feature.categorical and has_a_fill(numbers)
        if looks_filled or has_blanks_that_were_filled(facts.feature, np.isnan(values).mean()):
            found.append(facts.feature.name)
    return found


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
