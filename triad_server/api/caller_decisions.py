"""A Python caller's policy codes and decisions, checked and listed by row."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from triad_server.errors import InputError


def codes_by_row(policy_codes: Iterable[Iterable[str]] | None, n_rows: int) -> list[list[str]]:
    if policy_codes is None:
        return []
    given = _listed(policy_codes)
    # A flat list of codes could be one row's rules, or one rule for each row.
    if len(given) != n_rows or any(isinstance(own, str) or not np.iterable(own) for own in given):
        raise InputError(
            f"policy_codes needs a list of codes for each of the {n_rows} rows, such as "
            "[['BANKRUPTCY'], []]"
        )
    return [list(map(str, own)) for own in given]


def flags_by_row(expected_declined: Iterable[bool] | None, n_rows: int) -> list[bool]:
    if expected_declined is None:
        return []
    given = _listed(expected_declined)
    if len(given) != n_rows or not all(isinstance(each, bool | np.bool_) for each in given):
        raise InputError(f"expected_declined needs True or False for each of the {n_rows} rows")
    return list(map(bool, given))


def _listed(given: Iterable[Any]) -> list[Any]:
    return list(given) if np.iterable(given) else [given]
