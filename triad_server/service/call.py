"""The facts about one call, from which its log line, its span and the metrics are made."""

import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from google.rpc import code_pb2

from triad_server.errors import TriadError
from triad_server.service.served import ServedModel
from triad_server.service.settings import MAX_REQUEST_ID
from triad_server.wire.errors import STATUS_CODES, reason_name

if TYPE_CHECKING:
    from opentelemetry.trace import Span

Headers = Iterable[tuple[str, str | bytes]]


class Call:
    """One call, or one message of a stream."""

    def __init__(self, method: str, request: Any = None) -> None:
        self.method, self.code, self.level = method, "OK", logging.INFO
        self.arrived, self.started = time.time(), time.perf_counter()
        self.error: TriadError | None = None
        self.span: Span | None = None
        self.served: ServedModel | None = None
        self.fields: dict[str, str | int] = {"request_id": "", "digest": ""}
        self.receive(request)

    def receive(self, request: Any) -> None:
        """Keep the call's request message, which may be an Unreadable."""
        self.request, self.request_id = request, getattr(request, "request_id", "")[:MAX_REQUEST_ID]
        self.fields["request_id"] = self.request_id

    def fail(self, error: TriadError) -> None:
        self.code = code_pb2.Code.Name(STATUS_CODES[error.reason])
        # A traceback refers to the request and its model, in a cycle that would keep both in memory
        # until the next garbage collection.
        self.error, error.__context__ = error.with_traceback(None), None
        self.log_failure(error)

    def log_failure(self, error: TriadError) -> None:
        """Put a failure of the call, or of a row of its batch, in the call's log line."""
        self.level = log_level(error)
        self.fields |= {"reason": reason_name(error.reason), "error": str(error)}


def log_level(error: TriadError) -> int:
    """Return ERROR for a fault of the server, and WARNING for any other failure."""
    return logging.ERROR if STATUS_CODES[error.reason] == code_pb2.INTERNAL else logging.WARNING
