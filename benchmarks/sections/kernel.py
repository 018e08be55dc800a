"""Our TreeSHAP against the peers', with every contender in a process of its own."""

from contextlib import ExitStack

from benchmarks.machine import Unmeasured
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Figure, Timing, interleave
from benchmarks.workers import Worker
from benchmarks.workloads import Suite

_TWO_AND_A_HALF_TIMES_FASTER = Target(1 / 2.5)


def treeshap(suite: Suite) -> Findings:
    """The kernel alone, against shapiq, woodelf and pred_contrib."""
    workload, many, fewer = suite.approximate, suite.size(10_000), suite.size(500)
    ours = Worker("treeshap", workload, workload.model_files)
    peers = [Worker(name, workload) for name in ("shapiq", "lightgbm", "woodelf")]
    shapiq, lightgbm, woodelf = peers
    with ExitStack() as stack:
        for worker in (ours, *peers):
            stack.enter_context(worker)
        timers = [worker.timer(1, calls=20) for worker in (ours, shapiq, lightgbm)]
        # woodelf takes seconds over one row, so it is far from the fastest and has one turn.
        lone = interleave(suite.size(30), *timers) + interleave(1, woodelf.timer(1))
        yield _row("one row", lone, peers)
        timers = [ours.timer(many), shapiq.timer(fewer), lightgbm.timer(fewer), woodelf.timer(many)]
        yield _row(f"{many:,} rows", interleave(3, *timers), peers)
    yield (
        "TreeSHAP: the peers are shapiq's `QuadratureTreeSHAP`, woodelf's `shap_values`, both "
        "path-dependent, and `pred_contrib`. shapiq and LightGBM work a row at a time, so their "
        f"batch is {fewer:,} rows. Largest difference from `pred_contrib`: "
        f"{', '.join(worker.agreement for worker in (shapiq, woodelf, ours))}."
    )


def _row(amount: str, timings: list[Timing], peers: list[Worker]) -> Row:
    ours, *theirs = (timing.p50 for timing in timings)
    figures = {peer.name: figure for peer, figure in zip(peers, theirs, strict=True)}
    fastest = min(figures, key=lambda name: _missing_first(figures[name]))
    work, against = f"Our TreeSHAP, per model of nine, {amount}", f"the fastest peer, {fastest}"
    return Row(work, ours, against, figures[fastest], "seconds a row", _TWO_AND_A_HALF_TIMES_FASTER)


def _missing_first(figure: Figure) -> float:
    """A peer that did not run may be the fastest, so the target cannot be called reached."""
    return 0 if isinstance(figure, Unmeasured) else figure
