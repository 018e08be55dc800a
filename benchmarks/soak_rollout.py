"""Two replicas that share their files, through rollouts, restarts, an erasure and a prune."""

import asyncio
import itertools
import json
import random
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from pathlib import Path

import grpc

from benchmarks.soak_models import APPLICANTS, Version
from benchmarks.soak_server import Sidecar, run_triad
from benchmarks.soak_transports import DEADLINE
from triad_server.atomic import write_atomically
from triad_server.wire.generated.v1 import service_pb2 as pb

_CLIENTS = 4
# Unpaced clients would starve a starting replica, and leave a record that is slow to replay.
_PAUSE_SECONDS = 0.25
_CALLS_A_STEP = 20
_COMPARED_APPLICANTS = 4
_MODEL = "champion"


class Replica:
    """One server. `calls` counts the calls that it has been sent and has not answered."""

    def __init__(self, sidecar: Sidecar, arguments: Sequence[str]) -> None:
        self.sidecar, self._arguments, self._life = sidecar, arguments, AsyncExitStack()
        self.is_ready, self.calls = False, 0

    async def start(self) -> None:
        await self._life.enter_async_context(self.sidecar.running(*self._arguments))
        self.is_ready = True

    async def stop(self) -> None:
        """Leave the rotation first, as a Pod does when it turns unready."""
        self.is_ready = False
        while self.calls:
            await asyncio.sleep(0.005)
        await self._life.aclose()

    async def serves(self, name: str, version: Version) -> bool:
        listed = await self.sidecar.stub.ListModels(pb.ListModelsRequest(), timeout=DEADLINE)
        return (name, version.digest) in {(ref.name, ref.digest) for ref in listed.models}


