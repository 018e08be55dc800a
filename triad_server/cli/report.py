"""`triad report`: the evidence that a model validator asks for."""

from pathlib import Path
from typing import Annotated

from typer import Option

from triad_server.cli.console import note, say
from triad_server.cli.flags import BundlePath, DataPath, ReadFlags, Weight, require_output
from triad_server.errors import ReconciliationError


def report(
    bundle: BundlePath,
    data: DataPath,
    out: Annotated[Path, Option(metavar="FILE.html", help="The report to write.")],
    reading: ReadFlags,
    target: Annotated[
        str | None, Option(metavar="COL", help="The column of outcomes, to measure the model by.")
    ] = None,
    adverse: Annotated[str | None, Option(metavar="VALUE", help="The target's bad value.")] = None,
    group: Annotated[
        str | None, Option(metavar="COL", help="Groups to compare, such as sex or race.")
    ] = None,
    age: Annotated[
        str | None, Option(metavar="COL", help="Age or birth date, for the rule on 62 and over.")
    ] = None,
    json: Annotated[
        Path | None, Option(metavar="FILE.json", help="Also write the findings and the figures.")
    ] = None,
    cutoff: Annotated[
        float | None,
        Option(metavar="SCORE", help="The raw score past which you decline, if BUNDLE has none."),
    ] = None,
    sample: Annotated[
        int, Option(metavar="ROWS", min=100, help="The most rows to hold for the costly sections.")
    ] = 10_000,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same report.")] = 0,
    weight: Weight = None,
    as_of: Annotated[
        str | None,
        Option(
            metavar="DATE", help="The day on which to take ages from birth dates. Today by default."
        ),
    ] = None,
) -> None:
    """Write a validation report on a bundle and a portfolio, as one HTML file."""
    from triad_server.bundle import file as bundle_file
    from triad_server.progress import progress_bar
    from triad_server.report.applicants import ReportColumns
    from triad_server.report.validation import make_report

    require_output(out, (".html", ".htm"), bundle, data)
    if json:
        require_output(json, (".json",), bundle, data, flag="--json")
    columns = ReportColumns(target, adverse, group, age, weight, as_of)
    loaded = bundle_file.load(bundle)
    table = reading.open_for(loaded.model, data)
    with progress_bar("Measuring", 1.0) as advance:
        names = bundle.name, data.name
        made = make_report(loaded, table, columns, names, cutoff, sample, seed, advance)
    for text in made.notes:
        note(text)
    for path in filter(None, (out, json)):
        made.save(path)
        say(f"Wrote {path}")
    for finding in made.findings:
        say(f"  {finding.level}: {finding.headline}")
    if failed := made.figures["data"]["failed_guard"]:
        raise ReconciliationError(f"the report leaves out {failed:,} of the rows")
