"""Background work that leaves the event loop time to answer calls."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_WORK_SECONDS, _LONGEST_REST_SECONDS = 0.002, 0.2


@contextmanager
def resting_half_the_time() -> Iterator[None]:
    """After each few milliseconds of work, this thread sleeps for as long.

    One call takes the GIL dozens of times, and would wait each time for a busy thread to finish a
    step. Calls would then arrive faster than they are answered. The profiling hook runs at every
    function call, so the work itself needs to know nothing of this.
    """
    started = time.perf_counter()

    def rest(*_: object) -> None:
        nonlocal started
        if (worked := time.perf_counter() - started) > _WORK_SECONDS:
            time.sleep(min(worked, _LONGEST_REST_SECONDS))
            started = time.perf_counter()

    before = sys.getprofile()
    sys.setprofile(rest)
    try:
        yield
    finally:
        sys.setprofile(before)
