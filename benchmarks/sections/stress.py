"""A sidecar with default settings: past its capacity, sent huge messages, beside a large model."""

import re
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from shutil import copyfile
from typing import Any

import grpc
import numpy as np

from benchmarks.environments import SIDECAR, python_of
from benchmarks.go_load import BURST, DEADLINE_SECONDS
from benchmarks.large_model import large_bundle
from benchmarks.machine import ROOT, Unmeasured, memory
from benchmarks.messages import batch_request
from benchmarks.sections.load import go_client
from benchmarks.servers import Sidecar
from benchmarks.table import Findings, Row, Target
from benchmarks.workloads import Suite, Workload
from triad_server.wire.generated.v1.service_pb2 import ExplainRequest, ListModelsRequest
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

_FLOOD_SECONDS, _TURNS = 2, 3
_MEBIBYTE = 2**20
# A BatchExplainRequest's field 3, with no content.
_EMPTY_COLUMN = b"\x1a\x00"
_CALL_INTERVAL = 0.005
_PATIENCE = 120


class DefaultSidecar(Sidecar):
    """It watches a folder, which starts with the workload's bundle as the model `small`."""

    def __init__(self, workload: Workload) -> None:
        super().__init__(workload)
        self.models = self._folder / "models"
        self.models.mkdir()
        copyfile(workload.bundle, self.models / "small.triad")
        self._named = [
            ExplainRequest(model="small", features=r.features) for r in super().requests()
        ]

    def command(self) -> Sequence[str | Path]:
        triad = python_of(SIDECAR).with_name("triad")
        return [triad, "serve", self.models, "--listen", self.address]

    def requests(self) -> Sequence[Any]:
        return self._named

    def send(self, data: bytes, count: int, rpc: str = "BatchExplain") -> Counter[str]:
        """All at once. Gives their statuses."""
        method: Any = self.channel.unary_unary(f"/triad.v1.TriadService/{rpc}")
        calls = [method.future(data, timeout=_PATIENCE) for _ in range(count)]
        return Counter(call.code().name for call in calls)

    def memory(self, field: str) -> float:
        return memory(field, self._process.pid)

    def p99_until(self, done: Callable[[], bool]) -> float:
        """Of calls that leave on a schedule, so that a stall counts for all that it delays."""
        explain: Any = self.method(self.channel)
        calls: list[Any] = []
        seconds: list[float] = []
        start = time.perf_counter()
        while not done():
            time.sleep(max(0, start + len(calls) * _CALL_INTERVAL - time.perf_counter()))
            sent, request = time.perf_counter(), self._named[len(calls) % len(self._named)]
            if sent > start + _PATIENCE:
                raise Unmeasured("the large model's work did not end")
            calls.append(explain.future(request, timeout=_PATIENCE))
            calls[-1].add_done_callback(lambda _, at=sent: seconds.append(time.perf_counter() - at))
        if failed := sum(call.code() != grpc.StatusCode.OK for call in calls):
            raise Unmeasured(f"{failed} of {len(calls)} calls failed")
        return float(np.percentile(seconds, 99))


def overload(suite: Suite) -> Findings:
    """Calls answered in time at two and five times capacity, and a burst."""
    load, seconds = go_client(suite), suite.size.share * _FLOOD_SECONDS
    for name, workload in ("Exact", suite.exact), ("Approximate", suite.approximate):
        with DefaultSidecar(workload) as sidecar:
            sidecar.timer(10)(0)
            address = sidecar.address
            answered = min(load.burst(address) for _ in range(_TURNS))
            work = f"{name}, answered of a burst on an idle server"
            yield Row(work, answered, "the burst", BURST, "calls", Target(1, "or more"))
            turns = []
            for _ in range(_TURNS):
                capacity = load.capacity(address, suite.size(2000))
                floods = [load.flood(address, times * capacity, seconds) for times in (2, 5)]
                if floods[1]["offered_per_second"] < 0.95 * 5 * capacity:
                    raise Unmeasured("the client could not offer five times the capacity")
                turns.append([capacity, *(flood["calls_per_second"] for flood in floods)])
        capacity, *goodputs = map(statistics.median, zip(*turns, strict=True))
        for times, goodput in zip((2, 5), goodputs, strict=True):
            work = f"{name}, goodput at {times} times capacity"
            yield Row(work, goodput, "capacity", capacity, "rows a second", Target(0.7, "or more"))
    yield (
        f"Goodput counts the calls answered within {1000 * DEADLINE_SECONDS:.0f} ms, of those that "
        "the Go client sends on a schedule. Capacity is the rate of callers who wait for answers."
    )


