"""Every command, as a Typer app. Each imports its heavy libraries only when it runs."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Annotated

import typer

from triad_server.cli import (
    build,
    bundles,
    compare,
    demo,
    portfolio,
    replay,
    report,
    serve,
    wording,
)
from triad_server.cli.console import say
from triad_server.cli.flags import with_flag_groups

# A pretty traceback would print local variables, which hold applicants' values.
app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)

_COMMANDS: list[Callable[..., None]] = [
    demo.demo,
    build.fit,
    build.pack,
    wording.catalog,
    wording.reword,
    wording.policy,
    portfolio.explain,
    portfolio.waterfall,
    report.report,
    compare.compare,
    bundles.inspect,
    bundles.export,
]
for command in _COMMANDS:
    app.command()(with_flag_groups(command))
# Listed for --help. The entry point runs these without loading this module.
app.command("serve", help=serve.SUMMARY)(lambda: serve.serve([]))
app.command("replay", help=replay.SUMMARY)(lambda: replay.replay([]))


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
