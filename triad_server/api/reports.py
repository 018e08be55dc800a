"""A validation report or a comparison from Python, on a frame or on a file."""

from datetime import date, datetime
from os import PathLike
from pathlib import Path

import numpy as np

from triad_server.api.arguments import checked
from triad_server.bundle.file import Bundle
from triad_server.data import ReadOptions, Table, open_table
from triad_server.data.frames import Data, as_frame
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import DataError
from triad_server.report.applicants import ReportColumns
from triad_server.report.comparison.pairs import Both
from triad_server.report.comparison.result import Comparison, make_comparison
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
    weight: str | None = None,
    as_of: date | str | None = None,
) -> Report:
    """Make a report. `adverse_value` is the target's bad value, not an end of the score."""
    day = as_of.date() if isinstance(as_of, datetime) else as_of
    columns = ReportColumns(
        target, adverse_value, group, age, weight, None if day is None else str(day)
    )
    source = _open(bundle.model, data) if isinstance(data, str | PathLike) else data
    names = f"Bundle {bundle.digest[:12]}", _name_of(data)
    return make_report(bundle, source, columns, names, cutoff, sample, seed)


@checked
def comparison_of(
    old: Bundle,
    new: Bundle,
    data: Data | str | PathLike[str],
    target: str | None = None,
    adverse_value: str | None = None,
    weight: str | None = None,
) -> Comparison:
    sources: Both[Table | Data]
    if isinstance(data, str | PathLike):
        sources = Both(_open(old.model, data), _open(new.model, data))
    else:
        features = old.model.schema.field_names
        if features != new.model.schema.field_names and isinstance(data, np.ndarray | list | tuple):
            raise DataError("the two have different features, so give a frame with named columns")
        # A lazy frame is collected once, as its rows might come in another order a second time.
        rows = data if isinstance(data, np.ndarray) else as_frame(data, features)
        sources = Both(rows, rows)
    names = f"Bundle {old.digest[:12]}", f"Bundle {new.digest[:12]}", _name_of(data)
    columns = ReportColumns(target, adverse_value, weight=weight)
    return make_comparison(Both(old, new), sources, columns, names)


def _name_of(data: object) -> str:
    return Path(data).name if isinstance(data, str | PathLike) else "a frame"


@checked
def _open(model: PreparedModel, path: str | PathLike[str]) -> Table:
    return open_table(
        Path(path), ReadOptions(missing=model.missing_spellings), model.schema.field_names
    )
