"""`TriadExplainer.explain`, against the training library's own explanations."""

import os
from collections.abc import Callable
from pathlib import Path

from benchmarks.answers import frames_and_reasons, warm_up
from benchmarks.machine import vector_instructions
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Timer, interleave, time_each, windows
from benchmarks.workers import Worker
from benchmarks.workloads import MODES, Suite, Workload, real
from benchmarks.xgboost_workload import DEPTH, XgboostWorkload
from triad_server import TriadExplanation

_NOTE = (
    "`explain` takes a DataFrame and runs the guard. With frames and reasons, the time includes "
    "building `channels`, `scores` and `reasons()`, each reason confirmed by the model. The "
    "reference takes a float64 array. The process is past its first few thousand rows, for "
    "which it interprets the reason rules."
)
_PRED_CONTRIB = "one `pred_contrib`"
# Numba then compiles for a processor that has AVX2, and no AVX-512.
_AVX2 = {"NUMBA_CPU_NAME": "x86-64-v3", "NUMBA_CPU_FEATURES": ""}


def approximate(suite: Suite) -> Findings:
    """All nine models, against one pred_contrib."""
    name, workload, rows = "Approximate, nine models", suite.approximate, suite.size(2048)
    with Worker("lightgbm", workload) as peer:
        timers = [peer.timer(suite.size(500)), _explaining(workload, rows)]
        with Worker("triad", workload, [workload.bundle], _AVX2) as narrow:
            timers += [narrow.timer(rows)] if vector_instructions() == "AVX-512" else []
            theirs, *timings = interleave(5, *timers)
        cases = ("", Target(0.18)), (", compiled without AVX-512", None)
        for timing, (how, target) in zip(timings, cases, strict=False):
            work = _work(name, rows) + how
            yield Row(work, timing.p50, _PRED_CONTRIB, theirs.p50, "seconds a row", target)
        timers = [_explaining(workload, 1, use) for use in (frames_and_reasons, lambda _: None)]
        theirs, built, bare = interleave(suite.size(40), peer.timer(1, _calls(1)), *timers)
    yield Row(_work(name, 1), built.p50, _PRED_CONTRIB, theirs.p50, "seconds", Target(0.8))
    work = f"{name}, one row, with no frame or reason read"
    yield Row(work, bare.p50, _PRED_CONTRIB, theirs.p50, "seconds", Target(0.4))
    yield _NOTE


def xgboost(suite: Suite) -> Findings:
    """An XGBoost model and its replicas, against the newest XGBoost's pred_contribs for one."""
    workload = XgboostWorkload("boosted", suite.portfolio, suite.size(300), suite.scratch)
    rows = suite.size(2048)
    with Worker("xgboost", workload) as peer:
        theirs, ours = interleave(3, peer.timer(rows), _explaining(workload, rows))
    work, against = _work("XGBoost, nine models", rows), f"one `pred_contribs`, {peer.name}"
    yield Row(work, ours.p50, against, theirs.p50, "seconds a row", Target(0.7))
    yield _NOTE
    yield (
        f"XGBoost: {workload.n_trees} trees of depth {DEPTH}. Its DMatrix is made before the clock "
        f"starts. Largest difference from TRIAD's contributions: {peer.agreement}."
    )


def exact(suite: Suite) -> Findings:
    """The additive booster, against its pred_contrib."""
    yield from _compare("Exact", suite.exact, suite.size(8000), 9, Target(0.12))
    yield from _compare("Exact", suite.exact, 1, suite.size(30))


def ebm(suite: Suite) -> Findings:
    """The EBM, against explain_local."""
    yield from _compare("EBM", suite.ebm, suite.size(2048), 15, Target(0.6))


def real_file(suite: Suite) -> Findings:
    """Models with the default settings, on hmeq.csv in TRIAD_DATA_DIR."""
    if not (folder := os.environ.get("TRIAD_DATA_DIR")):
        yield "TRIAD_DATA_DIR is not set, so hmeq.csv was not measured."
        return
    portfolio = real("hmeq", Path(folder))
    for kind, mode in MODES.items():
        workload = Workload(kind, portfolio, None, suite.scratch)
        yield from _compare(f"{mode}, hmeq.csv", workload, suite.size(2048), 5)


def _compare(
    name: str, workload: Workload, rows: int, turns: int, target: Target | None = None
) -> Findings:
    is_ebm = workload.kind == "ebm"
    with Worker("interpret" if is_ebm else "lightgbm", workload) as peer:
        theirs, ours = interleave(
            turns, peer.timer(rows, _calls(rows)), _explaining(workload, rows)
        )
    against = f"`explain_local`, {peer.name}" if is_ebm else _PRED_CONTRIB
    yield Row(_work(name, rows), ours.p50, against, theirs.p50, "seconds a row", target)
    yield _NOTE


def _work(name: str, rows: int) -> str:
    return f"{name}, {'one row' if rows == 1 else f'{rows:,} rows'} with frames and reasons"


def _calls(rows: int) -> int:
    """Choose the number of calls in a turn."""
    return 20 if rows == 1 else 1


def _explaining(
    workload: Workload, rows: int, use: Callable[[TriadExplanation], object] = frames_and_reasons
) -> Timer:
    explain, frame = workload.explainer.explain, workload.portfolio.features
    warm_up()
    use(explain(frame.head(min(rows, 128))))  # Nothing compiles on the clock.

    def time_turn(turn: int) -> list[float]:
        inputs = (frame.iloc[each] for each in windows(len(frame), rows, _calls(rows), turn))
        return time_each(lambda X: use(explain(X)), inputs, rows)

    return time_turn
