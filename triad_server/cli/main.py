"""The entry point. Commands import their heavy libraries only when they run."""

import logging
import signal
import sys
from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from triad_server.cli import build, bundles, demo, portfolio, report, serve, wording
from triad_server.cli.console import printable, say
from triad_server.cli.flags import with_flag_groups
from triad_server.errors import ReconciliationError, TriadError

USER_MISTAKE = 2

# A pretty traceback would print local variables, which hold applicants' values.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_COMMANDS: list[Callable[..., None]] = [
    demo.demo,
    build.fit,
    build.pack,
    wording.catalog,
    wording.reword,
    portfolio.explain,
    portfolio.waterfall,
    report.report,
    bundles.inspect,
    bundles.export,
]
for command in _COMMANDS:
    app.command()(with_flag_groups(command))
app.command(context_settings={"auto_envvar_prefix": "TRIAD"})(serve.serve)


def _show_version(asked: bool) -> None:
    if asked:
        say(version("triad-server"))
        raise typer.Exit


@app.callback()
def triad(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version)
    ] = False,
) -> None:
    """Adverse-action reasons that sum back to the model's score."""


class _Warnings(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(f"warning: {record.getMessage()}")


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    handler = logging.StreamHandler()
    handler.setFormatter(_Warnings())
    logging.basicConfig(handlers=[handler])
    # A scheduler stops a job this way, and a half-written scratch file must not stay behind.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        app(prog_name="triad")
    except (TriadError, OSError) as error:
        named = isinstance(error, OSError) and error.filename
        message = f"{error.filename}: {error.strerror}" if named else str(error)  # type: ignore[union-attr]
        print(printable(f"error: {message}"), file=sys.stderr)
        sys.exit(1 if isinstance(error, ReconciliationError) else USER_MISTAKE)
