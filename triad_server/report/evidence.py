"""Every measurement of a report, taken in bounded memory."""

import numpy as np

from triad_server.changes.prospects import Prospect
from triad_server.data.imputed import has_a_fill, has_blanks_that_were_filled
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import ReconciliationError
from triad_server.monitoring.drift import FileDrift, lacks_feature_weights, training_decline_rate
from triad_server.reasons.rule_set import Rule
from triad_server.report.age import AGE_GROUPS, AgeProbe, age_groups
from triad_server.report.agreement import Agreement, Stability, measure_overlap, measure_stability
from triad_server.report.applicants import Advance, ApplicantReader, Applicants
from triad_server.report.declines import (
    DeclineRule,
    baseline_applicants,
    check_cutoff,
    decline_rule,
)
from triad_server.report.fidelity import Fidelity, measure_fidelity, missing_advantages
from triad_server.report.groups import GroupTally
from triad_server.report.letters import CitationTally
from triad_server.report.notices import NoticeTally
from triad_server.report.outcomes import OutcomeTally
from triad_server.report.plan_shares import plan_shares, search_declines
from triad_server.report.rates import FEWEST_SHOWN, WeightedCount
from triad_server.report.sampling import blocks_of, draw_sample
from triad_server.report.shapes import measure_shapes
from triad_server.report.totals import Totals
from triad_server.report.training_rows import TrainingRowsCheck

PROBED_DECLINES = 2000


