"""The values of CatBoost's target statistics."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from triad_server.frameworks.catboost.export import CountTable, Statistic
from triad_server.model.arrays import Bools

_UNSEEN_KEY = -1


def conditions_met(statistic: Statistic, table: CountTable, keys: Sequence[int]) -> Bools:
    """Tell where a statistic is over its borders, as border by key. An unseen key is appended."""
    values = _values(statistic, table, [*keys, _UNSEEN_KEY])
    return values > np.array(statistic.borders, np.float32)[:, None]


def _values(statistic: Statistic, table: CountTable, keys: Sequence[int]) -> NDArray[np.float32]:
    """Compute a statistic for each key, in CatBoost's own float32 arithmetic."""
    nothing = [0.0] * (table.hash_stride - 1)
    counts = np.array([table.counts.get(key, nothing) for key in keys])
    border, whole = statistic.target_border_idx, counts.sum(axis=1)
    if statistic.is_frequency:
        part, whole = counts[:, 0], np.full(len(keys), table.counter_denominator)
    elif statistic.is_mean:
        part, whole = counts.T
    elif statistic.ctr_type == "Buckets":
        part = counts[:, border]
    else:
        part = counts[:, border + 1 :].sum(axis=1)
    single = np.float32
    with np.errstate(all="ignore"):
        share = (part.astype(single) + single(statistic.prior_numerator)) / (
            whole.astype(single) + single(statistic.prior_denomerator)
        )
        values: NDArray[np.float32] = (share + single(statistic.shift)) * single(statistic.scale)
    return values
