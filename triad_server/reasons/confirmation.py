"""Asks the model whether a reason is true of one applicant: would other values score better?

A reason's largest feature is given the training rows' other values, on the side that the letter
advises, and each value counts by its rows.
"""

from collections.abc import Sequence

import numpy as np

from triad_server.method.attribution import Attribution
from triad_server.method.channels import Decomposition
from triad_server.method.trial_values import N_TRIAL_VALUES, TrialValues
from triad_server.method.what_if import curves_of, own_shapes
from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.scoring_model import ScoringModel
from triad_server.reasons.rules import HELPS_ALONE, NO_HELP, UNCHECKED
from triad_server.reasons.standing import Direction
from triad_server.reasons.values import FeatureFacts

# Curves are computed for this many reasons at a time, to bound the memory that they take.
_BLOCK_REASONS = 1024
_TRIAL_POSITIONS = np.arange(N_TRIAL_VALUES)


class Confirmer:
    """The check of one model's reasons. `directions` has a Direction for each interval."""

    def __init__(
        self,
        scorer: ScoringModel,
        attribution: Attribution,
        facts: Sequence[FeatureFacts],
        directions: Ints,
        adverse_sign: float,
        least_gain: float,
    ) -> None:
        self._sign, self._least_gain = adverse_sign, least_gain
        trials, harms, neighbours = [], [], []
        for each in facts:
            assert each.profile is not None
            trials.append(own := TrialValues.of(each.profile, each.support))
            harms.append(
                adverse_sign * each.profile.contribution[each.profile.slots_of(own.values, ())]
            )
            # A blank or a special value has no place among the others, so all of them are tried.
            neighbours.append(own.neighbours(each.intervals.points) * each.intervals.ordinary)
        self._values = np.array([own.values for own in trials])
        # A trial value can fall in a gap of the training values, where the model has no score.
        unscored = [scorer.is_unscored(at, own.values) for at, own in enumerate(trials)]
        self._rows = np.where(unscored, 0, [own.rows for own in trials])
        self._harms, self._is_level = np.array(harms), [own.feature.categorical for own in facts]
        # By interval: the trial values before `_lower` and those from `_higher` on are tried.
        lower, higher = np.hstack(neighbours)
        self._lower = np.where(directions == Direction.LOW, 0, lower)
        self._higher = np.where(directions == Direction.HIGH, N_TRIAL_VALUES, higher)
        self._curves = curves_of(scorer, attribution, self._values)

        # A feature with a term of its own is confirmed by that term's shape, with no scoring.
        additive = own_shapes(self._curves)
        self._own_terms = np.zeros(len(facts), np.intp)
        self._unless_it_helps = np.full(len(facts), UNCHECKED, np.intp)
        starts = starts_of([len(each.intervals.keys) for each in facts])
        self._mean_shapes = np.full(starts[-1], np.nan)
        for feature, (term, shape) in additive.items():
            self._own_terms[feature], self._unless_it_helps[feature] = term, NO_HELP
            intervals = np.arange(starts[feature], starts[feature + 1])
            self._mean_shapes[intervals] = self._means(shape, feature, intervals)

    def first_verdicts(self, parts: Decomposition) -> Ints:
        """Give the verdicts that need no scoring, as row by feature. The rest are UNCHECKED."""
        # The gain is NaN for a feature that has no term of its own.
        gains = parts.term_contribution.take(self._own_terms, axis=1)
        gains -= self._mean_shapes.take(parts.states.interval)
        return np.where(self._sign * gains >= self._least_gain, HELPS_ALONE, self._unless_it_helps)

    def would_help(self, rows: Floats, row: Ints, feature: Ints, interval: Ints) -> Bools:
        """Say, for each (row, feature), whether the other values improve the score on average."""
        helps = np.empty(len(row), np.bool_)
        for start in range(0, len(row), _BLOCK_REASONS):
            block = slice(start, start + _BLOCK_REASONS)
            asked = np.bincount(row[block]).nonzero()[0]
            changes = self._curves.changes(
                rows[asked], asked.searchsorted(row[block]), feature[block]
            )
            means = self._means(changes, feature[block], interval[block])
            helps[block] = -self._sign * means >= self._least_gain
        return helps

    def good_values(self, baseline: Floats) -> Floats:
        """Choose the value that puts each feature right, given its mean over a baseline's rows.

        That is the median, or the commonest level, of the training values whose contribution is no
        worse than the baseline's. It is NaN for a feature that training never observed.
        """
        harms = np.where(self._rows > 0, self._harms, np.inf)
        allowed = np.maximum(self._sign * baseline, harms.min(axis=1))
        rows = self._rows * (harms <= allowed[:, None])
        median = (rows.cumsum(axis=1) < rows.sum(axis=1, keepdims=True) / 2).sum(axis=1)
        chosen = np.where(self._is_level, rows.argmax(axis=1), median)
        values: Floats = self._values[np.arange(len(chosen)), chosen]
        return values

    def _means(self, curves: Floats, feature: Ints | int, interval: Ints) -> Floats:
        """Average each curve over the values that are tried for its interval, or give NaN."""
        lower, higher = self._lower[interval, None], self._higher[interval, None]
        rows = self._rows[feature] * ((lower > _TRIAL_POSITIONS) | (higher <= _TRIAL_POSITIONS))
        sums, n_rows = (np.where(rows > 0, curves, 0) * rows).sum(axis=1), rows.sum(axis=1)
        means: Floats = sums / np.where(n_rows > 0, n_rows, np.nan)
        return means
