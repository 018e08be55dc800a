"""`python -m triad_server.precompile`: compile approximate mode's kernels once, for every start."""

import os
import subprocess
import sys

from triad_server.method.treeshap import kernels, precompiled


def main() -> None:
    # Numba reads its processor once, so each level has a process of its own.
    level = os.environ.get("NUMBA_CPU_NAME", "")
    if level in precompiled.LEVELS and os.environ.get("NUMBA_CPU_FEATURES") == "":
        print(precompiled.store(list(kernels.COMPILED.values()), kernels.ARGUMENT_TYPES, level))
        return
    for name in precompiled.LEVELS:
        processor = {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": ""}
        command = [sys.executable, "-m", "triad_server.precompile"]
        subprocess.run(command, env=os.environ | processor, check=True)


if __name__ == "__main__":
    main()
