"""Functions that Numba compiles, and whose machine code can be stored when TRIAD is installed."""

from triad_server.method.compiling.functions import CompiledFunction, inlined

__all__ = ["CompiledFunction", "inlined"]
