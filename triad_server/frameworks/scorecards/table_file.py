"""A file of points, a row for each bin, read as any data file is."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, chain, groupby

from triad_server.data import ReadOptions, Table
from triad_server.data.formats import open_source
from triad_server.data.layout import SAMPLE_LINES
from triad_server.data.records import RecordFile
from triad_server.data.source import loose_name
from triad_server.errors import DataError, ModelError
from triad_server.frameworks.protocol import ModelFile
from triad_server.frameworks.scorecards.bin_text import BinNumberReader, Item, between
from triad_server.frameworks.scorecards.headings import USUAL_HEADINGS, Headings
from triad_server.model.schema import Feature

MAX_ROWS = 10_000
MAX_CHARACTERS = 500_000
_TABLE_SUFFIXES = (".csv", ".tsv", ".xlsx")
_BASE_NAMES = ("base points", "basepoints", "base score", "base", "intercept", "constant", "const")
_MAY_BE_LEVELS = ("base", "constant", "const")
_NO_BIN = ("-", "na", "n/a", "nan", "all", *_BASE_NAMES)
# The word "base" alone is too common in a title to suggest base points.
_MENTIONS_BASE = re.compile("|".join(rf"\b{name}\b" for name in _BASE_NAMES if name != "base"))
_STATES_BASE = re.compile(rf"(?:{'|'.join(_BASE_NAMES)})[ :=]+(?:- )?(\S+)")
# A scorecard's scale, as in "600 points at odds of 50", has base points that are not added.
_MENTIONS_SCALE = re.compile(r"\b(odds|pdo|double)\b")
# Far past any real score, and far short of an overflow.
_MOST_POINTS = 1e12
# By heading, the text of each row's cell.
_Cells = dict[str, list[str]]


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
    if card := _read_toads_json(file):
        return card
    headings = Headings.among([])
    try:
        source = open_source(file.path, ReadOptions(), USUAL_HEADINGS)
        table = Table(file.path, source, ReadOptions())
        headings = Headings.among(table.columns)
        lacking = headings.lacking
        if not lacking or _has_features_above_bins(table, headings):
            points_table = _read(table, headings, str(file.path))
            if isinstance(source, RecordFile):
                return _with_base_from_titles(points_table, source, headings)
            return points_table
    except DataError as error:
        candidates = [headings, *map(Headings.among, _first_lines(file))]
        if _is_named_as_table(file) or not all(each.lacking for each in candidates):
            raise _without_options(error, file) from None
        return None
    if _is_named_as_table(file) or len(lacking) == 1:
        raise ModelError(
            f"as a table of points, it has no column for {' or '.join(lacking)}. Each row needs a "
            "feature, one of its bins, and that bin's points"
        )
    return None


def _has_features_above_bins(table: Table, headings: Headings) -> bool:
    """Tell whether a table of one column of text starts with a feature: a row with no points."""
    if not (column := headings.only_column):
        return False
    points = str(headings.points)
    with suppress(DataError):
        for chunk in table.chunks([Feature(points)], carry=[column, points]):
            rows = zip(chunk.carried[column], chunk.carried[points], strict=True)
            return not next((cell for text, cell in rows if not _names_base(text or "")), "0")
    return False


def _names_base(text: str) -> bool:
    return loose_name(text).strip("()") in _BASE_NAMES


def _is_named_as_table(file: ModelFile) -> bool:
    return file.path.suffix.lower() in _TABLE_SUFFIXES


def _read_toads_json(file: ModelFile) -> PointsTable | None:
    """Read the JSON that toad exports: by feature, the points of each bin."""
    if len(file.content) > MAX_CHARACTERS:
        return None
    try:
        card = json.loads(file.text, parse_int=float)
        bins = [(name, *each) for name, own in card.items() for each in own.items()]
    except (ValueError, AttributeError, RecursionError):
        return None
    if not 0 < len(bins) <= MAX_ROWS or not all(
        isinstance(points, float) and abs(points) <= _MOST_POINTS for *_, points in bins
    ):
        return None
    features: dict[str, list[BinRow]] = {}
    for number, (name, text, points) in enumerate(bins, start=1):
        features.setdefault(name, []).append(BinRow(f"bin {number}", text, points, False))
    return PointsTable(str(file.path), features, None, favours_point=True)


def _first_lines(file: ModelFile) -> list[list[str]]:
    return [re.findall(r"\w+", line) for line in file.content[:4096].decode("latin-1").split("\n")]


def _without_options(error: DataError, file: ModelFile) -> ModelError:
    """Cut the reader's advice from an error: its options apply only to the data file."""
    problem = str(error).removeprefix(f"{file.path}, ").replace(str(file.path), "it")
    if "--" in problem:
        advice = "; save it as CSV UTF-8" if "--encoding" in problem else ""
        problem = problem.partition(";")[0] + advice
    return ModelError(problem)


