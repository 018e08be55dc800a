"""`triad compare`: what replacing one bundle with another does to decisions and letters."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from triad_server.cli.console import note, say
from triad_server.cli.flags import ReadFlags, Weight, require_output
from triad_server.cli.recorded import PeriodFlags
from triad_server.errors import ReconciliationError


def compare(
    old: Annotated[Path, Argument(metavar="OLD", help="The .triad file in use.")],
    new: Annotated[Path, Argument(metavar="NEW", help="The one that would replace it.")],
    data: Annotated[Path, Argument(metavar="DATA", help="A data file, or a decision record.")],
    out: Annotated[Path, Option(metavar="FILE.html", help="The page to write.")],
    reading: ReadFlags,
    period: PeriodFlags,
    target: Annotated[str | None, Option(metavar="COL", help="The outcome, for bad rates.")] = None,
    adverse: Annotated[str | None, Option(metavar="VALUE", help="The target's bad value.")] = None,
    json: Annotated[Path | None, Option(metavar="FILE.json", help="Write the figures too.")] = None,
    weight: Weight = None,
) -> None:
    """Show whose decision and letter a new bundle changes, as one HTML file."""
    from triad_server.bundle import file as bundle_file
    from triad_server.progress import progress_bar
    from triad_server.report.applicants import ReportColumns
    from triad_server.report.comparison.pairs import Both
    from triad_server.report.comparison.result import make_comparison

    require_output(out, (".html", ".htm"), old, new, data)
    if json:
        require_output(json, (".json",), old, new, data, out, flag="--json")
    columns = ReportColumns(target, adverse, weight=weight)
    bundles = Both(bundle_file.load(old), bundle_file.load(new))
    if period.applies_to(data, reading):
        old_table, new_table = period.tables(data, bundles, out, with_policy_declines=False)
    else:
        old_table, new_table = (reading.open_for(bundle.model, data) for bundle in bundles)
    with progress_bar("Comparing", 1.0) as advance:
        names = old.name, new.name, data.name
        comparison = make_comparison(bundles, Both(old_table, new_table), columns, names, advance)
    for text in comparison.notes:
        note(text)
    for path in filter(None, (out, json)):
        comparison.save(path)
        say(f"Wrote {path}")
    for sentence in comparison.summary:
        say(f"  {sentence}")
    if failed := comparison.figures["rows"]["failed_guard"]:
        raise ReconciliationError(f"the comparison leaves out {failed:,} of the rows")
