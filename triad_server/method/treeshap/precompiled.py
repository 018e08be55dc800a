"""Machine code for the kernels, made once at install time so that no start has to compile them.

`python -m triad_server.precompile` writes it into the Python environment, beside the code that it
is as trusted as. Numba's own cache cannot do this job: it needs a folder that it can write to, and
serves only the very processor model that filled it. A file here serves every processor that has the
instructions of its level. With no file that fits, Numba compiles as usual.
"""

# Numba is only partly annotated.
# mypy: disable-error-code="no-untyped-call, attr-defined"

import hashlib
import platform
import sys
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from zipfile import ZipFile

import llvmlite.binding
import numba
import numpy as np
from numba.core.environment import Environment

from triad_server.atomic import replacing
from triad_server.model.forest import ZERO_BAND

_PARTS = ("object", "bitcode", "wrapper", "environment")
_V2 = {"cx16", "sahf", "popcnt", "sse3", "ssse3", "sse4.1", "sse4.2"}
_V3 = _V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe", "xsave"}
_V4 = _V3 | {"avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl"}
# By machine: LLVM's name for each level, best first, with the instructions that it needs. All have
# fused multiply-add, so they round as code compiled on the spot does.
_LEVELS: dict[str, dict[str, set[str]]] = {
    "x86_64": {"x86-64-v4": _V4, "x86-64-v3": _V3},
    "aarch64": {"generic": set()},
}
LEVELS = _LEVELS.get(platform.machine(), {})


def store(kernels: Sequence[Any], argument_types: tuple[Any, ...], level: str) -> Path:
    """NUMBA_CPU_NAME must be that level. Nothing is run, as this processor may be below it."""
    path = _path(level)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as scratch, ZipFile(scratch, "w") as archive:
        for at, kernel in enumerate(kernels):
            kernel.compile(argument_types)
            result = kernel.overloads[argument_types]
            assert not result.environment.consts, "a kernel may refer to no Python object"
            _, _, code = result.library.serialize_using_object_code()
            names = result.fndesc.llvm_cpython_wrapper_name, result.fndesc.env_name
            for part, content in zip(_PARTS, (*code, *names), strict=True):
                archive.writestr(f"{at}/{part}", content)
    path.chmod(0o644)  # The server runs as another user than the installer.
    return path


def restore(kernels: Sequence[Any], argument_types: tuple[Any, ...]) -> None:
    if numba.config.CPU_NAME or numba.config.CPU_FEATURES is not None:
        return  # Whoever tells Numba which processor to compile for gets just that.
    stored = {level: path for level in LEVELS if (path := _path(level)).is_file()}
    features = llvmlite.binding.get_host_cpu_features() if stored else {}
    has = {name for name, present in features.items() if present}
    if (level := next((level for level in stored if LEVELS[level] <= has), None)) is None:
        return
    with ZipFile(stored[level]) as archive:  # It checks each part against its CRC.
        for at, kernel in enumerate(kernels):
            code, bitcode, wrapper, environment = (archive.read(f"{at}/{part}") for part in _PARTS)
            description = SimpleNamespace(
                qualname=kernel.__name__,
                llvm_cpython_wrapper_name=wrapper.decode(),
                env_name=environment.decode(),
                lookup_module=lambda: sys.modules[__name__],
            )
            context = kernel.targetctx
            library = context.codegen().unserialize_library((str(at), "object", (code, bitcode)))
            entry = context.get_executable(library, description, Environment({}))
            # Numba still checks each call's types, and would compile for any others.
            signature = numba.types.none(*argument_types)
            kernel.add_overload(
                SimpleNamespace(signature=signature, entry_point=entry, objectmode=False)
            )


def _path(level: str) -> Path:
    """Named after all that goes into the code, so that an upgrade never meets an older file."""
    versions = (sys.version, np.__version__, numba.__version__, llvmlite.__version__, ZERO_BAND)
    key = hashlib.sha256(repr(versions).encode())
    for source in sorted(Path(__file__).parent.glob("*.py")):
        key.update(source.read_bytes())
    return Path(sys.prefix, "share", "triad", f"kernels-{level}-{key.hexdigest()[:32]}.zip")
