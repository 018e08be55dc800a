"""Timing in turns, so that a drift in the machine's speed falls on every contender alike."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import perf_counter
from typing import TypeVar

import numpy as np

from benchmarks.machine import Unmeasured

T = TypeVar("T")
Figure = float | Unmeasured
# Takes the turn's number, makes a few calls, and gives the seconds a row of each.
Timer = Callable[[int], list[float]]


@dataclass
class Timing:
    seconds: list[float] = field(default_factory=list)
    problem: Unmeasured | None = None

    @property
    def p50(self) -> Figure:
        return self.problem or float(np.median(self.seconds))

    @property
    def p99(self) -> Figure:
        return self.problem or float(np.percentile(self.seconds, 99))

    @property
    def rate(self) -> Figure:
        return self.problem or 1 / float(np.median(self.seconds))


def interleave(turns: int, *timers: Timer) -> list[Timing]:
    timings = [Timing() for _ in timers]
    for turn in range(turns):
        for timer, timing in zip(timers, timings, strict=True):
            try:
                timing.seconds += [] if timing.problem else timer(turn)
            except Unmeasured as problem:
                timing.problem = problem
    return timings


def attempt(measure: Callable[[], float]) -> Figure:
    try:
        return measure()
    except Unmeasured as problem:
        return problem


def time_each(call: Callable[[T], object], inputs: Iterable[T], rows: int = 1) -> list[float]:
    """The inputs are made before the clock starts."""
    seconds = []
    for each in list(inputs):
        start = perf_counter()
        call(each)
        seconds.append((perf_counter() - start) / rows)
    return seconds


def windows(available: int, rows: int, calls: int, turn: int) -> list[slice]:
    """Other rows for every call, and the same rows for every contender in a turn."""
    numbers = range(turn * calls, (turn + 1) * calls)
    starts = [number * rows % (available - rows + 1) for number in numbers]
    return [slice(start, start + rows) for start in starts]
