"""A pinned Python environment for each peer, and one for the sidecar. Each is built once."""

import re
import subprocess
import sys
from functools import cache
from pathlib import Path

from benchmarks.machine import CACHE, ROOT, Unmeasured, say

SIDECAR = "sidecar"

_UV = (sys.executable, "-m", "uv", "--quiet", "--no-python-downloads")
# shapiq and XGBoost need 3.12 or later, and MLServer 3.12 or earlier.
_PYTHON_OF = {"shapiq": "3.12", "xgboost": "3.12"}
_PYTHON_OF |= {"mlserver": "3.12"} if sys.version_info >= (3, 13) else {}


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    try:
        done = subprocess.run(
            command, cwd=cwd, capture_output=True, text=True, check=False, timeout=900
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Unmeasured(f"cannot run {Path(command[0]).name}: {error}") from None
    if done.returncode:
        say(done.stderr)
        raise Unmeasured(f"{Path(command[0]).name} failed: {last_line(done.stderr or done.stdout)}")
    return done.stdout.strip()


def last_line(output: str) -> str:
    return output.strip().rpartition("\n")[2][:200]


def requirements_of(name: str) -> Path:
    return ROOT / ("requirements/serve.txt" if name == SIDECAR else f"benchmarks/peers/{name}.txt")


def with_version(name: str) -> str:
    """Such as `woodelf-explainer 0.4.8`."""
    pin = re.search(rf"^({name}[\w-]*)==(\S+)", requirements_of(name).read_text(), re.MULTILINE)
    assert pin
    return f"{pin[1]} {pin[2]}"


@cache
def python_of(name: str) -> Path:
    folder, requirements = CACHE / "environments" / name, requirements_of(name)
    python, installed = folder / "bin/python", folder / "installed.txt"
    pinned = requirements.read_text()
    if not (python.exists() and installed.exists() and installed.read_text() == pinned):
        _install(name, folder, requirements)
        installed.write_text(pinned)
    if (
        name == SIDECAR
    ):  # As deploy/Dockerfile does. The source may have changed since the last run.
        run(python, "-m", "triad_server.precompile")
    return python


def _install(name: str, folder: Path, requirements: Path) -> None:
    python = folder / "bin/python"
    say(f"installing the {name} environment, once")
    run(*_UV, "venv", "--clear", "--python", _base_python(name), folder)
    # Without bytecode, a start would be timed compiling it.
    install = (*_UV, "pip", "install", "--compile-bytecode", "--no-deps", "--python", python)
    run(*install, "--requirements", requirements)
    if name == SIDECAR:
        run(*install, "--editable", ROOT)


def _base_python(name: str) -> str:
    if name not in _PYTHON_OF:
        return sys.executable
    try:
        return run(*_UV, "python", "find", _PYTHON_OF[name])
    except Unmeasured:
        say(f"Python {_PYTHON_OF[name]} is not on the PATH, so it comes from conda-forge")
        return run(ROOT / "scripts/tool", f"python={_PYTHON_OF[name]}") + "/python"
