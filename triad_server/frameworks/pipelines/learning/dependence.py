"""Which fields each column of the steps' output is made from, and that no other row is."""

from contextlib import suppress

import numpy as np
import pandas as pd

from triad_server.frameworks.pipelines.learning.black_box import (
    BlackBox,
    LooksAtOtherRows,
    differing,
)
from triad_server.model.arrays import Bools, Ints

# A column with more different values than this is not taken for a set of levels.
MOST_LEVELS, MOST_NUMERIC_LEVELS = 2000, 64
_SAMPLE_ROWS = 500


def anchors_of(*tables: pd.DataFrame) -> Ints:
    """Choose, in order, the first row with each level, a blank, or an extreme of any column."""
    rows = [0]
    for column in (table.iloc[:, at] for table in tables for at in range(table.shape[1])):
        with suppress(TypeError):  # Its cells hold lists or the like.
            is_number = column.dtype.kind in "fiu"
            codes, levels = pd.factorize(column, sort=is_number)
            firsts = np.unique(codes, return_index=True)[1]
            has_levels = len(levels) <= (MOST_NUMERIC_LEVELS if is_number else MOST_LEVELS)
            rows += (firsts if has_levels else firsts[[0, 1, -1]]).tolist()
    return np.unique(rows)


def sample_of(box: BlackBox, seed: int = 0) -> Ints:
    """Choose training rows in a random order. They include the anchors, with their rare values."""
    random = np.random.default_rng(seed)
    return random.permutation(
        np.append(box.anchors, random.integers(len(box.data), size=_SAMPLE_ROWS))
    )


def fields_behind(box: BlackBox) -> dict[str, Bools]:
    """Mark, for each field, the final model's features that change when that field is shuffled.

    Shuffling leaves a median or a count as it was, so this works even for steps that use those.
    """
    like, shuffled = sample_of(box), np.random.default_rng(1)
    frame = box.data.take(np.append(box.anchors, like)).reset_index(drop=True)
    before, changed = box.rows_of(frame), {}
    for name in frame:
        order = np.append(box.anchors, shuffled.permutation(like))
        trial = frame.copy(deep=False)
        trial[name] = box.data[name].take(order).reset_index(drop=True)
        changed[str(name)] = differing(before, box.rows_of(trial))
    return changed


def require_rows_alone(box: BlackBox) -> None:
    """Check that training rows get the same result in other company, or raise LooksAtOtherRows.

    Many copies of one row move any mean, median or most frequent value.
    """
    crowds = (np.full(2 * len(box.anchors) + 1, row) for row in box.anchors[[0, -1]])
    for like in np.empty(0, np.intp), sample_of(box), *crowds:
        if (changed := differing(box.rows({}, like), box.training_rows[like])).any():
            raise LooksAtOtherRows(changed)
