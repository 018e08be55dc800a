"""What keeping the decision record costs a server."""

from functools import cache

from benchmarks.go_load import GoLoad, Report
from benchmarks.messages import applicants
from benchmarks.sections.service import batch_timer
from benchmarks.servers import Sidecar, folder_on_disk, shared_sidecar
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Timer, interleave
from benchmarks.workloads import Suite

_CALLERS = 16
_BATCH_ROWS = 1000


def record(suite: Suite) -> Findings:
    """The server with --record, against the same without."""
    client = go_client(suite)
    without, calls = shared_sidecar(suite, suite.exact, 1), suite.size(3000)

    def callers(sidecar: Sidecar) -> Timer:
        return lambda _: [1 / _load(client, sidecar, _CALLERS, calls)["calls_per_second"]]

    with folder_on_disk() as folder, Sidecar(suite.exact, record=folder) as recording:
        pair, against = (recording, without), "without the record"
        on, off = interleave(5, *map(callers, pair))
        work = f"Exact, recorded, Explain from {_CALLERS} Go callers"
        yield Row(work, on.rate, against, off.rate, "rows a second", Target(0.7, "or more"))
        on, off = interleave(31, *(batch_timer(each, suite.exact, _BATCH_ROWS) for each in pair))
        work = f"Exact, recorded, BatchExplain of {_BATCH_ROWS:,} rows"
        yield Row(work, on.rate, against, off.rate, "rows a second", Target(0.7, "or more"))
        on, off = interleave(suite.size(20), *(each.timer(50) for each in pair))
        yield Row("Exact, recorded, a lone Explain, p50", on.p50, against, off.p50, "seconds")
    yield "The record is on the disk that holds the repository, with an fsync before each answer."


@cache
def go_client(suite: Suite) -> GoLoad:
    return GoLoad(suite.scratch, applicants(suite.portfolio))


def _load(client: GoLoad, sidecar: Sidecar, callers: int, calls: int) -> Report:
    sidecar.timer(10)(0)  # Starts it, and wakes it.
    return client.callers(sidecar.address, callers, calls)
