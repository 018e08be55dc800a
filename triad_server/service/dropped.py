"""Counts the calls that ended with no answer or error of ours. No handler sees most of them."""

import json
from collections.abc import Iterable, Iterator

from grpc._cython import cygrpc  # type: ignore[attr-defined]
from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from triad_server.service.scheduling import Gate
from triad_server.service.telemetry import Telemetry


class DroppedCollector(Collector):
    """The calls that gRPC's channelz saw start, less those that can be accounted for."""

    def __init__(self, telemetry: Telemetry, gates: Iterable[Gate], max_waiting: int) -> None:
        self._telemetry, self._gates, self._max_waiting = telemetry, list(gates), max_waiting
        self._dropped = self._missing_before = 0

    def collect(self) -> Iterator[Metric]:
        under_way = sum(len(gate.tasks) for gate in self._gates)
        missing = _calls_without_success() - under_way - self._telemetry.errors_sent
        # Some of the missing may only be waiting to be read, and gRPC does not say how many. So
        # as many as its queue holds are counted only if the next scrape misses them too.
        sure = max(missing - self._max_waiting, min(missing, self._missing_before))
        self._dropped, self._missing_before = max(self._dropped, sure), missing
        text = "Calls that gRPC refused, that expired, or that their callers cancelled."
        yield CounterMetricFamily("triad_dropped_calls", text, self._dropped)


def _calls_without_success() -> int:
    """Not channelz's own count of failures, which leaves out the calls that gRPC refuses."""
    # The grpcio-channelz package only wraps this function in a gRPC service.
    servers = json.loads(cygrpc.channelz_get_servers(0)).get("server", [])
    counts = [server.get("data", {}) for server in servers]
    return sum(int(c.get("callsStarted", 0)) - int(c.get("callsSucceeded", 0)) for c in counts)
