"""What the model's own score does when inputs change. No test here relies on an attribution."""

from dataclasses import dataclass

import numpy as np

from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.engine.rare_levels import FEWEST_LEVEL_ROWS
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.rules import NEGLIGIBLE
from triad_server.report.applicants import Applicants
from triad_server.report.totals import Totals

DONORS = 4
BLANKED_ROWS = 500
_DEPTHS = (1, 2, 3)


@dataclass(frozen=True)
class Effect:
    """What resetting some features does to declines.

    `gain` is the mean move of the raw score toward approval. `approved` is the share of declines
    that it takes across the cutoff.
    """

    gain: float
    approved: float


@dataclass(frozen=True)
class Reset:
    """Resetting the cited features, compared with resetting as many random ones.

    To reset a feature is to copy its value from a baseline applicant, the donor. The cited features
    are those of the first `reasons` reasons, or of all if that is None, and `features` is their
    mean number. `cited_wins` is the share of declines for which they gain more than the random
    ones.
    """

    reasons: int | None
    features: float
    cited: Effect
    random: Effect
    cited_wins: float


@dataclass(frozen=True)
class Fidelity:
    declines: int
    resets: list[Reset]


@dataclass(frozen=True)
class MissingAdvantage:
    """How much an applicant gains by leaving a feature blank. Positive helps them.

    `on_file` compares mean contributions, blank against observed. `if_blanked` is the mean move
    of the raw score when applicants who have a value leave it out. Either is None where the data
    has too few rows to measure it on.
    """

    feature: str
    blank_rows: int
    seen_in_training: bool
    on_file: float | None
    if_blanked: float | None

    @property
    def gain(self) -> float:
        return max(self.on_file or 0, self.if_blanked or 0)


def measure_fidelity(
    declines: Decisions,
    weights: Floats,
    peers: Applicants,
    deciding: ReasonPolicy,
    random: np.random.Generator,
) -> Fidelity:
    model, reasons = declines.model, declines.reasons
    row, rank, has_reason = reasons.row, reasons.rank, np.unique(reasons.row)
    sizes = np.diff(reasons.feature_starts)
    cited_at = np.full(declines.rows.shape, np.inf)
    cited_at[row.repeat(sizes), reasons.features] = rank.repeat(sizes)
    rows, cited_at = declines.rows[has_reason], cited_at[has_reason]

    def mean(by_decline: Floats | Bools | Ints) -> float:
        return float(np.average(by_decline, weights=weights[has_reason]))

    # The cited and the random features copy from the same donors. The random ones are drawn only
    # from features that the model uses, as the others would make the cited ones look better.
    chances = peers.weights / peers.weights.sum()
    donors = peers.rows[random.choice(len(peers), (DONORS, len(rows)), p=chances)]
    used = sorted(model.scorer.scored_features)
    drawn_at = np.full(donors.shape, np.inf)
    drawn_at[..., used] = random.random((DONORS, len(rows), len(used))).argsort(axis=2)

    def effect(reset: Bools) -> tuple[Effect, Floats]:
        after = model.scorer.raw_scores(np.where(reset, donors, rows).reshape(-1, rows.shape[1]))
        after = after.reshape(DONORS, len(rows))
        gains = deciding.sign * (declines.raw_scores[has_reason] - after).mean(axis=0)
        approved = np.mean([~deciding.declined(scores) for scores in after], axis=0)
        return Effect(mean(gains), mean(approved)), gains

    resets = []
    for depth in [*(depth for depth in _DEPTHS if depth <= rank.max()), None]:
        cited = cited_at < (depth or np.inf)
        count = cited.sum(axis=1, keepdims=True)
        (ours, gains), (chance, chance_gains) = effect(cited), effect(drawn_at < count)
        wins = mean(gains > chance_gains + NEGLIGIBLE)
        resets.append(Reset(depth, mean(count[:, 0]), ours, chance, wins))
    return Fidelity(len(rows), resets)


def missing_advantages(
    model: PreparedModel, sample: Applicants, totals: Totals
) -> list[MissingAdvantage]:
    """List the features where a blank gains as much as a reason's least gap, largest first.

    A field that is blank neither in training nor in this file is one that nobody can leave out.
    A special value that means missing counts neither as a blank nor as an observed value.
    """
    policy, found = model.reason_policy, []
    missing = model.states.read(sample.rows).missing
    for at in sorted(model.schema.with_inputs(model.scorer.scored_features)):
        on_file = None
        blanks = int(totals.blank_rows[at])
        name, seen = model.schema.names[at], model.reference.support[at].missing_seen
        if not (seen or blanks):
            continue
        present_weight = totals.explained.weight - totals.explained.missing[at]
        has_rows = min(blanks, totals.observed_rows[at]) >= FEWEST_LEVEL_ROWS and present_weight > 0
        if has_rows and model.scorer.is_scored[at]:
            observed_mean = totals.sum_where_observed[at] / present_weight
            blank_mean = totals.sum_where_blank[at] / totals.blank_weight[at]
            on_file = policy.sign * float(observed_mean - blank_mean)
        holders = sample[np.flatnonzero(~missing[:, at])[:BLANKED_ROWS]]
        if_blanked = _gain_if_blanked(model, holders, at)
        found.append(MissingAdvantage(name, blanks, seen, on_file, if_blanked))
    least = max(policy.min_gap, NEGLIGIBLE)
    return sorted((each for each in found if each.gain >= least), key=lambda each: -each.gain)


def _gain_if_blanked(model: PreparedModel, holders: Applicants, at: int) -> float | None:
    """Measure the mean gain from leaving out a field, and so losing all that derives from it."""
    schema, feature = model.schema, model.schema.features[at]
    if len(holders) < FEWEST_LEVEL_ROWS or feature.expression or not feature.takes_missing:
        return None
    blanked = holders.rows.copy()
    blanked[:, at] = np.nan
    if model.scorer.errors_of(blanked := schema.with_derived(blanked)):
        return None
    change = holders.raw_scores - model.scorer.raw_scores(blanked)
    return model.reason_policy.sign * float(np.average(change, weights=holders.weights))
