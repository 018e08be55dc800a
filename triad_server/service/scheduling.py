"""Who gets the worker threads, and when work is refused. All of it runs on the event loop."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Any, TypeVar

from triad_server.errors import LimitError, Reason, TriadError
from triad_server.service.engine import Applicant, Outcome
from triad_server.service.logs import internal_error

T = TypeVar("T")

# A turn stops gathering at this many applicants, or after this many passes of the event loop with
# no new one. On an idle loop, a pass takes some microseconds.
_GATHERED_ROWS, _GATHERING_PASSES = 32, 8
_SHORT_TURNS_IN_A_FULL_ONE = 8
# Multiplies the longest turn's time after each turn, since it may have been a passing stall.
_FADING = 0.998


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
    With a large model a full turn can outlast its callers' deadlines. Turns are then cut short.
    """

    def __init__(
        self, explain: Callable[[Sequence[Applicant]], list[Outcome]], pool: Executor, width: int
    ) -> None:
        self._explain, self._pool, self._width = explain, pool, width
        self._working = 0
        self._turn_seconds = self._longest_turn_seconds = 0.0
        self._latest_seconds_left = math.inf
        self._crowded, self._gathering, self._patience = False, False, 0
        self._waiting: deque[tuple[Applicant, asyncio.Future[Outcome]]] = deque()

    @property
    def is_backed_up(self) -> bool:
        return len(self._waiting) >= _GATHERED_ROWS

    def require_time(self, seconds_left: float | None) -> None:
        """Refuse a call that would expire in the queue, so the work goes to one that will not.

        The latest call's time also stands for that of the callers, in sizing the turns.
        """
        self._latest_seconds_left = math.inf if seconds_left is None else seconds_left
        if seconds_left is None or not (self._working or self._waiting):
            return
        ahead = len(self._waiting) / self._turn_rows() if self._waiting else 0
        # The turn under way, the turns that are waiting, and the call's own.
        needed = (2 + ahead / self._width) * self._turn_seconds
        if needed > seconds_left:
            actual, maximum = math.ceil(1000 * needed), int(1000 * seconds_left)
            raise TriadError(
                f"the answer would take about {actual} ms, and the deadline leaves {maximum} ms",
                Reason.OVERLOADED,
                limit="deadline_ms",
                actual=str(actual),
                maximum=str(maximum),
            )

    def submit(self, applicant: Applicant, crowded: bool = False) -> asyncio.Future[Outcome]:
        """Cancelling the future drops the work, unless it has begun.

        `crowded` says that other calls are under way, so more are probably just behind this one.
        """
        future: asyncio.Future[Outcome] = asyncio.get_running_loop().create_future()
        self._waiting.append((applicant, future))
        self._crowded, self._patience = crowded, _GATHERING_PASSES if crowded else 0
        if not self._gathering:
            self._gather()
        return future

    def _gather(self) -> None:
        """Dispatch, but not while calls keep arriving and the turn is still small.

        gRPC hands over one call for every few passes of the event loop, however many are waiting.
        Dispatched as they came, they would make turns of one or two, at twice the cost a call.
        """
        few = 0 < len(self._waiting) < _GATHERED_ROWS
        self._gathering = few and self._patience > 0 and not self._working
        if self._gathering:
            self._patience -= 1
            asyncio.get_running_loop().call_soon(self._gather)
        else:
            self._dispatch()

    def _dispatch(self) -> None:
        while self._wants_a_worker() and (turn := self._next_turn()):
            self._working += 1
            work = partial(self._work, asyncio.get_running_loop(), turn, time.monotonic())
            if self._crowded and _is_better_on_the_loop(turn.values()):
                work()
            else:
                self._pool.submit(work)

    def _wants_a_worker(self) -> bool:
        """Whether to start another worker on the waiting applicants.

        A second worker starts only when a full turn is waiting. With less to do, two workers would
        spend their time contending for the GIL.
        """
        if not self._waiting or self._working == self._width:
            return False
        return not self._working or len(self._waiting) >= self._turn_rows()

    def _turn_rows(self) -> int:
        rows = self._waiting[0][0].served.slice_rows
        fits = self._longest_turn_seconds <= self._latest_seconds_left
        return rows if fits else max(1, rows // _SHORT_TURNS_IN_A_FULL_ONE)

    def _next_turn(self) -> dict[asyncio.Future[Outcome], Applicant]:
        turn: dict[asyncio.Future[Outcome], Applicant] = {}
        while self._waiting and len(turn) < self._turn_rows():
            applicant, future = self._waiting.popleft()
            if not future.cancelled():
                turn[future] = applicant
        return turn

    def _work(
        self,
        loop: asyncio.AbstractEventLoop,
        turn: dict[asyncio.Future[Outcome], Applicant],
        started: float,
    ) -> None:
        """The one method that may run on a worker."""
        try:
            outcomes = self._explain(list(turn.values()))
        except Exception as error:
            outcomes = [internal_error(error)] * len(turn)
        loop.call_soon_threadsafe(self._deliver, list(turn), outcomes, started)

    def _deliver(
        self, futures: list[asyncio.Future[Outcome]], outcomes: list[Outcome], started: float
    ) -> None:
        seconds = time.monotonic() - started
        # A moving average, so that one stall does not have the next calls refused.
        self._turn_seconds += (seconds - self._turn_seconds) / 8
        self._longest_turn_seconds = max(seconds, _FADING * self._longest_turn_seconds)
        for future, outcome in zip(futures, outcomes, strict=True):
            if not future.cancelled():
                future.set_result(outcome)
        self._working -= 1
        if not self._gathering:
            self._gather()


def _is_better_on_the_loop(turn: Collection[Applicant]) -> bool:
    """Whether this is a gathered turn of exact work, which takes a millisecond or two.

    Such work holds the GIL. On a worker it would contend with the busy loop, and take far longer.
    """
    return _GATHERED_ROWS // 4 <= len(turn) <= _GATHERED_ROWS and all(
        each.served.is_cheap and each.served.model.attribution.mode == "exact" for each in turn
    )


class Workers:
    """A pool of threads, and the queues in which its work takes turns."""

    def __init__(self, explain: Callable[..., list[Outcome]], pool: Executor, threads: int) -> None:
        self._pool = pool
        # Single calls and stream messages have separate lanes, so that busy streams cannot queue
        # ahead of every single call.
        self.calls = Lane(partial(explain, rpc="Explain"), pool, threads)
        self.messages = Lane(partial(explain, rpc="ExplainStream"), pool, threads)
        # Batches hand the pool at most one slice for each thread. So however many batches are
        # waiting, a single call never queues behind their slices.
        self._bulk = asyncio.Semaphore(threads)

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Do a slice of a batch, or other work of about that size."""
        async with self._bulk:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._pool, function, *arguments)
