"""The messages around one Explanation, as bytes: parsing one only to serialize it is slow."""

from triad_server.wire.generated.v1.service_pb2 import ExplainResponse, ExplainStreamResponse
from triad_server.wire.packing import delimited


def unary(request_id: str, model: bytes, explanation: bytes) -> bytes:
    """Serialize an ExplainResponse, from a serialized ModelRef and Explanation."""
    return (
        delimited(ExplainResponse.REQUEST_ID_FIELD_NUMBER, request_id.encode())
        + delimited(ExplainResponse.MODEL_FIELD_NUMBER, model)
        + delimited(ExplainResponse.EXPLANATION_FIELD_NUMBER, explanation)
    )


def streamed(request_id: str, response: bytes) -> bytes:
    """Serialize an ExplainStreamResponse, from a serialized ExplainResponse."""
    named = delimited(ExplainStreamResponse.REQUEST_ID_FIELD_NUMBER, request_id.encode())
    return named + delimited(ExplainStreamResponse.RESPONSE_FIELD_NUMBER, response)
