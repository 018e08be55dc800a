"""The benchmark's side of `peers/worker.py`."""

import json
import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from benchmarks.environments import last_line, python_of, with_version
from benchmarks.machine import ROOT, Unmeasured, say
from benchmarks.timing import Timer
from benchmarks.workloads import Workload
from triad_server.lazy import lazy

_OURS = {"treeshap": "our TreeSHAP", "triad": "TRIAD"}


class Worker(ExitStack):
    """A library in its own process. It starts on first use, and must give the right values."""

    def __init__(
        self,
        engine: str,
        workload: Workload,
        models: Sequence[Path] = (),
        settings: Mapping[str, str] | None = None,
    ) -> None:
        """`models` default to the served model's file. `settings` are environment variables."""
        super().__init__()
        self._engine, self._workload = engine, workload
        self._models, self._settings = models or workload.model_files[:1], settings or {}
        self._log = workload.scratch / f"{engine}.log"
        self._difference: float | None = None
        self.name = _OURS.get(engine) or with_version(engine)

    def timer(self, rows: int, calls: int = 1) -> Timer:
        """Seconds a row and model."""

        def time_turn(turn: int) -> list[float]:
            process = self._started
            assert process.stdin
            print(json.dumps([rows, calls, turn]), file=process.stdin, flush=True)
            return [seconds / len(self._models) for seconds in self._reply(process)]

        return time_turn

    @property
    def agreement(self) -> str:
        difference = "unchecked" if self._difference is None else f"{self._difference:.0e}"
        return f"{self.name} {difference}"

    @lazy
    def _started(self) -> subprocess.Popen[str]:
        python = sys.executable if self._engine in _OURS else python_of(self._engine)
        files = [self._workload.matrix_file, *self._models]
        with self._log.open("w") as log:
            process = subprocess.Popen(
                [python, "-m", "benchmarks.peers.worker", self._engine, *files],
                cwd=ROOT,
                env={**os.environ, **self._settings},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self.enter_context(process)
        self.callback(process.kill)
        self._difference = self._workload.check(self.name, self._reply(process))
        return process

    def _reply(self, process: subprocess.Popen[str]) -> Any:
        assert process.stdout
        if line := process.stdout.readline():
            return json.loads(line)
        vars(self).pop("_started", None)  # Its next use starts it afresh.
        say(log := self._log.read_text())
        raise Unmeasured(f"{self.name} stopped: {last_line(log)}")
