"""What the model's own score does when inputs change. No attribution is trusted here."""

from dataclasses import dataclass

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Bools, Floats
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.ranking import Reasons
from triad_server.reasons.rules import NEGLIGIBLE
from triad_server.report.sampling import Sample
from triad_server.report.totals import Totals, rows_and_ranks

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
    """How much an applicant gains by lacking a feature's value. Positive helps them.

    `on_file` compares mean contributions, missing against observed. `if_blanked` is the mean move
    of the raw score when applicants who have a value leave it out. Either is None where the data
    has no rows to measure it on.
    """

    feature: str
    missing_rows: int
    seen_in_training: bool
    on_file: float | None
    if_blanked: float | None

    @property
    def gain(self) -> float:
        return max(self.on_file or 0, self.if_blanked or 0)


def measure_fidelity(
    model: PreparedModel,
    declines: Floats,
    reasons: Reasons,
    peers: Floats,
    deciding: ReasonPolicy,
    random: np.random.Generator,
) -> Fidelity:
    row, rank = rows_and_ranks(reasons)
    sizes = np.diff(reasons.feature_starts)
    cited_at = np.full(declines.shape, np.inf)
    cited_at[row.repeat(sizes), reasons.features] = rank.repeat(sizes)
    rows, cited_at = declines[np.unique(row)], cited_at[np.unique(row)]
    before = np.tile(model.scorer.raw_scores(rows), (DONORS, 1))

    # The cited and the random features copy from the same donors. The random ones are drawn only
    # from features that the model uses, as the others would make the cited ones look better.
    donors = peers[random.integers(len(peers), size=(DONORS, len(rows)))]
    used = sorted(model.scorer.scored_features)
    drawn_at = np.full(donors.shape, np.inf)
    drawn_at[..., used] = random.random((DONORS, len(rows), len(used))).argsort(axis=2)

    def effect(reset: Bools) -> tuple[Effect, Floats]:
        after = model.scorer.raw_scores(np.where(reset, donors, rows).reshape(-1, rows.shape[1]))
        gains = deciding.sign * (before - after.reshape(before.shape)).mean(axis=0)
        return Effect(float(gains.mean()), float(np.mean(~deciding.declined(after)))), gains

    resets = []
    for depth in [*(depth for depth in _DEPTHS if depth <= rank.max()), None]:
        cited = cited_at < (depth or np.inf)
        count = cited.sum(axis=1, keepdims=True)
        (ours, gains), (chance, chance_gains) = effect(cited), effect(drawn_at < count)
        wins = float(np.mean(gains > chance_gains + NEGLIGIBLE))
        resets.append(Reset(depth, float(count.mean()), ours, chance, wins))
    return Fidelity(len(rows), resets)


def missing_advantages(
    model: PreparedModel, sample: Sample, totals: Totals
) -> list[MissingAdvantage]:
    """The features where either gain is as large as a reason must be, largest first."""
    policy, found = model.reason_policy, []
    missing = model.states.read(sample.rows).missing
    for at in sorted(model.scorer.scored_features):
        on_file = if_blanked = None
        if 0 < (absent := int(totals.counts.missing[at])) < totals.rows:
            observed_mean = totals.sum_where_observed[at] / (totals.rows - absent)
            on_file = policy.sign * float(observed_mean - totals.sum_where_missing[at] / absent)
        holders = np.flatnonzero(~missing[:, at])[:BLANKED_ROWS]
        if len(holders) and model.schema.features[at].takes_missing:
            blanked = sample.rows[holders]
            blanked[:, at] = np.nan
            change = sample.raw_scores[holders] - model.scorer.raw_scores(blanked)
            if_blanked = policy.sign * float(change.mean())
        name, seen = model.schema.names[at], model.reference.support[at].missing_seen
        found.append(MissingAdvantage(name, absent, seen, on_file, if_blanked))
    least = max(policy.min_gap, NEGLIGIBLE)
    return sorted((each for each in found if each.gain >= least), key=lambda each: -each.gain)
