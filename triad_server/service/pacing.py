"""Throttling for a background thread, so that the event loop has time to answer calls."""

import logging
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

from triad_server.service.logs import log

_WORK_SECONDS, _LONGEST_SLEEP_SECONDS = 0.002, 0.2


@contextmanager
def at_half_speed() -> Iterator[None]:
    """Make this thread sleep after every few milliseconds of work, for as long as it worked.

    One call takes the GIL dozens of times, and would wait each time for a busy thread. Python can
    interrupt another thread's code only through a hook, so this uses the thread's profiling hook,
    unless a profiler has it.
    """
    started = time.perf_counter()

    def throttle(*_: object) -> None:
        nonlocal started
        if (worked := time.perf_counter() - started) > _WORK_SECONDS:
            time.sleep(min(worked, _LONGEST_SLEEP_SECONDS))
            started = time.perf_counter()

    if sys.getprofile() is None:
        sys.setprofile(throttle)
    else:
        log("loading at full speed, since a profiler is running", logging.WARNING)
    try:
        yield
    finally:
        if sys.getprofile() is throttle:
            sys.setprofile(None)
