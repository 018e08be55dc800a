"""The Go load generator, which takes less of the machine than a Python client would."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from benchmarks.environments import run
from benchmarks.machine import ROOT, Unmeasured

Report = dict[str, Any]

DEADLINE_SECONDS = 0.2
BURST = 200
# Enough to keep a server busy, and within its limits.
_SATURATING_CALLERS = 64
_BURST_DEADLINE_SECONDS = 2


class GoLoad:
    def __init__(self, scratch: Path, applicants: Iterable[Mapping[str, object]]) -> None:
        self._program, self._file = scratch / "load", scratch / "applicants.jsonl"
        run("go", "build", "-o", self._program, "./cmd/load", cwd=ROOT / "clients/go")
        self._file.write_text("".join(json.dumps(each) + "\n" for each in applicants))

    def callers(self, address: str, callers: int, calls: int) -> Report:
        """Each caller waits for its answer before it calls again."""
        report = self._run(address, concurrency=callers, calls=calls)
        if report["errors"]:
            raise Unmeasured(f"{report['errors']} of {calls} calls failed")
        return report

    def capacity(self, address: str, calls: int) -> float:
        """Calls a second."""
        return float(self.callers(address, _SATURATING_CALLERS, calls)["calls_per_second"])

    def flood(self, address: str, rate: float, seconds: float) -> Report:
        """Calls leave on a schedule. Only those answered within the deadline count as answered."""
        calls = round(rate * seconds)
        return self._run(address, rate=rate, calls=calls, deadline=f"{DEADLINE_SECONDS}s")

    def burst(self, address: str) -> int:
        """How many are answered, of BURST calls that leave at once."""
        report = self._run(address, rate=1e9, calls=BURST, deadline=f"{_BURST_DEADLINE_SECONDS}s")
        return BURST - int(report["errors"])

    def _run(self, address: str, **flags: object) -> Report:
        given = (f"-{name}={value}" for name, value in flags.items())
        return dict(
            json.loads(run(self._program, "-address", address, "-applicants", self._file, *given))
        )
