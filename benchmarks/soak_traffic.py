"""Mixed traffic, good and bad, over gRPC and HTTP, while the bundle is replaced again and again."""

import asyncio
import random
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import aiohttp
import grpc
from google.protobuf.empty_pb2 import Empty

from benchmarks.soak_models import APPLICANTS, MARK, Version
from benchmarks.soak_searches import Searches
from benchmarks.soak_server import Sidecar, connect
from benchmarks.soak_transports import (
    DEADLINE,
    JSON,
    PROTO,
    CallFailedError,
    Encoded,
    OverGrpc,
    OverHttp,
    UnaryTransport,
    drop_http_call,
)
from triad_server.atomic import write_atomically
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.changes_pb2 import ChangeStatus
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

_CLIENTS = 32
_INVALID, _EXHAUSTED = grpc.StatusCode.INVALID_ARGUMENT, grpc.StatusCode.RESOURCE_EXHAUSTED


class Traffic:
    """`by_transport` counts the calls, and `by_status` the searches' answers."""

    def __init__(self, sidecar: Sidecar, calls: int, seconds: float) -> None:
        self._sidecar, self._counts, self._calls = sidecar, sidecar.counts, calls
        self._random = random.Random(0)
        self._started, self._start, self._seconds = 0, time.monotonic(), seconds
        self._reloading = True
        self.megabytes: list[float] = []
        portfolio = sidecar.portfolio
        self._requests = list(map(portfolio.request, range(APPLICANTS)))
        self._encoded = list(map(Encoded.of, self._requests))
        self._searches = Searches(portfolio)
        self._encoded_searches = [Encoded.of(self._searches.request(n)) for n in range(APPLICANTS)]
        self.by_transport, self.by_status = Counter[str](), Counter[str]()
        self._batch, self._bad_value = portfolio.batch(APPLICANTS), portfolio.request(0, x1=MARK)
        self._encoded_batch, self._bad = Encoded.of(self._batch), self._bad_requests()

    async def run(self, bundle: Path, versions: Sequence[Version], reloads: int) -> None:
        """Make half the calls over gRPC, and a quarter each over HTTP in its two encodings."""
        sidecar = self._sidecar
        async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(DEADLINE)) as session:
            http = [OverHttp(session, sidecar.http_api, each) for each in (JSON, PROTO)]
            transports: list[UnaryTransport] = [*[OverGrpc(sidecar.channel)] * 2, *http]
            clients = [self._client(transports) for _ in range(_CLIENTS)]
            await asyncio.gather(self._disturb(bundle, versions, reloads), *clients)

    @property
    def _progress(self) -> float:
        return max(self._started / self._calls, (time.monotonic() - self._start) / self._seconds)

    def _bad_requests(self) -> list[tuple[Encoded, grpc.StatusCode, float]]:
        """List the bad requests, each with its expected status and its share of them."""
        request = self._sidecar.portfolio.request

        def with_extra(value: object) -> Encoded:
            return Encoded.of(request(0, extra=value))

        nested: object = MARK
        for _ in range(20):
            nested = [nested]
        wrong_score = request(0)
        wrong_score.expected_raw_score = 99
        return [
            (Encoded(*(whole[:-3] for whole in with_extra(MARK))), _INVALID, 30),
            (Encoded.of(self._bad_value), _INVALID, 30),
            (Encoded(b"", b""), _INVALID, 10),
            (Encoded.of(wrong_score), grpc.StatusCode.FAILED_PRECONDITION, 10),
            (with_extra(nested), _EXHAUSTED, 10),
            (with_extra(MARK * 40_000), _EXHAUSTED, 9),
            (with_extra(MARK * 1_000_000), _EXHAUSTED, 1),
        ]

    async def _client(self, transports: Sequence[UnaryTransport]) -> None:
        kinds = [self._explain, self._search, self._misbehave, self._explain_batch, self._stream]
        # Calls go on until the last reload, however few were asked for.
        while self._progress < 1 or self._reloading:
            self._started += 1
            (kind,) = self._random.choices(kinds, [89.4, 5, 5, 0.3, 0.3])
            # HTTP has no streams.
            transport = transports[0] if kind == self._stream else self._random.choice(transports)
            try:
                await kind(transport)
            except (CallFailedError, grpc.aio.AioRpcError) as error:
                self._counts["lost"] += 1
                print(f"lost over {transport.name}: {error}")
            self._counts["calls"] += 1
            self.by_transport[transport.name] += 1

    async def _explain(self, transport: UnaryTransport) -> None:
        at = self._random.randrange(APPLICANTS)
        response = await transport.call("Explain", self._encoded[at], pb.ExplainResponse)
        self._sidecar.check(response, at)

    async def _search(self, transport: UnaryTransport) -> None:
        at = self._random.randrange(APPLICANTS)
        request = self._encoded_searches[at]
        response = await transport.call("WhatWouldChange", request, pb.WhatWouldChangeResponse)
        status = ChangeStatus.Name(response.counteroffer.status)
        self.by_status[status.removeprefix("CHANGE_STATUS_").lower()] += 1
        self._counts["answers"] += 1
        self._counts["wrong"] += not self._searches.is_right(response, at)

    async def _explain_batch(self, transport: UnaryTransport) -> None:
        response = await transport.call(
            "BatchExplain", self._encoded_batch, pb.BatchExplainResponse
        )
        self._sidecar.check_batch(response, APPLICANTS)

    async def _stream(self, _: UnaryTransport) -> None:
        order = self._random.sample(range(APPLICANTS), 30)
        sent = [self._bad_value, *(self._requests[at] for at in order)]
        messages = (pb.ExplainStreamRequest(request=request) for request in sent)
        replies = [r async for r in self._sidecar.stub.ExplainStream(messages, timeout=DEADLINE)]
        if [reply.HasField("response") for reply in replies] != [False] + [True] * len(order):
            self._counts["lost"] += 1
            return
        for at, reply in zip(order, replies[1:], strict=True):
            self._sidecar.check(reply.response, at)

    async def _misbehave(self, transport: UnaryTransport) -> None:
        request, status, _ = self._random.choices(self._bad, [bad[2] for bad in self._bad])[0]
        self._counts["bad calls"] += 1
        try:
            # The two requests have the same fields, so both RPCs must refuse them alike.
            await transport.call(
                self._random.choice(["Explain", "WhatWouldChange"]), request, Empty
            )
        except CallFailedError as error:
            self._counts["misjudged"] += error.code != status
            self._sidecar.search("errors", str(error).encode())
        else:
            self._counts["misjudged"] += 1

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
            share = self._random.choice([0.5, 1])
            await drop_http_call(self._sidecar.http_api, "BatchExplain", self._encoded_batch, share)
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
