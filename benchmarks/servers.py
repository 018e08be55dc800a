"""The sidecar, MLServer and an empty server, each on loopback with a synchronous client."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from types import ModuleType
from typing import Any

import grpc
import psutil

from benchmarks.environments import SIDECAR, last_line, python_of
from benchmarks.machine import CACHE, ROOT, Unmeasured, memory, say
from benchmarks.messages import explain_requests
from benchmarks.timing import Timer, time_each, windows
from benchmarks.workloads import Suite, Workload
from triad_server.lazy import lazy
from triad_server.wire.generated.v1.service_pb2 import ExplainRequest
from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

LOOPBACK = "127.0.0.1"
MLSERVER_SETTINGS = {"parallel_workers": 0, "debug": False, "metrics_endpoint": None}

_CHANNEL_OPTIONS = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
_START_SECONDS = 180
_WARM_UP_CALLS = 50


class Server(ExitStack):
    """It starts on first use, and is ready when it has answered a real request."""

    def __init__(self, workload: Workload) -> None:
        super().__init__()
        self._workload = workload
        self._folder = Path(mkdtemp(dir=workload.scratch))
        self._port = free_port()
        self.address = f"{LOOPBACK}:{self._port}"

    def command(self) -> Sequence[str | Path]:
        raise NotImplementedError

    def requests(self) -> Sequence[Any]:
        return explain_requests(self._workload.portfolio)

    def method(self, channel: grpc.Channel) -> Callable[..., Any]:
        return TriadServiceStub(channel).Explain

    def check(self, replies: Sequence[Any]) -> None:
        """Refuse wrong answers to the first requests."""

    def timer(self, calls: int) -> Timer:
        def time_turn(turn: int) -> list[float]:
            try:
                call, requests = self.method(self.channel), self.requests()
                return time_each(call, requests[windows(len(requests), calls, 1, turn)[0]])
            except grpc.RpcError as error:
                raise Unmeasured(f"{type(self).__name__} answered {error.code().name}") from None

        return time_turn

    @lazy
    def channel(self) -> grpc.Channel:
        """To a server that has been warmed up and checked."""
        self.start()
        channel = self.enter_context(grpc.insecure_channel(self.address, _CHANNEL_OPTIONS))
        self.check(list(map(self.method(channel), self.requests()[:_WARM_UP_CALLS])))
        return channel

    def resident_after(self, calls: int) -> float:
        self.timer(calls)(0)
        return memory("VmRSS", self._process.pid)

    def cpu_seconds(self) -> float:
        used = psutil.Process(self._process.pid).cpu_times()
        return used.user + used.system

    def start(self) -> float:
        """Seconds from the command to its first answer."""
        command, request, log = self.command(), self.requests()[0], self._folder / "log"
        # Settings from the shell could open other ports, or send traces elsewhere.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("TRIAD", "MLSERVER"))}
        start = time.perf_counter()
        with log.open("w") as file:
            self._process = subprocess.Popen(
                command, cwd=self._folder, env=inherited, stdout=file, stderr=file
            )
        self.enter_context(self._process)
        self.callback(self._process.kill)
        while not self._answers(request):
            if self._process.poll() is not None or time.perf_counter() > start + _START_SECONDS:
                say(output := log.read_text())
                raise Unmeasured(f"{type(self).__name__} did not start: {last_line(output)}")
            time.sleep(0.01)
        return time.perf_counter() - start

    def _answers(self, request: object) -> bool:
        # A channel that finds the port closed backs off for a second, so the socket goes first.
        try:
            socket.create_connection((LOOPBACK, self._port), timeout=1).close()
            with grpc.insecure_channel(self.address, _CHANNEL_OPTIONS) as channel:
                self.method(channel)(request, timeout=_START_SECONDS)
        except (OSError, grpc.RpcError):
            return False
        return True


class Sidecar(Server):
    def __init__(self, workload: Workload, threads: int = 1, record: Path | None = None) -> None:
        super().__init__(workload)
        self._threads, self._record = threads, record

    def command(self) -> Sequence[str | Path]:
        flags = ["--listen", self.address, "--threads", str(self._threads)]
        flags += ["--record", str(self._record)] if self._record else []
        return [python_of(SIDECAR).with_name("triad"), "serve", self._workload.bundle, *flags]

    def check(self, replies: Sequence[Any]) -> None:
        rows = [[feature.channels for feature in reply.explanation.features] for reply in replies]
        sums = [[c.information + c.density + c.missingness for c in row] for row in rows]
        self._workload.check("the sidecar", sums)


class EmptyServer(Server):
    def command(self) -> Sequence[str | Path]:
        return [python_of(SIDECAR), "-P", ROOT / "benchmarks/peers/empty_server.py", self.address]

    def requests(self) -> Sequence[Any]:
        return [ExplainRequest()] * len(super().requests())


class MLServer(Server):
    def command(self) -> Sequence[str | Path]:
        # Its one host, 0.0.0.0 by default, serves all three listeners.
        listeners = {"host": LOOPBACK, "grpc_port": self._port, "http_port": 0, "metrics_port": 0}
        model = {
            "name": "model",
            "implementation": "runtime.Contributions",
            "parameters": {"uri": str(self._workload.model_files[0])},
        }
        runtime = ROOT / "benchmarks/peers/mlserver_runtime.py"
        (self._folder / "runtime.py").write_text(runtime.read_text())
        (self._folder / "settings.json").write_text(json.dumps(MLSERVER_SETTINGS | listeners))
        (self._folder / "model-settings.json").write_text(json.dumps(model))
        return [python_of("mlserver").with_name("mlserver"), "start", self._folder]

    def requests(self) -> Sequence[Any]:
        return _inference_requests(self._workload, len(super().requests()))

    def method(self, channel: grpc.Channel) -> Callable[..., Any]:
        stub = _mlserver_stubs().GRPCInferenceServiceStub(channel)
        return stub.ModelInfer  # type: ignore[no-any-return]

    def check(self, replies: Sequence[Any]) -> None:
        values = [reply.outputs[0].contents.fp64_contents[:-1] for reply in replies]
        self._workload.check("MLServer", values)


@cache
def shared_sidecar(suite: Suite, workload: Workload, threads: int) -> Sidecar:
    """Start one sidecar for all the sections that need it."""
    return suite.enter_context(Sidecar(workload, threads))


@contextmanager
def folder_on_disk() -> Iterator[Path]:
    """Make a folder for a record. The scratch folder may be in memory, where an fsync is free."""
    CACHE.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=CACHE) as folder:
        yield Path(folder)


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as probe:
        return int(probe.getsockname()[1])


@cache
def _mlserver_stubs() -> ModuleType:
    """MLServer's own generated code, without the package around it, which we cannot import."""
    folders = python_of("mlserver").parents[1].glob("lib/*/site-packages/mlserver/grpc")
    package = sys.modules["mlserver_grpc"] = ModuleType("mlserver_grpc")
    package.__path__ = list(map(str, folders))
    return import_module("mlserver_grpc.dataplane_pb2_grpc")


@cache
def _inference_requests(workload: Workload, count: int) -> list[Any]:
    message = _mlserver_stubs().dataplane__pb2.ModelInferRequest
    matrix = workload.portfolio.matrix
    tensor = {"name": "row", "datatype": "FP64", "shape": [1, matrix.shape[1]]}
    return [
        message(model_name="model", inputs=[tensor | {"contents": {"fp64_contents": row}}])
        for row in matrix[:count].tolist()
    ]
