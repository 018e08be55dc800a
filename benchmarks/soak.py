"""Soak a real server on loopback, overload one, kill one that keeps a record, and roll out to two.

Run it as `python -m benchmarks.soak`, on a machine that is otherwise idle. It exits 1 if any line
of the table fails.
"""

import argparse
import asyncio
import logging
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np

from benchmarks.go_load import BURST, GoLoad
from benchmarks.soak_models import Portfolio
from benchmarks.soak_overload import FACTOR, Flood, Overload
from benchmarks.soak_record import KILLS, RecordedTraffic
from benchmarks.soak_rollout import Rollout
from benchmarks.soak_searches import Searches
from benchmarks.soak_server import Sidecar
from benchmarks.soak_traffic import Traffic
from benchmarks.soak_transports import DEADLINE

Line = tuple[str, str, bool]

PHASES = ("traffic", "overload", "flood", "record", "rollout")

# The share of calls that are traced in the mixed traffic and the flood. Tracing all would be slow.
_TRACED_SHARE = 0.05
_BATCH_ROWS = 16
_MOST_GROWTH = 1.05
_REFUSAL_SECONDS = 0.25
_LEAST_GOODPUT = 0.7
# A call may expire at the client before it is sent, or while its answer is on the way.
_MOST_MISCOUNTED = 0.05
# The default timeout of a Kubernetes probe.
_HEALTH_SECONDS = 1.0
# The time allowed for building the models, starting the servers, and every phase but the traffic.
_OTHER_SECONDS = 900
# The time allowed for the traffic, unless --seconds is given.
_SECONDS_A_CALL, _LEAST_SECONDS = 0.006, 1200


async def soak(
    sidecar: Sidecar, bundle: Path, calls: int, reloads: int, most_seconds: float
) -> list[Line]:
    portfolio, counts = sidecar.portfolio, sidecar.counts
    versions = [*map(portfolio.additive, (200, 250, 300)), portfolio.boosted(50, 8, bags=4)]
    versions = list(map(Searches(portfolio).with_levers, versions))
    bundle.write_bytes(versions[0].data)
    flags = "--reload-interval", "0.05", "--http-api", "127.0.0.1:0"
    async with sidecar.running(str(bundle), *flags, traced=_TRACED_SHARE):
        traffic, start = Traffic(sidecar, calls, most_seconds), time.perf_counter()
        await traffic.run(bundle, versions, reloads)
        seconds = time.perf_counter() - start
        await asyncio.sleep(1)
        stuck = sum(n for name, n in (await sidecar.scrape()).items() if "in_flight" in name)
    # The first fifth is the warm-up, in which Numba loads and the allocator's pools fill.
    _, early, *_, late = fifths = [median(part) for part in np.array_split(traffic.megabytes, 5)]
    return [
        ("calls", f"{counts['calls']:,} in {seconds:.0f} s", counts["calls"] >= calls),
        ("  by transport", _listed(traffic.by_transport), len(traffic.by_transport) == 3),
        ("  searches", _listed(traffic.by_status), traffic.by_status["proved_least"] > 0),
        (
            "malformed or oversized",
            f"{counts['bad calls']:,}, {counts['misjudged']} with the wrong status",
            counts["bad calls"] > 0 == counts["misjudged"],
        ),
        (
            "reloads",
            f"{counts['reloads']}, and {counts['torn bundles']} torn",
            counts["reloads"] == reloads,
        ),
        (
            "dropped clients",
            f"{counts['dropped clients']}, leaving {stuck:.0f} in flight",
            counts["dropped clients"] == reloads and not stuck,
        ),
        (
            "memory by fifth",
            " ".join(f"{size:.0f}" for size in fifths) + " MB",
            late <= _MOST_GROWTH * early,
        ),
    ]


