"""A decision record as the data of `triad explain` and `triad compare`."""

from argparse import ArgumentTypeError
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from triad_server.cli.flags import ReadFlags
from triad_server.cli.searching import parse_time
from triad_server.errors import InputError

if TYPE_CHECKING:
    from triad_server.bundle.file import Bundle
    from triad_server.data import Table


def _option(text: str) -> Any:
    return Option(help=text, metavar="TIME", rich_help_panel="Reading a decision record")


@dataclass(frozen=True)
class PeriodFlags:
    """The flags that pick a period of a record."""

    since: Annotated[str | None, _option("Only from this time on, in UTC.")] = None
    until: Annotated[str | None, _option("Only before this time, in UTC.")] = None

    def applies_to(self, data: Path, reading: ReadFlags) -> bool:
        """Say whether the data is a record, and refuse the flags of the other kind of data."""
        from triad_server.portfolio.recorded import is_record

        if (found := is_record(data)) and reading != ReadFlags():
            raise InputError("the flags for reading data files do not apply to a decision record")
        if not found and self != PeriodFlags():
            raise InputError(f"--since and --until are for a decision record, and {data} is none")
        return found

    def tables(
        self, data: Path, bundles: Sequence["Bundle"], out: Path, with_policy_declines: bool
    ) -> list["Table"]:
        """Open the same applicants for each bundle. The first bundle chooses among the models."""
        from triad_server.portfolio.recorded import RecordedApplicants

        if data.is_dir() and out.resolve().is_relative_to(data.resolve()):
            raise InputError(f"--out {out} is inside the record's folder; name a file outside it")
        try:
            since, until = (parse_time(text) if text else None for text in (self.since, self.until))
        except ArgumentTypeError as error:
            raise InputError(f"for --since and --until, {error}") from None
        source = RecordedApplicants(data, bundles[0], (since, until), with_policy_declines)
        return [source.table_for(bundle) for bundle in bundles]
