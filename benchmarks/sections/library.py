"""`TriadExplainer.explain`, against the training library's own explanations."""

import os
from collections.abc import Callable
from pathlib import Path

from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Timer, interleave, time_each, windows
from benchmarks.workers import Worker
from benchmarks.workloads import MODES, REAL_FILES, Suite, Workload, real
from benchmarks.xgboost_workload import DEPTH, XgboostWorkload
from triad_server import TriadExplanation

_WITH_REASONS = ", with reasons that the model has confirmed"
_NOTE = (
    "`explain` takes a DataFrame and runs the guard; its frames and reasons are built on first "
    "use, and are timed only where a row says so. The reference takes a float64 array."
)


def approximate(suite: Suite) -> Findings:
    """All nine models, against one pred_contrib."""
    name = "Approximate, nine models"
    workload, rows = suite.approximate, suite.size(2048)
    yield from _compare(name, workload, rows, 3, Target(0.4), built=True, confirmed=Target(0.18))
    yield from _compare(name, workload, 1, suite.size(30), Target(0.4), built=True)


def xgboost(suite: Suite) -> Findings:
    """An XGBoost model and its replicas, against the newest XGBoost's pred_contribs for one."""
    workload = XgboostWorkload("boosted", suite.portfolio, suite.size(300), suite.scratch)
    rows = suite.size(2048)
    with Worker("xgboost", workload) as peer:
        ours = _explaining(workload, rows, 1, lambda _: None)
        built = _explaining(workload, rows, 1, _frames_and_reasons)
        theirs, *timings = interleave(5, peer.timer(rows), ours, built)
    work = f"XGBoost, nine models, `explain` on {rows:,} rows"
    reference = f"one `pred_contribs`, {peer.name}", theirs.p50
    yield Row(work, timings[0].p50, *reference, "seconds a row", Target(0.7))
    yield Row(f"{work}, with frames and reasons", timings[1].p50, *reference, "seconds a row")
    yield _NOTE
    yield (
        f"XGBoost: {workload.n_trees} trees of depth {DEPTH}. Its DMatrix is made before the clock "
        f"starts. Largest difference from TRIAD's contributions: {peer.agreement}."
    )


def exact(suite: Suite) -> Findings:
    """The additive booster, against its pred_contrib."""
    yield from _compare("Exact", suite.exact, suite.size(8000), 7, Target(0.3), built=True)
    yield from _compare("Exact", suite.exact, 1, suite.size(30))


def ebm(suite: Suite) -> Findings:
    """The EBM, against explain_local."""
    yield from _compare("EBM", suite.ebm, suite.size(2048), 7, built=True)
    yield from _compare("EBM", suite.ebm, 1, suite.size(30))


def real_files(suite: Suite) -> Findings:
    """Models with the default settings, on the files in TRIAD_DATA_DIR."""
    if not (folder := os.environ.get("TRIAD_DATA_DIR")):
        yield "TRIAD_DATA_DIR is not set, so the real files were not measured."
        return
    for name in REAL_FILES:
        portfolio = real(name, Path(folder))
        for kind, mode in MODES.items():
            workload = Workload(kind, portfolio, None, suite.scratch)
            yield from _compare(f"{mode}, {name}.csv", workload, suite.size(2048), 3)


def _compare(
    name: str,
    workload: Workload,
    rows: int,
    turns: int,
    target: Target | None = None,
    built: bool = False,
    confirmed: Target | None = None,
) -> Findings:
    calls = 20 if rows == 1 else 1
    uses: dict[str, Callable[[TriadExplanation], object]] = {"": lambda _: None}
    targets = {"": target, _WITH_REASONS: confirmed}
    if confirmed:
        uses[_WITH_REASONS] = TriadExplanation.reasons
    if built:
        uses[", with frames and reasons"] = _frames_and_reasons
    is_ebm = workload.kind == "ebm"
    with Worker("interpret" if is_ebm else "lightgbm", workload) as peer:
        timers = [_explaining(workload, rows, calls, use) for use in uses.values()]
        reference, *timings = interleave(turns, peer.timer(rows, calls), *timers)
    amount = "one row" if rows == 1 else f"{rows:,} rows"
    against = f"`explain_local`, {peer.name}" if is_ebm else "one `pred_contrib`"
    for extra, timing in zip(uses, timings, strict=True):
        work, goal = f"{name}, `explain` on {amount}{extra}", targets.get(extra)
        yield Row(work, timing.p50, against, reference.p50, "seconds a row", goal)
    yield _NOTE


def _frames_and_reasons(result: TriadExplanation) -> object:
    return result.channels, result.scores, result.reasons()


def _explaining(
    workload: Workload, rows: int, calls: int, use: Callable[[TriadExplanation], object]
) -> Timer:
    explain, frame = workload.explainer.explain, workload.portfolio.features
    use(explain(frame.head(rows if rows == 1 else 128)))  # Nothing compiles on the clock.

    def time_turn(turn: int) -> list[float]:
        inputs = (frame.iloc[each] for each in windows(len(frame), rows, calls, turn))
        return time_each(lambda X: use(explain(X)), inputs, rows)

    return time_turn
