"""Read a Parquet file in batches of cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from triad_server.data.content import Content
from triad_server.data.source import Batch, FormatReader, IsLevel
from triad_server.errors import DataError
from triad_server.model.arrays import Bools, Ints

# Parquet stores a repeated value once, so real data shrinks far more than in a gzip file.
MAX_EXPANSION = 1000
_BYTES_PER_VALUE = 8
# A batch of long texts ends early, once it takes this much memory.
_BATCH_BYTES = 64 << 20
# The search for empty rows reads fewer cells at once from a column of text, which may be long.
_SCAN_ROWS, _SCAN_TEXT_ROWS = 8192, 64


class ParquetFile(FormatReader):
    """A Parquet file, of which only the needed columns are decoded."""

    def __init__(self, content: Content) -> None:
        super().__init__(content)
        self._empty: Bools | None = None
        with self._open() as file:
            names, types = file.schema_arrow.names, file.schema_arrow.types
            self._n_rows = file.metadata.num_rows
            content.require_unpackable(self._n_rows * _BYTES_PER_VALUE, MAX_EXPANSION)
            # pandas keeps an evenly spaced index, such as an id, in the metadata alone.
            self._range_indexes = [
                index
                for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
                if isinstance(index, dict)
                and index["name"] not in (None, *names)
                and len(range(index["start"], index["stop"], index["step"])) == self._n_rows
            ]
        self.columns = [str(index["name"]).strip() for index in self._range_indexes]
        # For each column: its name in the file, and how many earlier columns have that name too.
        self._stored: dict[int, tuple[str, int]] = {}
        self._types: dict[int, pa.DataType] = {}
        seen: Counter[str] = Counter()
        for at, name in enumerate(names):
            if not name.startswith("__index_level_"):
                self._stored[len(self.columns)] = name, seen[name]
                self._types[len(self.columns)] = types[at]
                self.columns.append(name.strip() or f"Unnamed: {at}")
                seen[name] += 1
        # A list can repeat one long text without limit, so a nested column is never decoded.
        self._nested = {at for at, kind in self._types.items() if pa.types.is_nested(kind)}

    @contextmanager
    def _open(self) -> Iterator[pq.ParquetFile]:
        try:
            # Without a buffer size, pyarrow loads each row group whole.
            with pq.ParquetFile(
                self._path, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (DataError, MemoryError):
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError) as error:
            # Arrow's Parquet library reports a failed allocation only in the error's text.
            if re.search("Out of memory|bad_alloc|alloc of size", str(error)):
                raise MemoryError from None
            raise DataError(
                f"{self._path} is a damaged or incomplete Parquet file; export it again"
            ) from None

    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]:
        for at in self._nested.intersection(columns):
            raise self._unreadable(at)
        empty_rows = 0
        for rows, arrays, progress in self._read(columns, size):
            empty = _all_null(arrays.values(), len(rows))
            if empty.any() and len(arrays) < len(self.columns):
                empty &= self._empty_rows(columns)[rows]
            empty_rows += int(empty.sum())
            if not empty.all():
                cells = {at: self._cells(array, at).filter(~empty) for at, array in arrays.items()}
                yield Batch(cells, rows[~empty], rows[~empty], {}, progress)
        self._note_skipped(empty_rows, "empty row")

    def _empty_rows(self, wanted: Sequence[int]) -> Bools:
        """Mark the rows that are null in every column, and so are no applicants.

        An applicant with nothing on file still has a value, such as an id, in a column that is not
        wanted. The file's statistics mostly show that no row is empty. If they do not, columns are
        read one at a time, with text last, until no row is in doubt.
        """
        if self._empty is None:
            empty = np.full(self._n_rows, not self._has_full_column())
            others = set(range(len(self.columns))).difference(wanted, self._nested)
            texts = {at for at, kind in self._types.items() if not pa.types.is_primitive(kind)}
            for at in [*wanted, *sorted(others - texts), *sorted(others & texts)]:
                if not empty.any():
                    break
                size = _SCAN_TEXT_ROWS if at in others & texts else _SCAN_ROWS
                for rows, arrays, _ in self._read([at], size):
                    empty[rows] &= _all_null(arrays.values(), len(rows))
            self._empty = empty
        return self._empty

    def _has_full_column(self) -> bool:
        """Say whether every row group has a column with a value in each row."""
        with self._open() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return all(any(map(_is_full, map(g.column, range(g.num_columns)))) for g in groups)

    def _read(
        self, columns: Sequence[int], size: int
    ) -> Iterator[tuple[Ints, dict[int, pa.Array], float]]:
        """Yield row numbers, these columns' arrays, and the share of the file that is read."""
        stored = {at: self._stored[at] for at in columns if at in self._stored}
        done = 0
        with self._open() as file:
            names = list(dict.fromkeys(name for name, _ in stored.values()))
            for batch in self._bounded_batches(file, names, size):
                rows = np.arange(done, done + len(batch))
                arrays = {
                    at: batch.column(batch.schema.get_all_field_indices(name)[occurrence])
                    for at, (name, occurrence) in stored.items()
                }
                for at, index in enumerate(self._range_indexes):
                    if at in columns:
                        arrays[at] = pa.array(index["start"] + index["step"] * rows)
                done += len(rows)
                yield rows, arrays, done / self._n_rows
            if done != self._n_rows:
                raise OSError("rows are missing")

    def _bounded_batches(
        self, file: pq.ParquetFile, names: list[str], size: int
    ) -> Iterator[pa.RecordBatch]:
        """Decode up to `size` rows at a time, and refuse a file that unpacks past the limit.

        One stored text can stand for a cell in every row. So rows are decoded in steps that would
        stay within the limit even then, and the steps are joined into batches.
        """
        values, longest_row = _stored_sizes(file.metadata, names)
        self._content.require_unpackable(values * _BYTES_PER_VALUE + longest_row, MAX_EXPANSION)
        step = min(size, self._content.most_bytes(MAX_EXPANSION) // max(1, longest_row))
        parts: list[pa.RecordBatch] = []
        n_rows = n_bytes = total_bytes = 0
        for stored in file.iter_batches(step, columns=names, use_threads=False):
            stored.validate(full=True)
            parts.append(part := _without_dictionaries(stored))
            n_rows, n_bytes = n_rows + len(part), n_bytes + part.get_total_buffer_size()
            self._content.require_unpackable(total_bytes + n_bytes, MAX_EXPANSION)
            if n_rows + step > size or n_bytes > _BATCH_BYTES:
                yield pa.concat_batches(parts)
                parts, n_rows, n_bytes, total_bytes = [], 0, 0, total_bytes + n_bytes
        if parts:
            yield pa.concat_batches(parts)

    def _cells(self, array: pa.Array, column: int) -> pa.Array:
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        if any(is_kind(array.type) for is_kind in kinds):
            return array
        try:
            return array.cast(pa.large_string())
        except MemoryError:
            raise
        except pa.ArrowException:
            raise self._unreadable(column) from None

    def _unreadable(self, column: int) -> DataError:
        return DataError(
            f"{self._path}: column '{self.columns[column]}' holds {self._types[column]}, which is "
            "neither numbers nor text; convert it or, if it is not needed, leave it out with --drop"
        )


def _stored_sizes(metadata: pq.FileMetaData, names: list[str]) -> tuple[int, int]:
    """Return how many values these columns hold, and a bound on the bytes of text in one row."""
    wanted, values, longest_row = set(names), 0, 0
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        text_bytes = 0
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in wanted:
                values += chunk.num_values
                if chunk.physical_type.endswith("BYTE_ARRAY"):
                    text_bytes += chunk.total_uncompressed_size
        longest_row = max(longest_row, text_bytes)
    return values, longest_row


def _without_dictionaries(batch: pa.RecordBatch) -> pa.RecordBatch:
    for at, field in enumerate(batch.schema):
        if pa.types.is_dictionary(field.type):
            batch = batch.set_column(at, field.name, batch.column(at).dictionary_decode())
    return batch


def _is_full(column: pq.ColumnChunkMetaData) -> bool:
    """Say whether the statistics prove that no cell is missing. They do not count NaN."""
    may_hold_nan = column.physical_type in ("FLOAT", "DOUBLE", "FIXED_LEN_BYTE_ARRAY")
    if may_hold_nan or column.path_in_schema.startswith("__index_level_"):
        return False
    return bool(column.is_stats_set and column.statistics.null_count == 0)


def _all_null(arrays: Iterable[pa.Array], length: int) -> Bools:
    empty = np.ones(length, bool)
    for array in arrays:
        empty &= np.asarray(array.is_null(nan_is_null=True))
    return empty
