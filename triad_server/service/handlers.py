"""Binds the servicer to gRPC, with parsers that refuse a message without raising.

An exception in a deserializer would end a whole stream, with a status that says nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.message import DecodeError, Message

from triad_server.errors import InputError, LimitError, Reason, TriadError
from triad_server.service.settings import Limits
from triad_server.wire.generated.v1 import service_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["TriadService"]


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a message that was refused as it arrived."""

    error: TriadError
    request_id: str = ""


def bind(servicer: object, server: grpc.aio.Server, limits: Limits) -> None:
    handlers = {}
    for method in SERVICE.methods:
        handler: Callable[..., Any] = grpc.unary_unary_rpc_method_handler
        if method.client_streaming:
            handler = grpc.stream_stream_rpc_method_handler
        handlers[method.name] = handler(
            getattr(servicer, method.name),
            request_deserializer=_parser(method, limits),
            response_serializer=message_factory.GetMessageClass(
                method.output_type
            ).SerializeToString,
        )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)]
    )


def _parser(method: MethodDescriptor, limits: Limits) -> Callable[[bytes], Message | Unreadable]:
    message_class = message_factory.GetMessageClass(method.input_type)

    def parse(data: bytes) -> Message | Unreadable:
        try:
            message = message_class.FromString(data)
        except DecodeError as error:
            return Unreadable(_undecodable(error, method, limits))
        request = message.request if isinstance(message, pb.ExplainStreamRequest) else message
        if isinstance(request, pb.ExplainRequest) and len(data) > limits.max_applicant_bytes:
            too_large = LimitError("max_applicant_bytes", len(data), limits.max_applicant_bytes)
            return Unreadable(too_large, request.request_id)
        return message

    return parse


def _undecodable(error: DecodeError, method: MethodDescriptor, limits: Limits) -> TriadError:
    if "MaxDepth" in str(error):
        return TriadError(
            f"the message nests past the 100 levels that protobuf reads, and the limit of "
            f"{limits.max_nesting} set by max_nesting",
            Reason.LIMIT_EXCEEDED,
            limit="max_nesting",
            maximum=str(limits.max_nesting),
        )
    return InputError(f"the message is not a valid {method.input_type.full_name}")
