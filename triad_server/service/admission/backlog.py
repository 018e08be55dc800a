"""The backlog of one RPC: the calls that have arrived, and that the server has not begun to read.

A long queue holds a burst, but in a flood its calls expire before they reach the front. So the
backlog shrinks when its calls wait too long. The transport refuses the calls that do not fit, which
costs far less than a refusal in Python.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable

# Waits for the transport's next call, like `accept` on a socket.
Accept = Callable[[], Awaitable[object]]

# A call is late if it spent more than this share of its timeout in the backlog.
_LATE_SHARE = 1 / 3
# A shrunken backlog grows by one call at this interval.
_GROWTH_SECONDS = 0.01
# A backlog that gives out no call for this long returns to its full capacity at once.
_IDLE_SECONDS = 0.05
# Each request for backpressure delays the next call by this long. A shorter pause leaves too
# little of the GIL to a worker that is confirming an approximate model's reasons.
_PAUSE_SECONDS = 0.001


class Backlog:
    """A first-in, first-out queue, kept as `capacity` pending accepts that arriving calls fill."""

    _accept: Accept

    def __init__(self, max_capacity: int) -> None:
        self.capacity = self._max_capacity = max_capacity
        self._accepts: deque[asyncio.Task[tuple[object, float]]] = deque()
        self._latest_take = self._latest_wait = self._paused_until = 0.0

    async def take(self, accept: Accept) -> object:
        """Return the oldest call, once there is one and any pause has ended."""
        self._accept = accept
        self._fill()
        call, arrived = await self._accepts[0]
        if (pause := self._paused_until - time.monotonic()) > 0:
            await asyncio.sleep(pause)
        self._accepts.popleft()
        self._latest_take = time.monotonic()
        self._latest_wait = self._latest_take - arrived
        if isinstance(call, Exception):
            raise call
        return call

    def shrink_if_late(self, seconds_left: float | None) -> None:
        """Lower the capacity by one if the latest call, which has `seconds_left`, was late."""
        if seconds_left is None or self.capacity == 1:
            return
        if self._latest_wait > _LATE_SHARE * (self._latest_wait + seconds_left):
            if self.capacity == self._max_capacity:
                asyncio.get_running_loop().call_later(_GROWTH_SECONDS, self._grow)
            self.capacity -= 1

    def pause(self) -> None:
        """Apply backpressure: delay the next call, to leave the CPU and the GIL to the workers."""
        # This is a token bucket of ten pauses. Without it, late timers would lengthen every pause.
        start = max(self._paused_until, time.monotonic() - 10 * _PAUSE_SECONDS)
        self._paused_until = start + _PAUSE_SECONDS

    def _fill(self) -> None:
        while len(self._accepts) < self.capacity:
            self._accepts.append(asyncio.create_task(self._arrival()))

    async def _arrival(self) -> tuple[object, float]:
        try:
            call = await self._accept()
        except Exception as error:  # Every accept fails when a server stops, and few are awaited.
            call = error
        return call, time.monotonic()

    def _grow(self) -> None:
        is_idle = time.monotonic() > max(self._latest_take, self._paused_until) + _IDLE_SECONDS
        self.capacity = self._max_capacity if is_idle else self.capacity + 1
        self._fill()
        if self.capacity < self._max_capacity:
            asyncio.get_running_loop().call_later(_GROWTH_SECONDS, self._grow)
