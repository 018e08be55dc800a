"""Binds the servicer to gRPC, with parsers that refuse a message without raising.

An exception in a deserializer would end a whole stream, with a status that says nothing.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import grpc
from google.protobuf import message_factory
from google.protobuf.descriptor import MethodDescriptor
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet
from google.protobuf.wrappers_pb2 import BytesValue, StringValue

from triad_server.errors import InputError, LimitError, TriadError
from triad_server.service.reading import Context, Reader
from triad_server.service.settings import DEEPEST_NESTING, Limits
from triad_server.wire.generated.v1 import service_pb2 as pb

SERVICE = pb.DESCRIPTOR.services_by_name["TriadService"]
BATCH = SERVICE.methods_by_name["BatchExplain"]

Handler = Callable[[Any, Any], Awaitable[object]]


@dataclass(frozen=True)
class Unreadable:
    """Stands in for a message that was refused as it arrived."""

    error: TriadError
    request_id: str = ""


def bind(servicer: object, server: grpc.aio.Server, limits: Limits) -> None:
    handlers: dict[str, Any] = {}
    for method in SERVICE.methods:
        handle, parse = getattr(servicer, method.name), parser(method, limits)
        if method.client_streaming:
            handlers[method.name] = grpc.stream_stream_rpc_method_handler(
                _forgetful(handle), parse, serialized
            )
            continue
        if method is not BATCH:
            handle = _reading(handle, Reader(limits.max_in_flight), parse)
        # The same as unary on the wire, but the handler starts before the message is read. So a
        # call that waits for its turn, or a batch that is refused, takes little memory.
        handlers[method.name] = grpc.stream_unary_rpc_method_handler(
            _forgetful(handle), response_serializer=serialized
        )
    server.add_generic_rpc_handlers(
        [grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)]
    )
    # gRPC keeps a separate queue for each registered method. So a flood of calls to one of them
    # crowds out no other RPC, and no health check.
    server.add_registered_method_handlers(SERVICE.full_name, handlers)


def serialized(reply: Message | bytes) -> bytes:
    """Answers for one applicant come already serialized."""
    return reply if isinstance(reply, bytes) else reply.SerializeToString()


def _reading(handle: Handler, reader: Reader, parse: Callable[[bytes], Any]) -> Handler:
    async def handler(unread: object, context: Context) -> object:
        try:
            request = parse(await reader.read(context))
        except TriadError as error:
            request = Unreadable(error.with_traceback(None))
        return await handle(request, context)

    return handler


def _forgetful(handle: Handler) -> Handler:
    """Frees a failed call's request at once.

    gRPC keeps the exception that aborts a call in the call's context. Its traceback holds the
    handlers' variables, and among them the context: a cycle, which only a rare collection frees.
    """

    async def handler(request: object, context: object) -> object:
        try:
            return await handle(request, context)
        except (grpc.aio.AbortError, asyncio.CancelledError) as error:
            del request, context
            error.__traceback__ = error.__context__ = None
            raise

    return handler


def parser(method: MethodDescriptor, limits: Limits) -> Callable[[bytes], Any]:
    """Gives the method's request, or an Unreadable."""
    message_class = message_factory.GetMessageClass(method.input_type)
    one_applicant = message_class in (pb.ExplainRequest, pb.ExplainStreamRequest)

    def parse(data: bytes) -> Message | Unreadable:
        refusal: TriadError
        if method is not BATCH and len(data) > limits.max_applicant_bytes:
            refusal = LimitError("max_applicant_bytes", len(data), limits.max_applicant_bytes)
        else:
            try:
                return message_class.FromString(data)
            except DecodeError:
                refusal = InputError(f"the message is not a valid {method.input_type.full_name}")
                if one_applicant and _is_too_deep_to_parse(data):
                    # The parser gave up, so this is the least that the depth can be.
                    refusal = LimitError("max_nesting", DEEPEST_NESTING + 1, limits.max_nesting)
        return Unreadable(refusal, _request_id(data, wrapped=method.client_streaming))

    return parse


def _is_too_deep_to_parse(data: bytes) -> bool:
    """Only some versions of protobuf say why they gave up, so follow the largest field down."""
    for _ in range(3 * DEEPEST_NESTING):
        try:
            fields = UnknownFieldSet(Empty.FromString(data))
        except DecodeError:
            return False
        inner = (fields[at].data for at in range(len(fields)))
        if not (data := max((d for d in inner if isinstance(d, bytes)), key=len, default=b"")):
            return False
    return True


def _request_id(data: bytes, wrapped: bool) -> str:
    """The request_id of a message that is too large or too broken to parse whole.

    The id is field 1 of a request, and the request is field 1 of a stream's message. Protobuf's
    wrapper types have only a field 1, so parsing as one of them reads it and skips the rest.
    """
    try:
        return StringValue.FromString(BytesValue.FromString(data).value if wrapped else data).value
    except DecodeError:
        return ""
