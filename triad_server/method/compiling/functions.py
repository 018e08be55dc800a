"""A function that runs as machine code. Numba is imported only when the function is first used.

The machine code is stored in the Python environment, so that later starts need not compile it.
`python -m triad_server.precompile` stores code for whole levels of processors, ahead of time.
Without that, the first start stores code for its own processor, if it may write there.

Numba's own cache cannot do this job: it needs a folder that it can write to, and serves only the
very processor model that filled it, whereas an image is read-only and runs on many models.
"""

import hashlib
import inspect
import os
import platform
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from triad_server import notices
from triad_server.atomic import replacing
from triad_server.method.compiling import numba_internals
from triad_server.method.compiling.numba_internals import PARTS

Function = Callable[..., None]

_V2 = {"cx16", "sahf", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
# LLVM's name for each level of this machine's processors, best first, with the instructions that
# the level needs. All have fused multiply-add, so they round as code compiled on the spot does.
LEVELS: dict[str, dict[str, set[str]]] = {
    "x86_64": {"x86-64-v4": _V4, "x86-64-v3": _V3},
    "aarch64": {"generic": set()},
}
_PACKAGE = Path(__file__).parents[2]
_FOLDER = Path(sys.prefix, "share", "triad")
# A file of another release is deleted once it is this old. Until then, that release may be in use.
_STALE_SECONDS = 7 * 24 * 3600
# Whoever sets one of these gets code that is compiled as they say, and never stored code.
_COMPILER_SETTINGS = ("NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_DISABLE_JIT")

_PREPARING = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child that was forked in the middle of a compilation would wait for the lock for ever.
    os.register_at_fork(
        before=_PREPARING.acquire,
        after_in_parent=_PREPARING.release,
        after_in_child=_PREPARING.release,
    )


class CompiledFunction:
    """A function that returns nothing, and writes its results into the arrays that it is given.

    `example` holds arguments of the types that callers pass, for which there is no work to do. The
    function may call the plain functions of its own module, and may create arrays and lists only
    if `allocates`. It runs without the GIL, and divides by zero as NumPy does.
    """

    def __init__(self, function: Function, example: tuple[Any, ...], allocates: bool) -> None:
        self._function, self._example, self._allocates = function, example, allocates
        self._ready: Function | None = None
        # Read now, because an upgrade may replace the files while this process still runs.
        self._sources = _hash_of_sources(Path(inspect.getfile(function)).parent)

    def __call__(self, *arguments: Any) -> None:
        (self._ready or self.prepare())(*arguments)

    def prepare(self) -> Function:
        """Load the stored machine code, or else compile the function, so that no call has to."""
        with _PREPARING:
            if self._ready is None:
                overridden = any(name in os.environ for name in _COMPILER_SETTINGS)
                self._ready = self._compile() if overridden else self._load() or self._keep()
            return self._ready

    def store(self, level: str, dispatcher: Function | None = None) -> Path:
        """Save the function's machine code. Numba must be compiling for that level."""
        parts = numba_internals.machine_code_of(dispatcher or self._dispatcher(), self._example)
        path = self._path(level)
        _FOLDER.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch, ZipFile(scratch, "w") as archive:
            for name, content in parts.items():
                archive.writestr(f"{path.stem}/{name}", content)
        path.chmod(0o644)  # The server runs as another user than the installer.
        for other in _FOLDER.glob(f"{self._function.__name__}-*.zip"):
            is_current = other.stem.endswith(path.stem.rpartition("-")[2])
            if not is_current and other.stat().st_mtime < time.time() - _STALE_SECONDS:
                other.unlink()
        return path

    def _compile(self) -> Function:
        dispatcher: Function = self._dispatcher()
        dispatcher(*self._example)
        return dispatcher

    def _keep(self) -> Function:
        """Compile the function, and store its code for this processor if that is possible."""
        dispatcher = self._compile()
        with suppress(Exception):  # A failure here only costs the next start some time.
            self.store(_this_processor()[0], dispatcher)
        return dispatcher

    def _load(self) -> Function | None:
        try:
            own_level, instructions = _this_processor()
            levels = LEVELS.get(platform.machine(), {})
            usable = [own_level, *(level for level in levels if levels[level] <= instructions)]
            if (path := next(filter(Path.is_file, map(self._path, usable)), None)) is None:
                return None
            # The archive checks each part against its CRC. The parts are named after the file, so
            # a file that was made for anything else lacks them.
            with ZipFile(path) as archive:
                parts = {name: archive.read(f"{path.stem}/{name}") for name in PARTS}
            dispatcher: Function = self._dispatcher()
            numba_internals.install(dispatcher, self._example, parts, self._allocates)
            dispatcher(*self._example)
        except Exception as error:
            notices.warn(
                f"the precompiled code of {self._function.__name__} cannot be used ({error!r}), so "
                "it is compiled again"
            )
            return None
        return dispatcher

    def _dispatcher(self) -> Any:
        import numba

        _register_helpers(self._function.__module__, self._allocates)
        return numba.njit(nogil=True, **_options(self._allocates))(self._function)

    def _path(self, level: str) -> Path:
        """Name a file after all that goes into its code, so that no upgrade meets an older file."""
        import llvmlite
        import numba

        versions = (sys.version, np.__version__, numba.__version__, llvmlite.__version__)
        return _FOLDER / f"{self._function.__name__}-{level}-{_hash(self._sources, versions)}.zip"


def inlined(function: Function) -> Function:
    """Compile a function into its compiled callers. It cannot allocate, or be called by Python."""
    import numba

    options = _options(allocates=False)
    options |= numba_internals.options(no_cpython_wrapper=True)
    compiled: Function = numba.njit(forceinline=True, **options)(function)
    return compiled


def _options(allocates: bool) -> dict[str, Any]:
    # Code that allocates nothing needs no reference counts (_nrt), for which threads would contend.
    return {"error_model": "numpy"} | numba_internals.options(_nrt=allocates, no_cfunc_wrapper=True)


@cache
def _register_helpers(module: str, allocates: bool) -> None:
    """Let compiled code call the module's own plain functions. Python still calls them as ever."""
    from numba.extending import register_jitable

    for value in vars(sys.modules[module]).values():
        if inspect.isfunction(value) and value.__module__ == module:
            register_jitable(**_options(allocates))(value)


def _this_processor() -> tuple[str, set[str]]:
    """Return a name for the level that holds only this processor model, and its instructions."""
    from llvmlite.binding import get_host_cpu_features, get_host_cpu_name

    instructions = {name for name, present in get_host_cpu_features().items() if present}
    return _hash(get_host_cpu_name(), sorted(instructions)), instructions


@cache
def _hash_of_sources(folder: Path) -> str:
    """Hash a function's own folder, and the folders whose constants it may compile in."""
    folders = folder, Path(__file__).parent, _PACKAGE / "method", _PACKAGE / "model"
    return _hash(*(path.read_bytes() for each in folders for path in sorted(each.glob("*.py"))))


def _hash(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:24]
