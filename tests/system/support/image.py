"""Carries out deploy/Dockerfile without a container engine.

This machine's /usr, /etc and /var stand in for the base image, under overlays that take every
write. An instruction that is not understood here is an error.
"""

import json
import os
import shlex
import shutil
from pathlib import Path

from tests.system.support.sandbox import REPOSITORY, output, run

_SYSTEM = ("usr", "etc", "var")
_DEVICES = ("null", "zero", "urandom")
_BASE = "python:3.11-slim-bookworm"
# How this machine reaches its package indexes.
_PROXIES = ("http_proxy", "https_proxy", "no_proxy")
_INDEXES = {k: v for k, v in os.environ.items() if k.startswith("PIP_") or k.lower() in _PROXIES}


class Stage:
    def __init__(self, folder):
        self.folder, self.root = folder, folder / "root"
        self.env = {"PATH": "/usr/local/bin:/usr/sbin:/usr/bin"}
        self.workdir, self.user, self.entrypoint, self.cmd = "/", "0:0", [], []
        for name in _SYSTEM:
            for parent in ("root", "upper", "work"):
                (folder / parent / name).mkdir(parents=True)
        for name in ("root/dev", "root/proc", "root/tmp", "local/bin"):
            (folder / name).mkdir(parents=True)
        (self.root / "tmp").chmod(0o1777)
        for name in _DEVICES:
            (self.root / "dev" / name).touch()
        for name in ("bin", "sbin", "lib", "lib64"):
            (self.root / name).symlink_to(f"usr/{name}")
        (folder / "local/bin/python").symlink_to("/usr/bin/python3")
        # The real base image has no OpenMP runtime, so the sidecar must run without one.
        self._run("dpkg --force-depends --remove libgomp1")

    def command(self, arguments, env, *, writable=False, volumes=None, claims=None):
        """Make a command line that runs `arguments` as process 1, with this stage as its root.

        `volumes` are mounted read-only, and `claims` writable.
        """
        root = self.root
        steps = [["mount", "--bind", root, root]]
        for name in _SYSTEM:
            upper, work = self.folder / "upper" / name, self.folder / "work" / name
            layers = f"ro,lowerdir={upper}:/{name}"
            if writable:
                layers = f"lowerdir=/{name},upperdir={upper},workdir={work}"
            steps.append(["mount", "-t", "overlay", "-o", layers, "overlay", root / name])
        for target, source in {"/usr/local": self.folder / "local", **(volumes or {})}.items():
            steps.append(["mount", "--mkdir", "-o", "bind,ro", source, f"{root}{target}"])
        for target, source in (claims or {}).items():
            steps.append(["mount", "--mkdir", "--bind", source, f"{root}{target}"])
        steps += [["mount", "--bind", f"/dev/{name}", root / "dev" / name] for name in _DEVICES]
        steps.append(["mount", "-t", "proc", "proc", root / "proc"])
        if not writable:
            steps.append(["mount", "-o", "remount,bind,ro", root])
        variables = [f"{name}={value}" for name, value in (self.env | env).items()]
        environment = ["env", "-i", f"--chdir={self.workdir}", *variables]
        steps.append(["exec", "chroot", root, *environment, *arguments])
        script = "\n".join(shlex.join(map(str, step)) for step in steps)
        return ["unshare", "--mount", "--pid", "--kill-child", "sh", "-ec", script]

    def apply(self, instruction, text, sources):
        match instruction:
            case "RUN":
                self._run(text)
            case "ENV":
                self.env |= dict(pair.split("=", 1) for pair in shlex.split(text))
            case "WORKDIR":
                self.workdir = text
                self._path(text).mkdir(parents=True, exist_ok=True)
            case "COPY":
                self._copy(text.split(), sources)
            case "USER":
                self.user = text
            case "ENTRYPOINT" | "CMD":
                setattr(self, instruction.lower(), json.loads(text))
            case _:
                raise NotImplementedError(instruction)

    def _run(self, script):
        assert self.user == "0:0"
        output(run(*self.command(["sh", "-c", script], _INDEXES, writable=True)))

    def _copy(self, words, sources):
        origin = words.pop(0).removeprefix("--from=") if words[0].startswith("--") else None
        *names, target = words
        assert target.endswith("/")
        self._path(target).mkdir(parents=True, exist_ok=True)
        for name in names:
            source = sources[origin] / name.lstrip("/")
            contents = f"{source}/." if source.is_dir() else source
            output(run("cp", "--archive", "--link", contents, self._path(target)))

    def _path(self, name):
        return self.root / Path(self.workdir, name).relative_to("/")


def build(folder):
    sources = {None: _context(folder / "context")}
    text = (REPOSITORY / "deploy/Dockerfile").read_text().replace("\\\n", "")
    for line in text.splitlines():
        instruction, _, rest = line.partition(" ")
        if instruction == "FROM":
            base, _, name = rest.partition(" AS ")
            assert base == _BASE, "Debian 12 with its Python 3.11 stands in for no other base"
            stage = Stage(folder / f"stage-{len(sources)}")
            sources[name] = stage.root
        elif line and not line.startswith("#"):
            stage.apply(instruction, rest, sources)
    return stage


def _context(folder):
    """Copy the files that .dockerignore allows. It excludes all, and then names exceptions."""
    lines = (REPOSITORY / ".dockerignore").read_text().splitlines()
    everything, *allowed, caches = [line for line in lines if not line.startswith("#")]
    assert (everything, caches) == ("*", "**/__pycache__")
    for line in allowed:
        assert line.startswith("!")
        source, target = REPOSITORY / line[1:], folder / line[1:]
        target.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(source, target)
    return folder
