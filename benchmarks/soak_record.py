"""A recording server that is killed again and again, and once runs out of disk space."""

import asyncio
import itertools
import json
import random
import resource
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import grpc
from google.protobuf.json_format import ParseDict

from benchmarks.soak_models import APPLICANTS, Version
from benchmarks.soak_server import Sidecar, run_triad
from benchmarks.soak_transports import DEADLINE
from triad_server.atomic import write_atomically
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.explanation_pb2 import Explanation

KILLS = 10
_CLIENTS = 8
_CALLS_A_LIFE = 100
_BATCH_ROWS = 50
_CHANNELS = ("information", "density", "missingness")


class RecordedTraffic:
    """A crash test. `received` holds each answer, with its digest, by request id and row."""

    def __init__(self, sidecar: Sidecar, folder: Path) -> None:
        self._sidecar, self._folder = sidecar, folder
        self._random, self._ids = random.Random(0), map(str, itertools.count())
        self.received: dict[tuple[str, int | None], tuple[str, Explanation]] = {}
        self._applicants: dict[str, int] = {}
        self.kills = self.withheld = self.after_recovery = 0
        self._answered_calls, self._disk_is_full = 0, False

    async def run(self, bundle: Path, versions: Sequence[Version]) -> None:
        for life in range(KILLS):
            write_atomically(bundle, versions[life % len(versions)].data)
            # Small files, so that some kills meet a rotation. A full disk needs one large file.
            fills = life == KILLS // 2
            size = 2**30 if fills else 500_000
            flags = "--record", str(self._folder), "--record-file-bytes", str(size)
            async with self._sidecar.running(str(bundle), *flags):
                clients = [asyncio.create_task(self._client()) for _ in range(_CLIENTS)]
                await self._more_answers(_CALLS_A_LIFE + self._random.randrange(_CALLS_A_LIFE))
                if fills:
                    await self._fill_the_disk()
                await self._sidecar.kill()
                self.kills += 1
                await asyncio.gather(*clients)

    def unrecorded(self) -> int:
        """Count the received answers that have no matching line in the record."""
        left = dict(self.received)
        for record in self._records():
            key = record["request_id"], record["row"]
            if key in left and left[key] == (record["digest"], _explanation(record)):
                del left[key]
        return len(left)

    async def replay(self) -> tuple[int, str]:
        """Run `triad replay`, and return its exit status and its totals."""
        return await run_triad("replay", "--quiet", str(self._folder))

    def _records(self) -> Iterator[dict[str, Any]]:
        for path in self._folder.glob("*.jsonl"):
            with path.open() as file:
                yield from (json.loads(line) for line in file if line.endswith("\n"))

    async def _fill_the_disk(self) -> None:
        """Imitate a full disk by limiting the server's file size, which needs no privilege."""
        room = max(self._folder.glob("*.jsonl")).stat().st_size + 100_000
        self._disk_is_full = True
        resource.prlimit(self._sidecar.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
        await self._until(lambda: self.withheld >= _CALLS_A_LIFE)
        resource.prlimit(self._sidecar.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        before = len(self.received)
        await self._more_answers(_CALLS_A_LIFE)
        self._disk_is_full, self.after_recovery = False, len(self.received) - before

    async def _more_answers(self, calls: int) -> None:
        wanted = self._answered_calls + calls
        await self._until(lambda: self._answered_calls >= wanted)

    async def _until(self, condition: Callable[[], bool]) -> None:
        async with asyncio.timeout(DEADLINE):
            while not condition():
                await asyncio.sleep(0.005)

    async def _client(self) -> None:
        kinds = [self._explain, self._explain_batch, self._stream]
        while not self._sidecar.killed:
            try:
                await self._random.choices(kinds, [90, 5, 5])[0]()
            except grpc.aio.AioRpcError as error:
                self._failed(error.details() or "")

    def _failed(self, message: str) -> None:
        self._sidecar.search("errors", message.encode())
        if self._disk_is_full and "could not be recorded" in message:
            self.withheld += 1
        elif not self._sidecar.killed:
            self._sidecar.counts["lost"] += 1
            print(f"lost: {message}")

    def _request(self) -> pb.ExplainRequest:
        applicant = self._random.randrange(APPLICANTS)
        request = self._sidecar.portfolio.request(applicant)
        request.request_id, request.cutoff = next(self._ids), self._random.choice([-0.5, 0.5])
        self._applicants[request.request_id] = applicant
        return request

    def _keep(self, response: pb.ExplainResponse) -> None:
        self._sidecar.check(response, self._applicants.pop(response.request_id))
        self.received[response.request_id, None] = response.model.digest, response.explanation

    async def _explain(self) -> None:
        self._keep(await self._sidecar.stub.Explain(self._request(), timeout=DEADLINE))
        self._answered_calls += 1

    async def _explain_batch(self) -> None:
        request = self._sidecar.portfolio.batch(_BATCH_ROWS)
        request.request_id = next(self._ids)
        response = await self._sidecar.stub.BatchExplain(request, timeout=DEADLINE)
        self._sidecar.check_batch(response, _BATCH_ROWS)
        for row, result in enumerate(response.results):
            self.received[request.request_id, row] = response.model.digest, result.explanation

    async def _stream(self) -> None:
        messages = [pb.ExplainStreamRequest(request=self._request()) for _ in range(20)]
        async for reply in self._sidecar.stub.ExplainStream(iter(messages), timeout=DEADLINE):
            if reply.HasField("response"):
                self._keep(reply.response)
            else:
                self._failed(reply.error.message)


def _explanation(record: dict[str, Any]) -> Explanation:
    columns = record["features"] or {}
    features = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    for feature in features:
        feature["channels"] = {name: feature.pop(name) for name in _CHANNELS}
    return ParseDict((record["answer"] or {}) | {"features": features}, Explanation())
