"""Read a Parquet file in batches of cells."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from triad_server.data.source import Batch, IsLevel, counted
from triad_server.errors import DataError
from triad_server.model.arrays import Bools, Ints

# A cell of text or a list may be huge, so few are looked at together.
_SCAN_ROWS, _SCAN_ROWS_OF_ANY_SIZE = 8192, 64


class ParquetFile:
    unit = "row"
    favours_point = True
    has_one_dialect = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self._empty: Bools | None = None
        self.notes: dict[str, str] = {}
        with self._open() as file:
            names, types = file.schema_arrow.names, file.schema_arrow.types
            self._n_rows = file.metadata.num_rows
            # pandas keeps an evenly spaced index, such as an id, in the metadata alone.
            self._ranges = [
                index
                for index in (file.schema_arrow.pandas_metadata or {}).get("index_columns", [])
                if isinstance(index, dict)
                and index["name"] not in (None, *names)
                and len(range(index["start"], index["stop"], index["step"]))
                == file.metadata.num_rows
            ]
        self.columns = [str(index["name"]).strip() for index in self._ranges]
        # By column: its name in the file, and how many before it have that name too.
        self._stored: dict[int, tuple[str, int]] = {}
        self._of_any_size: set[int] = set()
        seen: Counter[str] = Counter()
        for at, name in enumerate(names):
            if not name.startswith("__index_level_"):
                self._stored[len(self.columns)] = name, seen[name]
                if not pa.types.is_primitive(types[at]):
                    self._of_any_size.add(len(self.columns))
                self.columns.append(name.strip() or f"Unnamed: {at}")
                seen[name] += 1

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
            # Parquet's own layer passes a failed allocation on as text.
            if re.search("Out of memory|bad_alloc|alloc of size", str(error)):
                raise MemoryError from None
            raise DataError(
                f"{self._path} is a damaged or incomplete Parquet file; export it again"
            ) from None

    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]:
        empty_rows = 0
        for rows, arrays, progress in self._read(columns, size):
            empty = _all_null(arrays.values(), len(rows))
            if empty.any() and len(arrays) < len(self.columns):
                empty &= self._empty_rows(columns)[rows]
            empty_rows += int(empty.sum())
            if not empty.all():
                cells = {at: self._cells(array, at).filter(~empty) for at, array in arrays.items()}
                yield Batch(cells, rows[~empty], rows[~empty], {}, progress)
        if empty_rows:
            self.notes["empty row"] = f"skipped {counted(empty_rows, 'empty row')}"

    def _empty_rows(self, wanted: Sequence[int]) -> Bools:
        """Only the other columns can tell an applicant with nothing on file from an empty row.

        The file's statistics mostly settle that. If not, columns are read one at a time, the
        cheapest first, until no row is in doubt.
        """
        if self._empty is None:
            empty = np.full(self._n_rows, not self._has_full_column())
            others = set(range(len(self.columns))).difference(wanted)
            for at in [*wanted, *sorted(others, key=self._of_any_size.__contains__)]:
                if not empty.any():
                    break
                may_be_huge = at in others and at in self._of_any_size
                size = _SCAN_ROWS_OF_ANY_SIZE if may_be_huge else _SCAN_ROWS
                for rows, arrays, _ in self._read([at], size):
                    empty[rows] &= _all_null(arrays.values(), len(rows))
            self._empty = empty
        return self._empty

    def _has_full_column(self) -> bool:
        """Whether every row group has a column with a value in each row."""
        with self._open() as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            return all(any(map(_is_full, map(g.column, range(g.num_columns)))) for g in groups)

    def _read(
        self, columns: Sequence[int], size: int
    ) -> Iterator[tuple[Ints, dict[int, pa.Array], float]]:
        """Row numbers, the arrays of these columns, and the progress. No other is decoded."""
        stored = {at: self._stored[at] for at in columns if at in self._stored}
        done = 0
        with self._open() as file:
            names = list(dict.fromkeys(name for name, _ in stored.values()))
            for batch in file.iter_batches(size, columns=names, use_threads=False):
                rows = np.arange(done, done + len(batch))
                arrays = {
                    at: batch.column(batch.schema.get_all_field_indices(name)[namesakes])
                    for at, (name, namesakes) in stored.items()
                }
                batch.validate(full=True)
                for at, index in enumerate(self._ranges):
                    if at in columns:
                        arrays[at] = pa.array(index["start"] + index["step"] * rows)
                done += len(rows)
                yield rows, arrays, done / file.metadata.num_rows
            if done != file.metadata.num_rows:
                raise OSError("rows are missing")

    def _cells(self, array: pa.Array, column: int) -> pa.Array:
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        if any(is_kind(array.type) for is_kind in kinds):
            return array
        try:
            return array.cast(pa.large_string())
        except MemoryError:
            raise
        except pa.ArrowException:
            raise DataError(
                f"{self._path}: column '{self.columns[column]}' holds {array.type}, which is "
                "neither numbers nor text; convert it, or leave it out with --drop"
            ) from None


def _is_full(column: pq.ColumnChunkMetaData) -> bool:
    """The statistics count nulls, but not NaN."""
    may_hold_nan = column.physical_type in ("FLOAT", "DOUBLE", "FIXED_LEN_BYTE_ARRAY")
    if may_hold_nan or column.path_in_schema.startswith("__index_level_"):
        return False
    return bool(column.is_stats_set and column.statistics.null_count == 0)


def _all_null(arrays: Iterable[pa.Array], length: int) -> Bools:
    empty = np.ones(length, bool)
    for array in arrays:
        empty &= np.asarray(array.is_null(nan_is_null=True))
    return empty
