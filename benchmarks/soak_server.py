"""A real `triad serve` on loopback, with its logs, metrics and traces searched for values."""

import asyncio
import json
import os
import sys
import urllib.request
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import grpc
import psutil

from benchmarks.soak_models import Portfolio
from triad_server.wire.generated.v1.explanation_pb2 import Explanation
from triad_server.wire.generated.v1.service_pb2 import BatchExplainResponse, ExplainResponse
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub


def connect(address: str) -> grpc.aio.Channel:
    return grpc.aio.insecure_channel(address, [("grpc.enable_http_proxy", 0)])


async def run_triad(*arguments: str) -> tuple[int, str]:
    """Run a command, and return its exit status and the last line that it printed."""
    command = [sys.executable, "-m", "triad_server", *arguments]
    process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    printed, _ = await process.communicate()
    return await process.wait(), printed.decode().strip().rpartition("\n")[2]


class Sidecar:
    def __init__(self, portfolio: Portfolio, counts: Counter[str], log: Path) -> None:
        self.portfolio, self.counts, self._log = portfolio, counts, log

    @asynccontextmanager
    async def running(self, *arguments: str, traced: float = 1) -> AsyncIterator[None]:
        """Start the server. `traced` is the share of calls whose spans are exported."""
        collector = grpc.aio.server()
        export: dict[str, grpc.RpcMethodHandler[bytes, bytes]]
        export = {"Export": grpc.unary_unary_rpc_method_handler(self._export)}
        service = "opentelemetry.proto.collector.trace.v1.TraceService"
        collector.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(service, export)])
        endpoint = f"http://127.0.0.1:{collector.add_insecure_port('127.0.0.1:0')}"
        await collector.start()
        command = [sys.executable, "-m", "triad_server", "serve", *arguments]
        command += ["--listen", "127.0.0.1:0", "--http", "127.0.0.1:0", "--otlp-endpoint", endpoint]
        with self._log.open("wb") as log:
            env = os.environ | {"no_grpc_proxy": "127.0.0.1", "OTEL_BSP_SCHEDULE_DELAY": "500"}
            env |= {"OTEL_TRACES_SAMPLER": "traceidratio", "OTEL_TRACES_SAMPLER_ARG": str(traced)}
            self._process = await asyncio.create_subprocess_exec(*command, stderr=log, env=env)
        self.killed = False
        try:
            await self._wait_until_serving()
            async with connect(self.address) as self.channel:
                self.stub = TriadServiceStub(self.channel)
                yield
                if not self.killed:
                    await self.scrape()
            if not self.killed:
                self._process.terminate()
                self.counts["unclean exits"] += await self._process.wait() != 0
        finally:
            if self._process.returncode is None:
                self._process.kill()
            await collector.stop(0)
        self._read_log()

    async def kill(self) -> None:
        await self.scrape()
        self.killed = True
        self._process.kill()
        await self._process.wait()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def megabytes(self) -> float:
        return psutil.Process(self.pid).memory_info().rss / 1e6

    async def scrape(self) -> dict[str, float]:
        def get() -> bytes:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with opener.open(f"http://{self._http}/metrics", timeout=60) as reply:
                return bytes(reply.read())

        page = await asyncio.to_thread(get)
        self.search("scrapes", page)
        lines = (line.rsplit(" ", 1) for line in page.decode().splitlines() if line[0] != "#")
        return {series: float(value) for series, value in lines}

    def check(self, response: ExplainResponse, applicant: int) -> None:
        self._judge(response.model.digest, applicant, response.explanation)

    def check_batch(self, response: BatchExplainResponse, rows: int) -> None:
        self.counts["lost"] += len(response.results) != rows
        for applicant, result in enumerate(response.results):
            self._judge(response.model.digest, applicant, result.explanation)

    def search(self, source: str, data: bytes) -> None:
        self.counts[source] += 1
        self.counts["leaks"] += self.portfolio.leaks_in(data)

    def _judge(self, digest: str, applicant: int, answer: Explanation) -> None:
        self.counts["answers"] += 1
        self.counts["wrong"] += not self.portfolio.is_right(digest, applicant, answer)

    async def _export(self, spans: bytes, context: object) -> bytes:
        self.search("trace exports", spans)
        return b""

    async def _wait_until_serving(self) -> None:
        while '"serving"' not in (text := self._log.read_text()) or not text.endswith("\n"):
            if self._process.returncode is not None:
                raise RuntimeError(f"the server did not start: {text}")
            await asyncio.sleep(0.1)
        lines = {line["message"]: line for line in map(json.loads, text.splitlines())}
        self.address: str = lines["serving"]["addresses"][0]
        self.http_api: str = lines.get("http api listening", {}).get("address", "")
        self._http: str = lines["http listening"]["address"]

    def _read_log(self) -> None:
        with self._log.open("rb") as log:
            for line in log:
                self.search("log lines", line)
                if not line.startswith(b"{") or b'"exception"' in line:
                    self.counts["faults"] += 1
                    print(line.decode(), end="", file=sys.stderr)
