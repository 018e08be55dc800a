"""Concurrency limits: on the calls being answered, and on the messages being read."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable
from typing import Any

from triad_server.errors import LimitError, Reason

_CONCURRENT_READS = 16
# A read that takes longer stops counting towards the limit. Callers behind a proxy or a Unix socket
# look like one connection, and a few stalled callers must not block the others.
_STALLED_SECONDS = 2


class ConcurrencyLimit:
    """A context that counts the calls inside it, and sheds any call past `maximum`."""

    def __init__(self, setting: str, maximum: int) -> None:
        self._setting, self._maximum = setting, maximum
        self.in_flight = 0
        # A call's task outlasts the context, until the transport has sent the reply.
        self.tasks: set[asyncio.Task[Any]] = set()

    def __enter__(self) -> None:
        # Replies that clients do not read must not pile up in memory, so they count too, from twice
        # the limit. The margin is for the replies that are just being sent.
        count = len(self.tasks) if len(self.tasks) >= 2 * self._maximum else self.in_flight
        if count >= self._maximum:
            raise LimitError(self._setting, count + 1, self._maximum, Reason.OVERLOADED)
        self.in_flight += 1
        if task := asyncio.current_task():
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

    def __exit__(self, *_: object) -> None:
        self.in_flight -= 1


class ReadLimit:
    """A limit on each connection's concurrent reads, behind which `max_queued` more may wait.

    A message's size is known only once it has been read. Hundreds of oversized messages, read all
    at once, would take gigabytes before the first was refused.
    """

    def __init__(self, max_queued: int) -> None:
        self._max_queued = max_queued
        self._calls: defaultdict[Hashable, int] = defaultdict(int)
        self._semaphores: defaultdict[Hashable, asyncio.Semaphore]
        self._semaphores = defaultdict(lambda: asyncio.Semaphore(_CONCURRENT_READS))

    async def read(self, connection: Hashable, read: Callable[[], Awaitable[bytes]]) -> bytes:
        if (queued := self._calls[connection] - _CONCURRENT_READS) >= self._max_queued:
            raise LimitError("max_in_flight", queued + 1, self._max_queued, Reason.OVERLOADED)
        self._calls[connection] += 1
        try:
            return await _read_holding(self._semaphores[connection], read)
        finally:
            self._calls[connection] -= 1
            if not self._calls[connection]:
                del self._calls[connection], self._semaphores[connection]


async def _read_holding(
    semaphore: asyncio.Semaphore, read: Callable[[], Awaitable[bytes]]
) -> bytes:
    """Hold the semaphore until the read ends or has stalled, whichever comes first."""
    await semaphore.acquire()
    is_held = True

    def release() -> None:
        nonlocal is_held
        if is_held:
            is_held = False
            semaphore.release()

    timer = asyncio.get_running_loop().call_later(_STALLED_SECONDS, release)
    try:
        return await read()
    finally:
        timer.cancel()
        release()
