"""A sidecar with default settings: past its capacity, and sent huge messages."""

import re
import statistics
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.environments import SIDECAR, python_of
from benchmarks.go_load import DEADLINE_SECONDS
from benchmarks.machine import ROOT, Unmeasured, memory
from benchmarks.messages import batch_request
from benchmarks.sections.load import go_client
from benchmarks.servers import Sidecar
from benchmarks.table import Findings, Row, Target
from benchmarks.workloads import Suite

_FLOOD_SECONDS, _TURNS = 2, 3
_BATCH_MEBIBYTES = 7.4
_PATIENCE = 120


class DefaultSidecar(Sidecar):
    def command(self) -> Sequence[str | Path]:
        triad = python_of(SIDECAR).with_name("triad")
        return [triad, "serve", self._workload.bundle, "--listen", self.address]

    def send(self, batch: bytes, count: int) -> Counter[str]:
        """Send a serialized batch many times at once, and count the statuses."""
        method: Any = self.channel.unary_unary("/triad.v1.TriadService/BatchExplain")
        calls = [method.future(batch, timeout=_PATIENCE) for _ in range(count)]
        return Counter(call.code().name for call in calls)

    def peak_memory(self) -> float:
        return memory("VmHWM", self._process.pid)


def overload(suite: Suite) -> Findings:
    """Calls answered in time at five times capacity."""
    load, seconds = go_client(suite), suite.size.share * _FLOOD_SECONDS
    for name, workload in ("Exact", suite.exact), ("Approximate", suite.approximate):
        with DefaultSidecar(workload) as sidecar:
            sidecar.timer(10)(0)
            turns = []
            for _ in range(_TURNS):
                capacity = load.capacity(sidecar.address, suite.size(2000))
                flood = load.flood(sidecar.address, 5 * capacity, seconds)
                if flood["offered_per_second"] < 0.95 * 5 * capacity:
                    raise Unmeasured("the client could not offer five times the capacity")
                turns.append([capacity, flood["calls_per_second"]])
        capacity, goodput = map(statistics.median, zip(*turns, strict=True))
        work = f"{name}, goodput at five times capacity"
        yield Row(work, goodput, "capacity", capacity, "rows a second", Target(0.7, "or more"))
    yield (
        f"Goodput counts the calls answered within {1000 * DEADLINE_SECONDS:.0f} ms, of those that "
        "the Go client sends on a schedule. Capacity is the rate of callers who wait for answers."
    )


def huge(suite: Suite) -> Findings:
    """The sidecar's memory under many batches near the size limit."""
    manifest = (ROOT / "deploy/sidecar/triad.yaml").read_text()
    limit = 2**30 * int(re.findall(r"limits: \{memory: (\d+)Gi\}", manifest)[0])
    rows, count = suite.size(10_000), suite.size(100)
    request = batch_request(suite.portfolio, slice(rows))
    request.include_features = True
    # Columns that the model ignores make the request up to its size.
    while request.ByteSize() + 8 * rows < _BATCH_MEBIBYTES * 2**20:
        request.columns.add(name=f"unused_{len(request.columns)}", numbers=[0.5] * rows)
    with DefaultSidecar(suite.exact) as sidecar:
        if (statuses := sidecar.send(request.SerializeToString(), count))["OK"] < 8:
            raise Unmeasured(f"the calls got {dict(statuses)}")
        work = f"Peak memory, {count} batches of {_BATCH_MEBIBYTES} MiB at once"
        yield Row(work, sidecar.peak_memory(), "the manifests' limit", limit, "bytes", Target(1))
