"""How far applicants have moved from the training rows, for a file or for a server's latest.

A bundle that was built with a file of applicants has those in place of its training rows.

The measure is the population stability index (PSI): over slots, the sum of
(share now - share in training) * ln(share now / share in training).

Chance alone gives a PSI of about (slots - 1) * (1 / applicants + 1 / training rows). So the
profile's slots are pooled into few, and nothing is measured on few applicants.
"""

import threading
from dataclasses import dataclass, replace

import numpy as np

from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.profile import FeatureProfile, Profile
from triad_server.reasons.baselines import declined_share
from triad_server.reasons.values import FeatureFacts

# The usual mark of a major shift. deploy/prometheus/alerts.yaml has the same number.
PSI_THRESHOLD = 0.25
FEWEST_APPLICANTS = 500
WINDOW = 1000
# This many blanks that training never saw are no stray ones, however few the applicants.
FEWEST_UNSEEN_BLANKS = 5

_NUMBER_SLOTS, _LEVEL_SLOTS = 10, 20
# A small training set gets fewer slots, so that its own sampling error stays small too.
_TRAINING_ROWS_A_SLOT = 50
# A rarer level counts as unseen, because a feature with many rare levels normally gets new ones.
_RARE_LEVEL_ROWS = 30
# An empty slot has no logarithm, so every slot is taken to hold at least this share.
_LEAST_SHARE = 0.001


@dataclass(frozen=True)
class Shift:
    """PSI and the decline rate, over the same applicants.

    `feature_psi` is by name, in the model's order. `decline_rate` is at the bundle's own cutoff,
    and None without one. `unseen_missing` is the share that lacks a feature, for each that the
    model scores and that no training row lacked.
    """

    feature_psi: dict[str, float]
    score_psi: float
    decline_rate: float | None
    unseen_missing: dict[str, float]

    @property
    def drifted_features(self) -> list[str]:
        """List the features whose PSI is over the threshold, worst first."""
        over = [name for name, psi in self.feature_psi.items() if psi > PSI_THRESHOLD]
        return sorted(over, key=lambda name: -self.feature_psi[name])


class FileDrift:
    """The drift of a whole file, added a chunk at a time. Memory does not grow with the file."""

    def __init__(self, model: PreparedModel, has_weights: bool = False) -> None:
        self._model, self._has_weights, profile = model, has_weights, model.population.profile
        self._slots = PsiSlots(model, profile) if profile else None
        self._rows, self._weight, self._squared_weights = 0, 0.0, 0.0
        size = len(self._slots.training) if self._slots else 0
        self._rows_in_slots, self._weight_in_slots = np.zeros((2, size))

    def add(self, decisions: Decisions, weights: Floats | None = None) -> None:
        intervals, scores = decisions.parts.states.interval, decisions.raw_scores
        self._rows += len(scores)
        self._weight += len(scores) if weights is None else float(weights.sum())
        self._squared_weights += len(scores) if weights is None else float(weights @ weights)
        if self._slots:
            self._rows_in_slots += (rows := self._slots.count(intervals, scores))
            weighted = rows if weights is None else self._slots.count(intervals, scores, weights)
            self._weight_in_slots += weighted

    def shift(self, decline_rate: float | None = None) -> Shift | None:
        """Measure the drift. None for too small a sample, and for a bundle without a profile."""
        profile, slots = self._model.population.profile, self._slots
        # Kish's effective sample size, which without weights is the number of rows.
        sample_size = round(self._weight**2 / (self._squared_weights or 1))
        if not (profile and slots) or sample_size < FEWEST_APPLICANTS:
            return None
        shares = self._weight_in_slots / self._weight
        by_weight = PsiSlots(self._model, profile, weighted=True).shift(shares, decline_rate)
        by_rows = slots.shift(self._rows_in_slots / self._rows, decline_rate)
        if self._has_weights:
            rows_only = lacks_feature_weights(self._model)
            return replace(by_weight, feature_psi=by_rows.feature_psi) if rows_only else by_weight
        # A file without weights may be sampled as the training rows were, or may be the population
        # that weighted training rows stand for. Only a difference from both is drift.
        pairs = by_rows.feature_psi.items()
        return replace(
            by_rows,
            score_psi=min(by_rows.score_psi, by_weight.score_psi),
            feature_psi={name: min(psi, by_weight.feature_psi[name]) for name, psi in pairs},
        )


