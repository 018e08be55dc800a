"""`python -m triad_server.precompile`: compile TRIAD's Numba functions once, for every start."""

import os
import platform
import subprocess
import sys

from triad_server.method import what_if_trees
from triad_server.method.compiling.functions import LEVELS
from triad_server.method.treeshap import kernels
from triad_server.reasons import rulebook

FUNCTIONS = [*kernels.COMPILED.values(), rulebook.COMPILED.rules, *what_if_trees.COMPILED]


def main() -> None:
    levels = LEVELS.get(platform.machine(), {})
    # Numba reads the name of its processor only once, so each level has a process of its own.
    level = os.environ.get("NUMBA_CPU_NAME", "")
    if level in levels and os.environ.get("NUMBA_CPU_FEATURES") == "":
        for function in FUNCTIONS:
            print(function.store(level))
        return
    for name in levels:
        processor = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": ""}
        command = [sys.executable, "-m", "triad_server.precompile"]
        subprocess.run(command, env=os.environ | processor, check=True)


if __name__ == "__main__":
    main()
