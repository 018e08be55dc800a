"""The command line, and the order of the sections."""

import argparse
import compileall
import logging
import signal
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import machine
from benchmarks.machine import Unmeasured, say
from benchmarks.sections import (
    changes,
    commands,
    derived,
    http_api,
    kernel,
    library,
    load,
    scale,
    service,
    stress,
)
from benchmarks.table import Findings, Row, render
from benchmarks.workloads import Size, Suite

_IN_ORDER: list[Callable[[Suite], Findings]] = [
    library.approximate,
    library.xgboost,
    kernel.treeshap,
    library.exact,
    library.ebm,
    library.real_file,
    changes.changes,
    commands.one_row,
    commands.replay,
    service.unary,
    derived.derived,
    http_api.http_api,
    service.batch,
    service.footprint,
    service.stream,
    service.threads,
    load.record,
    stress.overload,
    stress.huge,
    scale.preparing,
]
SECTIONS = {section.__name__: section for section in _IN_ORDER}

_FOOTER = (
    "The peers do less: no replicas, channels, reasons or guard.",
    "The ratio is TRIAD's figure over the reference's. A time is the median of calls on changing "
    "rows, taken in turns with its reference, on one thread unless the row says two.",
)


def main() -> None:
    arguments = _parser().parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So the servers are stopped too.
    logging.getLogger("triad_server").setLevel(logging.ERROR)  # Its advice on the models.
    # An installed package has bytecode, as the peers do. Without it, a start is timed compiling.
    compileall.compile_dir(machine.ROOT / "triad_server", quiet=1)
    hardware = machine.describe()
    findings: list[Row | str] = list(_FOOTER)
    if arguments.quick:
        findings.insert(0, "A quick run, at a tenth of the size: its figures prove nothing.")
    size = Size(0.1 if arguments.quick else 1)
    with TemporaryDirectory(prefix="triad-bench-") as scratch, Suite(size, Path(scratch)) as suite:
        try:
            for name in arguments.only:
                findings.extend(_measure(name, suite))
        finally:  # An interrupted run still shows what it found.
            print(f"{hardware}\n\n{suite}\n\n{render(findings)}", flush=True)


def _measure(name: str, suite: Suite) -> Findings:
    start = time.monotonic()
    try:
        yield from SECTIONS[name](suite)
    except Unmeasured as problem:
        yield Row(f"Section `{name}`", problem, "", problem, "seconds")
    say(f"{name}: {time.monotonic() - start:.0f} s")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Measure TRIAD beside its peers, on Linux. The first run fills .bench/.",
        epilog="sections:\n" + "\n".join(f"  {n:12} {s.__doc__}" for n, s in SECTIONS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--quick", action="store_true", help="a tenth of the size, to try it out")
    parser.add_argument(
        "--only", nargs="+", choices=SECTIONS, default=SECTIONS, metavar="NAME", help="sections"
    )
    return parser