class Window:
    """A server's latest applicants, in a ring buffer. Threads may share it.

    `add` only copies what the engine has already looked up. PSI is computed when metrics are read.
    """

    def __init__(self, model: PreparedModel, profile: Profile) -> None:
        self._slots = slots = PsiSlots(model, profile)
        interval_type = np.min_scalar_type(len(slots.of_interval))
        self._intervals: Ints = np.zeros((WINDOW, len(model.schema)), dtype=interval_type)
        self._scores = np.zeros(WINDOW)
        self._added = 0
        self._lock = threading.Lock()

    def add(self, decisions: Decisions, sampled: Bools | None = None) -> None:
        """Add the answered rows. `sampled` selects among all the rows that `decide` was given."""
        intervals, scores = decisions.parts.states.interval, decisions.raw_scores
        if sampled is not None:
            intervals, scores = intervals[kept := sampled[decisions.positions]], scores[kept]
        with self._lock:
            places = np.arange(self._added, self._added + len(scores))[-WINDOW:] % WINDOW
            self._intervals[places], self._scores[places] = intervals[-WINDOW:], scores[-WINDOW:]
            self._added += len(scores)

    def shift(self, model: PreparedModel) -> Shift | None:
        """Measure the drift, or return None for too few applicants.

        Versions of a model can share a window, so the cutoff is that of `model`.
        """
        with self._lock:
            if self._added < FEWEST_APPLICANTS:
                return None
            intervals = self._intervals[: self._added].copy()
            scores = self._scores[: self._added].copy()
        policy = model.reason_policy
        decline_rate = None if policy.cutoff is None else float(policy.declined(scores).mean())
        return self._slots.shift(self._slots.count(intervals, scores) / len(scores), decline_rate)

    def clear(self) -> None:
        with self._lock:
            self._added = 0

    @property
    def applicants(self) -> int:
        return min(self._added, WINDOW)

    def unseen_missing(self) -> dict[str, float]:
        """Return `Shift.unseen_missing`. Among few applicants, leave out features rarely blank."""
        with self._lock:
            intervals = self._intervals[: self._added].copy()
            scores = self._scores[: self._added].copy()
        blanks = self._slots.unseen_missing(self._slots.count(intervals, scores))
        fewest = FEWEST_UNSEEN_BLANKS if len(scores) < FEWEST_APPLICANTS else 0
        return {name: count / len(scores) for name, count in blanks.items() if count >= fewest}

    def measures_like(self, other: "Window") -> bool:
        """Say whether both windows have the same slots and the same training shares."""
        ours, theirs = vars(self._slots), vars(other._slots)
        return all(np.array_equal(ours[name], theirs[name]) for name in ours)


def window_sample(n_rows: int) -> Bools | None:
    """Pick the rows that stand for a batch too large for a window. None for a batch that fits.

    The pick is random, because a batch is often sorted, or interleaves several feeds: the last
    rows, or every nth row, could miss a fault altogether.
    """
    if n_rows <= WINDOW:
        return None
    sampled = np.zeros(n_rows, dtype=np.bool_)
    sampled[np.random.default_rng(0).choice(n_rows, WINDOW, replace=False)] = True
    return sampled


def training_decline_rate(model: PreparedModel, weighted: bool = False) -> float | None:
    """Return the declined share of the training rows, or of their weight, if the bundle has it."""
    policy, population, profile = model.reason_policy, model.population, model.population.profile
    if policy.cutoff is None:
        return None
    if weighted and population.weighted and profile:
        return declined_share(replace(profile.bands, rows=profile.bands.weight), policy)  # type: ignore[arg-type]
    if population.declined_rows is not None:
        return population.declined_rows / population.n_rows
    return declined_share(profile.bands, policy) if profile else None


def lacks_feature_weights(model: PreparedModel) -> bool:
    """Say whether a model was fitted with weights, yet its features' bins count only rows."""
    features = model.population.profile.features if model.population.profile else ()
    return model.population.weighted and all((f.weight == f.rows).all() for f in features)


