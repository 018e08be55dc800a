"""`triad report`: the evidence that a model validator asks for."""

from pathlib import Path
from typing import Annotated

from typer import Option

from triad_server.cli.console import note, say
from triad_server.cli.flags import BundlePath, DataPath, ReadFlags, require_output
from triad_server.errors import ReconciliationError


def report(
    bundle: BundlePath,
    data: DataPath,
    out: Annotated[Path, Option(metavar="FILE.html", help="The report to write.")],
    reading: ReadFlags,
    cutoff: Annotated[
        float | None,
        Option(metavar="SCORE", help="The raw score past which you decline, if BUNDLE has none."),
    ] = None,
    sample: Annotated[
        int, Option(metavar="ROWS", min=100, help="The most rows to hold for the costly sections.")
    ] = 10_000,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same report.")] = 0,
) -> None:
    """Write a validation report on a bundle and a portfolio, as one HTML file."""
    from triad_server.atomic import write_atomically
    from triad_server.bundle import file as bundle_file
    from triad_server.progress import progress_bar
    from triad_server.report.evidence import gather_evidence
    from triad_server.report.findings import findings_in
    from triad_server.report.page import render_page

    require_output(out, (".html", ".htm"), bundle, data)
    loaded = bundle_file.load(bundle)
    table = reading.open_for(loaded.model, data)
    with progress_bar("Measuring", 1.0) as advance:
        evidence = gather_evidence(loaded.model, table, cutoff, sample, seed, advance)
        page = render_page(loaded, evidence, bundle.name, data.name)
    # A file's name need not be Unicode.
    write_atomically(out, page.encode(errors="replace"))
    for text in table.notes:
        note(text)
    say(f"Wrote {out}")
    for finding in findings_in(loaded.model, evidence):
        say(f"  {finding.headline}")
    if failed := evidence.totals.failed_guard:
        raise ReconciliationError(f"the report leaves out {failed:,} of the rows")
