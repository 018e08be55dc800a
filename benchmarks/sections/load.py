"""Concurrent Explain calls from the Go client, which takes less of the machine than Python's."""

import json
import statistics
from pathlib import Path

from benchmarks.environments import run
from benchmarks.machine import ROOT, Unmeasured
from benchmarks.messages import applicants
from benchmarks.servers import Sidecar, shared_sidecar
from benchmarks.table import Findings, Row
from benchmarks.workloads import Suite

Report = dict[str, float]

_CALLERS = 16
_TURNS = 3


def go_load(suite: Suite) -> Findings:
    """Many Go callers against one, and two server threads against one."""
    program, file = suite.scratch / "load", suite.scratch / "applicants.jsonl"
    run("go", "build", "-o", program, "./cmd/load", cwd=ROOT / "clients/go")
    file.write_text("".join(json.dumps(each) + "\n" for each in applicants(suite.portfolio)))
    for name, workload, calls in (
        ("Exact", suite.exact, suite.size(3000)),
        ("Approximate", suite.approximate, suite.size(1000)),
    ):
        single, double = (shared_sidecar(suite, workload, threads) for threads in (1, 2))
        cases = (single, 1), (single, _CALLERS), (double, _CALLERS)
        turns = [[_load(program, file, *case, calls) for case in cases] for _ in range(_TURNS)]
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


def _load(program: Path, file: Path, sidecar: Sidecar, callers: int, calls: int) -> Report:
    sidecar.timer(10)(0)  # Starts it, and wakes it.
    flags = ["-address", sidecar.address, "-concurrency", str(callers), "-calls", str(calls)]
    report: Report = json.loads(run(program, "-applicants", file, *flags))
    if report["errors"]:
        raise Unmeasured(f"{report['errors']} of {calls} calls failed")
    return report


def _medians(reports: tuple[Report, ...]) -> Report:
    return {name: statistics.median(report[name] for report in reports) for name in reports[0]}
