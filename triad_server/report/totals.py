"""What can be added up block by block: reconciliation, channel mass and reason counts."""

import numpy as np

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.method import guard
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.monitoring.counts import Counts
from triad_server.reasons.ranking import Reasons
from triad_server.reasons.rules import Subtype


def rows_and_ranks(reasons: Reasons) -> tuple[Ints, Ints]:
    """Each reason's row, and its place in that row's list, from 0."""
    counts = np.diff(reasons.row_starts)
    row = np.repeat(np.arange(len(counts)), counts)
    return row, np.arange(len(row)) - reasons.row_starts[row]


def largest_features(reasons: Reasons) -> Ints:
    """The feature that gives each reason its direction and its group."""
    return reasons.features[reasons.feature_starts[:-1]]


class Totals:
    """The `counts` that the server keeps too, and the sums that only a report needs.

    Every row goes to `add_guard`, and only those that pass the guard go on to `add`.
    """

    def __init__(self, model: PreparedModel) -> None:
        self._model, n_features = model, len(model.schema)
        self.counts = Counts(n_features)
        self.failed_guard = self.rows_out_of_range = 0
        self.largest_error = 0.0
        # Rows that lack a value which training always had: all of them, and by feature.
        self.rows_unseen_missing = 0
        self.unseen_missing = np.zeros(n_features, dtype=np.intp)
        # Channel by feature: the sums of |I|, |D| and |M|.
        self.channel_sizes = np.zeros((3, n_features))
        # By feature: its contributions, summed over the rows that lack it and those that have it.
        self.sum_where_missing, self.sum_where_observed = np.zeros((2, n_features))

        # Declines: all, those with no reason, and those that needed the cutoff's baseline for one.
        self.declines = self.without_reason = self.fell_back = 0
        # Declines that cite a missing value: first, anywhere, and with no other kind of reason.
        self.missing_first = self.missing_any = self.missing_only = 0
        # The declines' reasons, by Subtype.
        self.subtypes = np.zeros(len(Subtype), dtype=np.intp)

    @property
    def rows(self) -> int:
        return self.counts.rows

    @property
    def channel_mass(self) -> Floats:
        sizes: Floats = self.channel_sizes.sum(axis=1)
        return sizes / (sizes.sum() or 1.0)

    def add_guard(self, explained: Explained) -> None:
        intercept = self._model.attribution.intercept
        gaps = guard.discrepancy(explained.summary, intercept, explained.raw_scores)
        self.largest_error = float(gaps.max(initial=self.largest_error))
        self.failed_guard += int(np.count_nonzero(~explained.reconciled))

    def add(self, explained: Explained, reasons: Reasons, declined: Bools) -> None:
        self.counts.add(explained, reasons)
        self._add_channels(explained)
        self._add_reasons(reasons, declined)

    def _add_channels(self, explained: Explained) -> None:
        channels, states = explained.parts.channels, explained.parts.states
        self.rows_out_of_range += int((states.oov & ~states.missing).any(axis=1).sum())
        unseen_missing = self._model.unseen_missing(explained)
        self.rows_unseen_missing += int(unseen_missing.any(axis=1).sum())
        self.unseen_missing += unseen_missing.sum(axis=0)
        self.channel_sizes += np.abs(channels).sum(axis=1)
        contributions = channels.sum(axis=0)
        self.sum_where_missing += contributions.sum(axis=0, where=states.missing)
        self.sum_where_observed += contributions.sum(axis=0, where=~states.missing)

    def _add_reasons(self, reasons: Reasons, declined: Bools) -> None:
        row, rank = rows_and_ranks(reasons)
        cited, on_missing = declined[row], reasons.subtype == Subtype.MISSING
        self.subtypes += np.bincount(reasons.subtype[cited], minlength=len(Subtype))
        given = np.diff(reasons.row_starts)[declined]
        missing = np.bincount(row[on_missing], minlength=len(declined))[declined]
        self.declines += len(given)
        self.without_reason += int((given == 0).sum())
        self.missing_first += int((cited & on_missing & (rank == 0)).sum())
        self.missing_any += int((missing > 0).sum())
        self.missing_only += int(((missing > 0) & (missing == given)).sum())
        if self._model.reason_policy.baseline == "all":
            self.fell_back += int((reasons.against_cutoff[declined] & (given > 0)).sum())
