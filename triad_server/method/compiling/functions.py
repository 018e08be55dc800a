"""A function that runs as machine code. Numba is imported only when the function is first used.

`python -m triad_server.precompile` stores the machine code in the Python environment, so that no
start has to compile it. Numba's own cache cannot do that job: it needs a folder that it can write
to, and serves only the very processor model that filled it. A file stored here serves every
processor that has the instructions of its level. With no usable file, Numba compiles as usual.
"""

import hashlib
import inspect
import os
import platform
import sys
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np

from triad_server import notices
from triad_server.atomic import replacing
from triad_server.method.compiling import numba_internals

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
_PREPARING = threading.Lock()


class CompiledFunction:
    """A function that returns nothing, and writes its results into the arrays that it is given.

    `example` holds arguments of the types that callers pass, for which there is no work to do. The
    function may call the plain functions of its own module, and may create arrays and lists only
    if `allocates`. It runs without the GIL, and divides by zero as NumPy does.
    """

    def __init__(self, function: Function, example: tuple[Any, ...], allocates: bool) -> None:
        self._function, self._example, self._allocates = function, example, allocates
        self._ready: Function | None = None

    def __call__(self, *arguments: Any) -> None:
        (self._ready or self.prepare())(*arguments)

    def prepare(self) -> Function:
        """Load the stored machine code, or else compile the function, so that no call has to."""
        with _PREPARING:
            if self._ready is None:
                dispatcher = self._load() or self._dispatcher()
                dispatcher(*self._example)
                self._ready = dispatcher
            return self._ready

    def store(self, level: str) -> Path:
        """Compile the function and save its machine code. NUMBA_CPU_NAME must be `level`."""
        parts = numba_internals.machine_code_of(self._dispatcher(), self._example)
        path = self._path(level)
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch, ZipFile(scratch, "w") as archive:
            for name, content in parts.items():
                archive.writestr(f"{path.stem}/{name}", content)
        path.chmod(0o644)  # The server runs as another user than the installer.
        return path

    def _load(self) -> Function | None:
        if os.environ.keys() & {"NUMBA_CPU_NAME", "NUMBA_CPU_FEATURES", "NUMBA_DISABLE_JIT"}:
            return None  # Whoever tells Numba how to compile gets just that.
        try:
            if (path := self._best_file()) is None:
                return None
            # The archive checks each part against its CRC. The parts are named after the file, so
            # a file that was made for anything else lacks them.
            with ZipFile(path) as archive:
                parts = {
                    name: archive.read(f"{path.stem}/{name}") for name in numba_internals.PARTS
                }
            dispatcher: Function = self._dispatcher()
            numba_internals.install(dispatcher, self._example, parts, self._allocates)
            dispatcher(*self._example)
        except Exception as error:
            notices.warn(
                f"the precompiled code of {self._function.__name__} cannot be used ({error!r}), so "
                "it is compiled now. To mend that, run `python -m triad_server.precompile`"
            )
            return None
        return dispatcher

    def _dispatcher(self) -> Any:
        import numba

        _register_helpers(self._function.__module__, self._allocates)
        return numba.njit(nogil=True, **_options(self._allocates))(self._function)

    def _best_file(self) -> Path | None:
        """Find the stored file of the best level whose instructions this processor has."""
        from llvmlite.binding import get_host_cpu_features

        for level, needed in LEVELS.get(platform.machine(), {}).items():
            if (path := self._path(level)).is_file():
                features = get_host_cpu_features()
                if all(features.get(name) for name in needed):
                    return path
        return None

    def _path(self, level: str) -> Path:
        key = _fingerprint(Path(inspect.getfile(self._function)).parent)
        return Path(sys.prefix, "share", "triad", f"{self._function.__name__}-{level}-{key}.zip")


def inlined(function: Function) -> Function:
    """Compile a function into its compiled callers. It cannot allocate, or be called by Python."""
    import numba

    options = _options(allocates=False) | numba_internals.options(no_cpython_wrapper=True)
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
            register_jitable(**_options(allocates))(value)  # type: ignore[no-untyped-call]


@cache
def _fingerprint(folder: Path) -> str:
    """Hash all that goes into the machine code, so that an upgrade never meets an older file."""
    import llvmlite
    import numba

    versions = (sys.version, np.__version__, numba.__version__, llvmlite.__version__)
    key = hashlib.sha256(repr(versions).encode())
    for source_folder in folder, _PACKAGE / "method", _PACKAGE / "model":
        for source in sorted(source_folder.rglob("*.py")):
            key.update(source.read_bytes())
    return key.hexdigest()[:32]
