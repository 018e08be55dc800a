"""Read one sheet of an .xlsx workbook as records."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import closing
from datetime import datetime, time
from functools import partial
from itertools import islice
from typing import Any
from zipfile import ZipFile

import numpy as np
import pyarrow as pa

from triad_server.data.content import Content
from triad_server.data.layout import SAMPLE_LINES, find_layout
from triad_server.data.numerals import with_certain_point
from triad_server.data.records import RecordFile, Records
from triad_server.errors import DataError
from triad_server.model.encoding import level_text

MAX_CELLS = 10_000_000
MAX_SHEETS = 50
MAX_ROWS = 1_048_576  # Excel's own limit.
# openpyxl builds an object for each XML element, even an empty cell or an unused style. A real
# workbook has about one element for each byte of its file, or fewer.
MAX_ELEMENTS_PER_BYTE, ELEMENTS_ALWAYS_READ = 10, 300_000
_ROWS_AT_A_TIME = 1024
_ROWS = pa.large_list(pa.large_string())


class Workbook(RecordFile):
    """The sheet that holds the data. It is kept in memory, as parsing is too slow to repeat."""

    def __init__(self, content: Content, expected: Sequence[str]) -> None:
        super().__init__(content)
        self._cells_read = 0
        self._require_few_elements()
        self._rows, sheet_name = self._load(expected)
        self._width = int(np.diff(self._rows.offsets).max(initial=0))
        self._require_few_cells(len(self._rows) * self._width)
        sample = self._padded(0, SAMPLE_LINES).to_pylist()
        self._use_layout(find_layout(sample, range(1, len(sample) + 1), expected))
        if sheet_name:
            self.notes["sheet"] = f"read only the sheet '{sheet_name}'"

    def records(self, skip: int, size: int) -> Iterator[Records]:
        for start in range(skip, len(self._rows), size):
            cells = self._padded(start, size)
            places = np.arange(len(cells)) + start + 1
            yield Records(cells, places, places[-1] / len(self._rows))

    def _padded(self, start: int, count: int) -> pa.LargeListArray:
        """Pad the filled rows to one width, as a workbook omits the empty cells at a row's end."""
        rows = self._rows[start : start + count].to_pylist()
        return pa.array([row and row + [""] * (self._width - len(row)) for row in rows], _ROWS)

    def _load(self, expected: Sequence[str]) -> tuple[pa.LargeListArray, str | None]:
        """Return the rows of the sheet that holds the data, and its name if there are others."""
        import openpyxl  # Here, so that reading other files does not wait for the import.

        def fitness(sheet: Any) -> int:
            sample = list(islice(self._rows_of(sheet), SAMPLE_LINES))
            layout = find_layout(sample, range(len(sample)), expected)
            return layout.expected_names if layout else -1

        # openpyxl warns of the styles and extensions that it skips, none of which holds data.
        with self._content.open() as file, warnings.catch_warnings(action="ignore"):
            try:
                with closing(
                    openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
                ) as book:
                    sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
                    sheet = max(sheets[:MAX_SHEETS], key=fitness)
                    self._cells_read = 0  # The samples of all sheets shared one allowance.
                    rows = self._rows_of(sheet)
                    parts = iter(lambda: list(islice(rows, _ROWS_AT_A_TIME)), [])
                    cells = pa.chunked_array((pa.array(part, _ROWS) for part in parts), _ROWS)
                    return cells.combine_chunks(), sheet.title if len(sheets) > 1 else None
            except (DataError, MemoryError):
                raise
            except Exception:  # openpyxl has no error of its own for a damaged file.
                raise DataError(
                    f"{self._path} is a damaged Excel workbook; save it again"
                ) from None

    def _rows_of(self, sheet: Any) -> Iterator[list[str]]:
        sheet.reset_dimensions()  # openpyxl stops at the stated size, which may be too small.
        characters = 0
        for number, row in enumerate(sheet.iter_rows(values_only=True), start=1):
            if number > MAX_ROWS:
                raise DataError(f"{self._path} has a row past Excel's limit of {MAX_ROWS:,}")
            if not row:
                yield []
                continue
            self._cells_read += len(row)
            self._require_few_cells(self._cells_read)
            texts = ["" if value is None else _as_text(value) for value in row]
            # A workbook stores a text once, so its unpacked size does not bound the cells' text.
            characters += sum(map(len, texts))
            self._content.require_unpackable(characters)
            while texts and not texts[-1]:
                texts.pop()
            yield texts

    def _require_few_elements(self) -> None:
        elements = 0
        with self._content.open() as file, ZipFile(file) as archive:
            for member in archive.infolist():
                with archive.open(member) as part:
                    for block in iter(partial(part.read, 1 << 20), b""):
                        elements += block.count(b"<") - block.count(b"</")
        if elements > max(ELEMENTS_ALWAYS_READ, MAX_ELEMENTS_PER_BYTE * self._content.packed_size):
            raise DataError(
                f"{self._path} has {elements:,} cells, styles and other elements, over the limit "
                f"of {MAX_ELEMENTS_PER_BYTE} for each byte of the file; save the data as CSV"
            )

    def _require_few_cells(self, cells: int) -> None:
        if cells > MAX_CELLS:
            raise DataError(
                f"{self._path} is over the limit of {MAX_CELLS:,} cells in a sheet; save it as CSV"
            )


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return with_certain_point(level_text(value))
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)
