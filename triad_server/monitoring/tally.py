"""Running counts of one model's decisions, for the server's metrics, result files and reports."""

import numpy as np

from triad_server.engine.deciding import Decisions
from triad_server.engine.prepared import PreparedModel
from triad_server.model.arrays import Floats, Ints
from triad_server.reasons.notice import ALL_CAUTIONS, Caution, Notice
from triad_server.reasons.rules import Status, Subtype

# The upper bound of each bucket of the knowledge ratio's histogram.
KNOWLEDGE_BUCKETS = np.arange(1, 11) / 10


class Tally:
    """Counts, or sums of weights. It takes no lock, so threads that share one must hold a lock."""

    def __init__(self, model: PreparedModel) -> None:
        # Applicants who were answered, and those who got an error and count nowhere else.
        self.rows = self.failed = 0
        self.declines = 0.0
        # By feature: applicants whose value is missing, or is one that training never saw.
        self.missing, self.oov = np.zeros((2, len(model.schema)))
        # Applicants by Status. Their reasons by Subtype, and by the position of the code.
        self.statuses = np.zeros(max(Status) + 1)
        self.subtypes = np.zeros(len(Subtype))
        self.codes = np.zeros(len(model.catalog.codes))
        # Applicants by Notice, and by their set of Caution flags.
        self._by_notice = np.zeros((max(Notice) + 1, len(ALL_CAUTIONS)))
        # Applicants by the bucket of their knowledge ratio, and the sum of those ratios.
        self.knowledge = np.zeros(len(KNOWLEDGE_BUCKETS))
        self.knowledge_sum = 0.0

    @property
    def weight(self) -> float:
        """The summed weight of the applicants who were answered."""
        return float(self.statuses.sum())

    def notices(self, notice: Notice, caution: Caution | None = None) -> float:
        """Count the applicants with a notice, or only those of them who have a caution."""
        counted = [caution is None or caution in each for each in ALL_CAUTIONS]
        return float(self._by_notice[notice, counted].sum())

    def add(self, decisions: Decisions, weights: Floats | None = None) -> None:
        """Count some decisions. `weights` has a weight for each answered row."""
        states, reasons = decisions.parts.states, decisions.reasons
        ratio = decisions.summary.knowledge_ratio
        weights = np.ones(len(ratio)) if weights is None else weights
        self.rows += len(ratio)
        self.failed += len(decisions.errors)
        self.declines += float(weights.dot(decisions.declined))
        self.missing += weights.dot(states.missing)
        self.oov += weights.dot(states.oov)
        np.add.at(self._by_notice, (decisions.notice, decisions.cautions), weights)
        _add_at(self.statuses, reasons.status, weights)
        _add_at(self.subtypes, reasons.subtype, of_reasons := weights[reasons.row])
        _add_at(self.codes, reasons.code, of_reasons)
        _add_at(self.knowledge, KNOWLEDGE_BUCKETS.searchsorted(ratio), weights)
        self.knowledge_sum += float(weights.dot(ratio))


def _add_at(totals: Floats, positions: Ints, weights: Floats) -> None:
    totals += np.bincount(positions, weights, len(totals))