async def overload(sidecar: Sidecar, bundle: Path) -> list[Line]:
    portfolio = sidecar.portfolio
    request, batch = portfolio.request(0), portfolio.batch(_BATCH_ROWS)

    async def explain_batch() -> None:
        sidecar.check_batch(await sidecar.stub.BatchExplain(batch, timeout=DEADLINE), _BATCH_ROWS)

    async def explain() -> None:
        sidecar.check(await sidecar.stub.Explain(request, timeout=DEADLINE), 0)

    # Backpressure lets the server read about 1,000 calls a second, and gRPC sheds the rest, as the
    # flood tests. This model is so slow that five times its capacity stays under that rate.
    bundle.write_bytes(portfolio.boosted(2700, 127, 8).data)
    async with sidecar.running(str(bundle), "--threads", "1"):
        await (batches := Overload(sidecar, explain_batch)).run(clients=4)
        await (singles := Overload(sidecar, explain)).run(clients=64)
    quickly = {"RESOURCE_EXHAUSTED": _REFUSAL_SECONDS}
    return [
        *_overload_lines("batches", batches, quickly),
        *_overload_lines("single calls", singles, quickly),
    ]


async def flood(sidecar: Sidecar, folder: Path) -> list[Line]:
    """Flood a cheap model with more calls than the server can even read."""
    (bundle := folder / "cheap.triad").write_bytes(sidecar.portfolio.additive(200).data)
    async with sidecar.running(str(bundle), traced=_TRACED_SHARE):
        await (load := Flood(sidecar, GoLoad(folder, sidecar.portfolio.applicants))).run()
    times, share = load.offered / load.capacity, load.goodput / load.capacity
    failed = sum(load.failures.values())
    return [
        ("burst", f"{load.burst_answered} of {BURST} answered", load.burst_answered == BURST),
        (
            "flood",
            f"{load.offered:.0f}/s, {times:.1f} times a capacity of {load.capacity:.0f}/s",
            times >= 0.95 * FACTOR,
        ),
        ("  answered in time", f"{load.goodput:.0f}/s, {share:.2f} of it", share >= _LEAST_GOODPUT),
        (
            "  failures",
            _listed(load.failures),
            load.failures.keys() <= {"Overloaded", "DeadlineExceeded"},
        ),
        (
            "  seen in the metrics",
            f"{load.counted:,.0f} of {failed:,}",
            failed > 0 and abs(load.counted - failed) <= _MOST_MISCOUNTED * failed,
        ),
        _latencies("  health checks", load.health, _HEALTH_SECONDS),
    ]


async def record(sidecar: Sidecar, folder: Path) -> list[Line]:
    traffic = RecordedTraffic(sidecar, folder / "record")
    await traffic.run(folder / "recorded.triad", [*map(sidecar.portfolio.additive, (200, 250))])
    unrecorded, (status, totals) = traffic.unrecorded(), await traffic.replay()
    return [
        ("killed by SIGKILL", f"{traffic.kills} times", traffic.kills == KILLS),
        (
            "full disk",
            f"{traffic.withheld:,} answers withheld, then {traffic.after_recovery:,} given",
            traffic.withheld > 0 < traffic.after_recovery,
        ),
        ("answers with no record", f"{unrecorded} of {len(traffic.received):,}", not unrecorded),
        ("replay", totals, status == 0),
    ]


async def rollout(sidecar: Sidecar, folder: Path) -> list[Line]:
    await (steps := Rollout(sidecar, folder)).run()
    counts = steps.counts
    return [
        (
            "pinned calls failed",
            f"{counts['failed']} of {counts['pinned calls']:,}, through {counts['rollouts']} "
            f"rollouts and {counts['restarts']} restarts",
            not counts["failed"],
        ),
        (
            "replicas disagreed",
            f"{counts['disagreements']} times in {counts['compared']:,}",
            counts["compared"] > 0 == counts["disagreements"],
        ),
        (
            "erase and prune",
            f"{counts['failed commands']} failed, leaving {counts['left behind']} answers behind",
            not (counts["failed commands"] or counts["left behind"]),
        ),
        *((name, totals, passed) for name, (totals, passed) in steps.replays.items()),
    ]


