"""The real command and the real server, each in a process of its own."""

import json
import os
import subprocess
import sys
import threading
import time

import grpc

from triad_server.wire.generated.v1.service_pb2_grpc import TriadServiceStub

TRIAD = [sys.executable, "-m", "triad_server"]


def run_triad(*arguments, **options):
    command = [*TRIAD, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.02)
    return result


class Server:
    """`triad serve` on a free loopback port, unless the arguments name an address."""

    def __init__(self, *arguments, env=None, command=TRIAD):
        listen = [] if "--listen" in arguments else ["--listen", "127.0.0.1:0"]
        self.process = subprocess.Popen(
            [*command, "serve", *map(str, arguments), *listen],
            stderr=subprocess.PIPE,
            text=True,
            env=os.environ | (env or {}),
        )
        self.lines = []
        self._reader = threading.Thread(target=self._collect, daemon=True)
        self._reader.start()

    def __enter__(self):
        try:
            wait_until(lambda: self.logged("serving") or not self._reader.is_alive())
            assert self.logged("serving"), "".join(self.lines)
        except BaseException:
            self.process.kill()
            raise
        self.address = self.logged("serving")[0]["addresses"][0]
        options = [("grpc.max_receive_message_length", -1), ("grpc.enable_http_proxy", 0)]
        self.channel = grpc.insecure_channel(self.address, options)
        self.stub = TriadServiceStub(self.channel)
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.stop()

    @property
    def http(self):
        return "http://" + self.logged("http listening")[0]["address"]

    def logged(self, message):
        start = f'{{"message": {json.dumps(message)}'
        return [json.loads(line) for line in list(self.lines) if line.startswith(start)]

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.process.kill()
            self._reader.join()

    def _collect(self):
        with self.process.stderr as stream:
            for line in stream:
                self.lines.append(line)
