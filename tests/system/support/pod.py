"""Runs a manifest's `triad` container as the kubelet would, in a sandbox."""

import os
import tempfile
from copy import deepcopy
from pathlib import Path

import psutil

from tests.support.processes import wait_until
from tests.system.support.manifests import containers, environment, pod_template

# Like a Pod's address, it reaches a listener on 0.0.0.0 and not one on 127.0.0.1.
POD_ADDRESS = "127.0.0.2"


class Pod:
    def __init__(self, sandbox, image, variant=None, *, spec=None):
        self.sandbox, self._image = sandbox, image
        self._spec = deepcopy(spec or pod_template(variant)["spec"])
        self.container = containers(self._spec)["triad"]
        self._group = self._spec.get("securityContext", {}).get("fsGroup")
        self._mounts, self._claims = {}, {}
        for mount in self.container["volumeMounts"]:
            assert mount.keys() <= {"name", "mountPath", "readOnly"}
            (folder := sandbox.folder / mount["name"]).mkdir(exist_ok=True)
            if mount.get("readOnly"):
                self._mounts[mount["mountPath"]] = folder
            else:
                self._claims[mount["mountPath"]] = folder
                # The storage class sets this owner: a ReadWriteMany volume gets no fsGroup.
                security = self.container["securityContext"]
                os.chown(folder, security["runAsUser"], security["runAsGroup"])

    def project(self, name, files):
        """Fill or update a ConfigMap's or Secret's volume, by a swap of its ..data link."""
        (volume,) = (each for each in self._spec["volumes"] if each["name"] == name)
        mode = (volume.get("secret") or volume["configMap"]).get("defaultMode", 0o644)
        folder = self.sandbox.folder / name
        version = Path(tempfile.mkdtemp(prefix="..", dir=folder))
        version.chmod(0o755)
        for key, data in files.items():
            (version / key).write_bytes(data)
            (version / key).chmod(mode)
            os.chown(version / key, 0, self._group or 0)
        (folder / "..data_tmp").symlink_to(version.name)
        (folder / "..data_tmp").replace(folder / "..data")
        for key in files:
            if not (folder / key).is_symlink():
                (folder / key).symlink_to(f"..data/{key}")

    def start(self):
        self.process = self.sandbox.start("pod", *self._confined(*self.command))

    @property
    def command(self):
        return [*self.container.get("command", self._image.entrypoint), *self.container["args"]]

    def set(self, **variables):
        """Change the container's environment, as an overlay would."""
        self.container["env"] += [{"name": name, "value": text} for name, text in variables.items()]

    def execute(self, *command):
        return self.sandbox.run(*self._confined(*command))

    def terminate(self):
        (first,) = psutil.Process(self.process.pid).children()
        first.terminate()

    def log(self):
        return self.sandbox.log("pod")

    def get(self, path, port="triad-http"):
        (number,) = (p["containerPort"] for p in self.container["ports"] if p["name"] == port)
        return self.sandbox.get(f"http://{POD_ADDRESS}:{number}{path}")

    def wait_until_ready(self):
        wait_until(lambda: self.process.poll() is not None or self.get("/readyz"), 180)
        assert self.process.poll() is None, self.log()

    def _confined(self, *command):
        security = self.container["securityContext"]
        assert security["readOnlyRootFilesystem"]
        user = [f"--reuid={security['runAsUser']}", f"--regid={security['runAsGroup']}"]
        groups = f"--groups={self._group}" if self._group else "--clear-groups"
        # Changing user clears the parent-death signal, unless --pdeathsig keeps it.
        drop = ["--no-new-privs", "--bounding-set=-all", "--inh-caps=-all", "--pdeathsig=keep"]
        arguments = ["setpriv", *user, groups, *drop, *command]
        mounts = {"volumes": self._mounts, "claims": self._claims}
        return self._image.command(arguments, environment(self.container), **mounts)
