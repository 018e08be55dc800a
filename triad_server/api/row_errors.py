"""The errors of single rows, as the one exception that a Python caller gets."""

from collections.abc import Mapping

from triad_server.errors import InputError, ReconciliationError, TriadError
from triad_server.method import guard


def raise_first(failures: Mapping[int, TriadError], n_rows: int) -> None:
    """Raise the error of the first row that failed, if any did, and say how many failed alike."""
    if not failures:
        return
    error = failures[first := min(failures)]
    alike = sum(each.reason is error.reason for each in failures.values())
    where = f"on {alike} of {n_rows} rows, the first being row {first}"
    if isinstance(error, ReconciliationError):
        raise ReconciliationError(f"{guard.FAILURE} {where}")
    raise InputError(f"{error} ({where})", error.reason)
