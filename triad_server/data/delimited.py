"""Read a text file as records: its encoding, its delimiter, its limits and its quotes."""

import json
import re
from collections.abc import Iterator, Sequence
from functools import partial
from io import TextIOWrapper
from itertools import islice
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from triad_server.data.content import Content
from triad_server.data.layout import SAMPLE_LINES, TableLayout, find_layout
from triad_server.data.records import RecordFile, Records
from triad_server.data.source import ReadOptions
from triad_server.data.splitting import ALIGNED, split_records
from triad_server.errors import DataError
from triad_server.model.arrays import Ints

MAX_LINE = 1_000_000
MAX_CELL = 131_072
# Splitting costs some 50 bytes for each delimiter. So no more characters are read at once than
# this, or than the file has bytes on disk if that is more.
_CHARACTERS_AT_ONCE = 8_000_000
# The header is sought among this many cells, so that a file with too many columns fails quickly.
_SAMPLE_CELLS = 200_000
_SPACES = [ALIGNED, " "]
# In a tie the earlier delimiter wins. Commas and spaces come last, as numbers and prose hold them.
_DELIMITERS = ["\t", ";", "|", ",", *_SPACES]
_NAMED_DELIMITERS = {"tab": ["\t"], r"\t": ["\t"], "space": _SPACES, " ": _SPACES}


class DelimitedFile(RecordFile):
    """A CSV file, or other text whose cells are separated by one delimiter."""

    unit = "line"

    def __init__(self, content: Content, options: ReadOptions, expected: Sequence[str]) -> None:
        super().__init__(content)
        self._encoding = options.encoding or json.detect_encoding(content.first_bytes)
        with content.open() as raw, self._decoded(raw) as file:
            sample = self._read_lines(file, SAMPLE_LINES, 0)
        if re.match(r'\s*(\[?\s*\{\s*"|<[?!]|<html|<table)', "".join(sample), re.IGNORECASE):
            raise DataError(f"{self._path} holds JSON or markup; save it as CSV or Parquet")
        delimiter = options.delimiter
        if sample and (hint := re.fullmatch(r'(?i)"?sep=([^" \n])"?[,;\s]*', sample[0])):
            delimiter, sample[0] = delimiter or hint[1], "\n"
        self._delimiter, layout = _best_split(sample, _candidates(delimiter), expected)
        self._use_layout(layout)
        self.favours_point = self._delimiter in (",", *_SPACES)

    def records(self, skip: int, size: int) -> Iterator[Records]:
        with self._content.open() as raw, self._decoded(raw) as file:
            done = len(self._read_lines(file, skip, 0))
            # The lines of a record whose quote is still open are kept for the next round.
            lines: list[str] = []
            while more := self._read_lines(file, max(size, len(lines)), done + len(lines)):
                lines += more
                records, ends = split_records(lines, self._delimiter)
                bounds = np.append(0, ends)
                self._check_quotes(records, lines, bounds, done)
                yield Records(records, done + 1 + bounds[:-1], raw.tell() / self._content.size)
                done, lines = done + int(bounds[-1]), lines[bounds[-1] :]
                if sum(map(len, lines)) > MAX_LINE:
                    break
            if lines:
                raise self._bad_quote(done + 1)

    def _decoded(self, raw: IO[bytes]) -> TextIOWrapper:
        try:
            return TextIOWrapper(raw, self._encoding)
        except LookupError:
            raise DataError(f"--encoding '{self._encoding}' is not a text encoding") from None

    def _read_lines(self, file: TextIOWrapper, count: int, done: int) -> list[str]:
        """Read up to `count` lines. `done` is the number of lines that were read before."""
        lines: list[str] = []
        characters, most = 0, max(_CHARACTERS_AT_ONCE, self._content.packed_size)
        try:
            for line in islice(iter(partial(file.readline, MAX_LINE + 1), ""), count):
                lines.append(line)
                if "\0" in line:
                    raise DataError(
                        f"{self._path}, line {done + len(lines)}, holds binary data; if the file "
                        "is text, name its encoding with --encoding"
                    )
                if len(line) > MAX_LINE:
                    raise DataError(
                        f"{self._path}, line {done + len(lines)}, is over the limit of "
                        f"{MAX_LINE:,} characters"
                    )
                if (characters := characters + len(line)) > most:
                    break
        except UnicodeError as error:
            number = done + len(lines) + 1
            if isinstance(error, UnicodeDecodeError):  # The decoder reads ahead of the lines.
                number += error.object.count(b"\n", 0, error.start)
            raise DataError(
                f"{self._path} is not {self._encoding} text (line {number}); name its "
                "encoding, such as --encoding cp1252 for a file from Windows or Excel"
            ) from None
        return lines

    def _check_quotes(
        self, records: pa.LargeListArray, lines: list[str], bounds: Ints, done: int
    ) -> None:
        """Refuse a stray quote that has swallowed the rows after it."""
        spans_lines = np.diff(bounds) > 1
        if not spans_lines.any() and max(map(len, lines)) <= MAX_CELL:
            return
        too_long = np.asarray(pc.utf8_length(records.flatten())) > MAX_CELL
        for at in np.asarray(records.value_parent_indices())[too_long]:
            raise self._bad_quote(done + 1 + int(bounds[at]))
        for at in np.flatnonzero(spans_lines):
            line = done + 1 + int(bounds[at])
            # A cell that was really quoted ends at its closing quote, padding aside.
            written = "".join(lines[bounds[at] : bounds[at + 1]]).replace(" ", "")
            for cell in records[at].as_py():
                quoted = '"' + cell.replace('"', '""').replace(" ", "") + '"'
                if "\n" in cell and quoted not in written:
                    raise self._bad_quote(line)
            self.notes.setdefault("quoted", f"a quoted cell spans several lines at line {line}")

    def _bad_quote(self, line: int) -> DataError:
        return DataError(
            f"{self._path}, line {line}, has a quote that is not closed, or a cell over the "
            f"limit of {MAX_CELL:,} characters"
        )


def _candidates(delimiter: str | None) -> list[str]:
    if delimiter is None:
        return _DELIMITERS
    if delimiter in _NAMED_DELIMITERS:
        return _NAMED_DELIMITERS[delimiter]
    if len(delimiter) != 1 or delimiter in '"\r\n\0':
        raise DataError("--delimiter takes one character, such as ';', or the word tab or space")
    return [delimiter]


def _best_split(
    sample: list[str], delimiters: list[str], expected: Sequence[str]
) -> tuple[str, TableLayout | None]:
    """Choose the delimiter that makes the lines most like a table, and give that layout."""
    layouts = {}
    for delimiter in delimiters:
        records, ends = split_records(sample, delimiter)
        count = np.searchsorted(records.offsets, _SAMPLE_CELLS)
        layout = find_layout(records[:count].to_pylist(), ends[:count].tolist(), expected)
        # Any phrase splits at its spaces, so a space is a delimiter only if the rows split alike.
        if layout and (layout.is_table or delimiter not in _SPACES or delimiters == _SPACES):
            layouts[delimiter] = layout

    def fitness(delimiter: str) -> tuple[int, ...]:
        layout = layouts[delimiter]
        return (
            layout.expected_names,
            layout.is_table,
            len(layout.names) > 1,
            delimiter not in _SPACES,
            -layout.title_lines,
            sum(len(row) == layout.row_width for row in layout.body),
        )

    best = max(layouts, key=fitness, default=delimiters[0])
    return best, layouts.get(best)
