"""Sums over the explained rows that only a report needs, beside the tallies that all share."""

import numpy as np

from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.method import guard
from triad_server.model.arrays import Floats
from triad_server.monitoring.tally import Tally
from triad_server.reasons.rules import HELPS_ALONE, HELPS_WITH_OTHERS, Subtype
from triad_server.report.rates import WeightedCount


class Totals:
    """The sums. `explained` tallies the rows that pass the guard, and `declines` the declined."""

    def __init__(self, model: PreparedModel) -> None:
        self._model, n_features, zeros = model, len(model.schema), WeightedCount.zeros
        self.explained, self.declines = Tally(model), Tally(model)
        self.out_of_range, self.largest_error = zeros(), 0.0
        # Rows that lack a value which training always had, on any feature.
        self.rows_unseen_missing = 0
        # By feature: those rows, and all the rows where it is blank. A special value is no blank,
        # even if it means missing, since the model scores the two apart.
        self.unseen_missing, self.blank_rows = np.zeros((2, n_features), dtype=np.intp)
        # Channel by feature: the weighted sums of |I|, |D| and |M|.
        self._channel_sizes = np.zeros((3, n_features))
        # By feature: its weighted contributions where it is blank, and where it has a value.
        self.sum_where_blank, self.sum_where_observed = np.zeros((2, n_features))
        # By feature: the weight of the rows where it is blank.
        self.blank_weight = np.zeros(n_features)
        # By feature: the rows where it has a value.
        self.observed_rows = np.zeros(n_features, dtype=np.intp)
        # Declines with no reason, and those that had a reason only against the cutoff's baseline.
        self.without_reason = self.fell_back = 0
        # Declines that cite a missing value: first, anywhere, and with no other kind of reason.
        self.missing_first, self.missing_any, self.missing_only = zeros(), zeros(), zeros()
        # Declines that cite a value whose effect is not well supported.
        self.density_any = zeros()
        # The declines' reasons that help alone, and those that help only with the others.
        self.helping_alone, self.helping_with_others = zeros(), zeros()

    @property
    def share_helping_alone(self) -> float | None:
        """The share of the declines' reasons that help alone, or None if the model checked none."""
        checked = self.helping_alone.weight + self.helping_with_others.weight
        return float(self.helping_alone.weight / checked) if checked else None

    @property
    def mean_channel_sizes(self) -> Floats:
        return self._channel_sizes / self.explained.weight

    @property
    def channel_mass(self) -> Floats:
        sizes: Floats = self._channel_sizes.sum(axis=1)
        return sizes / (sizes.sum() or 1.0)

    def add(self, decisions: Decisions, weights: Floats) -> None:
        self.explained.add(decisions, weights)
        intercept, states = self._model.attribution.intercept, decisions.parts.states
        errors = guard.discrepancy(decisions.summary, intercept, decisions.raw_scores)
        self.largest_error = float(errors.max(initial=self.largest_error))
        self.out_of_range.add(weights[(states.oov & ~states.missing).any(axis=1)])
        self.rows_unseen_missing += int(decisions.unseen_missing.any(axis=1).sum())
        self.unseen_missing += decisions.unseen_missing.sum(axis=0)
        is_blank = np.isnan(decisions.rows)
        self.blank_rows += is_blank.sum(axis=0)
        self.blank_weight += weights @ is_blank
        self.observed_rows += (~states.missing).sum(axis=0)
        channels = decisions.parts.channels * weights[:, None]
        self._channel_sizes += np.abs(channels).sum(axis=1)
        contributions = channels.sum(axis=0)
        self.sum_where_blank += contributions.sum(axis=0, where=is_blank)
        self.sum_where_observed += contributions.sum(axis=0, where=~states.missing)

    def add_declines(self, declines: Decisions, weights: Floats) -> None:
        self.declines.add(declines, weights)
        reasons = declines.reasons
        cites_missing, n_reasons = reasons.subtype == Subtype.MISSING, np.diff(reasons.row_starts)
        n_missing = np.bincount(reasons.row[cites_missing], minlength=len(declines))
        self.without_reason += int((n_reasons == 0).sum())
        self.missing_first.add(weights[reasons.row[cites_missing & (reasons.rank == 0)]])
        self.missing_any.add(weights[n_missing > 0])
        self.missing_only.add(weights[(n_missing > 0) & (n_missing == n_reasons)])
        self.density_any.add(weights[np.unique(reasons.row[reasons.subtype == Subtype.DENSITY])])
        self.helping_alone.add(weights[reasons.row[reasons.verdict == HELPS_ALONE]])
        self.helping_with_others.add(weights[reasons.row[reasons.verdict == HELPS_WITH_OTHERS]])
        if self._model.reason_policy.baseline == "all":
            self.fell_back += int((reasons.against_cutoff & (n_reasons > 0)).sum())
