"""The one private part of pandas that TRIAD uses."""

from functools import lru_cache
from typing import Any

import pandas as pd


def frame_of_arrays(columns: dict[str, Any], n_rows: int) -> pd.DataFrame:
    """Make a frame of arrays that have their final types, as they are.

    The public constructor looks into each column, which for one applicant takes a third as long as
    the search for a counteroffer.
    """
    names = _index_of(tuple(columns)).view()
    frame: pd.DataFrame = pd.DataFrame._from_arrays(  # type: ignore[attr-defined]
        list(columns.values()), names, pd.RangeIndex(n_rows), verify_integrity=False
    )
    return frame


@lru_cache(maxsize=16)
def _index_of(names: tuple[str, ...]) -> "pd.Index[str]":
    return pd.Index(names)
