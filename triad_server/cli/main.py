"""The entry point: a user's mistake becomes one message and status 2."""

import logging
import signal
import sys

from triad_server.cli.console import printable
from triad_server.cli.serve import serve
from triad_server.errors import ReconciliationError, TriadError

USER_MISTAKE = 2


class _Warnings(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(f"{getattr(record, 'label', 'warning')}: {record.getMessage()}")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(_Warnings())
    logging.basicConfig(handlers=[handler])
    # A scheduler stops a job this way, and a half-written scratch file must not stay behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if sys.argv[1:2] == ["serve"]:
            serve(sys.argv[2:])
        elif sys.argv[1:2] == ["replay"]:
            from triad_server.cli.replay import replay

            sys.exit(replay(sys.argv[2:]))
        else:
            from triad_server.cli.commands import app

            app(prog_name="triad")
    except MemoryError:
        print("error: out of memory; allow the command more, or give it less data", file=sys.stderr)
        sys.exit(USER_MISTAKE)
    except (TriadError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        print(printable(f"error: {message}"), file=sys.stderr)
        sys.exit(1 if isinstance(error, ReconciliationError) else USER_MISTAKE)
