"""What can be added up block by block: reconciliation, channel mass and reason counts."""

import numpy as np

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.method import guard
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.monitoring.counts import Counts
from triad_server.reasons.policy import ReasonPolicy
from triad_server.reasons.ranking import Reasons
from triad_server.reasons.rules import Subtype
from triad_server.report.sampling import reconciled_only


def rows_and_ranks(reasons: Reasons) -> tuple[Ints, Ints]:
    """Each reason's row, and its place in that row's list, from 0."""
    counts = np.diff(reasons.row_starts)
    row = np.repeat(np.arange(len(counts)), counts)
    return row, np.arange(len(row)) - reasons.row_starts[row]


class Totals:
    """The `counts` that the server keeps too, and the sums that only a report needs.

    `deciding` says who is declined. A row that fails the guard counts toward `failed_guard` and
    `largest_error` alone.
    """

    def __init__(self, model: PreparedModel, deciding: ReasonPolicy) -> None:
        self._model, self._deciding = model, deciding
        n_features, n_codes = len(model.schema), len(model.catalog.codes)
        self.counts = Counts(n_features)
        self.failed_guard = self.rows_out_of_range = 0
        self.largest_error = 0.0
        # Channel by feature: the sums of |I|, |D| and |M|.
        self.channel_sizes = np.zeros((3, n_features))
        # By feature: its contributions, summed over the rows that lack it and those that have it.
        self.sum_where_missing, self.sum_where_observed = np.zeros((2, n_features))

        # Declines: all, those with no reason, and those that needed the cutoff's baseline for one.
        self.declines = self.without_reason = self.fell_back = 0
        # Declines that cite a missing value: first, anywhere, and with no other kind of reason.
        self.missing_first = self.missing_any = self.missing_only = 0
        # Declines that cite each code: by subtype, and in first place.
        self.citations = np.zeros((n_codes, len(Subtype)), dtype=np.intp)
        self.first_citations = np.zeros(n_codes, dtype=np.intp)

    @property
    def rows(self) -> int:
        return self.counts.rows

    @property
    def channel_mass(self) -> Floats:
        sizes: Floats = self.channel_sizes.sum(axis=1)
        return sizes / (sizes.sum() or 1.0)

    def add(self, rows: Floats) -> None:
        model = self._model
        explained = model.explain(rows)
        gaps = guard.discrepancy(
            explained.summary, model.attribution.intercept, explained.raw_scores
        )
        self.largest_error = float(gaps.max(initial=self.largest_error))
        self.failed_guard += int(np.count_nonzero(~explained.reconciled))
        if explained.reconciled.any():
            _, explained = reconciled_only(model, rows, explained)
            reasons = model.reasons(explained)
            self.counts.add(explained, reasons)
            self._add_channels(explained)
            self._add_reasons(reasons, self._deciding.declined(explained.raw_scores))

    def _add_channels(self, explained: Explained) -> None:
        channels, states = explained.parts.channels, explained.parts.states
        self.rows_out_of_range += int(states.oov.any(axis=1).sum())
        self.channel_sizes += np.abs(channels).sum(axis=1)
        contributions = channels.sum(axis=0)
        self.sum_where_missing += contributions.sum(axis=0, where=states.missing)
        self.sum_where_observed += contributions.sum(axis=0, where=~states.missing)

    def _add_reasons(self, reasons: Reasons, declined: Bools) -> None:
        row, rank = rows_and_ranks(reasons)
        cited, on_missing = declined[row], reasons.subtype == Subtype.MISSING
        np.add.at(self.citations, (reasons.code[cited], reasons.subtype[cited]), 1)
        np.add.at(self.first_citations, reasons.code[cited & (rank == 0)], 1)
        given = np.diff(reasons.row_starts)[declined]
        missing = np.bincount(row[on_missing], minlength=len(declined))[declined]
        self.declines += len(given)
        self.without_reason += int((given == 0).sum())
        self.missing_first += int((cited & on_missing & (rank == 0)).sum())
        self.missing_any += int((missing > 0).sum())
        self.missing_only += int(((missing > 0) & (missing == given)).sum())
        if self._model.reason_policy.baseline == "all":
            self.fell_back += int((reasons.against_cutoff[declined] & (given > 0)).sum())