class PsiSlots:
    """The pooled slots of each feature and then of the score, numbered end to end.

    `of_interval` gives the slot of each interval of InputStates, and `training` each slot's share.
    That share is of the training rows or, if `weighted`, of their weight.
    """

    def __init__(self, model: PreparedModel, profile: Profile, weighted: bool = False) -> None:
        pairs = zip(model.facts, profile.features, strict=True)
        of_interval, sums = zip(*(_feature_slots(*pair, weighted) for pair in pairs), strict=True)
        bands = profile.bands
        of_band = _pooled(bands.rows, _NUMBER_SLOTS)
        firsts = np.flatnonzero(np.diff(of_band)) + 1
        # Halfway between two bands, so that roundoff moves no score that many applicants share.
        self._score_cuts = bands.highest[firsts - 1] / 2 + bands.lowest[firsts] / 2
        sums = (*sums, np.bincount(of_band, bands.weight if weighted else bands.rows))

        self._names = model.schema.names
        self._starts = starts_of([len(each) for each in sums])[:-1]
        self._interval_keys = np.concatenate([facts.intervals.keys for facts in model.facts])
        self.of_interval: Ints = np.concatenate(list(map(np.add, of_interval, self._starts)))
        self.training: Floats = np.concatenate([each / each.sum() for each in sums])
        never_missing = ~np.array([facts.support.missing_seen for facts in model.facts])
        self._never_missing = np.flatnonzero(never_missing & model.scorer.is_scored)
        # A small training set cannot show that a slot's share is under one row in all of its rows.
        self._least_share = max(_LEAST_SHARE, 1 / profile.bands.n_rows)

    def count(self, intervals: Ints, scores: Floats, weights: Floats | None = None) -> Floats:
        """Count the applicants in each slot, or sum their weights."""
        of_scores = self._starts[-1] + self._score_cuts.searchsorted(scores)
        slots = np.column_stack((self.of_interval.take(intervals), of_scores))
        of_cells = None if weights is None else weights.repeat(slots.shape[1])
        return np.bincount(slots.ravel(), of_cells, len(self.training)).astype(np.float64)

    def shift(self, shares: Floats, decline_rate: float | None) -> Shift:
        now, then = np.maximum([shares, self.training], self._least_share)
        *features, score = np.add.reduceat((now - then) * np.log(now / then), self._starts).tolist()
        feature_psi = dict(zip(self._names, features, strict=True))
        return Shift(feature_psi, score, decline_rate, self.unseen_missing(shares))

    def unseen_missing(self, slots: Floats) -> dict[str, float]:
        """Pick the missing slot's count or share, for each feature that no training row lacked."""
        # A feature's first slot is missing.
        return {self._names[at]: float(slots[self._starts[at]]) for at in self._never_missing}


def _feature_slots(
    facts: FeatureFacts, profile: FeatureProfile, weighted: bool
) -> tuple[Ints, Floats]:
    """Find each interval's pooled slot, and each slot's training rows or their weight.

    The slots are missing, unseen, each special value, and then the pooled bins or levels. A number
    outside the training range counts as unseen.
    """
    missing, unseen, unknown = 0, 1, profile.axis.size - 1
    ordinary = np.arange(1, unknown)
    if facts.feature.categorical:
        ordinary = ordinary[profile.rows[ordinary] >= _RARE_LEVEL_ROWS]
        fit = len(ordinary) <= _LEVEL_SLOTS
        pools = np.arange(len(ordinary)) if fit else _pooled(profile.rows[ordinary], _LEVEL_SLOTS)
    else:
        pools = _pooled(profile.rows[ordinary], _NUMBER_SLOTS)
    of_slot = np.full(len(profile.rows), unseen)
    of_slot[0] = missing
    of_slot[unknown + 1 :] = 2 + np.arange(len(facts.specials))
    of_slot[ordinary] = 2 + len(facts.specials) + pools

    intervals = facts.intervals
    of_interval = of_slot[profile.slots_of(intervals.points, facts.specials)]
    of_interval[intervals.oov & intervals.ordinary] = unseen
    sums = np.bincount(of_slot, profile.weight if weighted else profile.rows)
    return of_interval, sums.astype(np.float64)


def _pooled(rows: Ints, most: int) -> Ints:
    """Join neighbouring slots into pools of about equal rows, by each slot's middle row."""
    total = max(int(rows.sum()), 1)
    shares = min(most, max(2, total // _TRAINING_ROWS_A_SLOT))
    share = np.minimum((2 * rows.cumsum() - rows) * shares // (2 * total), shares - 1)
    return np.unique(share, return_inverse=True)[1]
