"""The entry point, which turns a user's mistake or a broken installation into one message."""

import logging
import signal
import sys
from typing import NoReturn

from triad_server.cli.console import printable
from triad_server.cli.serve import serve
from triad_server.errors import ReconciliationError, TriadError

USER_MISTAKE = 2


class _WarningFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(f"{getattr(record, 'label', 'warning')}: {record.getMessage()}")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(_WarningFormatter())
    logging.basicConfig(handlers=[handler])
    # A scheduler stops a job with SIGTERM. Exiting by an exception deletes half-written files.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        if sys.argv[1:2] == ["serve"]:
            serve(sys.argv[2:])
        elif sys.argv[1:2] == ["replay"]:
            from triad_server.cli.replay import replay

            sys.exit(replay(sys.argv[2:]))
        elif sys.argv[1:2] == ["record"]:
            from triad_server.cli.record import record

            sys.exit(record(sys.argv[2:]))
        else:
            from triad_server.cli.commands import app

            app(prog_name="triad")
    except MemoryError:
        _fail("out of memory; allow the command more, or give it less data")
    except (TriadError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        _fail(message, 1 if isinstance(error, ReconciliationError) else USER_MISTAKE)
    except ModuleNotFoundError as error:
        _fail(
            f"this command needs a Python package that is not installed ({error}). The container "
            "image has only the packages for serve, replay, record, inspect and export. For the "
            "other commands, run `pip install .` in TRIAD's repository"
        )
    except Exception as error:
        # VersionError is matched by name, because a protobuf that is old enough lacks the class.
        if not isinstance(error, ImportError) and type(error).__name__ != "VersionError":
            raise
        _fail(
            "the installed Python packages do not work together, as happens when a later install "
            "replaces protobuf. `pip check` lists the conflicts, and `pip install '.[models]'` in "
            f"TRIAD's repository mends them. The cause: {error}"
        )


def _fail(message: str, status: int = USER_MISTAKE) -> NoReturn:
    print(printable(f"error: {message}"), file=sys.stderr)
    sys.exit(status)
