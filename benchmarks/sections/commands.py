"""Commands that a person waits for, each timed from its start to its exit."""

import sys
from pathlib import Path

from benchmarks.environments import run
from benchmarks.messages import batch_request
from benchmarks.servers import Sidecar, folder_on_disk
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import Timer, interleave, time_each
from benchmarks.workloads import Suite
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

_TRIAD = Path(sys.executable).with_name("triad")
_RECORD_BYTES = 2_800_000_000
_BATCH_ROWS = 2000


def one_row(suite: Suite) -> Findings:
    """`triad explain` on one row of an approximate bundle, against an exact one."""
    data, out = suite.scratch / "applicant.csv", suite.scratch / "reasons.csv"
    suite.portfolio.features.head(1).to_csv(data, index=False)
    timers = [
        _running(_TRIAD, "explain", workload.bundle, data, "--out", out)
        for workload in (suite.approximate, suite.exact)
    ]
    interleave(1, *timers)  # The first command ever stores its machine code.
    ours, exact = interleave(5, *timers)
    work = "`triad explain` on one row of an approximate bundle, after the first ever"
    yield Row(work, ours.p50, "an exact bundle", exact.p50, "seconds", Target(1.6))


def replay(suite: Suite) -> Findings:
    """`triad replay` of one id in a large record, against grep."""
    with folder_on_disk() as folder:
        ids = _record(suite, folder)
        wanted, files = ids[len(ids) // 2], sorted(folder.glob("*.jsonl"))
        ours, grep = interleave(
            3,
            _running(_TRIAD, "replay", folder, "--decision-id", wanted),
            _running("grep", "--fixed-strings", wanted, *files),
        )
        work = f"`triad replay` of one id in a record of {_size_of(folder) / 1e9:.1f} GB"
    yield Row(work, ours.p50, "`grep -F`", grep.p50, "seconds", Target(1))
    yield (
        f"A sidecar wrote that record, in {len(files)} files, which are in the page cache. Replay "
        "also checks every hash in the file that holds the id, and decides again."
    )


def _record(suite: Suite, folder: Path) -> list[str]:
    """Have a sidecar fill a record, and return a decision id from each of its batches."""
    request, ids = batch_request(suite.portfolio, slice(_BATCH_ROWS)), []
    with Sidecar(suite.exact, record=folder) as sidecar:
        call = TriadServiceStub(sidecar.channel).BatchExplain
        while _size_of(folder) < suite.size(_RECORD_BYTES):
            ids.append(call(request).results[0].decision_id)
    return ids


def _size_of(record: Path) -> int:
    return sum(path.stat().st_size for path in record.glob("*.jsonl"))


def _running(*command: str | Path) -> Timer:
    return lambda _: time_each(lambda each: run(*each), [command])
