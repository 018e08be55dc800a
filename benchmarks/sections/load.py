"""Concurrent Explain calls from the Go client, which takes less of the machine than Python's."""

import statistics
from functools import cache

from benchmarks.go_load import GoLoad, Report
from benchmarks.messages import applicants
from benchmarks.sections.service import batch_timer
from benchmarks.servers import Sidecar, shared_sidecar
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Timer, interleave
from benchmarks.workloads import Suite

_CALLERS = 16
_TURNS = 3
_BATCH_ROWS = 1000


def go_load(suite: Suite) -> Findings:
    """Many Go callers against one, and two server threads against one."""
    client = go_client(suite)
    for name, workload, calls in (
        ("Exact", suite.exact, suite.size(3000)),
        ("Approximate", suite.approximate, suite.size(1000)),
    ):
        single, double = (shared_sidecar(suite, workload, threads) for threads in (1, 2))
        cases = (single, 1), (single, _CALLERS), (double, _CALLERS)
        turns = [[_load(client, *case, calls) for case in cases] for _ in range(_TURNS)]
        alone, many, two_threads = map(_medians, zip(*turns, strict=True))
        work, rate = f"{name}, Explain from {_CALLERS} Go callers", "calls_per_second"
        yield Row(work, many[rate], "one Go caller", alone[rate], "rows a second")
        for percentile in ("p50", "p99"):
            loaded, idle = (report[f"{percentile}_ms"] / 1000 for report in (many, alone))
            yield Row(f"{work}, {percentile}", loaded, "one Go caller", idle, "seconds")
        yield Row(
            f"{work}, two threads", two_threads[rate], "one thread", many[rate], "rows a second"
        )
    yield "The Go client shares the cores with the server. Each caller waits for its answer."


def record(suite: Suite) -> Findings:
    """The server with --record, against the same without."""
    client = go_client(suite)
    without, calls = shared_sidecar(suite, suite.exact, 1), suite.size(3000)

    def callers(sidecar: Sidecar) -> Timer:
        return lambda _: [1 / _load(client, sidecar, _CALLERS, calls)["calls_per_second"]]

    with Sidecar(suite.exact, record=True) as recording:
        pair, against = (recording, without), "without the record"
        on, off = interleave(7, *map(callers, pair))
        work = f"Exact, recorded, Explain from {_CALLERS} Go callers"
        yield Row(work, on.rate, against, off.rate, "rows a second", Target(0.7, "or more"))
        on, off = interleave(31, *(batch_timer(each, suite.exact, _BATCH_ROWS) for each in pair))
        work = f"Exact, recorded, BatchExplain of {_BATCH_ROWS:,} rows"
        yield Row(work, on.rate, against, off.rate, "rows a second", Target(0.4, "or more"))
        on, off = interleave(suite.size(20), *(each.timer(50) for each in pair))
        yield Row("Exact, recorded, a lone Explain, p50", on.p50, against, off.p50, "seconds")
    yield "The record is on the disk that holds the repository, with an fsync before each answer."


@cache
def go_client(suite: Suite) -> GoLoad:
    return GoLoad(suite.scratch, applicants(suite.portfolio))


def _load(client: GoLoad, sidecar: Sidecar, callers: int, calls: int) -> Report:
    sidecar.timer(10)(0)  # Starts it, and wakes it.
    return client.callers(sidecar.address, callers, calls)


def _medians(reports: tuple[Report, ...]) -> Report:
    return {name: statistics.median(report[name] for report in reports) for name in reports[0]}
