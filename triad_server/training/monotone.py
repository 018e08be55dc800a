"""Special codes on a monotone axis.

A code such as -9 reaches the model as a number. A constraint then forces "no file" to score
beyond every real value on its side, whatever the data says.
"""

import re
from collections.abc import Iterable

import numpy as np

from triad_server.model.arrays import Floats
from triad_server.reasons.catalog import Catalog

_NINES = re.compile(r"-?9+[6-9]")
_SMALL_CODES = np.arange(-9, 0)


def declared_codes(name: str, values: Floats, catalog: Catalog) -> list[float]:
    """The catalog's special values that the training rows have."""
    return [special.value for special in catalog.specials_of(name) if special.value in values]


def seems_coded(values: Floats) -> bool:
    """A few small negative integers beside a count, or nines far beyond the other values."""
    distinct = np.unique(values[np.isfinite(values)])
    negative = distinct[distinct < 0]
    if 0 < len(negative) <= 4 and np.isin(negative, _SMALL_CODES).all():
        return True
    nines = np.array(
        [v.is_integer() and bool(_NINES.fullmatch(f"{v:.0f}")) for v in distinct.tolist()]
    )
    if not nines.any() or nines.all():
        return False
    return bool(np.abs(distinct[nines]).max() > 2 * np.abs(distinct[~nines]).max())


def coded_features(columns: Iterable[tuple[str, Floats]], catalog: Catalog) -> list[str]:
    return [n for n, values in columns if declared_codes(n, values, catalog) or seems_coded(values)]
