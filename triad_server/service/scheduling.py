"""Who gets the worker threads, and when work is refused. All of it runs on the event loop."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any

from triad_server.errors import LimitError, Reason
from triad_server.service.engine import Applicant, Outcome
from triad_server.service.logs import internal_error


class Gate:
    """Counts work in flight and refuses what is past the limit.

    gRPC's own `maximum_concurrent_rpcs` would refuse health checks too.
    """

    def __init__(self, limit: str, maximum: int) -> None:
        self._limit, self._maximum = limit, maximum
        self.inside = 0
        # An RPC's task lasts until its reply has been sent, which is after it has left the gate.
        self.tasks: set[asyncio.Task[Any]] = set()

    def __enter__(self) -> None:
        # Replies that clients do not read must not pile up in memory, so they count too once there
        # are twice the limit. That leaves room for replies that are just being sent.
        held = len(self.tasks) if len(self.tasks) >= 2 * self._maximum else self.inside
        if held >= self._maximum:
            raise LimitError(self._limit, held + 1, self._maximum, Reason.OVERLOADED)
        self.inside += 1
        if task := asyncio.current_task():
            self.tasks.add(task)
            task.add_done_callback(self.tasks.discard)

    def __exit__(self, *_: object) -> None:
        self.inside -= 1


class Lane:
    """A queue of applicants for at most `width` workers.

    An applicant goes straight to a worker if none is busy with this lane. Those who arrive
    meanwhile are explained together in one turn, which is much cheaper than one by one.
    """

    def __init__(
        self, explain: Callable[[Sequence[Applicant]], list[Outcome]], pool: Executor, width: int
    ) -> None:
        self._explain, self._pool, self._width = explain, pool, width
        self._working = 0
        self._waiting: deque[tuple[Applicant, asyncio.Future[Outcome]]] = deque()

    def submit(self, applicant: Applicant) -> asyncio.Future[Outcome]:
        """Cancelling the future drops the work, unless it has begun."""
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((applicant, future))
        self._dispatch()
        return future

    def _dispatch(self) -> None:
        while self._wants_a_worker() and (turn := self._next_turn()):
            self._working += 1
            self._pool.submit(partial(self._work, asyncio.get_running_loop(), turn))

    def _wants_a_worker(self) -> bool:
        """Whether to start another worker on the waiting applicants.

        A second worker starts only when a full turn is waiting. With less to do, two workers would
        spend their time contending for the GIL.
        """
        if not self._waiting or self._working == self._width:
            return False
        return not self._working or len(self._waiting) >= self._waiting[0][0].served.slice_rows

    def _next_turn(self) -> dict[asyncio.Future[Outcome], Applicant]:
        turn: dict[asyncio.Future[Outcome], Applicant] = {}
        while self._waiting and len(turn) < self._waiting[0][0].served.slice_rows:
            applicant, future = self._waiting.popleft()
            if not future.cancelled():
                turn[future] = applicant
        return turn

    def _work(
        self, loop: asyncio.AbstractEventLoop, turn: dict[asyncio.Future[Outcome], Applicant]
    ) -> None:
        """The one method that runs on a worker."""
        try:
            outcomes = self._explain(list(turn.values()))
        except Exception as error:
            outcomes = [internal_error(error)] * len(turn)
        loop.call_soon_threadsafe(self._deliver, list(turn), outcomes)

    def _deliver(self, futures: list[asyncio.Future[Outcome]], outcomes: list[Outcome]) -> None:
        for future, outcome in zip(futures, outcomes, strict=True):
            if not future.cancelled():
                future.set_result(outcome)
        self._working -= 1
        self._dispatch()
