"""Decodes and verifies a large bundle in a child process, while this one goes on serving.

A thread would not do: protobuf and NumPy hold the GIL for hundreds of milliseconds at a time on
such a bundle. The child sends the verified model back through a pipe, from which its arrays are
read straight into place, without the GIL. Only that pipe is ever unpickled, never a file.
"""

import os
import pickle
import subprocess
import sys

from triad_server.bundle import file as bundle_file
from triad_server.bundle.file import Bundle
from triad_server.errors import BundleError, TriadError

# A smaller bundle delays calls only briefly, and is not worth starting a process for.
_LARGE_BYTES = 4 * 2**20


def from_bytes(data: bytes) -> Bundle:
    return _from_child(data) if len(data) >= _LARGE_BYTES else bundle_file.from_bytes(data)


def _from_child(data: bytes) -> Bundle:
    # The child must import the very code that this process runs.
    command, paths = [sys.executable, "-P", "-m", __name__], os.pathsep.join(sys.path)
    with subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"PYTHONPATH": paths},
    ) as child:
        assert child.stdin and child.stdout
        try:
            with child.stdin:
                child.stdin.write(data)
            outcome: Bundle | TriadError = pickle.load(child.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            problem = f"the process that was loading it ended with status {child.wait()}"
            raise BundleError(f"{problem}; it may have run out of memory") from None
    if isinstance(outcome, TriadError):
        raise outcome
    return outcome


def _answer_parent() -> None:
    outcome: Bundle | TriadError
    try:
        outcome = bundle_file.from_bytes(sys.stdin.buffer.read())
    except TriadError as error:
        outcome = error
    with open(sys.stdout.fileno(), "wb", closefd=False) as pipe:
        pickle.dump(outcome, pipe, protocol=5)


if __name__ == "__main__":
    _answer_parent()
