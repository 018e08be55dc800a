"""The gRPC handlers of TriadService, which pass calls to `Rpcs` and send the outcomes."""

import asyncio
from collections.abc import AsyncIterator
from functools import partial
from typing import Any

import grpc
from grpc_status import rpc_status

from triad_server.errors import InputError, TriadError
from triad_server.service.parsing import SERVICE
from triad_server.service.rpcs import Rpcs
from triad_server.wire.errors import status_message

Context = grpc.aio.ServicerContext[bytes, bytes]

# How long a call with no message waits to learn whether it was cancelled.
_CANCELLATION_SECONDS = 0.25


class GrpcCaller:
    """One gRPC call, as an `rpcs.StreamCaller`."""

    def __init__(self, messages: AsyncIterator[bytes], context: Context) -> None:
        self._messages, self._context = messages, context

    def connection(self) -> str:
        return self._context.peer()

    def headers(self) -> Any:
        return self._context.invocation_metadata() or ()

    def seconds_left(self) -> float | None:
        return self._context.time_remaining()

    def has_left(self) -> bool:
        return self._context.done() or self._context.cancelled()

    async def read(self) -> bytes:
        if isinstance(data := await self._context.read(), bytes):
            return data
        # A call that is cancelled before its message arrives reads as empty, and gRPC reports the
        # cancellation a moment later. That report ends this sleep, so the caller is not blamed.
        await asyncio.sleep(_CANCELLATION_SECONDS)
        raise InputError("the call has no message")

    async def open(self) -> AsyncIterator[bytes]:
        await self._context.send_initial_metadata(())
        return self._messages

    async def write(self, reply: bytes) -> None:
        await self._context.write(reply)


class GrpcHandlers:
    def __init__(self, rpcs: Rpcs, server: grpc.aio.Server) -> None:
        self._rpcs, self._errors_sent = rpcs, 0
        handlers: dict[str, Any] = {}
        for rpc in SERVICE.methods:
            # A stream-unary handler is the same as a unary one on the wire, but it starts before
            # the message is read. So a call that waits, or that is shed, takes little memory.
            unary, stream = (
                grpc.stream_unary_rpc_method_handler,
                grpc.stream_stream_rpc_method_handler,
            )
            make_handler = stream if rpc.server_streaming else unary
            handlers[rpc.name] = make_handler(partial(self._handle, rpc.name))
        server.add_registered_method_handlers(SERVICE.full_name, handlers)

    def accounted_for(self) -> int:
        """Count the calls that are being answered, or that a handler ended with an error."""
        limits = self._rpcs.admission.limits.values()
        return self._errors_sent + sum(len(limit.tasks) for limit in limits)

    async def _handle(self, rpc: str, messages: AsyncIterator[bytes], context: Context) -> Any:
        rpcs, caller = self._rpcs, GrpcCaller(messages, context)
        try:
            reply = await (
                rpcs.stream(caller) if rpc == "ExplainStream" else rpcs.unary(rpc, caller)
            )
            if isinstance(reply, TriadError):
                self._errors_sent += 1
                await context.abort_with_status(rpc_status.to_status(status_message(reply)))
        except (grpc.aio.AbortError, asyncio.CancelledError) as error:
            # gRPC keeps this exception in the context, and its traceback refers to the context.
            # That cycle would keep the request in memory until the next garbage collection.
            del messages, context, caller
            error.__traceback__ = error.__context__ = None
            raise
        return reply
