"""OpenTelemetry spans that join the caller's trace. Imported only when an endpoint is set.

The spans follow the stable semantic conventions for gRPC and Connect.
"""

import os

from opentelemetry.exporter.otlp.proto.grpc.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode, format_trace_id
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from triad_server.errors import InputError
from triad_server.service.call import Call, Headers

_SERVICE = "triad.v1.TriadService"
# An unreachable collector must not hold up the sidecar's exit.
_EXPORT_SECONDS = 1
# By the conventions, only these statuses mark a server's span as an error.
_SERVER_FAULTS = {
    "UNKNOWN", "DEADLINE_EXCEEDED", "UNIMPLEMENTED", "INTERNAL", "UNAVAILABLE", "DATA_LOSS",
}  # fmt: skip


class Tracing:
    def __init__(self, endpoint: str) -> None:
        resource = Resource.create({"service.name": os.environ.get("OTEL_SERVICE_NAME", "triad")})
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        try:
            exporter = OTLPSpanExporter(endpoint, timeout=_EXPORT_SECONDS)
        except ValueError as error:
            raise InputError(f"cannot send traces to '{endpoint}': {error}") from None
        self._provider.add_span_processor(BatchSpanProcessor(exporter))
        self._tracer = self._provider.get_tracer("triad_server")
        self._propagator = TraceContextTextMapPropagator()

    def start(self, call: Call, headers: Headers) -> Span:
        parent = self._propagator.extract({k: v for k, v in headers if isinstance(v, str)})
        method = f"{_SERVICE}/{call.method}"
        attributes = {"rpc.system.name": call.fields.get("protocol", "grpc"), "rpc.method": method}
        span = self._tracer.start_span(method, parent, SpanKind.SERVER, attributes)
        call.fields["trace_id"] = format_trace_id(span.get_span_context().trace_id)
        return span

    def end(self, span: Span, call: Call) -> None:
        span.set_attributes({f"triad.{k}": v for k, v in call.fields.items() if k != "trace_id"})
        span.set_attribute("rpc.status_code", call.code)
        if call.code in _SERVER_FAULTS:
            span.set_attribute("error.type", call.code)
            span.set_status(StatusCode.ERROR)
        span.end()

    def close(self) -> None:
        self._provider.shutdown()
