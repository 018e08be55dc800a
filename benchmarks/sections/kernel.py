"""Our TreeSHAP against the peers', with every contender in a process of its own."""

from contextlib import ExitStack

from benchmarks.machine import Unmeasured
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Figure, Timing, interleave
from benchmarks.workers import Worker
from benchmarks.workloads import REPLICAS, Suite

_TWO_AND_A_HALF_TIMES_FASTER = Target(1 / 2.5)


def treeshap(suite: Suite) -> Findings:
    """The kernel alone, against shapiq, woodelf and pred_contrib."""
    workload, many, fewer = suite.approximate, suite.size(10_000), suite.size(500)
    nine, one = Worker("treeshap", workload, 1 + REPLICAS), Worker("treeshap", workload)
    peers = [Worker(name, workload) for name in ("shapiq", "lightgbm", "woodelf")]
    shapiq, lightgbm, woodelf = peers
    with ExitStack() as stack:
        for worker in (nine, one, *peers):
            stack.enter_context(worker)
        timers = [worker.timer(1, calls=20) for worker in (nine, one, shapiq, lightgbm)]
        # woodelf takes seconds over one row, so it is far from the fastest and has few turns.
        lone = interleave(suite.size(30), *timers) + interleave(3, woodelf.timer(1))
        yield from _rows("one row", lone, peers)
        timers = [worker.timer(many) for worker in (nine, one, shapiq)]
        batch = interleave(3, *timers, lightgbm.timer(fewer), woodelf.timer(many))
        yield from _rows(f"{many:,} rows", batch, peers)
        for peer in peers:
            work = "Our TreeSHAP, one model alone, "
            yield Row(work + "set-up", one.set_up, peer.name, peer.set_up, "seconds")
            yield Row(work + "peak memory", one.peak_memory, peer.name, peer.peak_memory, "bytes")
    yield (
        "TreeSHAP: shapiq runs `QuadratureTreeSHAP.explain`, and woodelf `shap_values`, both "
        f"path-dependent. lightgbm's time a row is flat, so its batch is {fewer:,} rows. Set-up is "
        "imports, loading, compiling and a first row, timed once. Largest difference from "
        f"`pred_contrib`: {', '.join(worker.agreement for worker in (shapiq, woodelf, nine))}."
    )


def _rows(amount: str, timings: list[Timing], peers: list[Worker]) -> Findings:
    nine, one, *theirs = (timing.p50 for timing in timings)
    figures = {peer.name: figure for peer, figure in zip(peers, theirs, strict=True)}
    fastest = min(figures, key=lambda name: _missing_first(figures[name]))
    work, against = f"Our TreeSHAP, per model of nine, {amount}", f"the fastest peer, {fastest}"
    yield Row(work, nine, against, figures[fastest], "seconds a row", _TWO_AND_A_HALF_TIMES_FASTER)
    for name, figure in figures.items():
        yield Row(f"Our TreeSHAP, one model alone, {amount}", one, name, figure, "seconds a row")


def _missing_first(figure: Figure) -> float:
    """A peer that did not run may be the fastest, so the target cannot be called reached."""
    return 0 if isinstance(figure, Unmeasured) else figure
