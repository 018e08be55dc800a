"""The calls that have arrived and are not yet read: how many may wait, and how fast they are read.

gRPC's own queue is first in, first out, and has a fixed length. A long one holds a burst, but in a
flood its calls have expired by their turn. So that queue is kept short, and the rest wait here, in
a queue that shortens when its calls run out of time. gRPC refuses what fits in neither, at a small
part of what a refusal in Python costs.

This queue is a number of open requests to gRPC for its next call. A call that arrives fills the
oldest, and waits there. `grpc.aio` keeps only one such request open and has no setting for more, so
two of its private methods are overridden.
"""

import asyncio
import time
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

import grpc
from grpc._cython import cygrpc  # type: ignore[attr-defined]

# Asks gRPC for the next call that arrives.
Ask = Callable[[], Awaitable[object]]

_EXPLAIN = b"/triad.v1.TriadService/Explain"
_MOST_INSIDE_GRPC = 32
# A call is late when it has waited here for this share of its time.
_LATE_SHARE = 1 / 3
# A queue that was shortened regains one place in the first time, and all after the second without
# a call.
_REGROWTH_SECONDS, _IDLE_SECONDS = 0.01, 0.05
# How long reading stops for each call that the workers had no room for.
_PAUSE_SECONDS = 0.0005
# Timers run late, which would lengthen every pause. So up to this much time without a pause counts
# towards the next ones.
_CREDIT_SECONDS = 0.005


class CallQueue:
    """The unread calls of one RPC."""

    _ask: Ask

    def __init__(self, longest: int) -> None:
        self.length = self._longest = longest
        self._asked: deque[asyncio.Task[tuple[object, float]]] = deque()
        self._latest_take = self._latest_wait = self._paused_until = 0.0

    async def take(self, ask: Ask) -> object:
        self._ask = ask
        self._ask_ahead()
        call, arrived = await self._asked[0]
        if (pause := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        self._asked.popleft()
        self._latest_take = time.monotonic()
        self._latest_wait = self._latest_take - arrived
        if isinstance(call, Exception):
            raise call
        return call

    def note_time_left(self, seconds: float | None) -> None:
        """Each late call costs the queue a place. Callers who can wait keep it at full length."""
        if seconds is None or self.length == 1:
            return
        if self._latest_wait > _LATE_SHARE * (self._latest_wait + seconds):
            if self.length == self._longest:
                self._regrow_later()
            self.length -= 1

    def pause(self) -> None:
        """Stop reading for a moment, to leave the processor and the GIL to busy workers."""
        start = max(self._paused_until, time.monotonic() - _CREDIT_SECONDS)
        self._paused_until = start + _PAUSE_SECONDS

    def _ask_ahead(self) -> None:
        while len(self._asked) < self.length:
            self._asked.append(asyncio.create_task(self._arrival()))

    async def _arrival(self) -> tuple[object, float]:
        try:
            call = await self._ask()
        except Exception as error:  # When a server stops, all these fail, and few are awaited.
            call = error
        return call, time.monotonic()

    def _regrow_later(self) -> None:
        asyncio.get_running_loop().call_later(_REGROWTH_SECONDS, self._regrow)

    def _regrow(self) -> None:
        is_idle = time.monotonic() > max(self._latest_take, self._paused_until) + _IDLE_SECONDS
        self.length = self._longest if is_idle else self.length + 1
        self._ask_ahead()
        if self.length < self._longest:
            self._regrow_later()


class Backlog:
    """A queue for each RPC, so that a flood of one crowds out no other, and no health check."""

    def __init__(self, max_waiting: int) -> None:
        self._inside_grpc = min(max_waiting, _MOST_INSIDE_GRPC)
        new_queue = partial(CallQueue, max(1, max_waiting - self._inside_grpc))
        self._queues: defaultdict[bytes | None, CallQueue] = defaultdict(new_queue)
        # Older versions of grpcio have one queue for all RPCs.
        has_its_own = hasattr(cygrpc.AioServer, "_request_registered_call")
        self.explain = self._queues[_EXPLAIN if has_its_own else None]

    def server(self, options: Sequence[tuple[str, int]]) -> grpc.aio.Server:
        """As `grpc.aio.server`, with its calls waiting here."""
        queues, plain = self._queues, cygrpc.AioServer

        class AskingAhead(plain):  # type: ignore[misc, valid-type]
            def _request_call(self) -> Awaitable[object]:
                return queues[None].take(super()._request_call)

            def _request_registered_call(self, method: bytes) -> Awaitable[object]:
                return queues[method].take(partial(super()._request_registered_call, method))

        limits = ("max_pending_requests", "max_pending_requests_hard_limit")
        options = [*options, *((f"grpc.server.{name}", self._inside_grpc) for name in limits)]
        cygrpc.AioServer = AskingAhead
        try:
            return grpc.aio.server(options=options)
        finally:
            cygrpc.AioServer = plain
