"""What is recorded of each call: a count, its time, a log line and a span. Never its values."""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from google.rpc import code_pb2
from prometheus_client import CollectorRegistry, Counter, Histogram

from triad_server.errors import Reason, TriadError
from triad_server.service.engine import MAX_REQUEST_ID
from triad_server.service.logs import log
from triad_server.service.served import ServedModel
from triad_server.wire.errors import STATUS_CODES, reason_name

if TYPE_CHECKING:
    from triad_server.service.tracing import Tracing

Metadata = Iterable[tuple[str, str | bytes]]

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10)


class Call:
    """One call, or one message of a stream."""

    def __init__(self, method: str, request_id: str = "") -> None:
        self.method = method
        self.code = "OK"
        self.error: TriadError | None = None
        self.started = time.perf_counter()
        self.level = logging.INFO
        self.request_id = request_id[:MAX_REQUEST_ID]
        self.fields: dict[str, str | int] = {"request_id": self.request_id, "digest": ""}

    def uses(self, served: ServedModel) -> ServedModel:
        self.fields |= {"model": served.ref.name, "digest": served.ref.digest}
        return served

    def fail(self, error: TriadError) -> None:
        self.code = code_pb2.Code.Name(STATUS_CODES[error.reason])
        self.level = _level(error)
        # A traceback would tie the request and its model into a cycle, and so keep them alive.
        self.error = error.with_traceback(None)
        self.fields |= {"reason": reason_name(error.reason), "error": str(error)}


class Telemetry:
    def __init__(self, metrics: CollectorRegistry, tracing: "Tracing | None" = None) -> None:
        self._tracing = tracing
        self._calls = Counter(
            "triad_calls", "Calls and stream messages.", ["method", "code"], registry=metrics
        )
        self._seconds = Histogram(
            "triad_call_duration_seconds",
            "From accepting a call or stream message to having its answer.",
            ["method"],
            buckets=_SECONDS,
            registry=metrics,
        )
        errors = Counter(
            "triad_errors", "Failed calls, messages and batch rows.", ["reason"], registry=metrics
        )
        # Every series exists from the start, or an alert on its increase would miss the first.
        self._errors = {reason: errors.labels(reason.name) for reason in Reason}

    @contextmanager
    def observing(self, call: Call, metadata: Metadata | None) -> Iterator[None]:
        """Trace a whole RPC, and record how it ends."""
        span = self._tracing.start(call, metadata or ()) if self._tracing else None
        try:
            yield
        except asyncio.CancelledError:
            call.code = "CANCELLED"
            raise
        finally:
            if self._tracing and span:
                self._tracing.end(span, call)
            self.record(call)

    def count_rows(self, batch: Call, n_rows: int, failures: Sequence[TriadError]) -> None:
        batch.fields |= {"rows": n_rows, "failed_rows": len(failures)}
        for error in failures:
            self._errors[error.reason].inc()
        if failures:
            worst = max(failures, key=_level)
            batch.level = _level(worst)
            batch.fields |= {"reason": reason_name(worst.reason), "error": str(worst)}

    def record(self, call: Call) -> None:
        seconds = time.perf_counter() - call.started
        self._seconds.labels(call.method).observe(seconds)
        self._calls.labels(call.method, call.code).inc()
        if call.error:
            self._errors[call.error.reason].inc()
        milliseconds = round(1000 * seconds, 3)
        log("call", call.level, method=call.method, code=call.code, ms=milliseconds, **call.fields)


def _level(error: TriadError) -> int:
    return logging.ERROR if STATUS_CODES[error.reason] == code_pb2.INTERNAL else logging.WARNING
