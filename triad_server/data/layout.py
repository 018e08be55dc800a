"""Find the header among the first rows of a text file or a sheet, and learn from the rest."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

from triad_server.data.numerals import Form, NumberReader
from triad_server.data.source import loose_name
from triad_server.lazy import lazy

SAMPLE_LINES = 200
_READER = NumberReader(())


@dataclass(frozen=True)
class TableLayout:
    """The header of a text file or a sheet, and the shape of the rows under it."""

    names: list[str]
    body: list[list[str]]  # the sample's rows under the header, apart from copies of it
    wanted: set[str]  # the loose names that the caller expects
    expected_names: int  # how many of the expected names the header has
    title_lines: int
    header_end: int  # lines up to and including the header
    row_width: int  # more than len(names) when every row ends in a delimiter
    agreeing_rows: int  # how many rows have the commonest width, if that is more than one cell

    @property
    def is_table(self) -> bool:
        return len(self.names) > 1 and 2 * self.agreeing_rows >= len(self.body)

    @property
    def header_is_a_record(self) -> bool:
        """Say whether the best candidate for a header is just like the rows under it."""
        if self.expected_names > 1:
            return False
        alike = unlike = 0
        for at, name in enumerate(self.names):
            cells, form = _filled_cells(self.body, at), _form(name)
            if form >= Form.WHOLE or (form == Form.TEXT and name in cells):
                alike += 1
            elif cells and loose_name(name) in self.wanted:
                return False
            elif form == Form.TEXT and cells:
                # In a column of unique texts, such as ids, a new text is no sign of a header.
                unlike += len(set(cells)) < len(cells) or any(map(_is_number, cells[:10]))
        return alike > unlike

    def could_be_a_value(self, column: int, phrase: str) -> bool:
        """Say whether a phrase that is alone in its row is built like others in its column.

        Under the id "APP 1", "APP 2" is an applicant with nothing on file, but "The end" is not.
        """
        return (column, _shape(phrase)) in self._phrase_shapes

    @lazy
    def _phrase_shapes(self) -> set[tuple[int, tuple[str, ...]]]:
        applicants = [row for row in self.body if sum(map(bool, row)) > 1]
        return {
            (column, _shape(cell))
            for row in applicants or self.body[:1]
            for column, cell in enumerate(row)
            if " " in cell
        }


def find_layout(
    records: Sequence[Sequence[str]], ends: Sequence[int], expected: Sequence[str]
) -> TableLayout | None:
    """Find the header, or None if all records are empty. `ends` has each record's last line."""
    trimmed = ([cell.lstrip("\ufeff").strip() for cell in record] for record in records)
    filled = [(row, end) for row, end in zip(trimmed, ends, strict=True) if any(row)]
    if not filled:
        return None
    rows, wanted = [row for row, _ in filled], set(map(loose_name, expected))
    table_width = _commonest([_filled_width(row) for row in rows])

    def expected_names(row: list[str]) -> int:
        names = map(loose_name, row if wanted else ())
        found = {name: at for at, name in enumerate(names) if name in wanted}
        if len(found) == 1:
            # A value such as "bad" can spell a name. It stands beside numbers, or recurs below.
            (at,) = found.values()
            if any(map(_is_number, row)) or row[at] in _filled_cells(
                _without_header(row, rows), at
            ):
                return 0
        return len(found)

    def spans_table(row: list[str]) -> bool:
        # A title fills one cell. A header fills half of the columns, or both if there are two.
        needed = 2 if table_width == 2 else table_width / 2
        return _filled_width(row) >= table_width and sum(map(bool, row)) >= needed

    at = max(range(len(rows)), key=lambda n: (expected_names(rows[n]), spans_table(rows[n])))
    header, body = rows[at], _without_header(rows[at], rows[at + 1 :])
    names = header[: _filled_width(header)]
    widths = [len(row) for row in body]
    width = _commonest(widths or [len(header)])
    # Rows may be wider than the header only if nearly all are. In a few rows, the extra cell may
    # come from a stray delimiter, which has shifted the cells after it.
    uniform = width >= len(names) and widths.count(width) >= 0.9 * len(widths)
    return TableLayout(
        names,
        body,
        wanted,
        expected_names(header),
        title_lines=at,
        header_end=filled[at][1],
        row_width=width if uniform else len(header),
        agreeing_rows=widths.count(width) if width > 1 else 0,
    )


def _without_header(header: list[str], rows: list[list[str]]) -> list[list[str]]:
    names = header[: _filled_width(header)]
    return [row for row in rows if row[: len(names)] != names]


def _filled_cells(rows: list[list[str]], at: int) -> list[str]:
    return [row[at] for row in rows if at < len(row) and row[at]]


def _form(cell: str) -> Form:
    return _READER.read_one(cell)[1]


def _is_number(cell: str) -> bool:
    return _form(cell) >= Form.WHOLE


def _shape(phrase: str) -> tuple[str, ...]:
    """List the kinds of word in a phrase. "Jo Lee" and "Mary Ann Lee" have one shape."""

    def kind(word: str) -> str:
        if any(map(str.isdigit, word)):
            return "with digits"
        return "capitals" if word.isupper() else "lower case" if word.islower() else "capitalised"

    return tuple(each for each, _ in groupby(phrase.split(), kind))


def _filled_width(row: list[str]) -> int:
    """Count the cells up to the last filled one."""
    return max(at for at, cell in enumerate(row, 1) if cell)


def _commonest(widths: list[int]) -> int:
    return max((count, width) for width, count in Counter(widths).items())[1]
