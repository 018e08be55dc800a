"""Measure a server's capacity, then offer it five times that while asking for its health."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

import grpc
from grpc_health.v1 import health_pb2, health_pb2_grpc

from benchmarks.go_load import GoLoad
from benchmarks.soak_server import Sidecar
from benchmarks.soak_transports import DEADLINE

FACTOR = 5
_MEASURING_SECONDS, _OFFERING_SECONDS = 3, 10
_CAPACITY_CALLS, _FLOOD_SECONDS = 6000, 5


class Overload:
    """An overload's results. Rates are calls a second, and `seconds` holds latencies by status."""

    def __init__(self, sidecar: Sidecar, call: Callable[[], Awaitable[None]]) -> None:
        self._sidecar, self._call = sidecar, call
        self.capacity = self.offered = 0.0
        self.seconds: defaultdict[str, list[float]] = defaultdict(list)
        self.health: list[float] = []

    async def run(self, clients: int) -> None:
        """Run the overload. `clients` must keep the server busy, and stay within its limits."""
        await self._measure_capacity(clients)
        probing = asyncio.create_task(_probe(self._sidecar, self.health))
        # Calls leave on a schedule, however slowly the earlier ones are answered.
        start, rate, calls = time.perf_counter(), FACTOR * self.capacity, []
        for number in range(round(rate * _OFFERING_SECONDS)):
            if (early := start + number / rate - time.perf_counter()) > 0:
                await asyncio.sleep(early)
            calls.append(asyncio.create_task(self._timed_call()))
        await asyncio.sleep(0)
        self.offered = len(calls) / (time.perf_counter() - start)
        await asyncio.gather(*calls)
        probing.cancel()

    async def _measure_capacity(self, clients: int) -> None:
        async def client() -> None:
            while time.perf_counter() - start < _MEASURING_SECONDS:
                await self._timed_call()

        start = time.perf_counter()
        await asyncio.gather(*(client() for _ in range(clients)))
        self.capacity = len(self.seconds.pop("OK")) / (time.perf_counter() - start)

    async def _timed_call(self) -> None:
        start, status = time.perf_counter(), "OK"
        try:
            await self._call()
        except grpc.aio.AioRpcError as error:
            status = error.code().name
            self._sidecar.search("errors", (error.details() or "").encode())
        self.seconds[status].append(time.perf_counter() - start)


class Flood:
    """A flood from the Go client, with a short deadline. `counted` is from the metrics."""

    def __init__(self, sidecar: Sidecar, client: GoLoad) -> None:
        self._sidecar, self._client = sidecar, client
        self.capacity = self.offered = self.goodput = self.counted = 0.0
        self.burst_answered = 0
        self.failures: dict[str, int] = {}
        self.health: list[float] = []

    async def run(self) -> None:
        client, address = self._client, self._sidecar.address
        self.burst_answered = await asyncio.to_thread(client.burst, address)
        probing = asyncio.create_task(_probe(self._sidecar, self.health))
        self.capacity = await asyncio.to_thread(client.capacity, address, _CAPACITY_CALLS)
        rate = FACTOR * self.capacity
        report = await asyncio.to_thread(client.flood, address, rate, _FLOOD_SECONDS)
        probing.cancel()
        self.offered, self.goodput = report["offered_per_second"], report["calls_per_second"]
        self.failures = report.get("failures", {})
        metrics = await self._sidecar.scrape()
        refused = metrics['triad_errors_total{reason="OVERLOADED"}']
        self.counted = refused + metrics["triad_dropped_calls_total"]


async def _probe(sidecar: Sidecar, seconds: list[float]) -> None:
    stub: Any = health_pb2_grpc.HealthStub(sidecar.channel)
    while True:
        start = time.perf_counter()
        try:
            reply = await stub.Check(health_pb2.HealthCheckRequest(), timeout=DEADLINE)
            sidecar.counts["unhealthy"] += reply.status != reply.SERVING
        except grpc.aio.AioRpcError:
            sidecar.counts["unhealthy"] += 1
        seconds.append(time.perf_counter() - start)
        await asyncio.sleep(0.05)
