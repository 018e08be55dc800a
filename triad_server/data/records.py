"""Tell applicants from the other rows of a text file or a sheet: blanks, headers and footers."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from triad_server.data.layout import SAMPLE_LINES, TableLayout
from triad_server.data.source import Batch, FormatReader, IsLevel, counted, loose_name
from triad_server.errors import DataError
from triad_server.model.arrays import Ints

# Excel can export every row of a sheet, filled or not, and an applicant can take several lines. A
# file with still more lines that start no applicant is damaged, and would only cost time.
MAX_OTHER_ROWS, _OTHER_ROWS_PER_APPLICANT = 1_048_576, 25
_TOTAL = r"(?i)^((grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale)\s*(:|\(.*\))?$"
_PHRASE = r"\pL\S* \S"


@dataclass(frozen=True)
class Records:
    """Consecutive rows as they were split, with the line or row number at which each starts."""

    cells: pa.LargeListArray  # a list of texts for each record; their lengths may differ
    places: Ints
    progress: float


class RecordFile(FormatReader):
    """The base of the text and workbook readers, where a row may be a title, footer or blank."""

    has_one_dialect = True

    def _use_layout(self, layout: TableLayout | None) -> None:
        path = self._path
        if layout is None:
            raise DataError(
                f"{path} is empty, or has no header in its first {SAMPLE_LINES} {self.unit}s"
            )
        if layout.header_is_a_record:
            raise DataError(
                f"{path} has no header: {self.unit} {layout.header_end} holds values, not column "
                f"names; add a {self.unit} that names every column"
            )
        self._layout = layout
        self.columns = [name or f"Unnamed: {at}" for at, name in enumerate(layout.names)]
        self._note_skipped(layout.title_lines, self.unit, " above the header")

    @abstractmethod
    def records(self, skip: int, size: int) -> Iterator[Records]:
        """Yield the records after the first `skip` lines, about `size` at a time."""

    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]:
        first_row = n_applicants = 0
        skipped: Counter[str] = Counter()
        for records in self.records(self._layout.header_end, size):
            applicants, faults = self._find_applicants(records, is_level, skipped)
            n_applicants += len(applicants) - len(faults)
            other_rows = records.places.max(initial=0) - n_applicants
            if other_rows > MAX_OTHER_ROWS + _OTHER_ROWS_PER_APPLICANT * n_applicants:
                raise DataError(
                    f"{self._path} is over the limit of {MAX_OTHER_ROWS:,} {self.unit}s that are "
                    "empty, malformed, inside quotes or copies of the header; delete them"
                )
            cells, starts = records.cells.values, records.cells.offsets.to_numpy()
            for part in range(0, len(applicants), size):
                kept = applicants[part : part + size]
                faulty = np.isin(kept, list(faults))
                sound_starts = pa.array(starts[kept], mask=faulty)
                taken = {at: cells.take(pc.add(sound_starts, at)) for at in columns}
                if faults and 0 in taken:
                    # No stray delimiter can shift the first cell, and it is often the id.
                    taken[0] = cells.take(starts[kept])
                problems = {at: faults[kept[at]] for at in np.flatnonzero(faulty).tolist()}
                yield Batch(
                    taken, first_row + kept, records.places[kept], problems, records.progress
                )
            first_row += len(records.cells)
        for what, count in skipped.items():
            self._note_skipped(count, what)

    def _find_applicants(
        self, records: Records, is_level: IsLevel, skipped: Counter[str]
    ) -> tuple[Ints, dict[int, str]]:
        """Return the records to keep, and the fault of each kept record that cannot be scored."""
        names, width = self._layout.names, self._layout.row_width
        cells, bounds = records.cells.values, records.cells.offsets.to_numpy()
        is_blank = pc.or_(pc.equal(pc.binary_length(cells), 0), pc.utf8_is_space(cells))
        filled = np.flatnonzero(pc.invert(is_blank))
        # Record r's filled cells are filled[edges[r] : edges[r + 1]].
        edges = np.searchsorted(filled, bounds)
        kept = np.flatnonzero(np.diff(edges))
        skipped["empty row"] += len(records.cells) - len(kept)

        firsts, lasts, starts = filled[edges[kept]], filled[edges[kept + 1] - 1], bounds[kept]
        widths, filled_widths = np.diff(bounds)[kept], lasts - starts + 1
        first_texts = pc.utf8_trim_whitespace(cells.take(firsts))
        is_ragged = (widths != width) | (filled_widths > len(names))
        is_total = np.asarray(pc.match_substring_regex(first_texts, _TOTAL))
        is_lone_phrase = (firsts == lasts) & (len(names) > 2)
        is_lone_phrase[is_lone_phrase] = pc.match_substring_regex(
            first_texts.filter(is_lone_phrase), _PHRASE
        )
        like_header = np.asarray(pc.is_in(first_texts, pa.array(names, first_texts.type)))

        faults, repeats = {}, []
        for at in np.flatnonzero(is_ragged | is_total | is_lone_phrase | like_header):
            record, column = int(kept[at]), int(firsts[at] - starts[at])
            first_text = first_texts[at].as_py()
            if like_header[at] and self._repeats_header(records, record):
                repeats.append(at)
            elif is_ragged[at]:
                found, expected = (
                    (widths[at], width) if widths[at] != width else (filled_widths[at], len(names))
                )
                faults[record] = (
                    f"has {counted(found, 'cell')} where {expected} are expected; correct the "
                    f"{self.unit}, or delete it if it is a footer"
                )
            elif not is_level(column, first_text) and (
                is_total[at]
                or (is_lone_phrase[at] and not self._layout.could_be_a_value(column, first_text))
            ):
                faults[record] = "looks like a total or a footer, not an applicant; delete it"
        skipped[f"repeated header {self.unit}"] += len(repeats)
        return np.delete(kept, repeats), faults

    def _repeats_header(self, records: Records, record: int) -> bool:
        header = [loose_name(name) for name in self._layout.names if name]
        texts = [loose_name(text) for text in records.cells[record].as_py() if text.strip()]
        if texts != header and sorted(texts) == sorted(header):
            raise DataError(
                f"{self._path}, {self.unit} {records.places[record]}, repeats the header in "
                "another order; give all rows one column order"
            )
        return texts == header
