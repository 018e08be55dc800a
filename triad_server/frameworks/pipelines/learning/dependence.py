"""Which fields each column of the steps' output is made from, and that no other row is."""

from contextlib import suppress

import numpy as np
import pandas as pd

from triad_server.frameworks.pipelines.learning.black_box import (
    BlackBox,
    LooksAtOtherRows,
    StepsFail,
    Values,
    differing,
)
from triad_server.model.arrays import Bools, Ints, starts_of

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
    like, shuffled, names = sample_of(box), np.random.default_rng(1), list(box.data)
    # Each field is shuffled in a block of rows of its own, so that one call tries many fields.
    n_blocks = int(np.clip(box.rows_a_call // len(like), 1, len(names)))
    order = np.append(box.anchors, np.tile(like, n_blocks))
    frame = box.data.take(order).reset_index(drop=True)
    before, changed = box.rows_of(frame), dict[str, Bools]()
    starts = len(box.anchors) + len(like) * np.arange(n_blocks)
    for first in range(0, len(names), n_blocks):
        blocks = dict(
            zip(names[first:], (slice(at, at + len(like)) for at in starts), strict=False)
        )
        trial = frame.copy(deep=False)
        for name, block in blocks.items():
            own = order.copy()
            own[block] = shuffled.permutation(like)
            trial[name] = box.data[name].take(own).reset_index(drop=True)
        after = box.rows_of(trial)
        changed |= {str(name): differing(before[at], after[at]) for name, at in blocks.items()}
    return changed


def fields_behind_trials(box: BlackBox, trials: Values) -> dict[str, Bools]:
    """Mark, for each field, the final model's features that change at any of its trial values.

    A field on whose values the steps fail is left out.
    """
    names, sizes = list(trials), [len(values) for values in trials.values()]
    if len(names) == 1 or sum(sizes) <= box.rows_a_call:
        like, starts = np.resize(sample_of(box), sum(sizes)), starts_of(sizes)
        blocks = {name: slice(*starts[at : at + 2]) for at, name in enumerate(names)}
        values = {name: box.data[name].take(like).tolist() for name in names}
        for name, block in blocks.items():
            values[name][block] = trials[name]
        with suppress(StepsFail):
            rows, known = box.rows(values, like), box.training_rows
            return {name: differing(rows[at], known[like[at]]) for name, at in blocks.items()}
    halves = (names[::2], names[1::2]) if len(names) > 1 else ()
    found = (fields_behind_trials(box, {name: trials[name] for name in half}) for half in halves)
    return {name: changed for half in found for name, changed in half.items()}


def require_rows_alone(box: BlackBox) -> None:
    """Check that training rows get the same result in other company, or raise LooksAtOtherRows.

    Many copies of one row move any mean, median or most frequent value.
    """
    crowds = (np.full(2 * len(box.anchors) + 1, row) for row in box.anchors[[0, -1]])
    for like in np.empty(0, np.intp), sample_of(box), *crowds:
        if (changed := differing(box.rows({}, like), box.training_rows[like])).any():
            raise LooksAtOtherRows(changed)
