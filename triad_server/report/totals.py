"""Sums over the explained rows: the guard's results, the channels, and the kinds of reason."""

import numpy as np

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.method import guard
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.reasons.rulebook import Reasons
from triad_server.reasons.rules import Subtype
from triad_server.report.rates import WeightedCount


def rows_and_ranks(reasons: Reasons) -> tuple[Ints, Ints]:
    """Return each reason's row, and its rank in that row's list, from 0."""
    counts = np.diff(reasons.row_starts)
    row = np.repeat(np.arange(len(counts)), counts)
    return row, np.arange(len(row)) - reasons.row_starts[row]


def largest_features(reasons: Reasons) -> Ints:
    """Return each reason's largest feature, which gives the reason its direction and its group."""
    return reasons.features[reasons.feature_starts[:-1]]


class Totals:
    """The sums. Every row goes to `add_guard`, and those that pass the guard also go to `add`."""

    def __init__(self, model: PreparedModel) -> None:
        self._model, n_features, zeros = model, len(model.schema), WeightedCount.zeros
        self.explained, self.out_of_range = zeros(), zeros()
        self.failed_guard, self.largest_error = 0, 0.0
        # Rows that lack a value which training always had: all of them, and by feature.
        self.rows_unseen_missing = 0
        self.unseen_missing = np.zeros(n_features, dtype=np.intp)
        # Channel by feature: the weighted sums of |I|, |D| and |M|.
        self._channel_sizes = np.zeros((3, n_features))
        # By feature: the rows that lack its value and those that have it, and the weighted sum of
        # its contributions over each.
        self.missing, self.observed = zeros(n_features), zeros(n_features)
        self.sum_where_missing, self.sum_where_observed = np.zeros((2, n_features))

        self.declines = zeros()
        # Declines with no reason, and those that had a reason only against the cutoff's baseline.
        self.without_reason = self.fell_back = 0
        # Declines that cite a missing value: first, anywhere, and with no other kind of reason.
        self.missing_first, self.missing_any, self.missing_only = zeros(), zeros(), zeros()
        # The declines' reasons, by Subtype.
        self.subtypes = zeros(len(Subtype))

    @property
    def mean_channel_sizes(self) -> Floats:
        sizes: Floats = self._channel_sizes / self.explained.weight
        return sizes

    @property
    def channel_mass(self) -> Floats:
        sizes: Floats = self._channel_sizes.sum(axis=1)
        return sizes / (sizes.sum() or 1.0)

    def add_guard(self, explained: Explained) -> None:
        intercept = self._model.attribution.intercept
        gaps = guard.discrepancy(explained.summary, intercept, explained.raw_scores)
        self.largest_error = float(gaps.max(initial=self.largest_error))
        self.failed_guard += int(np.count_nonzero(~explained.reconciled))

    def add(self, explained: Explained, reasons: Reasons, declined: Bools, weights: Floats) -> None:
        self._add_channels(explained, weights)
        self._add_reasons(reasons, declined, weights)

    def _add_channels(self, explained: Explained, weights: Floats) -> None:
        channels, states = explained.parts.channels * weights[:, None], explained.parts.states
        self.explained.add(weights)
        self.out_of_range.add(weights[(states.oov & ~states.missing).any(axis=1)])
        unseen_missing = self._model.unseen_missing(explained)
        self.rows_unseen_missing += int(unseen_missing.any(axis=1).sum())
        self.unseen_missing += unseen_missing.sum(axis=0)
        self._channel_sizes += np.abs(channels).sum(axis=1)
        for at, is_missing in enumerate(states.missing.T):
            self.missing[at].add(weights[is_missing])
            self.observed[at].add(weights[~is_missing])
        contributions = channels.sum(axis=0)
        self.sum_where_missing += contributions.sum(axis=0, where=states.missing)
        self.sum_where_observed += contributions.sum(axis=0, where=~states.missing)

    def _add_reasons(self, reasons: Reasons, declined: Bools, weights: Floats) -> None:
        row, rank = rows_and_ranks(reasons)
        cited = declined[row]
        cites_missing = cited & (reasons.subtype == Subtype.MISSING)
        n_reasons = np.diff(reasons.row_starts)
        n_missing = np.bincount(row[cites_missing], minlength=len(declined))
        self.declines.add(weights[declined])
        self.subtypes.add(weights[row[cited]], reasons.subtype[cited])
        self.without_reason += int((declined & (n_reasons == 0)).sum())
        self.missing_first.add(weights[row[cites_missing & (rank == 0)]])
        self.missing_any.add(weights[n_missing > 0])
        self.missing_only.add(weights[(n_missing > 0) & (n_missing == n_reasons)])
        if self._model.reason_policy.baseline == "all":
            self.fell_back += int((reasons.against_cutoff & declined & (n_reasons > 0)).sum())
