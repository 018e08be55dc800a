"""The benchmark's side of `peers/worker.py`."""

import json
import subprocess
import sys
from contextlib import ExitStack
from typing import Any

from benchmarks.environments import last_line, python_of, with_version
from benchmarks.machine import ROOT, Unmeasured, memory, say
from benchmarks.timing import Figure, Timer, attempt
from benchmarks.workloads import Workload
from triad_server.lazy import lazy

_OURS = "treeshap"


class Worker(ExitStack):
    """A library in its own process. It starts on first use, and must give the right values."""

    def __init__(self, engine: str, workload: Workload, n_models: int = 1) -> None:
        super().__init__()
        self._engine, self._workload, self._n_models = engine, workload, n_models
        self._log = workload.scratch / f"{engine}-{n_models}.log"
        self._difference: float | None = None
        self.name = "Our TreeSHAP" if engine == _OURS else with_version(engine)

    def timer(self, rows: int, calls: int = 1) -> Timer:
        """Seconds a row and model."""

        def time_turn(turn: int) -> list[float]:
            process, _ = self._started
            assert process.stdin
            print(json.dumps([rows, calls, turn]), file=process.stdin, flush=True)
            return [seconds / self._n_models for seconds in self._reply(process)]

        return time_turn

    @property
    def set_up(self) -> Figure:
        """Seconds to import, load, compile and explain a first row."""
        return attempt(lambda: self._started[1])

    @property
    def peak_memory(self) -> Figure:
        return attempt(lambda: memory("VmHWM", self._started[0].pid))

    @property
    def agreement(self) -> str:
        difference = "unchecked" if self._difference is None else f"{self._difference:.0e}"
        return f"{self.name} {difference}"

    @lazy
    def _started(self) -> tuple[subprocess.Popen[str], float]:
        python = sys.executable if self._engine == _OURS else python_of(self._engine)
        files = [self._workload.matrix_file, *self._workload.model_files[: self._n_models]]
        with self._log.open("w") as log:
            process = subprocess.Popen(
                [python, "-m", "benchmarks.peers.worker", self._engine, *files],
                cwd=ROOT,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.enter_context(process)
        self.callback(process.kill)
        set_up, values = self._reply(process)
        self._difference = self._workload.check(self.name, values)
        return process, set_up

    def _reply(self, process: subprocess.Popen[str]) -> Any:
        assert process.stdout
        if line := process.stdout.readline():
            return json.loads(line)
        vars(self).pop("_started", None)  # Its next use starts it afresh.
        say(log := self._log.read_text())
        raise Unmeasured(f"{self.name} stopped: {last_line(log)}")
