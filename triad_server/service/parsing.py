"""Parsers of request messages, which return a refusal in place of raising it.

A bad message must not end its stream, and a traceback would keep the whole message in memory.
"""

from typing import Any, NamedTuple

from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue, StringValue

from triad_server.errors import InputError, LimitError, TriadError
from triad_server.service.settings import DEEPEST_NESTING, Limits
from triad_server.wire.generated.v1 import service_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["TriadService"]
# The unary RPCs whose request is one applicant.
APPLICANT_RPCS = ("Explain", "WhatWouldChange")
_REQUEST_CLASSES = {rpc.name: getattr(pb, rpc.input_type.name) for rpc in SERVICE.methods}


class Unreadable(NamedTuple):
    """A stand-in for a message that was refused before it could be parsed."""

    error: TriadError
    request_id: str = ""


def parse(rpc: str, data: bytes, limits: Limits) -> Any:
    """Return the RPC's request message, or an Unreadable."""
    refusal: TriadError
    if rpc != "BatchExplain" and len(data) > limits.max_applicant_bytes:
        refusal = LimitError("max_applicant_bytes", len(data), limits.max_applicant_bytes)
    else:
        try:
            return _REQUEST_CLASSES[rpc].FromString(data)
        except DecodeError:
            name = _REQUEST_CLASSES[rpc].DESCRIPTOR.full_name
            refusal = InputError(f"the message is not a valid {name}")
            if rpc in (*APPLICANT_RPCS, "ExplainStream") and _is_too_deep_to_parse(data):
                # The true depth is unknown, so report the least depth at which protobuf gives up.
                refusal = LimitError("max_nesting", DEEPEST_NESTING + 1, limits.max_nesting)
    has_id = rpc in (*APPLICANT_RPCS, "ExplainStream", "BatchExplain")
    return Unreadable(refusal, _request_id(rpc, data) if has_id else "")


def _is_too_deep_to_parse(data: bytes) -> bool:
    """Follow the largest field down, since protobuf does not say why a parse failed."""
    for _ in range(3 * DEEPEST_NESTING):
        try:
            fields = UnknownFieldSet(Empty.FromString(data))
        except DecodeError:
            return False
        inner = (fields[at].data for at in range(len(fields)))
        if not (data := max((d for d in inner if isinstance(d, bytes)), key=len, default=b"")):
            return False
    return True


def _request_id(rpc: str, data: bytes) -> str:
    """Find the request_id in a message that is too large or too broken to parse whole.

    The id is field 1 of a request, and the request is field 1 of a stream's message. Protobuf's
    wrapper types have only a field 1, so parsing as a wrapper reads that field and skips the rest.
    """
    try:
        request = BytesValue.FromString(data).value if rpc == "ExplainStream" else data
        return StringValue.FromString(request).value
    except DecodeError:
        return ""
