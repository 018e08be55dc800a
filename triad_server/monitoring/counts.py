"""Running counts of one model's answers."""

from collections.abc import Collection

import numpy as np

from triad_server.engine.prepared import Explained
from triad_server.reasons.ranking import Reasons
from triad_server.reasons.rules import Status, Subtype

# The upper bound of each bucket of the knowledge ratio's histogram.
KNOWLEDGE_BUCKETS = np.arange(1, 11) / 10


class Counts:
    """Counts in arrays, so that adding a batch costs little more than adding one applicant.

    It takes no lock: threads that share one must hold their own.
    """

    def __init__(self, n_features: int) -> None:
        # Applicants explained, and those who got an error. The latter count nowhere else.
        self.rows = self.failed = 0
        # By feature: applicants whose value is missing, or is one that training never saw.
        self.missing, self.oov = np.zeros((2, n_features), dtype=np.int64)
        # Applicants by Status, and their reasons by Subtype.
        self.statuses = np.zeros(max(Status) + 1, dtype=np.int64)
        self.subtypes = np.zeros(len(Subtype), dtype=np.int64)
        # Applicants by the bucket of their knowledge ratio, and the sum of those ratios.
        self.knowledge = np.zeros(len(KNOWLEDGE_BUCKETS), dtype=np.int64)
        self.knowledge_sum = 0.0

    def add(self, explained: Explained, reasons: Reasons, failed: Collection[int] = ()) -> None:
        """`failed` holds the positions of the rows that got an error."""
        states, subtypes = explained.parts.states, reasons.subtype
        missing, oov, status = states.missing, states.oov, reasons.status
        ratio = explained.summary.knowledge_ratio
        if failed:
            good = ~np.isin(np.arange(len(ratio)), list(failed))
            missing, oov, status, ratio = missing[good], oov[good], status[good], ratio[good]
            subtypes = subtypes[np.repeat(good, np.diff(reasons.row_starts))]
        self.rows += len(ratio)
        self.failed += len(failed)
        # np.add.reduce is `sum` without its Python wrapper, which a lone applicant would notice.
        self.missing += np.add.reduce(missing)
        self.oov += np.add.reduce(oov)
        self.statuses += np.bincount(status, minlength=len(self.statuses))
        self.subtypes += np.bincount(subtypes, minlength=len(self.subtypes))
        buckets = KNOWLEDGE_BUCKETS.searchsorted(ratio)
        self.knowledge += np.bincount(buckets, minlength=len(self.knowledge))
        self.knowledge_sum += float(np.add.reduce(ratio))
