"""A file of points, a row for each bin, read as any data file is."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from triad_server.data import Table, open_table
from triad_server.data.source import loose_name
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.protocol import ModelFile
from triad_server.model.schema import Feature

MAX_ROWS = 10_000
# The names that each of the three columns may have. Of two in one file, the earlier counts.
_HEADINGS = (("feature", "variable", "characteristic"), ("bin", "attribute"), ("points", "score"))
_BASE_NAMES = ("base points", "basepoints", "base score", "base", "intercept", "constant")
# Far past any real score, and far short of an overflow.
_MOST_POINTS = 1e12


@dataclass(frozen=True)
class Row:
    """`where` is such as "line 7". `is_used` says that the table counts applicants in the bin."""

    where: str
    bin: str
    points: float
    is_used: bool


@dataclass(frozen=True)
class PointsTable:
    """`favours_point` says that "1.234" is a fraction, unless some other bin shows otherwise."""

    name: str
    features: dict[str, list[Row]]
    base: float | None
    favours_point: bool


def read_points_table(file: ModelFile) -> PointsTable | None:
    """None for any other file. Nothing is said of its content, which may be applicants'."""
    try:
        table = open_table(file.path, expected=[name for names in _HEADINGS for name in names])
    except DataError as error:
        if not any(map(_headings_among, _first_lines(file))):
            return None
        raise _without_options(error, file) from None
    if not (headings := _headings_among(table.columns)):
        return None
    try:
        return _read(table, headings, str(file.path))
    except DataError as error:
        raise _without_options(error, file) from None


def _headings_among(columns: Sequence[str]) -> list[str]:
    present = set(map(loose_name, columns))
    found = [[name for name in names if name in present] for names in _HEADINGS]
    return [names[0] for names in found] if all(found) else []


def _first_lines(file: ModelFile) -> list[list[str]]:
    return [re.findall(r"\w+", line) for line in file.content[:4096].decode("latin-1").split("\n")]


def _without_options(error: DataError, file: ModelFile) -> ModelError:
    """The reader's advice names options that apply to the data, and not to the model's file."""
    problem = str(error).removeprefix(f"{file.path}, ").replace(str(file.path), "it")
    if "--" in problem:
        advice = "; save it as CSV UTF-8" if "--encoding" in problem else ""
        problem = problem.partition(";")[0] + advice
    return ModelError(problem)


def _read(table: Table, headings: list[str], name: str) -> PointsTable:
    feature, bin_, points = headings
    counts = ["count"] if "count" in map(loose_name, table.columns) else []
    texts: list[tuple[str | None, ...]] = []
    for chunk in table.chunks([Feature(points)], carry=[feature, bin_, *counts]):
        texts += zip(*chunk.carried.values(), strict=True)
        if len(texts) > MAX_ROWS:
            raise ModelError(f"it is over the limit of {MAX_ROWS:,} bins")
    values = table.read(features=[Feature(points)], only=[])[points]

    features: dict[str, list[Row]] = {}
    base = current = None
    for (named, text, *count), at, value in zip(texts, values.index, values, strict=True):
        where = table.where_is(at).removeprefix(f"{name}, ")
        if not abs(value) <= _MOST_POINTS:
            raise ModelError(f"{where} has {'no' if math.isnan(value) else 'too many'} points")
        if loose_name(named or "") in _BASE_NAMES and (text or "-").lower() in ("-", "na", "nan"):
            if base is not None:
                raise ModelError(f"{where} gives the base points a second time")
            base, current = value, None
            continue
        # A spreadsheet often names a feature only beside its first bin.
        if not (current := named or current) or not text:
            raise ModelError(f"{where} has no {'bin' if current else 'feature'}")
        is_used = any(re.search("[1-9]", each or "") for each in count)
        features.setdefault(current, []).append(Row(where, text, value, is_used))
    if not features:
        raise ModelError("it has base points, and no bins")
    return PointsTable(name, features, base, table.favours_point)
