"""Every use of Numba's undocumented parts. TRIAD gives the same results without any of them.

Numba has no public way to save a function's machine code and load it on another processor model.
If an upgrade renames one of these parts, the function here raises, and its caller compiles instead.
"""

# Numba is only partly annotated.
# mypy: disable-error-code="no-untyped-call, attr-defined"

import sys
from functools import cache
from types import SimpleNamespace
from typing import Any

from triad_server import notices

PARTS = ("object", "bitcode", "wrapper", "environment")


def options(**wanted: bool) -> dict[str, bool]:
    """Leave out any undocumented compiler option that Numba has dropped. Each only saves time."""
    return {name: value for name, value in wanted.items() if _has_option(name)}


def machine_code_of(dispatcher: Any, example: tuple[Any, ...]) -> dict[str, bytes | str]:
    """Compile a function without running it, since this processor may lack the instructions."""
    import numba

    argument_types = tuple(map(numba.typeof, example))
    dispatcher.compile(argument_types)
    result = dispatcher.overloads[argument_types]
    assert result.signature.return_type == numba.types.none, "the function must return nothing"
    assert not result.environment.consts, "the function may refer to no Python object"
    _, _, code = result.library.serialize_using_object_code()
    names = result.fndesc.llvm_cpython_wrapper_name, result.fndesc.env_name
    return dict(zip(PARTS, (*code, *names), strict=True))


def install(
    dispatcher: Any, example: tuple[Any, ...], parts: dict[str, bytes], allocates: bool
) -> None:
    """Give a function its stored machine code. Numba still compiles for other argument types."""
    import numba
    from numba.core.environment import Environment
    from numba.core.runtime import rtsys

    context, name = dispatcher.targetctx, dispatcher.__name__
    if allocates:
        rtsys.initialize(context)
    description = SimpleNamespace(
        qualname=name,
        llvm_cpython_wrapper_name=parts["wrapper"].decode(),
        env_name=parts["environment"].decode(),
        lookup_module=lambda: sys.modules[__name__],
    )
    code = parts["object"], parts["bitcode"]
    library = context.codegen().unserialize_library((name, "object", code))
    entry = context.get_executable(library, description, Environment({}))
    signature = numba.types.none(*map(numba.typeof, example))
    dispatcher.add_overload(
        SimpleNamespace(signature=signature, entry_point=entry, objectmode=False)
    )


@cache
def _has_option(name: str) -> bool:
    try:
        from numba.core.cpu import CPUTargetOptions

        getattr(CPUTargetOptions, name)
    except (ImportError, AttributeError):
        notices.warn(f"this release of Numba lacks the option {name}, so its code may be slower")
        return False
    return True
