"""A rolling update of the standalone Deployment, played in real time in a sandbox.

Each Pod is a real server on its own loopback address, and dnsmasq stands for the cluster's DNS.
"""

import signal
import threading

from tests.support.processes import TRIAD, wait_until
from tests.system.support.manifests import containers, environment, objects
from tests.system.support.sandbox import output

# The longest that CoreDNS, as clusters set it up, goes on giving an old answer.
DNS_CACHE_SECONDS = 30
_DOMAIN = "default.svc.cluster.local"


class HeadlessService:
    """The name `triad`, which only the sandbox's processes can look up."""

    def __init__(self, sandbox):
        self._records, self._changes = sandbox.folder / "records", []
        self._records.touch()
        for name, text in (
            ("resolv.conf", f"nameserver 127.0.0.1\nsearch {_DOMAIN}\n"),
            ("nsswitch.conf", "hosts: dns\n"),
        ):
            (sandbox.folder / name).write_text(text)
            output(sandbox.run("mount", "--bind", name, f"/etc/{name}"))
        isolated = ["--conf-file=/dev/null", "--no-resolv", "--no-hosts", "--local=/#/"]
        records = f"--addn-hosts={self._records}"
        self._dnsmasq = sandbox.start("dns", "dnsmasq", "--no-daemon", *isolated, records)
        wait_until(lambda: f"read {self._records}" in sandbox.log("dns"))

    def publish(self, addresses):
        staged = self._records.with_suffix(".new")
        staged.write_text("".join(f"{address} triad.{_DOMAIN}\n" for address in addresses))
        staged.replace(self._records)
        self._dnsmasq.send_signal(signal.SIGHUP)

    def publish_late(self, addresses):
        self._changes.append(threading.Timer(DNS_CACHE_SECONDS, self.publish, [list(addresses)]))
        self._changes[-1].start()

    def close(self):
        for change in self._changes:
            change.cancel()


class StandaloneDeployment:
    """The manifest's Pods. The sandbox's folder holds their volumes, as `models` and `tls`."""

    def __init__(self, sandbox, overrides):
        manifests = objects("standalone")
        spec = manifests["Deployment"]["spec"]
        # roll() plays this strategy, and no other.
        assert spec["strategy"] == {"rollingUpdate": {"maxUnavailable": 0}}
        assert "minReadySeconds" not in spec
        pod = spec["template"]["spec"]
        self._sandbox, self._container = sandbox, containers(pod)["triad"]
        self._settings = environment(self._container) | overrides
        self._grace_period = pod["terminationGracePeriodSeconds"]
        self._ready, self._started = {}, 0
        self.service = HeadlessService(sandbox)
        for _ in range(manifests["HorizontalPodAutoscaler"]["spec"]["minReplicas"]):
            self._add_pod()
        self.service.publish(self._ready)

    def roll(self):
        """Replace each Pod, and return when the old ones have exited.

        Kubernetes stops an old Pod as soon as a new one is ready, and does not wait for it to exit.
        """
        stopping = []
        for address in list(self._ready):
            self._add_pod()
            stopping.append(self._ready.pop(address))
            stopping[-1].terminate()
            self.service.publish_late(self._ready)
        for process in stopping:
            assert process.wait(self._grace_period) == 0

    def _add_pod(self):
        self._started += 1
        address = f"127.0.1.{self._started}"

        def localized(value):
            """Bind to this Pod's address alone, and find volumes in the working folder."""
            return value.replace("0.0.0.0", address).removeprefix("/")

        settings = [f"{name}={localized(value)}" for name, value in self._settings.items()]
        arguments = map(localized, self._container["args"])
        process = self._sandbox.start(address, "env", *settings, *TRIAD, *arguments)
        ready = f"http://{localized(self._settings['TRIAD_HTTP'])}/readyz"
        wait_until(lambda: process.poll() is not None or self._sandbox.get(ready))
        assert process.poll() is None, self._sandbox.log(address)
        self._ready[address] = process
