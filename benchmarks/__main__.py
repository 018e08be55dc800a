"""`python -m benchmarks` prints one table. Progress goes to standard error."""

import os

# The libraries read these as they load, here and in every process that the benchmark starts.
for _library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{_library}_NUM_THREADS"] = "1"

from benchmarks.command import main  # noqa: E402

main()
