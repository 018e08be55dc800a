"""A network and mount namespace, in which fixed ports and paths belong to one test."""

import subprocess
from pathlib import Path

REPOSITORY = Path(__file__).parents[3]


def output(result):
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def run(*command, **options):
    command = list(map(str, command))
    return subprocess.run(
        command, capture_output=True, text=True, check=False, timeout=600, **options
    )


class Sandbox:
    """A pair of namespaces with only a loopback interface, and an empty /run."""

    def __init__(self, folder):
        self.folder = folder
        self._processes = []

    def __enter__(self):
        script = "ip link set lo up; mount -t tmpfs run /run; echo ready; exec cat"
        command = ["unshare", "--net", "--mount", "sh", "-ec", script]
        self._holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        assert self._holder.stdout.readline() == b"ready\n", "namespaces need root"
        self.enter = ["nsenter", f"--target={self._holder.pid}", "--net", "--mount"]
        self.enter += ["env", f"--chdir={self.folder}"]
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()
        self._holder.communicate()

    def run(self, *command, **options):
        return run(*self.enter, *command, **options)

    def start(self, name, *command):
        """Run in the background, writing to NAME.log, for as long as the sandbox lasts."""
        with (self.folder / f"{name}.log").open("w") as log:
            process = subprocess.Popen([*self.enter, *map(str, command)], stdout=log, stderr=log)
        self._processes.append(process)
        return process

    def log(self, name):
        return (self.folder / f"{name}.log").read_text()

    def get(self, url, *options):
        """Return the response's body, or None unless the status is a success."""
        result = self.run("curl", "--silent", "--fail", "--noproxy", "*", *options, url)
        return None if result.returncode else result.stdout