def _overload_lines(name: str, load: Overload, refusals: dict[str, float]) -> list[Line]:
    """Check an overload. `refusals` maps each allowed status to the seconds that it may take."""
    times, allowed = load.offered / load.capacity, refusals | {"OK": DEADLINE}
    rates = f"{load.offered:.0f}/s, {times:.1f} times a capacity of {load.capacity:.0f}/s"
    return [
        (f"overload: {name}", rates, times >= 0.95 * FACTOR and len(load.seconds) > 1),
        *(
            _latencies(f"  {status}", seconds, allowed.get(status, 0))
            for status, seconds in sorted(load.seconds.items())
        ),
        _latencies("  health checks", load.health, _HEALTH_SECONDS),
    ]


def _listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {kind}" for kind, count in counts.items())


def _latencies(name: str, seconds: list[float], most: float) -> Line:
    p50, p99 = np.percentile(seconds or [np.nan], [50, 99])
    return name, f"{len(seconds):,}, p50 {1000 * p50:.1f} ms, p99 {1000 * p99:.1f} ms", p99 <= most


def _totals(counts: Counter[str], phases: list[str]) -> list[Line]:
    sources = ["log lines", "scrapes", "trace exports"]
    if set(phases) != {"flood"}:  # The flood's client does not pass on errors' texts.
        sources.append("errors")
    searched = ", ".join(f"{counts[source]:,} {source}" for source in sources)
    faults = counts["faults"] + counts["unclean exits"] + counts["unhealthy"]
    return [
        ("wrong answers", f"{counts['wrong']} of {counts['answers']:,}", not counts["wrong"]),
        ("valid calls lost", str(counts["lost"]), not counts["lost"]),
        ("faults or ill health", str(faults), not faults),
        (
            "values leaked",
            f"{counts['leaks']} in {searched}",
            not counts["leaks"] and all(counts[source] for source in sources),
        ),
    ]


async def run(folder: Path, calls: int, reloads: int, seconds: float, only: list[str]) -> bool:
    sidecar = Sidecar(Portfolio(folder), Counter(), folder / "log")
    phases = {
        "traffic": partial(soak, sidecar, folder / "model.triad", calls, reloads, seconds),
        "overload": partial(overload, sidecar, folder / "slow.triad"),
        "flood": partial(flood, sidecar, folder),
        "record": partial(record, sidecar, folder),
        "rollout": partial(rollout, sidecar, folder),
    }
    async with asyncio.timeout(seconds + _OTHER_SECONDS):
        passed = [_show(await phases[name]()) for name in only]
    return _show(_totals(sidecar.counts, only)) and all(passed)


def _show(lines: list[Line]) -> bool:
    for name, figures, passed in lines:
        print(f"{'ok' if passed else 'FAIL':6}{name:24}{figures}", flush=True)
    return all(passed for *_, passed in lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=200_000, help="a stream or batch is one call")
    parser.add_argument("--reloads", type=int, default=100, help="a client is dropped at each")
    parser.add_argument("--seconds", type=float, help="stop the calls then, and fail")
    parser.add_argument("--only", nargs="+", choices=PHASES, default=PHASES, help="these phases")
    options = parser.parse_args()
    if options.seconds is None:
        options.seconds = max(_LEAST_SECONDS, _SECONDS_A_CALL * options.calls)
    # With fewer reloads, the approximate model's compiler loads after the warm-up, like a leak.
    if options.reloads < 20 or options.calls < 1 or not options.seconds > 0:
        parser.error("--reloads must be at least 20, and --calls and --seconds positive")
    logging.disable(logging.WARNING)  # These models are meant to have pure-noise terms.
    with tempfile.TemporaryDirectory() as folder:
        passed = asyncio.run(
            run(Path(folder), options.calls, options.reloads, options.seconds, options.only)
        )
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()