def huge(suite: Suite) -> Findings:
    """The sidecar's memory under messages near the size limit."""
    manifest = (ROOT / "deploy/sidecar/triad.yaml").read_text()
    limit = 2**30 * int(re.findall(r"limits: \{memory: (\d+)Gi\}", manifest)[0])

    def batch(rows: int, mebibytes: float) -> bytes:
        """Made up to that size with columns that the model ignores."""
        request = batch_request(suite.portfolio, slice(rows))
        while request.ByteSize() + 8 * rows < mebibytes * _MEBIBYTE:
            request.columns.add(name=f"unused_{len(request.columns)}", numbers=[0.5] * rows)
        request.include_features = True
        return request.SerializeToString()

    with DefaultSidecar(suite.exact) as sidecar:
        # Joined messages merge, so this one has each of the model's columns twice.
        refused = batch(10_000, 7.5) + batch_request(suite.portfolio, slice(1)).SerializeToString()
        count = suite.size(300)
        if any(sidecar.send(refused, 1)["OK"] for _ in range(count)):
            raise Unmeasured("a bad batch was answered")
        work = f"Peak memory, {count} refused 7.5 MiB batches in turn"
        yield Row(work, sidecar.memory("VmHWM"), "a bound", 250e6, "bytes", Target(1))
    empty = _EMPTY_COLUMN * 4 * _MEBIBYTE
    oversized = ExplainRequest(request_id="x" * 8_000_000).SerializeToString()
    for what, rpc, data, count, status in (
        ("valid 7.4 MiB batches", "BatchExplain", batch(10_000, 7.4), suite.size(100), "OK"),
        ("8 MiB batches of empty columns", "BatchExplain", empty, 8, "INVALID_ARGUMENT"),
        ("Explain calls of 8 MB", "Explain", oversized, suite.size(400), "RESOURCE_EXHAUSTED"),
    ):
        with DefaultSidecar(suite.exact) as sidecar:
            if (statuses := sidecar.send(data, count, rpc))[status] < 8:
                raise Unmeasured(f"the calls got {dict(statuses)}")
            work, peak = f"Peak memory, {count} {what} at once", sidecar.memory("VmHWM")
            yield Row(work, peak, "the manifests' limit", limit, "bytes", Target(1))


def neighbours(suite: Suite) -> Findings:
    """A small model's calls while a large one loads and works, and a needless reload."""
    large = large_bundle(suite)
    batch = batch_request(suite.portfolio, slice(suite.size(512)))
    batch.model, size = "large", f"{large.stat().st_size / 1e6:.0f} MB"
    with DefaultSidecar(suite.exact) as sidecar, ThreadPoolExecutor(2) as others:
        stub, path = TriadServiceStub(sidecar.channel), sidecar.models / "large.triad"

        def put_large() -> None:
            copyfile(large, sidecar.models / ".new").replace(path)

        def wait_for_large() -> None:
            while len(stub.ListModels(ListModelsRequest()).models) < 2 and path.exists():
                time.sleep(0.1)

        # The quietest turn, since one stall of the machine would flatter both ratios.
        idle = min(
            sidecar.p99_until(others.submit(time.sleep, 4 * suite.size.share).done)
            for _ in range(_TURNS)
        )
        put_large()
        before = sidecar.cpu_seconds()
        try:
            loading = sidecar.p99_until(others.submit(wait_for_large).done)
        except Unmeasured:
            path.unlink()
            raise
        first_load = sidecar.cpu_seconds() - before
        batches = [others.submit(stub.BatchExplain, batch, timeout=_PATIENCE) for _ in range(2)]
        working = sidecar.p99_until(lambda: any(each.done() for each in batches))
        if any(each.exception() for each in batches):
            raise Unmeasured("a batch on the large model failed")
        for what, p99 in (f"a {size} bundle loads", loading), ("batches run on it", working):
            yield Row(f"Exact, Explain while {what}, p99", p99, "idle", idle, "seconds", Target(10))
        before = sidecar.cpu_seconds()
        put_large()
        time.sleep(3)
        work, spent = (
            "CPU, that bundle swapped with the same bytes",
            sidecar.cpu_seconds() - before,
        )
        yield Row(work, spent, "its first load", first_load, "seconds", Target(0.1))
