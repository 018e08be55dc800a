"""Split a text file into batches of cells, and tell records from other lines."""

import csv
import json
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from io import TextIOWrapper
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from triad_server.data.layout import SAMPLE_LINES, find_layout
from triad_server.data.source import Batch, IsLevel, ReadOptions, counted, loose_name
from triad_server.errors import DataError
from triad_server.model.arrays import Ints

MAX_LINE = 1_000_000
_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale)\s*(:|\(.*\))?$"


class DelimitedFile:
    unit = "line"

    def __init__(
        self, path: Path, first_bytes: bytes, options: ReadOptions, expected: Sequence[str]
    ) -> None:
        self._path = path
        self._encoding = options.encoding or json.detect_encoding(first_bytes)
        self._progress = 0.0
        delimiter = "\t" if options.delimiter in ("tab", r"\t") else options.delimiter
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '" \r\n'):
            raise DataError("--delimiter takes one visible character, such as ';', or the word tab")
        sample = list(islice(self._lines(), SAMPLE_LINES))
        if re.match(r'\s*(\[?\s*\{\s*"|<[?!]|<html|<table)', "".join(sample), re.IGNORECASE):
            raise DataError(f"{path} holds JSON or markup; save it as CSV or Parquet")
        layout = find_layout(sample, delimiter, expected)
        if layout is None:
            raise DataError(f"{path} is empty, or has no header in its first {SAMPLE_LINES} lines")
        if layout.is_data:
            raise DataError(
                f"{path} has no header: line {layout.header_end} holds numbers, not column "
                "names; add a line that names every column"
            )
        self._layout = layout
        self.columns = [name or f"Unnamed: {at}" for at, name in enumerate(layout.names)]
        self.favours_point = layout.delimiter == ","
        self.notes: dict[str, str] = {}
        if layout.title_lines:
            self.notes["title"] = f"skipped {counted(layout.title_lines, 'line')} above the header"

    def _lines(self) -> Iterator[str]:
        number = 0
        try:
            size = self._path.stat().st_size
            with self._path.open("rb") as raw, TextIOWrapper(raw, self._encoding) as file:
                while line := file.readline(MAX_LINE + 1):
                    number += 1
                    if "\0" in line:
                        raise DataError(
                            f"{self._path}, line {number}, holds binary data; if the file is "
                            "text, name its encoding with --encoding"
                        )
                    if len(line) > MAX_LINE:
                        raise DataError(
                            f"{self._path}, line {number}, is over the limit of {MAX_LINE:,} "
                            "characters"
                        )
                    if number % 64 == 1:
                        self._progress = raw.tell() / size
                    yield line.removeprefix("\ufeff")
            self._progress = 1.0
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                number += error.object.count(b"\n", 0, error.start)
            raise DataError(
                f"{self._path} is not {self._encoding} text (line {number + 1}); name its "
                "encoding, such as --encoding cp1252 for a file from Windows or Excel"
            ) from None
        except LookupError:
            raise DataError(f"--encoding '{self._encoding}' is not a text encoding") from None
        except OSError as error:
            raise DataError(f"cannot read {self._path}: {error.strerror}") from None

    def _split(self, lines: list[str], rest: Iterator[str], first: int) -> tuple[pa.Array, Ints]:
        """Records and their line numbers. `lines` grows if its last record runs on."""
        delimiter, count, limit = self._layout.delimiter, len(lines), csv.field_size_limit()
        if not any('"' in line or len(line) > limit for line in lines):
            records = pc.split_pattern(pa.array(lines, pa.large_string()), delimiter)
            return records, np.arange(first, first + count)

        def feed() -> Iterator[str]:
            yield from lines
            for line in rest:
                lines.append(line)
                yield line
            yield ""  # Only a quote that is still open asks for more.

        reader = csv.reader(feed(), delimiter=delimiter, skipinitialspace=True)
        rows, starts = [], []
        while (start := reader.line_num) < count:
            try:
                rows.append(next(reader) or [""])
                if reader.line_num > start + 1:
                    # Leniency lets padding follow a quote, but must not let a quote eat rows.
                    span = [re.sub('" +', '"', line) for line in lines[start : reader.line_num]]
                    list(csv.reader(span, delimiter=delimiter, skipinitialspace=True, strict=True))
                    self.notes.setdefault(
                        "quoted", f"a quoted cell spans several lines at line {first + start}"
                    )
            except csv.Error:
                raise DataError(
                    f"{self._path}, line {first + start}, has a quote that is not closed, or a "
                    f"cell over the limit of {limit:,} characters"
                ) from None
            starts.append(first + start)
        return pa.array(rows, pa.list_(pa.large_string())), np.array(starts)

    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]:
        rest = islice(self._lines(), self._layout.header_end, None)
        line, row = self._layout.header_end + 1, 0
        skipped: Counter[str] = Counter()
        while lines := list(islice(rest, size)):
            records, places = self._split(lines, rest, line)
            cells = pc.utf8_trim_whitespace(records.values)
            bounds = records.offsets.to_numpy()
            kept, faults = self._sift(cells, bounds, places, is_level, skipped)
            if len(kept):
                starts = pa.array(bounds[kept], mask=np.isin(kept, list(faults)))
                taken = {at: cells.take(pc.add(starts, at)) for at in columns}
                if faults and 0 in taken:
                    # No stray delimiter can shift the first cell, and it is often the id.
                    taken[0] = cells.take(bounds[kept])
                moved = {int(np.searchsorted(kept, at)): fault for at, fault in faults.items()}
                yield Batch(taken, row + kept, places[kept], moved, self._progress)
            line, row = line + len(lines), row + len(records)
        self.notes |= {what: f"skipped {counted(n, what)}" for what, n in skipped.items() if n}

    def _sift(
        self, cells: pa.Array, bounds: Ints, places: Ints, is_level: IsLevel, skipped: Counter[str]
    ) -> tuple[Ints, dict[int, str]]:
        """The records to keep, and what is wrong with those that are no applicant's."""
        names, width = self._layout.names, self._layout.row_width
        filled = np.flatnonzero(pc.binary_length(cells).to_numpy())
        edges = np.searchsorted(filled, bounds)
        counts, widths = np.diff(edges), np.diff(bounds)
        kept = np.flatnonzero(counts)
        skipped["empty row"] += len(counts) - len(kept)
        firsts, lasts = filled[edges[kept]], filled[edges[kept + 1] - 1]
        leads = cells.take(firsts)
        ragged = (widths[kept] != width) | (lasts - bounds[kept] >= len(names))
        total = np.asarray(pc.match_substring_regex(leads, _TOTAL))
        remark = np.asarray(pc.match_substring_regex(leads, r"\pL\S* \S")) & (counts[kept] == 1)
        footer = total | (remark & (len(names) > 2))
        heading = np.asarray(pc.is_in(leads, pa.array(names, leads.type)))
        header = [loose_name(name) for name in names if name]
        faults, repeats = {}, []
        for at in np.flatnonzero(ragged | footer | heading):
            record = int(kept[at])
            texts = cells[bounds[record] : bounds[record + 1]].to_pylist() if heading[at] else []
            again = [loose_name(text) for text in texts if text]
            if again == header:
                repeats.append(at)
            elif sorted(again) == sorted(header):
                raise DataError(
                    f"{self._path}, line {places[record]}, repeats the header in another order; "
                    "give all rows one column order"
                )
            elif ragged[at]:
                found = (
                    widths[record] if widths[record] != width else lasts[at] - bounds[record] + 1
                )
                faults[record] = (
                    f"has {counted(found, 'cell')} where "
                    f"{width if found != width else len(names)} are expected; correct the line, "
                    "or delete it if it is a footer"
                )
            elif footer[at] and not is_level(firsts[at] - bounds[record], leads[at].as_py()):
                faults[record] = "looks like a total or a footer, not an applicant; delete it"
        skipped["repeated header line"] += len(repeats)
        return np.delete(kept, repeats), faults