def _read(table: Table, headings: Headings, name: str) -> PointsTable:
    feature, points = str(headings.feature or headings.only_column), str(headings.points)
    counts = ["count"] if "count" in map(loose_name, table.columns) else []
    bounds = [each.column for each in (headings.lower, headings.upper) if each]
    cells: _Cells = {column: [] for column in (feature, *headings.bins, *bounds, *counts)}
    n_characters = 0
    for chunk in table.chunks([Feature(points)], carry=list(cells)):
        for column, carried in chunk.carried.items():
            cells[column] += (text or "" for text in carried)
        n_characters += sum(len(cell or "") for cell in chain(*chunk.carried.values()))
        if len(cells[feature]) > MAX_ROWS or n_characters > MAX_CHARACTERS:
            raise ModelError(
                f"it is over the limit of {MAX_ROWS:,} bins, or of {MAX_CHARACTERS:,} characters "
                "in its features and bins"
            )
    values = table.read(features=[Feature(points)], only=[])[points]

    features: dict[str, list[BinRow]] = {}
    headed: dict[str, str] = {}
    base = current = None
    if headings.only_column:
        names, texts = _parted(cells[feature], values.isna().tolist())
    else:
        names, texts = cells[feature], _bin_texts(cells, headings)
    rows = zip(names, texts, *(cells[column] for column in counts), strict=True)
    for (named, text, *count), at, value in zip(rows, values.index, values, strict=True):
        where = table.where_is(at).removeprefix(f"{name}, ")
        if named and not text and math.isnan(value) and not _names_base(named):
            # A feature has a row of its own, above its bins.
            headed[current := named] = where
            continue
        if not abs(value) <= _MOST_POINTS:
            raise ModelError(f"{where} has {'no' if math.isnan(value) else 'too many'} points")
        if _names_base(named) and loose_name(text or "-") in _NO_BIN:
            if headings.only_column and current and loose_name(named) in _MAY_BE_LEVELS:
                raise ModelError(
                    f"{where} could be a bin or the base points. Put a level in quotes, and name "
                    "the base points 'base points'"
                )
            if base is not None:
                raise ModelError(f"{where} gives the base points a second time")
            base, current = value, None
            continue
        # A spreadsheet often names a feature only beside its first bin.
        if not (current := named or current) or not text:
            raise ModelError(f"{where} has no {'bin' if current else 'feature'}")
        is_used = any(re.search("[1-9]", each) for each in count)
        features.setdefault(current, []).append(BinRow(where, text, value, is_used))
    if empty := [where for named, where in headed.items() if named not in features]:
        raise ModelError(f"{empty[0]} has no points, and no bins beneath it")
    if not features:
        raise ModelError("it has base points, and no bins")
    return PointsTable(name, features, base, table.favours_point)


def _parted(texts: list[str], lack_points: list[bool]) -> tuple[list[str], list[str]]:
    """Part one column into that of the features, whose rows have no points, and that of bins."""
    pairs = [
        (text, "") if lacks or _names_base(text) else ("", text)
        for text, lacks in zip(texts, lack_points, strict=True)
    ]
    return [name for name, _ in pairs], [text for _, text in pairs]


def _bin_texts(cells: _Cells, headings: Headings) -> list[str]:
    """Give each row's bin as text, from its bounds, or else from the likeliest column of bins.

    A column that only numbers each feature's bins is the last choice.
    """
    names = cells[str(headings.feature)]
    candidates = [cells[column] for column in headings.bins]
    labels = [texts for texts in candidates if not _numbers_the_bins(names, texts)]
    if not (headings.lower and headings.upper):
        return (labels or candidates)[0]
    lower, upper = headings.lower, headings.upper
    rows = zip(cells[lower.column], cells[upper.column], *labels[:1], strict=True)
    return [
        between(lower.comparison, low, upper.comparison, high, *own) for low, high, *own in rows
    ]


def _numbers_the_bins(names: list[str], texts: list[str]) -> bool:
    filled = list(accumulate(names, _or_above))
    runs = groupby(zip(filled, texts, strict=True), key=lambda row: row[0])
    features = ([text for _, text in run if text] for _, run in runs)
    return all(
        own in ([str(at + first) for at in range(len(own))] for first in (0, 1)) for own in features
    )


def _or_above(above: str, name: str) -> str:
    return name or above


def _with_base_from_titles(
    table: PointsTable, source: RecordFile, headings: Headings
) -> PointsTable:
    """Take the base points from a line above the header, or refuse a line that may hold them."""
    if table.base is not None:
        return table
    points_column = source.columns.index(str(headings.points))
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


def _lines_above_header(source: RecordFile, headings: Headings) -> dict[int, list[str]]:
    """Read the cells of each line above the header, by line number, in lower case."""
    lines: dict[int, list[str]] = {}
    for records in source.records(0, SAMPLE_LINES):
        for place, record in zip(records.places.tolist(), records.cells, strict=True):
            cells = list(map(loose_name, record.as_py()))
            if Headings.among(cells).lacking == headings.lacking:
                return lines
            lines[place] = cells
    return lines
