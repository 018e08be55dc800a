"""Flags that several commands share."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from triad_server.atomic import require_writable
from triad_server.errors import InputError

if TYPE_CHECKING:
    from triad_server.build.applicants import ApplicantData
    from triad_server.data import ReadOptions, Table
    from triad_server.engine.prepared import PreparedModel

BundlePath = Annotated[Path, Argument(metavar="BUNDLE", help="A .triad file.")]
BundleOut = Annotated[Path, Option(metavar="BUNDLE", help="The .triad file to write.")]
DataPath = Annotated[Path, Argument(metavar="DATA", help="A CSV, Parquet, Excel or SAS file.")]
Weight = Annotated[str | None, Option(metavar="COL", help="The column of sample weights.")]
Drop = Annotated[list[str] | None, Option(metavar="COL", help="Leave a column out. Repeatable.")]
Keep = Annotated[
    list[str] | None, Option(metavar="COL", help="Use a column that would be left out. Repeatable.")
]


def require_output(
    out: Path, suffixes: tuple[str, ...], *inputs: Path, flag: str = "--out"
) -> None:
    """Refuse a bad output path before the long job that would write to it."""
    require_writable(out)
    if out.exists() and any(path.exists() and out.samefile(path) for path in inputs):
        raise InputError(f"{flag} {out} is one of the inputs; name another file")
    if out.suffix.lower() not in suffixes:
        raise InputError(f"{flag} must end in {' or '.join(suffixes)}, and {out} does not")


def with_flag_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Let a command take a dataclass of flags as one parameter."""
    own = inspect.signature(command).parameters
    groups: dict[str, Any] = {
        name: p.annotation for name, p in own.items() if is_dataclass(p.annotation)
    }
    members = {name: inspect.signature(group).parameters for name, group in groups.items()}

    @wraps(command)
    def run(**values: Any) -> None:
        built = {
            name: groups[name](**{key: values.pop(key) for key in members[name]}) for name in groups
        }
        command(**values, **built)

    flat = [p for name in own for p in (members[name].values() if name in groups else [own[name]])]
    keywords = [parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY) for parameter in flat]
    run.__dict__["__signature__"] = inspect.Signature(keywords)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def _option(text: str, metavar: str) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel="Reading the data")


@dataclass(frozen=True)
class ReadFlags:
    """The flags that say how to read a data file."""

    encoding: Annotated[str | None, _option("If not Unicode; cp1252, say.", "NAME")] = None
    delimiter: Annotated[str | None, _option("Where the file leaves doubt.", "CHAR")] = None
    decimal: Annotated[str | None, _option("'.' or ',', where in doubt.", "CHAR")] = None
    missing: Annotated[list[str] | None, _option("Also means missing. Repeatable.", "TEXT")] = None

    def open_for(self, model: "PreparedModel", path: Path) -> "Table":
        """Open a file of applicants, adding the model's own spellings of missing."""
        missing = [*model.missing_spellings, *(self.missing or ())]
        return replace(self, missing=missing).open(path, model.schema.field_names)

    def open(self, path: Path, expected: list[str]) -> "Table":
        from triad_server.data import open_table

        return open_table(path, self.options(), expected)

    def options(self) -> "ReadOptions":
        from triad_server.data import ReadOptions

        return ReadOptions(self.encoding, self.delimiter, self.decimal, tuple(self.missing or ()))


@dataclass(frozen=True)
class ApplicantFlags:
    """The flags that give a bundle its population of applicants."""

    applicants: Annotated[
        Path | None,
        Option(metavar="FILE", help="Applicants, declined ones too, for the baselines and drift."),
    ] = None
    applicants_weight: Annotated[
        str | None, Option(metavar="COL", help="That file's column of sample weights.")
    ] = None

    def data(self, reading: ReadFlags) -> "ApplicantData | None":
        from triad_server.build.applicants import applicant_data

        return applicant_data(self.applicants, self.applicants_weight, reading.options())
