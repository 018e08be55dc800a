"""`triad changes`: what would get each declined applicant of a data file approved."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from triad_server.cli.console import note
from triad_server.cli.flags import BundlePath, ReadFlags, require_output
from triad_server.cli.recorded import PeriodFlags
from triad_server.cli.result_files import (
    RESULT_SUFFIXES,
    IdColumn,
    PolicyCodes,
    ResultsOut,
    conclude,
    open_applicants,
    watched,
)
from triad_server.errors import InputError

if TYPE_CHECKING:
    from triad_server.engine.prepared import PreparedModel
    from triad_server.reasons.levers import Lever


def _option(text: str, metavar: str) -> Any:
    panel = "Narrowing the catalog's levers"
    return Option(help=f"{text} Repeatable.", metavar=metavar, rich_help_panel=panel)


@dataclass(frozen=True)
class LeverFlags:
    """The flags that narrow the catalog's levers. Only --lever leaves any out."""

    lever: Annotated[
        list[str] | None, _option("Change only these, perhaps one way: LOAN=down.", "FIELD[=MOVE]")
    ] = None
    least: Annotated[list[str] | None, _option("Advise no less.", "FIELD=NUMBER")] = None
    most: Annotated[list[str] | None, _option("Advise no more.", "FIELD=NUMBER")] = None
    level: Annotated[list[str] | None, _option("Advise only these levels.", "FIELD=LEVEL")] = None

    def asked_of(self, model: "PreparedModel") -> tuple["Lever", ...]:
        """Read the flags, and refuse any that is wider than the model's catalog."""
        from triad_server.model.number_grammar import parse_number
        from triad_server.reasons.catalog_file import asked_levers
        from triad_server.reasons.levers import narrowed

        listed = [lever.field for lever in model.levers]
        entries = defaultdict[str, dict[str, Any]](dict)
        for text in self.lever or listed:
            field, move = _split(text, listed)
            entries[field] |= {"move": move} if move else {}
        moving = set(entries)
        for flag, texts in ("least", self.least), ("most", self.most), ("level", self.level):
            for field, value in (_split(text, listed) for text in texts or ()):
                if field in listed and field not in moving:
                    raise InputError(f"--{flag} names '{field}', which --lever leaves out")
                if flag == "level" and value:
                    entries[field].setdefault("levels", []).append(value)
                elif (number := parse_number(value)) is not None:
                    entries[field][flag] = number
                else:
                    raise InputError(
                        f"--{flag} takes FIELD={'LEVEL' if flag == 'level' else 'NUMBER'}"
                    )
        return narrowed(model.catalog.levers, asked_levers(entries), model.schema)


def _split(text: str, fields: list[str]) -> tuple[str, str]:
    """Split FIELD=VALUE, where the field's name or the value may itself hold an equals sign."""
    named = [field for field in fields if f"{text}=".startswith(f"{field}=")]
    field = max(named, key=len, default=text.partition("=")[0])
    return field, text[len(field) + 1 :]


def changes(
    bundle: BundlePath,
    data: Annotated[Path, Argument(metavar="DATA", help="A data file, or a decision record.")],
    out: ResultsOut,
    narrowing: LeverFlags,
    reading: ReadFlags,
    period: PeriodFlags,
    id_column: IdColumn = None,
    policy_codes: PolicyCodes = None,
    cutoff: Annotated[
        float | None, Option(metavar="SCORE", help="A raw score, in place of the bundle's cutoff.")
    ] = None,
) -> None:
    """Write the least changes that would approve each decline. Exits 1 if some rows are bad."""
    require_output(out, RESULT_SUFFIXES, bundle, data)
    from triad_server.bundle import file as bundle_file
    from triad_server.portfolio.change_files import ChangeSummary, search_table, write_changes
    from triad_server.portfolio.scoring import CarriedColumns
    from triad_server.progress import progress_bar

    loaded, summary = bundle_file.load(bundle), ChangeSummary()
    levers, named = narrowing.asked_of(loaded.model), CarriedColumns(id_column, policy_codes)
    table, carried = open_applicants(loaded, data, out, reading, period, named)
    with progress_bar("Reading", None):
        parts = search_table(loaded.model, table, carried, levers, cutoff)
    with progress_bar("Searching", 1.0) as advance:
        write_changes(out, loaded, watched(parts, summary.add, advance))
    for text in (*table.notes, *summary.notes()):
        note(text)
    counts = summary.statuses.total(), summary.failed
    conclude(loaded, out, "row", "answered", *counts, summary.first_failure)
