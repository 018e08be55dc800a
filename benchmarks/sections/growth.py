"""Time and memory at ten times the rows, the features and the trees.

Run as a module, it measures in a clean process on one core, and prints the figures as JSON.
"""

import ctypes
import json
import multiprocessing
import os
import statistics
import sys
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.environments import run
from benchmarks.machine import memory
from benchmarks.table import Findings, Row
from benchmarks.timing import time_each
from benchmarks.workloads import MODES, Portfolio, Suite, fit, synthetic
from triad_server import TriadExplainer
from triad_server.build.fitting import Kind

Shape = dict[str, int]
Cost = tuple[float, float]


def scaling(suite: Suite) -> Findings:
    """Fit and explain at ten times the rows, features and trees."""
    base = {"rows": max(500, suite.size(4000)), "features": 10, "trees": max(5, suite.size(30))}
    costs = json.loads(run(sys.executable, "-m", __name__, json.dumps(base), suite.scratch))
    for work, by_shape in costs.items():
        base_seconds, base_bytes = by_shape.pop("base")
        for grown, (seconds, peak) in by_shape.items():
            name = f"{work}, ten times the {grown}"
            yield Row(f"{name}: time", seconds, "the base", base_seconds, "seconds")
            yield Row(f"{name}: memory", peak, "the base", base_bytes, "bytes")
    yield (
        f"The base is {', '.join(f'{count:,} {name}' for name, count in base.items())}. Fit trains "
        "nine models and writes their bundle, once, on one core. `explain` takes every row. Memory "
        "is the rise to the peak in a fresh process, after imports, compiling and loading, and "
        "without the libraries' code."
    )


def _fit(kind: Kind, portfolio: Portfolio, trees: int, bundle: Path) -> Cost:
    def work() -> None:
        TriadExplainer(fit(kind, portfolio, trees), portfolio.features, adverse="high").save(bundle)

    return _cost(work, repeats=1)


def _explain(portfolio: Portfolio, bundle: Path) -> Cost:
    explainer = TriadExplainer.load(bundle)
    return _cost(lambda: explainer.explain(portfolio.features), repeats=3)


def _cost(work: Callable[[], object], repeats: int) -> Cost:
    ctypes.CDLL(None).malloc_trim(0)  # Or the work would reuse, unseen, what loading has freed.
    before = memory("RssAnon")
    Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the earlier peak.
    seconds = time_each(lambda _: work(), range(repeats))
    # A fork maps the libraries' code again as it runs, which is not the work's memory.
    return statistics.median(seconds), memory("VmHWM") - memory("RssFile") - before


def _in_a_fork(measure: Callable[..., Cost], *arguments: object) -> Cost:
    """A fork has the compiled kernels, and none of the memory that another case has freed."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        return pool.submit(measure, *arguments).result()


def main(base: Shape, scratch: Path) -> None:
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})  # Training takes every core it sees.
    bundle = scratch / "scaling.triad"
    shapes = {"base": base} | {name: base | {name: 10 * count} for name, count in base.items()}
    costs: dict[str, dict[str, Cost]] = {}
    for kind, mode in MODES.items():
        _fit(kind, synthetic(500, 3), 3, bundle)  # Imports and compiles.
        for name, shape in shapes.items():
            portfolio = synthetic(shape["rows"], shape["features"])
            fitting = _in_a_fork(_fit, kind, portfolio, shape["trees"], bundle)
            costs.setdefault(f"{mode}, fit", {})[name] = fitting
            explaining = _in_a_fork(_explain, portfolio, bundle)
            costs.setdefault(f"{mode}, `explain`", {})[name] = explaining
    print(json.dumps(costs))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]), Path(sys.argv[2]))
