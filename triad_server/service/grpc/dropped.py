"""The metric of calls that ended with no answer or error from TRIAD. Most reach no handler."""

from collections.abc import Callable, Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from triad_server.service.grpc.private import unsuccessful_calls


class DroppedCollector(Collector):
    """A count of gRPC's unsuccessful calls, less those that the handlers can account for."""

    def __init__(self, accounted_for: Callable[[], int], max_waiting: int) -> None:
        self._accounted_for, self._max_waiting = accounted_for, max_waiting
        self._dropped = self._missing_before = 0

    def collect(self) -> Iterator[Metric]:
        missing = (unsuccessful_calls() or 0) - self._accounted_for()
        # Up to `max_waiting` of the missing calls may only be waiting in the backlog. So that many
        # are counted only if they are still missing at the next scrape.
        certain = max(missing - self._max_waiting, min(missing, self._missing_before))
        self._dropped, self._missing_before = max(self._dropped, certain), missing
        text = "Calls that gRPC refused, that expired, or that their callers cancelled."
        yield CounterMetricFamily("triad_dropped_calls", text, self._dropped)
