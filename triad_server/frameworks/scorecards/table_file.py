"""A file of points, a row for each bin, read as any data file is."""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from triad_server.data import ReadOptions, Table
from triad_server.data.formats import open_source
from triad_server.data.layout import SAMPLE_LINES
from triad_server.data.records import RecordFile
from triad_server.data.source import loose_name
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.protocol import ModelFile
from triad_server.frameworks.scorecards.bin_text import BinNumberReader, Item
from triad_server.model.schema import Feature

MAX_ROWS = 10_000
MAX_CHARACTERS = 500_000
# The names that each of the three columns may have. Of two in one file, the earlier counts.
_HEADINGS = (("feature", "variable", "characteristic"), ("bin", "attribute"), ("points", "score"))
_BASE_NAMES = ("base points", "basepoints", "base score", "base", "intercept", "constant")
# The word "base" alone is too common in a title to suggest base points.
_MENTIONS_BASE = re.compile("|".join(rf"\b{name}\b" for name in _BASE_NAMES if name != "base"))
_STATES_BASE = re.compile(rf"(?:{'|'.join(_BASE_NAMES)})[ :=]+(?:- )?(\S+)")
# A scorecard's scale, as in "600 points at odds of 50", has base points that are not added.
_MENTIONS_SCALE = re.compile(r"\b(odds|pdo|double)\b")
# Far past any real score, and far short of an overflow.
_MOST_POINTS = 1e12


@dataclass(frozen=True)
class BinRow:
    """One bin. `where` is such as "line 7", and `is_used` that its Count column is not zero."""

    where: str
    bin: str
    points: float
    is_used: bool


@dataclass(frozen=True)
class PointsTable:
    """A table of points, as read from its file.

    `favours_point` says that "1.234" is a fraction, unless some other bin shows otherwise.
    """

    name: str
    features: dict[str, list[BinRow]]
    base: float | None
    favours_point: bool


def read_points_table(file: ModelFile) -> PointsTable | None:
    """Read a table of points, or return None for any other file.

    No error quotes another file's content, which may be applicants' data.
    """
    headings: list[str] = []
    try:
        source = open_source(file.path, ReadOptions(), list(chain(*_HEADINGS)))
        table = Table(file.path, source, ReadOptions())
        if not (headings := _headings_among(table.columns)):
            return None
        points_table = _read(table, headings, str(file.path))
        if isinstance(source, RecordFile):
            return _with_base_from_titles(points_table, source, headings)
        return points_table
    except DataError as error:
        if headings or any(map(_headings_among, _first_lines(file))):
            raise _without_options(error, file) from None
        return None


def _headings_among(columns: Sequence[str]) -> list[str]:
    present = set(map(loose_name, columns))
    found = [[name for name in names if name in present] for names in _HEADINGS]
    return [names[0] for names in found] if all(found) else []


def _first_lines(file: ModelFile) -> list[list[str]]:
    return [re.findall(r"\w+", line) for line in file.content[:4096].decode("latin-1").split("\n")]


def _without_options(error: DataError, file: ModelFile) -> ModelError:
    """Cut the reader's advice from an error: its options apply only to the data file."""
    problem = str(error).removeprefix(f"{file.path}, ").replace(str(file.path), "it")
    if "--" in problem:
        advice = "; save it as CSV UTF-8" if "--encoding" in problem else ""
        problem = problem.partition(";")[0] + advice
    return ModelError(problem)


def _read(table: Table, headings: list[str], name: str) -> PointsTable:
    feature, bin_, points = headings
    counts = ["count"] if "count" in map(loose_name, table.columns) else []
    texts: list[tuple[str | None, ...]] = []
    n_characters = 0
    for chunk in table.chunks([Feature(points)], carry=[feature, bin_, *counts]):
        texts += zip(*chunk.carried.values(), strict=True)
        n_characters += sum(len(cell or "") for cell in chain(*chunk.carried.values()))
        if len(texts) > MAX_ROWS or n_characters > MAX_CHARACTERS:
            raise ModelError(
                f"it is over the limit of {MAX_ROWS:,} bins, or of {MAX_CHARACTERS:,} characters "
                "in its features and bins"
            )
    values = table.read(features=[Feature(points)], only=[])[points]

    features: dict[str, list[BinRow]] = {}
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
        features.setdefault(current, []).append(BinRow(where, text, value, is_used))
    if not features:
        raise ModelError("it has base points, and no bins")
    return PointsTable(name, features, base, table.favours_point)


def _with_base_from_titles(
    table: PointsTable, source: RecordFile, headings: list[str]
) -> PointsTable:
    """Take the base points from a line above the header, or refuse a line that may hold them."""
    if table.base is not None:
        return table
    points_column = list(map(loose_name, source.columns)).index(headings[2])
    titles = _lines_above_header(source, headings)
    suspects = {}
    for place, cells in titles.items():
        text = " ".join(filter(None, cells))
        in_points_column = re.fullmatch(r"[-+\d.,]+", "".join(cells[points_column:][:1]))
        names_base = _MENTIONS_BASE.search(text) or _STATES_BASE.fullmatch(text)
        if re.search(r"\d", text) and (in_points_column or names_base):
            suspects[place] = text
    if not suspects:
        return table
    (place, text), *others = suspects.items()
    states_scale = any(map(_MENTIONS_SCALE.search, chain(*titles.values())))
    if (stated := _STATES_BASE.fullmatch(text)) and not others and not states_scale:
        with suppress(ModelError):  # The number is ambiguous, as 1,500 is.
            base = BinNumberReader([Item(f"< {stated[1]}")], False).single(Item(stated[1]))
            if base is not None and abs(base) <= _MOST_POINTS:
                return replace(table, base=base)
    raise ModelError(
        f"{source.unit} {place}, above the header, may give points that are added to every score. "
        "Put them under the header, in a row named 'base points', which holds 0 if there are none"
    )


def _lines_above_header(source: RecordFile, headings: list[str]) -> dict[int, list[str]]:
    """Read the cells of each line above the header, by line number, in lower case."""
    lines: dict[int, list[str]] = {}
    for records in source.records(0, SAMPLE_LINES):
        for place, record in zip(records.places.tolist(), records.cells, strict=True):
            cells = list(map(loose_name, record.as_py()))
            if set(headings) <= {cell.lstrip("\ufeff") for cell in cells}:
                return lines
            lines[place] = cells
    return lines
