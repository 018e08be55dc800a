"""Split lines of text into records, with pyarrow's CSV reader.

That reader needs every row to have the same number of cells. People's files have titles, footers
and broken rows, each of which must keep its line number. So the text is rewritten with one cell to
a row, and a marker cell where each line ended. The markers then group the cells into records.
"""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from triad_server.model.arrays import Ints

# The delimiter of columns that are lined up with any number of spaces.
ALIGNED = "  "

# Neither character is in the text: its lines end in "\n" alone, and a NUL is refused earlier.
_CELL_END, _MARK = "\r", "\0"
_LINE_END = _CELL_END + _MARK + _CELL_END
_QUOTED_CELL = re.compile(r'(\r) *+("(?:[^"]++|"")*+"?)')


def split_records(lines: list[str], delimiter: str) -> tuple[pa.LargeListArray, Ints]:
    """Return the records, and the number of the line on which each ends, counting from 1.

    A last record whose quote is still open is left out, so some lines may remain unused.
    """
    separator = delimiter[0]
    text = "".join(lines).replace("\n\ufeff", "\n")  # Joined files keep their byte-order marks.
    text = text.removesuffix("\n").replace(separator, _CELL_END).replace("\n", _LINE_END)
    has_quotes = '"' in text
    if has_quotes and ' "' in text:
        # To pyarrow, a quote after padding is an ordinary character, so the padding is cut out.
        text = "".join(_QUOTED_CELL.split(_CELL_END + text))[1:]
    cells = _read_cells(text + _LINE_END, separator, skip_empty=delimiter == ALIGNED)
    is_mark = pc.equal(cells, _MARK)
    marks = np.flatnonzero(is_mark)
    line_counts = np.arange(1, len(marks) + 1)
    if len(marks) < len(lines):  # A quoted cell holds line ends of its own.
        line_counts = np.cumsum(pc.count_substring(cells, _MARK))[marks]
    cells = cells.filter(pc.invert(is_mark))
    if has_quotes and _CELL_END.encode() in cells.buffers()[2].to_pybytes():
        cells = pc.replace_substring(cells, _LINE_END, "\n")
        cells = pc.replace_substring(cells, _CELL_END, separator)
    offsets = np.append(0, marks - np.arange(len(marks)))
    return pa.LargeListArray.from_arrays(offsets, cells), line_counts


def _read_cells(text: str, separator: str, skip_empty: bool) -> pa.Array:
    # pyarrow needs an ASCII delimiter that is not in the text. The file's own delimiter has been
    # replaced throughout, so it serves if it is ASCII.
    if not separator.isascii():
        separator, text = "\x1f", text.replace("\x1f", " ")
    data = text.encode(errors="replace")
    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            column_names=["cell"], use_threads=False, block_size=min(len(data) + 1, 1 << 30)
        ),
        pyarrow.csv.ParseOptions(
            delimiter=separator, newlines_in_values=True, ignore_empty_lines=skip_empty
        ),
        pyarrow.csv.ConvertOptions(column_types={"cell": pa.large_string()}, check_utf8=False),
    )
    return table["cell"].combine_chunks()
