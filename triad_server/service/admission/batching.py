"""Adaptive batching: single applicants who wait for a worker are explained in micro-batches."""

import asyncio
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from functools import partial

from triad_server.errors import Reason, TriadError
from triad_server.service.engine import AcceptedRequest, Outcome
from triad_server.service.logs import internal_error

# While calls keep arriving, a micro-batch waits to reach this size. It waits for no more than this
# many iterations of the event loop without a new call, which take some microseconds each.
_TARGET_SIZE, _LINGER_ITERATIONS = 32, 8
# When full micro-batches outlast the callers' deadlines, their size is divided by this.
_SIZE_DIVISOR = 8
# The longest micro-batch's duration decays by this factor, as it may have been a passing stall.
_PEAK_DECAY = 0.998
# Most searches take a few milliseconds. One that has run for this long may run for a second more.
_LONG_SEARCH_SECONDS = 0.1

Explain = Callable[[Sequence[AcceptedRequest]], list[Outcome]]
_MicroBatch = dict[asyncio.Future[Outcome], AcceptedRequest]


class AdaptiveBatcher:
    """A queue of requests for at most `threads` workers.

    A request goes straight to a worker if none is busy with this queue. The requests that arrive
    meanwhile form the next micro-batch, which costs much less than explaining them one by one.
    """

    def __init__(self, explain: Explain, pool: Executor, threads: int) -> None:
        self._explain, self._pool, self._threads = explain, pool, threads
        self._queue: deque[tuple[AcceptedRequest, asyncio.Future[Outcome]]] = deque()
        # When each running micro-batch was started, oldest first.
        self._running: list[float] = []
        self._linger = 0
        self._is_crowded = self._is_lingering = False
        self._mean_seconds = self._peak_seconds = 0.0
        self._latest_seconds_left = math.inf

    @property
    def is_backed_up(self) -> bool:
        return len(self._queue) >= _TARGET_SIZE

    def check_deadline(self, seconds_left: float | None) -> None:
        """Shed a call that would expire in the queue, and size micro-batches by its deadline."""
        self._latest_seconds_left = math.inf if seconds_left is None else seconds_left
        if seconds_left is None or not (self._running or self._queue):
            return
        queued = len(self._queue) / self._max_size() if self._queue else 0
        # The call waits for the running micro-batch, the queued ones, and its own.
        needed = (2 + queued / self._threads) * self._mean_seconds
        if needed > seconds_left:
            actual, maximum = math.ceil(1000 * needed), int(1000 * seconds_left)
            raise TriadError(
                f"the answer would take about {actual} ms, and the deadline leaves {maximum} ms",
                Reason.OVERLOADED,
                limit="deadline_ms",
                actual=str(actual),
                maximum=str(maximum),
            )

    def submit(self, request: AcceptedRequest, crowded: bool = False) -> asyncio.Future[Outcome]:
        """Queue a request. Cancelling the future drops the request, unless its work has begun.

        `crowded` says that other calls are in flight, so that more are probably about to arrive.
        """
        future = asyncio.get_running_loop().create_future()
        self._queue.append((request, future))
        self._is_crowded, self._linger = crowded, _LINGER_ITERATIONS if crowded else 0
        if not self._is_lingering:
            self._dispatch()
        return future

    def _dispatch(self) -> None:
        """Start work on the queue, unless calls keep arriving and the micro-batch is still small.

        A transport hands over one call every few iterations of the event loop, however many wait.
        Without lingering, micro-batches would hold one or two calls, at twice the cost for each.
        """
        loop, is_small = asyncio.get_running_loop(), 0 < len(self._queue) < _TARGET_SIZE
        self._is_lingering = is_small and self._linger > 0 and not self._running
        if self._is_lingering:
            self._linger -= 1
            loop.call_soon(self._dispatch)
            return
        while self._needs_a_worker() and (batch := self._next_batch()):
            self._running.append(started := time.monotonic())
            work = partial(self._work, loop, batch, started)
            # A millisecond or two of work that holds the GIL would take far longer on a worker,
            # which would have to contend with the busy event loop.
            is_brief = self._is_crowded and _TARGET_SIZE // 4 <= len(batch) <= _TARGET_SIZE
            if is_brief and all(each.served.holds_gil for each in batch.values()):
                work()
            else:
                self._pool.submit(work)

    def _needs_a_worker(self) -> bool:
        if not self._queue or len(self._running) == self._threads:
            return False
        # With less than a full micro-batch to do, a second worker would only contend for the GIL.
        return not self._running or len(self._queue) >= self._max_size()

    def _max_size(self) -> int:
        rows = self._queue[0][0].served.slice_rows
        meets_deadlines = self._peak_seconds <= self._latest_seconds_left
        return rows if meets_deadlines else max(1, rows // _SIZE_DIVISOR)

    def _next_batch(self) -> _MicroBatch:
        batch: _MicroBatch = {}
        while self._queue and len(batch) < self._max_size():
            request, future = self._queue.popleft()
            if not future.cancelled():
                batch[future] = request
        return batch

    def _work(self, loop: asyncio.AbstractEventLoop, batch: _MicroBatch, started: float) -> None:
        """Explain a micro-batch. No other method may run outside the event loop."""
        try:
            outcomes = self._explain(list(batch.values()))
        except Exception as error:
            outcomes = [internal_error(error)] * len(batch)
        loop.call_soon_threadsafe(self._deliver, batch, outcomes, started)

    def _deliver(self, batch: _MicroBatch, outcomes: list[Outcome], started: float) -> None:
        for future, outcome in zip(batch, outcomes, strict=True):
            if not future.cancelled():
                future.set_result(outcome)
        self._free_worker(started)

    def _free_worker(self, started: float) -> None:
        seconds = time.monotonic() - started
        # A moving average, so that one stall does not cause the next calls to be shed.
        self._mean_seconds += (seconds - self._mean_seconds) / 8
        self._peak_seconds = max(seconds, _PEAK_DECAY * self._peak_seconds)
        self._running.remove(started)
        if not self._is_lingering:
            self._dispatch()


class SearchQueue(AdaptiveBatcher):
    """A queue of searches, paced so that a flood of them leaves the GIL to other calls.

    Another call takes the GIL dozens of times, and would wait each time for a busy thread. So
    searches run one at a time, with a pause after each. A second thread lets them pass a long one.
    """

    THREADS = 2

    def __init__(self, search: Explain, pool: Executor) -> None:
        super().__init__(search, pool, threads=1)
        self._timer: asyncio.TimerHandle | None = None

    def _needs_a_worker(self) -> bool:
        """Say whether a search may start. If that is only a matter of time, ask again then."""
        if self._timer:
            self._timer.cancel()
        if not self._queue or len(self._running) == self.THREADS:
            return False
        wait = self._running[0] + _LONG_SEARCH_SECONDS - time.monotonic() if self._running else 0
        if wait > 0:
            self._timer = asyncio.get_running_loop().call_later(wait, self._dispatch)
        return wait <= 0

    def _max_size(self) -> int:
        return 1

    def _free_worker(self, started: float) -> None:
        """Pause for as long as the search took. Its answer does not wait for the pause."""
        pause = min(time.monotonic() - started, _LONG_SEARCH_SECONDS)
        asyncio.get_running_loop().call_later(pause, super()._free_worker, started)