class ReportEvidence:
    """All that a report shows. It holds aggregates, and no applicant's values.

    `declined` counts among all the `readable` rows, and `totals` only among those explained. A
    measurement is None where it was not asked for, or where the data cannot support it.
    """

    def __init__(
        self,
        model: PreparedModel,
        reader: ApplicantReader,
        cutoff: float | None,
        sample_rows: int,
        seed: int,
        advance: Advance = lambda _: None,
    ) -> None:
        check_cutoff(model.reason_policy, cutoff)  # Refuse a bad cutoff before reading the file.
        random = np.random.default_rng(seed)
        sample = draw_sample(reader, sample_rows, random, lambda done: advance(0.25 * done))
        self.readable, self.sampled, self.seed = reader.readable, len(sample), seed
        self.unreadable, self.reading_notes = reader.unreadable, reader.notes
        self.weight, self.lacks_weights = reader.weight, reader.lacks_weights
        self.rule = decline_rule(model.reason_policy, cutoff, sample.raw_scores, sample.weights)
        self._tally(model, reader, sample, lambda done: advance(0.5 * done))

        self.rules_lacking = [rule for rule in Rule if rule not in model.reference.rule_set]
        self.psi_is_of_rows = lacks_feature_weights(model)
        self.training_decline_rate = training_decline_rate(model, reader.weight is not None)
        self.look_imputed = _look_imputed(model, sample)
        names, moving = model.schema.names, model.schema.with_inputs(model.scorer.scored_features)
        unscored = [name for at, name in enumerate(names) if not model.scorer.is_scored[at]]
        self.noise_terms = [s.term for s in model.shrinkage if not (s.tau2 or s.term in unscored)]
        self.unused_features = [n for n in unscored if model.schema.positions[n] not in moving]
        self.shapes = measure_shapes(model, sample.rows, sample.weights)
        self.missing_advantages = missing_advantages(model, sample, self.totals)
        advance(0.1)
        probed = _probe_declines(model, sample, self.rule, random)
        self.stability, self.overlap, self.fidelity = probed
        advance(0.15)

    def _tally(
        self, model: PreparedModel, reader: ApplicantReader, sample: Applicants, advance: Advance
    ) -> None:
        """Score and explain every row. Approximate mode is slow, so explains only the sample."""
        deciding, by_decision = self.rule.policy, WeightedCount.zeros(2)
        self.totals, letters = Totals(model), CitationTally(model, sample)
        notices = NoticeTally(model)
        drift, training = FileDrift(model, reader.weight is not None), TrainingRowsCheck(model)
        outcomes = OutcomeTally(model, reader, sample) if reader.target else None
        bad, age, age_probe = outcomes.bad if outcomes else None, reader.age, None
        groups = GroupTally(model, lambda applicants: applicants.group, bad)
        ages = GroupTally(model, age_groups, bad)
        if age:
            age.require_ages()
            moving = model.schema.with_inputs(model.scorer.scored_features)
            if model.schema.positions.get(age.name) in moving:
                age_probe = AgeProbe(model, age, sample, deciding)

        def explain(block: Applicants) -> None:
            decisions = self.rule.decide(model, block)
            answered = block[decisions.positions]
            declined, declines = answered[decisions.declined], decisions[decisions.declined]
            notices.add(decisions, answered.weights)
            drift.add(decisions, answered.weights)
            self.totals.add(decisions, answered.weights)
            self.totals.add_declines(declines, declined.weights)
            letters.add(declines, declined.weights)
            for tally in groups, ages:
                tally.add_channels(answered, decisions)
                tally.add_reasons(declined, declines.reasons)
            if outcomes:
                outcomes.add_reasons(declined, declines.reasons)

        is_whole = self.readable == len(sample)
        explains_all = model.attribution.mode == "exact" and not is_whole
        # The share of this step's time that goes to reading the file again.
        reading = 0 if is_whole else 1 if explains_all else 0.3
        for chunk in [sample] if is_whole else reader.chunks(lambda done: advance(reading * done)):
            is_declined = deciding.declined(chunk.raw_scores)
            by_decision.add(chunk.weights, is_declined)
            training.add(chunk.rows)
            for tally in groups, ages, outcomes, age_probe:
                if tally:
                    tally.add_scores(chunk, is_declined)
            for block in blocks_of(chunk) if explains_all else ():
                explain(block)
        for block in () if explains_all else blocks_of(sample):
            explain(block)
            advance((1 - reading) * len(block) / len(sample))
        if not (explained := self.totals.explained).rows:
            raise ReconciliationError("no row's channels sum to its raw score")

        self.declined: int = by_decision[1].rows
        self.declined_share = float(by_decision[1].share_of(by_decision.total()))
        self._search(model, sample, [groups, ages])
        self.letters = letters.codes(self.totals.declines.weight)
        self.notices = notices.measure()
        self.outcomes = outcomes.measure() if outcomes else None
        self.groups = groups.measure(reader.group, reader.groups.names) if reader.group else None
        # Favouring the elderly is lawful, so the younger are always the reference.
        self.ages = ages.measure(age.name, AGE_GROUPS, to_first=True) if age else None
        self.age_rule = age_probe.measure() if age_probe else None
        self.training_rows = training.verdict()
        decline_rate = explained.declines / explained.weight
        self.drift = drift.shift(decline_rate if self.rule.source == "bundle" else None)

    def _search(self, model: PreparedModel, sample: Applicants, groups: list[GroupTally]) -> None:
        """Count the declines that have a plan, if the bundle has levers and can search them."""
        self.levers = model.levers
        by_prospect = WeightedCount.zeros(len(Prospect))
        if self.levers and model.reference.profile:
            searched, prospects = search_declines(model, sample, self.rule.policy)
            by_prospect.add(searched.weights, prospects)
            for tally in groups:
                tally.add_prospects(searched, prospects)
        self.plan_shares = plan_shares(by_prospect)


def _look_imputed(model: PreparedModel, sample: Applicants) -> list[str]:
    """List the fields that training never saw missing, yet have blanks here or look filled in."""
    found = []
    for at in sorted(model.schema.with_inputs(model.scorer.scored_features)):
        facts, values = model.facts[at], sample.rows[:, at]
        if facts.feature.expression:
            continue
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
) -> tuple[Stability | None, Agreement | None, Fidelity | None]:
    """Run the tests that score or rank some of the sample's declines again."""
    deciding = rule.policy
    declined = sample[deciding.declined(sample.raw_scores)][:PROBED_DECLINES]
    declines = rule.decide(model, declined) if declined else None
    if not declines or np.count_nonzero(np.diff(declines.reasons.row_starts)) < FEWEST_SHOWN:
        return None, None, None
    weights = declined.weights[declines.positions]
    in_use = deciding.baseline
    peers: dict[str, Applicants] = {
        name: found
        for name in (in_use, "cutoff")
        if (found := baseline_applicants(model, sample, deciding, name))
    }
    overlap = measure_overlap(declines, weights, peers.get("cutoff"), deciding)
    if in_use not in peers:
        return None, overlap, None
    stability = measure_stability(declines, weights, peers, random)
    fidelity = measure_fidelity(declines, weights, peers[in_use], deciding, random)
    return stability, overlap, fidelity
