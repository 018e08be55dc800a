"""TRIAD's failures as the contract states them."""

from google.rpc import code_pb2, error_details_pb2, status_pb2

from triad_server.errors import Reason, TriadError
from triad_server.wire.generated.v1.errors_pb2 import Error, ErrorReason

DOMAIN = "triad"
# Clients drop a status whose trailers pass 8 KB, and percent-encoding can triple a message's size.
_MAX_MESSAGE_BYTES = 1200
_MAX_METADATA_BYTES = 1024

STATUS_CODES = {
    Reason.INVALID_REQUEST: code_pb2.INVALID_ARGUMENT,
    Reason.FEATURE_OMITTED: code_pb2.INVALID_ARGUMENT,
    Reason.FEATURE_INVALID: code_pb2.INVALID_ARGUMENT,
    Reason.MODEL_REQUIRED: code_pb2.INVALID_ARGUMENT,
    Reason.MODEL_NOT_FOUND: code_pb2.NOT_FOUND,
    Reason.DIGEST_MISMATCH: code_pb2.FAILED_PRECONDITION,
    Reason.SCORE_MISMATCH: code_pb2.FAILED_PRECONDITION,
    Reason.DECISION_MISMATCH: code_pb2.FAILED_PRECONDITION,
    Reason.LIMIT_EXCEEDED: code_pb2.RESOURCE_EXHAUSTED,
    Reason.OVERLOADED: code_pb2.RESOURCE_EXHAUSTED,
    Reason.RECONCILIATION_FAILED: code_pb2.INTERNAL,
    Reason.SHUTTING_DOWN: code_pb2.UNAVAILABLE,
    Reason.INTERNAL: code_pb2.INTERNAL,
    Reason.RECORD_FAILED: code_pb2.UNAVAILABLE,
}


def reason_name(reason: Reason) -> str:
    return f"ERROR_REASON_{reason.name}"


def error_message(error: TriadError) -> Error:
    return Error(
        code=STATUS_CODES[error.reason],
        message=_cut(str(error), _MAX_MESSAGE_BYTES),
        reason=ErrorReason.Value(reason_name(error.reason)),
        metadata={key: _cut(text, _MAX_METADATA_BYTES) for key, text in error.metadata.items()},
    )


def status_message(error: TriadError) -> status_pb2.Status:
    message = error_message(error)
    status = status_pb2.Status(code=message.code, message=message.message)
    info = error_details_pb2.ErrorInfo(
        reason=reason_name(error.reason), domain=DOMAIN, metadata=message.metadata
    )
    status.details.add().Pack(info)
    return status


def _cut(text: str, most_bytes: int) -> str:
    return text.encode()[:most_bytes].decode(errors="ignore")
