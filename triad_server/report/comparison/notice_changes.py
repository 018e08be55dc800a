"""Whose notice changes: which letters could be sent and are now held, and the reverse."""

import numpy as np

from triad_server.model.arrays import Floats, Ints
from triad_server.reasons.notice import Notice
from triad_server.report.comparison.pairs import Both, Figures
from triad_server.report.rates import WeightedCount


class NoticeChangeTally:
    """Counts of applicants by their old Notice and their new one."""

    def __init__(self) -> None:
        self._counts = WeightedCount.zeros(max(Notice) + 1, max(Notice) + 1)

    def add(self, notices: Both[Ints], weights: Floats) -> None:
        self._counts.add(weights, *notices)

    def measure(self) -> Figures:
        counts, everyone = self._counts, self._counts.total().total()
        changed = counts[~np.eye(len(counts.rows), dtype=np.bool_)].total()
        moves = [
            {
                "old": old.name.lower(),
                "new": new.name.lower(),
                "rows": counts[old, new].rows,
                "share": float(counts[old, new].share_of(everyone)),
            }
            for old in Notice
            for new in Notice
            if old != new and counts[old, new].rows
        ]
        held_by_both = counts[Notice.HOLD, Notice.HOLD].rows
        held_old, held_new = (counts.total(axis)[Notice.HOLD].rows for axis in (1, 0))
        return {
            "changed": changed.rows,
            "changed_share": float(changed.share_of(everyone)),
            "held_old": held_old,
            "held_new": held_new,
            "newly_held": held_new - held_by_both,
            "no_longer_held": held_old - held_by_both,
            "moves": moves,
        }
