"""Where the benchmark keeps things, and what Linux says of the machine and its processes."""

import os
import platform
import re
import sys
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CACHE = ROOT / ".bench"

_LIBRARIES = ("numpy", "numba", "pandas", "lightgbm", "grpcio", "protobuf")


class Unmeasured(Exception):
    """Something could not be installed or run, or gave wrong values. Its row says so."""


def say(progress: str) -> None:
    print(progress, file=sys.stderr, flush=True)


def memory(field: str, process: int | str = "self") -> float:
    """Bytes resident, such as now (VmRSS) or at the peak (VmHWM)."""
    return 1024 * float(_field(f"/proc/{process}/status", field).split()[0])


def vector_instructions() -> str:
    """Name the widest vector instructions that the processor has."""
    flags = _field("/proc/cpuinfo", "flags" if platform.machine() == "x86_64" else "Features")
    names = {"avx512f": "AVX-512", "avx2": "AVX2", "sse2": "SSE2", "asimd": "NEON"}
    return next((names[flag] for flag in names if flag in flags.split()), "unknown vectors")


def describe() -> str:
    gibibytes = int(_field("/proc/meminfo", "MemTotal").split()[0]) / 2**20
    libraries = ", ".join(f"{name} {version(name)}" for name in _LIBRARIES)
    return (
        f"{_field('/proc/cpuinfo', 'model name')} ({platform.machine()}), "
        f"with {vector_instructions()}, "
        f"{len(os.sched_getaffinity(0))} cores, {gibibytes:.0f} GiB, load {os.getloadavg()[0]:.1f} "
        f"at the start. Python {platform.python_version()}, {libraries}."
    )


def _field(path: str, name: str) -> str:
    found = re.search(rf"^{name}\s*:\s*(.*)", Path(path).read_text(), re.MULTILINE)
    return found[1] if found else "unknown"
