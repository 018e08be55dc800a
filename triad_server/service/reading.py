"""Reads the one message of a unary call, a few calls of each connection at a time.

A message's size is known only once it has been read. Left to itself, gRPC reads every call's at
once, and some hundreds of oversized ones would take gigabytes before the first was refused.
"""

import asyncio
from typing import Any

import grpc

from triad_server.errors import InputError, LimitError, Reason

Context = grpc.aio.ServicerContext[Any, Any]

_MOST_AT_ONCE = 16
# A longer read gives up its place. Behind a proxy or a Unix socket, callers look like one.
_PLACE_SECONDS = 2
# How long a call with no message waits to learn whether it was cancelled.
_CANCELLATION_SECONDS = 0.25


class Reader:
    """Each connection has its own places, so that a frozen client holds up no other."""

    def __init__(self, max_in_flight: int) -> None:
        self._max_in_flight = max_in_flight
        self._connections: dict[str, _Connection] = {}

    async def read(self, context: Context) -> bytes:
        if (connection := self._connections.get(peer := context.peer())) is None:
            connection = self._connections[peer] = _Connection()
        if (waiting := connection.calls - _MOST_AT_ONCE) >= self._max_in_flight:
            raise LimitError("max_in_flight", waiting + 1, self._max_in_flight, Reason.OVERLOADED)
        connection.calls += 1
        try:
            data = await connection.read(context)
        finally:
            connection.calls -= 1
            if not connection.calls:
                del self._connections[peer]
        return await _present(data)


class _Connection:
    def __init__(self) -> None:
        self.calls = 0
        self._places = asyncio.Semaphore(_MOST_AT_ONCE)
        self._holders: set[Context] = set()
        self._is_watching = False

    async def read(self, context: Context) -> object:
        await self._places.acquire()
        self._holders.add(context)
        self._watch()
        try:
            return await context.read()
        finally:
            self._free(context)

    def _free(self, holder: Context) -> None:
        if holder in self._holders:
            self._holders.remove(holder)
            self._places.release()

    def _watch(self) -> None:
        """Only when the places are full, since a timer for every read would slow each call."""
        if len(self._holders) == _MOST_AT_ONCE and not self._is_watching:
            self._is_watching = True
            asyncio.get_running_loop().call_later(_PLACE_SECONDS, self._evict, list(self._holders))

    def _evict(self, overdue: list[Context]) -> None:
        self._is_watching = False
        for holder in overdue:
            self._free(holder)
        self._watch()


async def only_message(context: Context) -> bytes:
    """For a call that a gate has admitted, and so needs no place."""
    return await _present(await context.read())


async def _present(data: object) -> bytes:
    if not isinstance(data, bytes):
        # A call that is cancelled before its message arrives reads as empty, and gRPC tells of the
        # cancellation a moment later. That ends this wait, so the caller is not blamed.
        await asyncio.sleep(_CANCELLATION_SECONDS)
        raise InputError("the call has no message")
    return data
