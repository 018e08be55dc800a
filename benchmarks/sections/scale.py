"""Bureau scale, in CPU time: preparing on a million rows.

Run as a module, it measures one preparation in a clean process, and prints the figures as JSON.
"""

import ctypes
import json
import sys
from collections.abc import Callable
from pathlib import Path
from time import process_time

import lightgbm
import numpy as np

from benchmarks.environments import run
from benchmarks.machine import memory
from benchmarks.table import Findings, Row, Target
from benchmarks.workloads import Portfolio, Suite, fit, synthetic
from triad_server import TriadExplainer

_FEATURES, _TREES, _FITTED_ROWS = 50, 50, 10_000
# A fifth of what release 0.1.0 took, in passes of LightGBM's `predict` over the same rows.
_PREDICTS = Target(2.1)


def preparing(suite: Suite) -> Findings:
    """Prepare a 50-tree model on a million rows by 50."""
    n_rows = suite.size(1_000_000)
    found = json.loads(run(sys.executable, "-m", __name__, str(n_rows)))
    work = f"Approximate, preparing on {n_rows:,} rows"
    yield Row(f"{work}: CPU", found["cpu"], "one `predict`", found["predict"], "seconds", _PREDICTS)
    yield Row(f"{work}: memory", found["rise"], "the data", found["data"], "bytes", Target(3))
    yield (
        f"Preparing is `TriadExplainer` on a LightGBM model of {_TREES} trees, its replicas and a "
        f"frame of {_FEATURES} features, once. Memory is the rise to the peak, above the frame."
    )


def _head(portfolio: Portfolio, n_rows: int) -> Portfolio:
    return Portfolio(portfolio.name, portfolio.features.head(n_rows), portfolio.defaulted[:n_rows])


def _cpu(work: Callable[[], object]) -> float:
    start = process_time()
    work()
    return process_time() - start


def main(n_rows: int) -> None:
    portfolio = synthetic(n_rows, _FEATURES)
    frame, fitted = portfolio.features, fit("boosted", _head(portfolio, _FITTED_ROWS), _TREES)
    booster: lightgbm.Booster = fitted.booster

    def prepare(rows: int) -> None:
        TriadExplainer(booster, frame.iloc[:rows], replicas=fitted.replicas, adverse="high")

    prepare(1000)  # Imports and compiles.
    predict = _cpu(lambda: booster.predict(frame, num_threads=1))
    ctypes.CDLL(None).malloc_trim(0)  # Or the work would reuse, unseen, what has been freed.
    before = memory("VmRSS")
    Path("/proc/self/clear_refs").write_text("5")  # Linux then forgets the earlier peak.
    cpu = _cpu(lambda: prepare(n_rows))
    rise, data = memory("VmHWM") - before, frame.size * np.float64().itemsize
    print(json.dumps({"cpu": cpu, "predict": predict, "rise": rise, "data": data}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
