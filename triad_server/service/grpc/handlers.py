"""The gRPC handlers of TriadService, which pass calls to `Rpcs` and send the outcomes."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc
from grpc_status import rpc_status

from triad_server.errors import InputError, TriadError
from triad_server.service.grpc.private import unsuccessful_calls
from triad_server.service.metrics import Samples
from triad_server.service.parsing import SERVICE
from triad_server.service.rpcs import Caller, Rpcs, StreamChannel
from triad_server.wire.errors import status_message

Context = grpc.aio.ServicerContext[bytes, bytes]

# How long a call with no message waits to learn whether it was cancelled.
_CANCELLATION_SECONDS = 0.25


class GrpcHandlers:
    def __init__(self, rpcs: Rpcs, server: grpc.aio.Server) -> None:
        self._rpcs = rpcs
        self._errors_sent = self._dropped = self._missing_before = 0
        # A stream-unary handler is the same as a unary one on the wire, but it starts before the
        # message is read. So a call that waits, or that is shed, takes little memory.
        unary, stream = grpc.stream_unary_rpc_method_handler, grpc.stream_stream_rpc_method_handler
        handlers: dict[str, Any] = {
            rpc.name: (stream if rpc.server_streaming else unary)(partial(self._handle, rpc.name))
            for rpc in SERVICE.methods
        }
        server.add_registered_method_handlers(SERVICE.full_name, handlers)

    def dropped_samples(self, max_waiting: int) -> Samples:
        """Count the calls that ended with no answer or error from TRIAD. Most reach no handler."""
        in_flight = sum(len(limit.tasks) for limit in self._rpcs.admission.limits.values())
        missing = (unsuccessful_calls() or 0) - in_flight - self._errors_sent
        # Up to `max_waiting` of the missing calls may only be waiting in the backlog. So that many
        # are counted only if they are still missing at the next scrape.
        certain = max(missing - max_waiting, min(missing, self._missing_before))
        self._dropped, self._missing_before = max(self._dropped, certain), missing
        yield "dropped_calls_total", self._dropped, {}

    async def _handle(self, rpc: str, messages: AsyncIterator[bytes], context: Context) -> object:
        try:
            reply: bytes | TriadError | None
            if rpc == "ExplainStream":
                reply = await self._rpcs.stream(_caller(context), _channel(messages, context))
            else:
                reply = await self._rpcs.unary(rpc, _caller(context))
            if isinstance(reply, TriadError):
                self._errors_sent += 1
                await context.abort_with_status(rpc_status.to_status(status_message(reply)))
        except (grpc.aio.AbortError, asyncio.CancelledError) as error:
            # gRPC keeps this exception in the context, and its traceback refers to the context.
            # That cycle would keep the request in memory until the next garbage collection.
            del messages, context
            error.__traceback__ = error.__context__ = None
            raise
        return reply


def _channel(messages: AsyncIterator[bytes], context: Context) -> StreamChannel:
    return StreamChannel(partial(context.send_initial_metadata, ()), messages, context.write)


def _caller(context: Context) -> Caller:
    async def read() -> bytes:
        if isinstance(data := await context.read(), bytes):
            return data
        # A call that is cancelled before its message arrives reads as empty, and gRPC reports the
        # cancellation a moment later. That report ends this sleep, so the caller is not blamed.
        await asyncio.sleep(_CANCELLATION_SECONDS)
        raise InputError("the call has no message")

    def has_left() -> bool:
        return context.done() or context.cancelled()

    return Caller(
        context.peer(), context.invocation_metadata, context.time_remaining, has_left, read
    )
