"""The facts about one call that its log line, its span and the metrics are made from."""

import logging
import time
from collections.abc import Iterable
from typing import TYPE_CHECKING

from google.rpc import code_pb2

from triad_server.errors import TriadError
from triad_server.service.engine import MAX_REQUEST_ID
from triad_server.service.served import ServedModel
from triad_server.wire.errors import STATUS_CODES, reason_name
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest, ExplainRequest

if TYPE_CHECKING:
    from opentelemetry.trace import Span

# A call's gRPC headers.
Metadata = Iterable[tuple[str, str | bytes]]


class Call:
    """One call, or one message of a stream."""

    def __init__(self, method: str, request_id: str = "") -> None:
        self.method = method
        self.code = "OK"
        self.error: TriadError | None = None
        self.arrived, self.started = time.time(), time.perf_counter()
        self.level = logging.INFO
        self.span: Span | None = None
        self.served: ServedModel | None = None
        # What a refusal's line in the decision record is made from.
        self.request: ExplainRequest | BatchExplainRequest | None = None
        self.request_id = request_id[:MAX_REQUEST_ID]
        self.fields: dict[str, str | int] = {"request_id": self.request_id, "digest": ""}

    def identify(self, request_id: str) -> None:
        """For a call that is admitted before its message is read."""
        self.fields["request_id"] = self.request_id = request_id[:MAX_REQUEST_ID]

    def uses(self, served: ServedModel) -> ServedModel:
        """Note which model answers this call, and return it."""
        self.served = served
        self.fields |= {"model": served.ref.name, "digest": served.ref.digest}
        return served

    def fail(self, error: TriadError) -> None:
        self.code = code_pb2.Code.Name(STATUS_CODES[error.reason])
        self.level = log_level(error)
        # A traceback refers to the request and its model, in a cycle that would keep them in memory
        # until the next garbage collection.
        self.error, error.__context__ = error.with_traceback(None), None
        self.fields |= {"reason": reason_name(error.reason), "error": str(error)}


def log_level(error: TriadError) -> int:
    """The server's own faults are errors. Any other failure is a warning."""
    return logging.ERROR if STATUS_CODES[error.reason] == code_pb2.INTERNAL else logging.WARNING