class Rollout:
    """A run of steps under pinned traffic. `counts` and `replays` hold the results."""

    def __init__(self, sidecar: Sidecar, folder: Path) -> None:
        self._portfolio, self._record = sidecar.portfolio, folder / "shared-record"
        (bundles := folder / "bundles").mkdir()
        # With so few versions in memory, pinned calls keep loading theirs from the record.
        flags = ["--default-model", _MODEL, "--max-versions", "3", "--reload-interval", "0.05"]
        arguments = [str(bundles), "--record", str(self._record), *flags]
        sidecars = (Sidecar(self._portfolio, sidecar.counts, folder / f"log{n}") for n in (0, 1))
        self._bundles, self._replicas = bundles, [Replica(each, arguments) for each in sidecars]
        self._random, self._ids = random.Random(0), map(str, itertools.count())
        self._released: list[Version] = []
        self._first_answers: dict[tuple[str, int], object] = {}
        # The request ids whose answers the record must hold.
        self._provable: set[str] = set()
        self._is_over = False
        self.counts: Counter[str] = Counter()
        self.replays: dict[str, tuple[str, bool]] = {}

    async def run(self) -> None:
        portfolio, (one, other) = self._portfolio, self._replicas
        first = portfolio.with_cutoff(portfolio.additive(200), 0.5)
        reworded = portfolio.reworded(first)
        stricter = portfolio.with_cutoff(reworded, -0.5)
        new_model = portfolio.with_cutoff(portfolio.additive(250), 0.5)
        write_atomically(self._bundles / f"{_MODEL}.triad", first.data)
        clients = []
        try:
            await asyncio.gather(one.start(), other.start())
            await self._publish(first)
            clients = [asyncio.create_task(self._client()) for _ in range(_CLIENTS)]
            # Each step is followed by one replica's restart, so the two never have the same past.
            steps = reworded, stricter, reworded, new_model, stricter, new_model, first
            for version, replica in zip(steps, itertools.cycle(self._replicas)):
                await self._publish(version)
                await self._restart(replica)
            await self._publish(portfolio.with_cutoff(first, 0), "challenger")
            await self._erase()
            await self._prune()
            await self._restart(one)
        finally:
            self._is_over = True
            await asyncio.gather(*clients, one.stop(), other.stop())
        await self._replay("replay at the end")

    async def _publish(self, version: Version, name: str = _MODEL) -> None:
        write_atomically(self._bundles / f"{name}.triad", version.data)
        async with asyncio.timeout(DEADLINE):
            for replica in self._replicas:
                while not await replica.serves(name, version):
                    await asyncio.sleep(0.02)
        if version not in self._released:
            self._released.append(version)
        self.counts["rollouts"] += 1
        await self._compare()

    async def _restart(self, replica: Replica) -> None:
        await replica.stop()
        await replica.start()
        self.counts["restarts"] += 1
        await self._compare()

    async def _compare(self) -> None:
        """Ask both settled replicas in every way that a version can be chosen."""
        pins = [{}, *({"expected_digest": version.digest} for version in self._released)]
        pins += [{"expected_model_digest": d} for d in {v.model_digest for v in self._released}]
        applicants = self._random.sample(range(APPLICANTS), _COMPARED_APPLICANTS)
        for pin, applicant in itertools.product(pins, applicants):
            fields = pin | {"model": self._random.choice(["", _MODEL])}
            one, other = [await self._ask(each, applicant, fields) for each in self._replicas]
            if one and other:
                self.counts["compared"] += 1
                same = (one.model, one.explanation) == (other.model, other.explanation)
                self.counts["disagreements"] += not same
        await self._more_calls()

    async def _more_calls(self) -> None:
        wanted = self.counts["pinned calls"] + _CALLS_A_STEP
        async with asyncio.timeout(DEADLINE):
            # The clients start once the first version is out.
            while self.counts["rollouts"] > 1 and self.counts["pinned calls"] < wanted:
                await asyncio.sleep(0.01)

    async def _client(self) -> None:
        while not self._is_over:
            replica = self._random.choice([each for each in self._replicas if each.is_ready])
            fields = {"expected_digest": self._random.choice(self._released).digest}
            fields["model"] = self._random.choice(["", _MODEL])
            await self._ask(replica, self._random.randrange(APPLICANTS), fields)
            await asyncio.sleep(self._random.uniform(0, _PAUSE_SECONDS))

    async def _ask(
        self, replica: Replica, applicant: int, fields: dict[str, str]
    ) -> pb.ExplainResponse | None:
        request, digest = self._portfolio.request(applicant), fields.get("expected_digest")
        request.MergeFrom(pb.ExplainRequest(request_id=next(self._ids), **fields))  # type: ignore[arg-type]
        provable = self._provable
        self.counts["pinned calls"] += bool(digest)
        replica.calls += 1
        try:
            response: pb.ExplainResponse
            response = await replica.sidecar.stub.Explain(request, timeout=DEADLINE)
        except grpc.aio.AioRpcError as error:
            replica.sidecar.search("errors", (details := error.details() or "").encode())
            # A model_digest alone may fit several versions, none of them current.
            if "expected_model_digest" not in fields or "several versions" not in details:
                self.counts["failed"] += 1
                print(f"failed: {details}", file=sys.stderr)
            return None
        finally:
            replica.calls -= 1
        replica.sidecar.check(response, applicant)
        provable.add(request.request_id)
        answered, answer = response.model.digest, response.explanation
        self.counts["failed"] += digest not in (None, answered)
        first = self._first_answers.setdefault((answered, applicant), answer)
        self.counts["disagreements"] += first != answer
        return response

    async def _erase(self) -> None:
        """Erase an answer in a closed file, and one in a file that a server has open."""
        erased = {min(self._provable, key=int), max(self._provable, key=int)}
        for request_id in erased:
            await self._manage("erase", "--request-id", request_id)
        self._provable -= erased
        self.counts["left behind"] += len(erased & self._recorded())
        await self._more_calls()
        await self._replay("replay after erasing")

    async def _prune(self) -> None:
        """Prune all that the replicas wrote before their latest restart."""
        old = set(self._provable)
        for replica in self._replicas:
            await self._restart(replica)
        self._provable = set()
        await self._more_calls()
        tomorrow = datetime.now(UTC) + timedelta(days=1)
        await self._manage("prune", "--before", f"{tomorrow:%Y-%m-%d}")
        self.counts["left behind"] += len(old & self._recorded())
        await self._compare()

    async def _manage(self, command: str, *flags: str) -> None:
        status, _ = await run_triad("record", command, str(self._record), *flags)
        self.counts["failed commands"] += status != 0

    async def _replay(self, name: str) -> None:
        provable = set(self._provable)
        lost = len(provable - self._recorded())
        status, totals = await run_triad("replay", "--quiet", str(self._record))
        self.replays[name] = f"{lost} of {len(provable):,} lost. {totals}", not (lost or status)

    def _recorded(self) -> set[str]:
        """Return the request ids whose values and answers are in the record."""
        files = [path.read_bytes() for path in self._record.glob("*.jsonl")]
        lines = (json.loads(line) for data in files for line in data.split(b"\n")[:-1])
        return {line["request_id"] for line in lines if line.get("inputs") and line.get("answer")}
