"""Find the delimiter and the header in the first lines of a text file."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from triad_server.data.numerals import Form, NumberReader
from triad_server.data.source import loose_name

SAMPLE_LINES = 200
# Commas come last and lose ties, because they also turn up in numbers and prose.
_DELIMITERS = "\t;|,"
_READER = NumberReader(())


@dataclass(frozen=True)
class Layout:
    delimiter: str
    names: list[str]
    title_lines: int
    header_end: int  # lines up to and including the header
    row_width: int  # more than len(names) when every row ends in a delimiter
    is_data: bool  # the best candidate for a header is mostly numbers
    merit: tuple[int, ...]


def find_layout(lines: list[str], delimiter: str | None, expected: Sequence[str]) -> Layout | None:
    """The most convincing way to split the lines, or None if they hold no cell."""
    if lines and (hint := re.fullmatch(r'"?sep=([^" \n])"?[,;\s]*', lines[0], re.IGNORECASE)):
        delimiter, lines = delimiter or hint[1], ["", *lines[1:]]
    wanted = {loose_name(name) for name in expected}
    layouts = [_split_by(each, lines, wanted) for each in delimiter or _DELIMITERS]
    return max(filter(None, layouts), key=lambda layout: layout.merit, default=None)


def _split_by(delimiter: str, lines: list[str], wanted: set[str]) -> Layout | None:
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows: list[list[str]] = []
    ends: list[int] = []
    try:
        for record in reader:
            if any(cells := [cell.strip() for cell in record]):
                rows.append(cells)
                ends.append(reader.line_num)
    except csv.Error:
        pass  # A wrong delimiter can make a huge cell. Reading the rows reports a real one.
    if not rows:
        return None
    reach = _commonest([_reach(row) for row in rows])

    def likeness(row: list[str]) -> tuple[int, bool]:
        matches = len(wanted.intersection(map(loose_name, row)))
        # One match beside numbers is a cell that happens to spell a column's name.
        by_chance = matches == 1 and any(map(_is_number, row))
        spans_table = _reach(row) >= reach and 2 * sum(map(bool, row)) >= reach + (reach == 2)
        return 0 if by_chance else matches, spans_table

    at = max(range(len(rows)), key=lambda index: likeness(rows[index]))
    header, body = rows[at], rows[at + 1 :]
    names = header[: _reach(header)]
    widths = [len(row) for row in body]
    width = _commonest(widths or [len(header)])
    agreeing = widths.count(width) if width > 1 else 0
    # An odd row's extra cell may be a stray delimiter that has shifted the cells after it.
    uniform = width >= len(names) and widths.count(width) >= 0.9 * len(widths)
    splits = len(names) > 1 and 2 * agreeing >= len(body)
    matches = likeness(header)[0]
    return Layout(
        delimiter,
        names,
        title_lines=at,
        header_end=ends[at],
        row_width=width if uniform else len(header),
        is_data=not matches and 2 * sum(map(_is_number, names)) > len(names),
        merit=(matches, splits, len(names) > 1, -at, agreeing),
    )


def _is_number(cell: str) -> bool:
    return _READER.read_one(cell)[1] >= Form.WHOLE


def _reach(row: list[str]) -> int:
    return max(at for at, cell in enumerate(row, 1) if cell)


def _commonest(widths: list[int]) -> int:
    return max((count, width) for width, count in Counter(widths).items())[1]
