"""A large bundle's load leaves time for calls. The clock is made up, so nothing is timed."""

import sys
from types import SimpleNamespace

from triad_server.service import pacing


def test_work_is_followed_by_as_long_a_rest_up_to_a_limit(monkeypatch):
    clock, rests = SimpleNamespace(now=0.0), []
    clock.perf_counter, clock.sleep = lambda: clock.now, rests.append
    monkeypatch.setattr(pacing, "time", clock)

    def work(seconds):
        clock.now += seconds

    with pacing.at_half_speed():
        for seconds in 1 / 1024, 1 / 8, 4:
            work(seconds)
    work(1)
    assert rests == [1 / 1024 + 1 / 8, 0.2] and sys.getprofile() is None


def test_a_profiler_is_never_displaced(caplog):
    def profiler(*_):
        pass

    try:
        with pacing.at_half_speed():
            sys.setprofile(profiler)
        assert sys.getprofile() is profiler
        with pacing.at_half_speed():
            assert sys.getprofile() is profiler
        assert sys.getprofile() is profiler
    finally:
        sys.setprofile(None)
    assert caplog.messages == ["loading at full speed, since a profiler is running"]
