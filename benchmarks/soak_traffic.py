"""Mixed traffic, good and bad, while the bundle is replaced again and again."""

import asyncio
import random
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import grpc

from benchmarks.soak_models import APPLICANTS, MARK, Version
from benchmarks.soak_server import Sidecar, connect
from triad_server.atomic import write_atomically
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

DEADLINE = 60
_CLIENTS = 32
_INVALID, _EXHAUSTED = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED


class Traffic:
    def __init__(self, sidecar: Sidecar, calls: int, seconds: float) -> None:
        self._sidecar, self._counts, self._calls = sidecar, sidecar.counts, calls
        self._random = random.Random(0)
        self._started, self._start, self._seconds = 0, time.monotonic(), seconds
        self._reloading = True
        self.megabytes: list[float] = []
        portfolio = sidecar.portfolio
        self._requests = list(map(portfolio.request, range(APPLICANTS)))
        self._serialized = [request.SerializeToString() for request in self._requests]
        self._explain_bytes: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes]
        self._explain_bytes = sidecar.channel.unary_unary("/triad.v1.TriadService/Explain")
        self._batch, self._bad_value = portfolio.batch(APPLICANTS), portfolio.request(0, x1=MARK)
        self._bad = self._bad_requests()

    async def run(self, bundle: Path, versions: Sequence[Version], reloads: int) -> None:
        clients = [self._client() for _ in range(_CLIENTS)]
        await asyncio.gather(self._disturb(bundle, versions, reloads), *clients)

    @property
    def _progress(self) -> float:
        return max(self._started / self._calls, (time.monotonic() - self._start) / self._seconds)

    def _bad_requests(self) -> list[tuple[bytes, grpc.StatusCode, float]]:
        """List the bad requests, each with its expected status and its share of them."""
        request = self._sidecar.portfolio.request

        def with_extra(value: object) -> bytes:
            return request(0, extra=value).SerializeToString()

        nested: object = MARK
        for _ in range(20):
            nested = [nested]
        wrong_score = request(0)
        wrong_score.expected_raw_score = 99
        return [
            (with_extra(MARK)[:-3], _INVALID, 30),
            (self._bad_value.SerializeToString(), _INVALID, 30),
            (b"", _INVALID, 10),
            (wrong_score.SerializeToString(), grpc.StatusCode.FAILED_PRECONDITION, 10),
            (with_extra(nested), _EXHAUSTED, 10),
            (with_extra(MARK * 40_000), _EXHAUSTED, 9),
            (with_extra(MARK * 1_000_000), _EXHAUSTED, 1),
        ]

    async def _client(self) -> None:
        kinds = [self._explain, self._misbehave, self._explain_batch, self._stream]
        # Calls go on until the last reload, however few were asked for.
        while self._progress < 1 or self._reloading:
            self._started += 1
            try:
                await self._random.choices(kinds, [94.4, 5, 0.3, 0.3])[0]()
            except grpc.aio.AioRpcError as error:
                self._counts["lost"] += 1
                print(f"lost: {error.code().name} {error.details()}")
            self._counts["calls"] += 1

    async def _explain(self) -> None:
        at = self._random.randrange(APPLICANTS)
        reply = await self._explain_bytes(self._serialized[at], timeout=DEADLINE)
        self._sidecar.check_serialized(reply, at)

    async def _explain_batch(self) -> None:
        response = await self._sidecar.stub.BatchExplain(self._batch, timeout=DEADLINE)
        self._sidecar.check_batch(response, APPLICANTS)

    async def _stream(self) -> None:
        order = self._random.sample(range(APPLICANTS), 30)
        sent = [self._bad_value, *(self._requests[at] for at in order)]
        messages = (pb.ExplainStreamRequest(request=request) for request in sent)
        replies = [r async for r in self._sidecar.stub.ExplainStream(messages, timeout=DEADLINE)]
        if [reply.HasField("response") for reply in replies] != [False] + [True] * len(order):
            self._counts["lost"] += 1
            return
        for at, reply in zip(order, replies[1:], strict=True):
            self._sidecar.check(reply.response, at)

    async def _misbehave(self) -> None:
        data, status, _ = self._random.choices(self._bad, [bad[2] for bad in self._bad])[0]
        call = self._explain_bytes(data, timeout=DEADLINE)
        self._counts["bad calls"] += 1
        self._counts["misjudged"] += await call.code() != status
        self._sidecar.search("errors", (await call.details()).encode())

    async def _disturb(self, bundle: Path, versions: Sequence[Version], reloads: int) -> None:
        for number in range(1, reloads + 1):
            while self._progress < number / (reloads + 1):
                await asyncio.sleep(0.02)
            version = versions[number % len(versions)]
            if number % 10 == 1:
                bundle.write_bytes(version.data[: len(version.data) // 2])
                while not (await self._sidecar.scrape())["triad_bundles_rejected"]:
                    await asyncio.sleep(0.05)
                self._counts["torn bundles"] += 1
            write_atomically(bundle, version.data)
            await self._drop_a_client()
            while await self._current_digest() != version.digest:
                await asyncio.sleep(0.05)
            self._counts["reloads"] += 1
            self.megabytes.append(self._sidecar.megabytes)
        self._reloading = False

    async def _current_digest(self) -> str:
        listed = await self._sidecar.stub.ListModels(pb.ListModelsRequest(), timeout=DEADLINE)
        return str(listed.models[0].digest)

    async def _drop_a_client(self) -> None:
        """Cut a connection in the middle of a stream and a batch, as a killed process would."""
        host, _, port = self._sidecar.address.rpartition(":")
        cut, allowance = asyncio.Event(), self._random.randrange(500, 60_000)

        async def pump(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            left = allowance
            with suppress(ConnectionError):
                while left and (data := await source.read(left)):
                    sink.write(data)
                    left -= len(data)
            cut.set()

        async def relay(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            proxy.close()
            their_reader, their_writer = await asyncio.open_connection(host, port)
            pumps = asyncio.gather(pump(reader, their_writer), pump(their_reader, writer))
            await cut.wait()
            writer.transport.abort()
            their_writer.transport.abort()
            await pumps

        proxy = await asyncio.start_server(relay, "127.0.0.1", 0)
        async with connect(f"127.0.0.1:{proxy.sockets[0].getsockname()[1]}") as channel:
            stub = TriadServiceStub(channel)
            stream = stub.ExplainStream(pb.ExplainStreamRequest(request=r) for r in self._requests)
            await stub.BatchExplain(self._batch).code()
            self._counts["dropped clients"] += await stream.code() != grpc.StatusCode.OK
