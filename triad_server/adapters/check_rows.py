"""Made-up applicants that sit where a wrong encoding would show. No real record is among them."""

from collections.abc import Sequence

import numpy as np

from triad_server.model.arrays import Floats
from triad_server.model.forest import ZERO_BAND

# Fewer in approximate mode, where a row costs a hundred times as much to replay.
ROWS = {"exact": 256, "approximate": 96}
_UNSEEN_TEXT = "(a level that training never saw)"


def numeric_candidates(edges: Floats) -> tuple[list[object], list[object]]:
    """Values that every set of check rows must hold, and more to draw from."""
    around = np.concatenate((edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)))
    return [None, 0.0, ZERO_BAND, -ZERO_BAND], around[np.isfinite(around)].tolist()


def level_candidates(levels: Sequence[object]) -> tuple[list[object], list[object]]:
    numbers = [v for v in levels if isinstance(v, int | float) and not isinstance(v, bool)]
    unseen: list[object] = [max(numbers) + 1] if numbers else [_UNSEEN_TEXT]
    if any(isinstance(level, bool) for level in levels):
        unseen = []
    # The bundle stores numbers as doubles, which cannot tell larger integers apart.
    exact = [v for v in [*unseen, *levels] if not isinstance(v, int) or abs(v) < 2**53]
    return [None, *exact[:1]], exact[1:]


def make_columns(
    candidates: Sequence[tuple[list[object], list[object]]], n_rows: int
) -> list[list[object]]:
    random = np.random.default_rng(0)
    columns = []
    for always, others in candidates:
        pool = [*always, *(others[at] for at in random.permutation(len(others))[:n_rows])]
        columns.append([pool[at % len(pool)] for at in random.permutation(n_rows)])
    return columns
