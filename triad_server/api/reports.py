"""A validation report from Python, on a frame or on a file."""

from os import PathLike
from pathlib import Path

from triad_server.api.arguments import checked
from triad_server.bundle.file import Bundle
from triad_server.data import ReadOptions, Table, open_table
from triad_server.data.frames import Data
from triad_server.engine.prepared import PreparedModel
from triad_server.report.applicants import Roles
from triad_server.report.validation import Report, make_report


@checked
def report_on(
    bundle: Bundle,
    data: Data | str | PathLike[str],
    target: str | None = None,
    adverse_value: str | None = None,
    group: str | None = None,
    age: str | None = None,
    cutoff: float | None = None,
    *,
    sample: int,
    seed: int,
) -> Report:
    """`adverse_value` has a name of its own here, as `adverse` elsewhere is an end of the score."""
    roles, name = Roles(target, adverse_value, group, age), "a frame"
    source: Table | Data
    if isinstance(data, str | PathLike):
        source, name = _open(bundle.model, data), Path(data).name
    else:
        source = data
    names = f"Bundle {bundle.digest[:12]}", name
    return make_report(bundle, source, roles, names, cutoff, sample, seed)


@checked
def _open(model: PreparedModel, path: str | PathLike[str]) -> Table:
    return open_table(Path(path), ReadOptions(missing=model.missing_spellings), model.schema.names)
