"""Every command, as a Typer app. A command imports its heavy libraries only when it runs."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from triad_server.cli import (
    build,
    bundles,
    changes,
    compare,
    demo,
    portfolio,
    record,
    replay,
    report,
    serve,
    wording,
)
from triad_server.cli.console import say
from triad_server.cli.flags import with_flag_groups


class _Command(TyperCommand):
    """A command whose help shows each switch alone. Typer adds "<bool>", as if it took a value."""

    def get_params(self, ctx: Any) -> list[Any]:
        parameters = super().get_params(ctx)
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Group(TyperGroup, _Command):
    """The same, for the options of `triad` itself."""


# A pretty traceback would print local variables, which hold applicants' values.
app = typer.Typer(
    cls=_Group, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False
)

_COMMANDS: list[Callable[..., None]] = [
    demo.demo,
    build.fit,
    build.pack,
    wording.catalog,
    wording.reword,
    wording.policy,
    wording.upgrade,
    portfolio.explain,
    changes.changes,
    portfolio.waterfall,
    report.report,
    compare.compare,
    bundles.inspect,
    bundles.export,
]
for command in _COMMANDS:
    app.command(cls=_Command)(with_flag_groups(command))
# These are registered only so that --help lists them. main.py runs them without Typer.
app.command("serve", help=serve.SUMMARY)(lambda: serve.serve([]))
app.command("replay", help=replay.SUMMARY)(lambda: replay.replay([]))
app.command("record", help=record.SUMMARY)(lambda: record.record([]))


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
