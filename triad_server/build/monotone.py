"""Special codes in a feature that has a monotone constraint.

A code such as -9 reaches the model as a number. A constraint then forces "no file" to score
at least as well, or as badly, as the smallest real value, whatever the data says.
"""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from triad_server import notices
from triad_server.errors import InputError, name_some
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.reasons.catalog import Catalog

_NINES = re.compile(r"-?9+[6-9]")
_SMALL_CODES = np.arange(-9, 0)


def _declared_codes(name: str, values: Floats, catalog: Catalog) -> list[float]:
    """List the catalog's special values that occur in a feature's training values."""
    return [special.value for special in catalog.specials_of(name) if special.value in values]


def seems_coded(values: Floats) -> bool:
    """Say whether values seem to hold codes: a few of -9 to -1, or an outlier such as 9999."""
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


def coded_features(
    monotone: Iterable[str], schema: Schema, rows: Floats, catalog: Catalog
) -> tuple[str, ...]:
    """List the monotone features that have special codes, or seem to, and warn the user of them."""
    columns = ((name, rows[:, schema.positions[name]]) for name in monotone)
    coded = [
        n for n, values in columns if _declared_codes(n, values, catalog) or seems_coded(values)
    ]
    if coded:
        notices.warn(
            f"the monotone constraint on {name_some(coded)} also orders what look like special "
            "codes, such as -9, as if they were amounts"
        )
    return tuple(coded)


def refuse_ordered_specials(frame: pd.DataFrame, monotone: Iterable[str], catalog: Catalog) -> None:
    """Refuse a monotone constraint on a feature that has one of the catalog's special values."""
    for name in monotone:
        if name in frame and _declared_codes(name, frame[name].to_numpy(), catalog):
            raise InputError(
                f"'{name}' has special values, which its monotone constraint would order as if "
                "they were amounts. Drop the constraint, blank those cells, or accept that order "
                "with --allow-monotone-special"
            )
