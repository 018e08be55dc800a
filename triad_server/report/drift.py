"""How far a file's applicants have moved from the training rows, with or without weights."""

from dataclasses import replace

import numpy as np

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.model.arrays import Floats
from triad_server.monitoring.drift import FEWEST_APPLICANTS, PsiSlots, Shift, training_decline_rate
from triad_server.reasons.baselines import declined_share
from triad_server.report.rates import WeightedCount


class DriftTally:
    """Sums by slot of the population stability index (PSI), for a bundle that has a profile."""

    def __init__(self, model: PreparedModel, has_weights: bool) -> None:
        self._model, self._has_weights = model, has_weights
        self.training_decline_rate = training_decline_rate(model)
        profile, policy = model.reference.profile, model.reason_policy
        self._slots = PsiSlots(model, profile) if profile else None
        self._weighted_slots = None
        if profile and model.provenance.weighted:
            self._weighted_slots = PsiSlots(model, profile, weighted=True)
            if has_weights and policy.cutoff is not None:
                bands = replace(profile.bands, rows=profile.bands.weight)  # type: ignore[arg-type]
                self.training_decline_rate = declined_share(bands, policy)
        # By decision at the bundle's own cutoff: approved, then declined.
        self._applicants = WeightedCount.zeros(2)
        self._rows, self._weights = np.zeros((2, len(self._slots.training) if self._slots else 0))

    def add(self, explained: Explained, weights: Floats) -> None:
        runs, scores = explained.parts.states.run, explained.raw_scores
        self._applicants.add(weights, self._model.reason_policy.declined(scores).astype(np.intp))
        if self._slots:
            self._rows += self._slots.count(runs, scores)
            self._weights += self._slots.count(runs, scores, weights)

    def measure(self) -> Shift | None:
        """Measure the drift. Return None without a profile, or for too small a sample."""
        everyone = self._applicants.total()
        # Kish's effective sample size, which without weights is the number of rows.
        if not self._slots or round(everyone.weight**2 / everyone.squares) < FEWEST_APPLICANTS:
            return None
        has_cutoff = self._model.reason_policy.cutoff is not None
        decline_rate = float(self._applicants[1].share_of(everyone)) if has_cutoff else None
        shares = self._weights / everyone.weight
        if not self._weighted_slots:
            return self._slots.shift(shares, decline_rate)
        by_weight = self._weighted_slots.shift(shares, decline_rate)
        by_rows = self._slots.shift(self._rows / everyone.rows, decline_rate)
        if self._has_weights:
            # A profile holds no weights for the features' slots, so rows are compared with rows.
            return replace(by_weight, feature_psi=by_rows.feature_psi)
        # A file without weights may be sampled as the training rows were, or may be the population
        # that those rows stand for. Only a difference from both is drift.
        pairs = by_rows.feature_psi.items()
        return replace(
            by_rows,
            score_psi=min(by_rows.score_psi, by_weight.score_psi),
            feature_psi={name: min(psi, by_weight.feature_psi[name]) for name, psi in pairs},
        )
