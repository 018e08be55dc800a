"""Every measurement of a report, taken in bounded memory."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from triad_server.data.imputed import has_a_fill, has_blanks_that_were_filled
from triad_server.engine.deciding import decide
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import ReconciliationError
from triad_server.monitoring.drift import (
    FileDrift,
    Shift,
    lacks_feature_weights,
    training_decline_rate,
)
from triad_server.reasons.policy import ReasonPolicy
from triad_server.report.age import AGE_GROUPS, AgeProbe, AgeRule, age_groups
from triad_server.report.agreement import Overlap, Stability, measure_overlap, measure_stability
from triad_server.report.applicants import Advance, ApplicantReader, Applicants
from triad_server.report.declines import (
    DeclineRule,
    baseline_applicants,
    check_cutoff,
    decline_rule,
)
from triad_server.report.fidelity import (
    Fidelity,
    MissingAdvantage,
    measure_fidelity,
    missing_advantages,
)
from triad_server.report.groups import GroupComparison, GroupTally
from triad_server.report.letters import CitationTally, CitedCode
from triad_server.report.outcomes import OutcomeFigures, OutcomeTally
from triad_server.report.rates import FEWEST_SHOWN, WeightedCount
from triad_server.report.sampling import Sample, blocks_of, draw_sample
from triad_server.report.shapes import Shapes, measure_shapes
from triad_server.report.totals import Totals
from triad_server.report.training_rows import TrainingRows, TrainingRowsCheck

PROBED_DECLINES = 2000


@dataclass(frozen=True, eq=False)
class ReportEvidence:
    """All that a report shows. It holds aggregates, and no applicant's values.

    `declined` counts among all the `readable` rows, and `totals` only among those explained. A
    measurement is None where it was not asked for, or where the data cannot support it. `weight`
    names the column of weights. `lacks_weights` says that only the fit had weights, and
    `psi_is_of_rows` that the features' PSI cannot use the weights.
    """

    readable: int
    declined: int
    declined_share: float
    weight: str | None
    lacks_weights: bool
    unreadable: Counter[str | None]
    reading_notes: list[str]
    sampled: int
    seed: int
    rule: DeclineRule
    totals: Totals
    letters: list[CitedCode]
    withheld: Counter[str]
    withheld_letters: int
    outcomes: OutcomeFigures | None
    groups: GroupComparison | None
    ages: GroupComparison | None
    age_rule: AgeRule | None
    training_rows: TrainingRows
    drift: Shift | None
    psi_is_of_rows: bool
    training_decline_rate: float | None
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
) -> ReportEvidence:
    check_cutoff(model.reason_policy, cutoff)  # Refuse a bad cutoff before reading the file.
    random = np.random.default_rng(seed)
    sample = draw_sample(reader, sample_rows, random, lambda done: advance(0.25 * done))
    sampled = sample.applicants
    rule = decline_rule(model.reason_policy, cutoff, sampled.raw_scores, sampled.weights)
    tallies = _Tallies(model, reader, sample, rule.policy)
    _add_up(model, reader, sample, tallies, lambda done: advance(0.5 * done))
    shapes = measure_shapes(model, sampled.rows, sampled.weights)
    advantages = missing_advantages(model, sampled, tallies.totals)
    advance(0.1)
    stability, overlap, fidelity = _probe_declines(model, sampled, rule, random)
    advance(0.15)
    unused = [
        n for at, n in enumerate(model.schema.names) if at not in model.scorer.scored_features
    ]
    explained = tallies.totals.explained
    return ReportEvidence(
        readable=sample.readable,
        declined=tallies.declined.rows,
        declined_share=float(tallies.declined.share_of(tallies.scored)),
        weight=reader.weight,
        lacks_weights=reader.lacks_weights,
        unreadable=reader.unreadable,
        reading_notes=reader.notes,
        sampled=len(sampled),
        seed=seed,
        rule=rule,
        totals=tallies.totals,
        letters=tallies.letters.codes(tallies.totals.declines.weight),
        withheld=tallies.letters.withheld,
        withheld_letters=tallies.letters.withheld_letters,
        outcomes=tallies.outcomes.measure() if tallies.outcomes else None,
        groups=tallies.groups.measure(reader.group, reader.groups.names) if reader.group else None,
        # Favouring the elderly is lawful, so the younger are always the reference.
        ages=tallies.ages.measure(reader.age.name, AGE_GROUPS, to_first=True)
        if reader.age
        else None,
        age_rule=tallies.age_probe.measure() if tallies.age_probe else None,
        training_rows=tallies.training_rows.verdict(),
        drift=tallies.drift.shift(
            explained.declines / explained.weight if rule.source == "bundle" else None
        ),
        psi_is_of_rows=lacks_feature_weights(model),
        training_decline_rate=training_decline_rate(model, weighted=reader.weight is not None),
        look_imputed=_look_imputed(model, sampled),
        shapes=shapes,
        noise_terms=[s.term for s in model.shrinkage if not s.tau2 and s.term not in unused],
        unused_features=unused,
        missing_advantages=advantages,
        stability=stability,
        overlap=overlap,
        fidelity=fidelity,
    )


class _Tallies:
    """Every tally of a report. `add_scores` feeds those that need no explanation."""

    def __init__(
        self, model: PreparedModel, reader: ApplicantReader, sample: Sample, deciding: ReasonPolicy
    ) -> None:
        self._model, self._deciding = model, deciding
        self.scored, self.declined = WeightedCount.zeros(), WeightedCount.zeros()
        self.totals, self.letters = Totals(model), CitationTally(model, sample.applicants)
        self.drift = FileDrift(model, has_weights=reader.weight is not None)
        self.training_rows = TrainingRowsCheck(model)
        self.outcomes = OutcomeTally(model, reader, sample) if reader.target else None
        self.groups, self.ages = GroupTally(model), GroupTally(model)
        self.age_probe = None
        if reader.age:
            reader.age.require_ages()
            if model.schema.positions.get(reader.age.name) in model.scorer.scored_features:
                self.age_probe = AgeProbe(model, reader.age, sample.applicants, deciding)

    def add_scores(self, applicants: Applicants) -> None:
        declined = self._deciding.declined(applicants.raw_scores)
        self.scored.add(applicants.weights)
        self.declined.add(applicants.weights[declined])
        self.training_rows.add(applicants.rows)
        bad = self.outcomes.bad if self.outcomes else None
        self.groups.add_scores(applicants.group, applicants, declined, bad)
        self.ages.add_scores(age_groups(applicants.age), applicants, declined, bad)
        if self.outcomes:
            self.outcomes.add_scores(applicants, declined)
        if self.age_probe:
            self.age_probe.add(applicants, declined)

    def add_reasons(self, applicants: Applicants) -> None:
        decisions = decide(self._model, applicants.rows)
        applicants = applicants[decisions.positions]
        self.totals.add(decisions, applicants.weights)
        self.drift.add(decisions, applicants.weights)
        self.groups.add_channels(applicants.group, decisions, applicants.weights)
        self.ages.add_channels(age_groups(applicants.age), decisions, applicants.weights)

        is_declined = self._deciding.declined(decisions.raw_scores)
        declined, declines = applicants[is_declined], decisions[is_declined]
        self.totals.add_declines(declines, declined.weights)
        self.letters.add(declines, declined.weights)
        self.groups.add_reasons(declined.group, declines.reasons, declined.weights)
        self.ages.add_reasons(age_groups(declined.age), declines.reasons, declined.weights)
        if self.outcomes:
            self.outcomes.add_reasons(declined, declines.reasons)


def _add_up(
    model: PreparedModel,
    reader: ApplicantReader,
    sample: Sample,
    tallies: _Tallies,
    advance: Advance,
) -> None:
    """Score and explain every row. Approximate mode explains only the sample, as it is slow."""
    is_whole = sample.readable == len(sample.applicants)
    explains_all = model.attribution.mode == "exact" and not is_whole

    def explain(applicants: Applicants, share_of_work: float) -> None:
        for block in blocks_of(applicants):
            tallies.add_reasons(block)
            advance(share_of_work * len(block) / len(applicants))

    # The share of this step's time that goes to reading the file again.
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
    if not tallies.totals.explained.rows:
        raise ReconciliationError("no row's channels sum to its raw score")


def _look_imputed(model: PreparedModel, sample: Applicants) -> list[str]:
    """List the features that training never saw missing, yet have blanks here or look filled in."""
    found = []
    for at in sorted(model.scorer.scored_features):
        facts, values = model.facts[at], sample.rows[:, at]
        if facts.support.missing_seen or facts.feature.fill is not None:
            continue
        numbers = values[~np.isnan(values) & ~np.isin(values, facts.specials)]
        looks_filled = not facts.feature.categorical and has_a_fill(numbers)
        blank_share = float(np.average(np.isnan(values), weights=sample.weights))
        if looks_filled or has_blanks_that_were_filled(facts.feature, blank_share):
            found.append(facts.feature.name)
    return found


def _probe_declines(
    model: PreparedModel, sample: Applicants, rule: DeclineRule, random: np.random.Generator
) -> tuple[Stability | None, Overlap | None, Fidelity | None]:
    """Run the tests that score or rank some of the sample's declines again."""
    declined = sample[rule.policy.declined(sample.raw_scores)][:PROBED_DECLINES]
    declines = decide(model, declined.rows) if declined else None
    if not declines or np.count_nonzero(np.diff(declines.reasons.row_starts)) < FEWEST_SHOWN:
        return None, None, None
    weights = declined.weights[declines.positions]
    overlap = measure_overlap(declines, weights, sample, rule)
    in_use = model.reason_policy.baseline
    peers: dict[str, Applicants] = {
        name: found
        for name in (in_use, "cutoff")
        if name in model.baselines and (found := baseline_applicants(model, sample, rule, name))
    }
    if in_use not in peers:
        return None, overlap, None
    stability = measure_stability(declines, weights, peers, random)
    fidelity = measure_fidelity(declines, weights, peers[in_use], rule.policy, random)
    return stability, overlap, fidelity
