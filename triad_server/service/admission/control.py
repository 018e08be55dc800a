"""The admission scheme. Every call passes three bounded stages, all run by the event loop.

1. `backlog.py`: the call waits in its RPC's backlog, until the server can read it.
2. `limits.py`: the call is read and answered under concurrency limits.
3. `batching.py`: the call waits for a worker thread, unless the wait would outlast its deadline.

A call that does not fit a stage is shed. Overload in stages 2 and 3 slows stage 1, so that in a
flood the backlog overflows and the transport sheds the excess, where that costs least.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import TypeVar

from triad_server.errors import Reason, TriadError
from triad_server.service.admission.backlog import Backlog
from triad_server.service.admission.batching import AdaptiveBatcher, Explain, SearchQueue
from triad_server.service.admission.limits import ConcurrencyLimit, ReadLimit
from triad_server.service.engine import AcceptedRequest, Outcome
from triad_server.service.served import ServedModel
from triad_server.service.settings import Settings

T = TypeVar("T")

# This many of an RPC's waiting calls are in the transport's own queue, which cannot shrink.
_TRANSPORT_QUEUE = 32
# A message of up to this size is converted at once, and does not wait behind large ones.
_SMALL_BYTES = 64 * 2**10
_KINDS = {
    "Explain": "calls",
    "ExplainStream": "streams",
    "BatchExplain": "batches",
    "WhatWouldChange": "searches",
}


class Workers:
    """A pool of threads, and the queues that share it."""

    def __init__(self, explain: Callable[..., list[Outcome]], threads: int) -> None:
        self.pool = ThreadPoolExecutor(threads, "worker")
        # Separate queues keep busy streams from delaying every single call.
        self.calls = AdaptiveBatcher(partial(explain, rpc="Explain"), self.pool, threads)
        self.messages = AdaptiveBatcher(partial(explain, rpc="ExplainStream"), self.pool, threads)
        # The pool gets at most one slice for each thread, so a single call never queues behind the
        # slices of all the waiting batches.
        self._slices = asyncio.Semaphore(threads)

    async def run(self, function: Callable[..., T], *arguments: object) -> T:
        """Run one slice of a batch, or other work of about that size."""
        async with self._slices:
            return await asyncio.get_running_loop().run_in_executor(self.pool, function, *arguments)


class Admission:
    """The state of the three stages.

    `explain(requests, rpc)` explains single applicants, and `search(requests)` finds counteroffers.
    """

    def __init__(
        self, settings: Settings, explain: Callable[..., list[Outcome]], search: Explain
    ) -> None:
        limits, self._explain, self._is_draining = settings.limits, explain, False
        self.transport_queue = min(settings.max_waiting, _TRANSPORT_QUEUE)
        capacity = max(1, settings.max_waiting - self.transport_queue)
        # Each RPC has its own backlog, so that a flood of one crowds out no health check.
        self.backlogs: defaultdict[str, Backlog] = defaultdict(partial(Backlog, capacity))
        self.reads = ReadLimit(limits.max_in_flight)
        self.limits = {
            "calls": ConcurrencyLimit("max_in_flight", limits.max_in_flight),
            "streams": ConcurrencyLimit("max_streams", limits.max_streams),
            "batches": ConcurrencyLimit("max_batches", limits.max_batches),
            "searches": ConcurrencyLimit("max_in_flight", limits.max_in_flight),
            # A separate limit lets an overloaded server still describe its models.
            "descriptions": ConcurrencyLimit("max_in_flight", limits.max_in_flight),
        }
        # Costly models have their own threads, so that they delay no cheap model.
        self.cheap, self.costly = (Workers(explain, settings.worker_threads) for _ in range(2))
        # A search can take a second, so searches share no limit, queue or thread with other calls.
        self._searchers = ThreadPoolExecutor(SearchQueue.THREADS, "search")
        self._searches = SearchQueue(search, self._searchers)
        self._parser = ThreadPoolExecutor(1, "parser")

    @contextmanager
    def admit(self, rpc: str, seconds_left: float | None) -> Iterator[None]:
        """Count a call against its concurrency limit while it is answered, or shed it."""
        self.backlogs[rpc].shrink_if_late(seconds_left)
        self.require_running()
        try:
            with self.limits[_KINDS.get(rpc, "descriptions")]:
                yield
        except TriadError as error:
            if error.reason is Reason.OVERLOADED:
                self.backlogs[rpc].pause()
            raise

    async def explain(self, request: AcceptedRequest, seconds_left: float | None) -> Outcome:
        """Do the work of an admitted Explain call, or shed it if its deadline is too near."""
        # Waking a worker costs a good part of a cheap explanation, and an idle event loop keeps
        # nobody waiting.
        if request.served.is_cheap and self._is_idle():
            # The answer is counted in the loop's next iteration, once the reply is on its way.
            soon = asyncio.get_running_loop().call_soon
            return self._explain([request], rpc="Explain", schedule=soon)[0]
        batcher = self.workers(request.served).calls
        self._check_queue("Explain", batcher, seconds_left)
        return await batcher.submit(request, crowded=len(self.limits["calls"].tasks) > 1)

    async def search(self, request: AcceptedRequest, seconds_left: float | None) -> Outcome:
        """Do the work of an admitted WhatWouldChange call, which is never on the event loop."""
        self._check_queue("WhatWouldChange", self._searches, seconds_left)
        return await self._searches.submit(request)

    async def convert(self, function: Callable[[bytes], T], data: bytes) -> T:
        """Parse or print large messages one at a time, as each can take 30 times its size."""
        if len(data) <= _SMALL_BYTES:
            return function(data)
        return await asyncio.wrap_future(self._parser.submit(function, data))

    def workers(self, served: ServedModel) -> Workers:
        return self.cheap if served.is_cheap else self.costly

    def require_running(self) -> None:
        if self._is_draining:
            raise TriadError("the server is shutting down", Reason.SHUTTING_DOWN)

    async def drain(self, timeout: float) -> None:
        """Admit no more calls, and wait until the admitted calls' replies have been sent."""
        self._is_draining = True
        if admitted := [task for limit in self.limits.values() for task in limit.tasks]:
            await asyncio.wait(admitted, timeout=timeout)

    def close(self) -> None:
        for pool in self.cheap.pool, self.costly.pool, self._searchers, self._parser:
            pool.shutdown()

    def _check_queue(self, rpc: str, queue: AdaptiveBatcher, seconds_left: float | None) -> None:
        """Shed a call that would expire in the queue, and slow the RPC if the queue is long."""
        queue.check_deadline(seconds_left)
        if queue.is_backed_up:
            self.backlogs[rpc].pause()

    def _is_idle(self) -> bool:
        return len(self.limits["calls"].tasks) == 1 and not self.limits["batches"].in_flight
