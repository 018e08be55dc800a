"""What the commands that answer every row of a file share: flags, reading, progress and the end."""

import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Exit, Option

from triad_server.cli.console import note, printable, say
from triad_server.cli.flags import ReadFlags
from triad_server.cli.recorded import PeriodFlags

if TYPE_CHECKING:
    from triad_server.bundle.file import Bundle
    from triad_server.data import Table
    from triad_server.portfolio.change_files import SearchedPart
    from triad_server.portfolio.scoring import CarriedColumns, ScoredChunk

SOME_ROWS_FAILED = 1
RESULT_SUFFIXES = ".csv", ".parquet", ".jsonl"
ResultsOut = Annotated[Path, Option(metavar="FILE", help="A .csv, .parquet or .jsonl file.")]
IdColumn = Annotated[
    str | None,
    Option("--id", metavar="COL", help="Carried through.", show_default="a column named id"),
]
PolicyCodes = Annotated[
    str | None, Option(metavar="COL", help="Your policy rules that fired, separated by ;.")
]
Part = TypeVar("Part", "ScoredChunk", "SearchedPart")


def open_applicants(
    bundle: "Bundle",
    data: Path,
    out: Path,
    reading: ReadFlags,
    period: PeriodFlags,
    named: "CarriedColumns",
) -> tuple["Table", "CarriedColumns"]:
    """Open a data file or a decision record, and add the columns that the user need not name."""
    from triad_server.portfolio.recorded import DECISION_ID, POLICY_CODES
    from triad_server.portfolio.scoring import plain_id_column

    if period.applies_to(data, reading):
        (table,) = period.tables(data, [bundle], out, with_policy_declines=True)
        codes = named.policy_codes or POLICY_CODES
        return table, named._replace(id=named.id or DECISION_ID, policy_codes=codes)
    table = reading.open_for(bundle.model, data)
    if named.id is None and (id_column := plain_id_column(table, bundle.model)):
        note(f"carrying column '{id_column}' as the id; --id names another")
        return table, named._replace(id=id_column)
    return table, named


def watched(
    parts: Iterable[Part], count: Callable[[Part], None], advance: Callable[[float], None]
) -> Iterator[Part]:
    """Pass the parts on, counting each, and advancing the progress bar once it has been used."""
    done = 0.0
    for part in parts:
        count(part)
        yield part
        advance(part.progress - done)
        done = part.progress


def conclude(
    bundle: "Bundle", out: Path, unit: str, verb: str, done: int, failed: int, first: str | None
) -> None:
    """Say what was written, and exit with SOME_ROWS_FAILED if any did."""
    from triad_server.data.source import counted

    say(f"Wrote {out}: {counted(done, unit)} {verb}, {bundle.model.attribution.mode} mode")
    for name, text in bundle.digests._asdict().items():
        say(f"  {name} {text}")
    if failed:
        count = f"{failed:,} of {counted(failed + done, unit)}"
        message = f"{count} could not be {verb}, and {out} says why; first {first}"
        print(printable(f"error: {message}"), file=sys.stderr)
        raise Exit(SOME_ROWS_FAILED)
