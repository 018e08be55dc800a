"""What is reported of each call: a count, its duration, a log line and a span. Never its values."""

import asyncio
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric
from prometheus_client.registry import Collector

from triad_server.errors import Reason, TriadError
from triad_server.service.call import Call, Headers, log_level
from triad_server.service.logs import log, timestamp

if TYPE_CHECKING:
    from triad_server.service.tracing import Tracing

_FLUSH_SECONDS = 0.05
_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Telemetry(Collector):
    """The counts and log lines of finished calls, written a few dozen milliseconds after they end.

    Written in groups, they cost less CPU and add nothing to the latency of a call.
    """

    def __init__(self, metrics: CollectorRegistry, tracing: "Tracing | None" = None) -> None:
        self._tracing = tracing
        self._finished: deque[tuple[Call, float]] = deque()
        self._flushing = threading.Lock()
        metrics.register(self)
        calls = Counter(
            "triad_calls", "Calls and stream messages.", ["method", "code"], registry=metrics
        )
        seconds = Histogram(
            "triad_call_duration_seconds",
            "From accepting a call or stream message to having its answer.",
            ["method"],
            buckets=_SECONDS,
            registry=metrics,
        )
        errors = Counter(
            "triad_errors", "Failed calls, messages and batch rows.", ["reason"], registry=metrics
        )
        self._calls, self._seconds = cache(calls.labels), cache(seconds.labels)
        # Every series exists from the start, or an alert on its increase would miss an error.
        self._errors = {reason: errors.labels(reason.name) for reason in Reason}

    def begin(self, call: Call, headers: Callable[[], Headers | None]) -> None:
        if self._tracing:
            call.span = self._tracing.start(call, headers() or ())

    def count_rows(self, batch: Call, n_rows: int, failures: Sequence[TriadError]) -> None:
        """Count a batch's failed rows, and put the gravest failure in its log line."""
        batch.fields |= {"rows": n_rows, "failed_rows": len(failures)}
        for error in failures:
            self._errors[error.reason].inc()
        if failures:
            batch.log_failure(max(failures, key=log_level))

    def end(self, call: Call) -> None:
        call.request = None  # A large request must not stay in memory until the next flush.
        if self._tracing and call.span:
            self._tracing.end(call.span, call)
        self._finished.append((call, time.perf_counter() - call.started))
        if call.level >= logging.ERROR:
            self.flush()
        elif len(self._finished) == 1:
            asyncio.get_running_loop().call_later(_FLUSH_SECONDS, self.flush)

    def flush(self) -> None:
        with self._flushing:
            while self._finished:
                self._write(*self._finished.popleft())

    def collect(self) -> list[Metric]:
        """Flush when scraped. This collector is registered first, so it precedes the counters."""
        self.flush()
        return []

    def _write(self, call: Call, seconds: float) -> None:
        self._seconds(call.method).observe(seconds)
        self._calls(call.method, call.code).inc()
        if call.error:
            self._errors[call.error.reason].inc()
        ended, ms = timestamp(call.arrived + seconds), round(1000 * seconds, 3)
        log(
            "call", call.level, time=ended, method=call.method, code=call.code, ms=ms, **call.fields
        )
