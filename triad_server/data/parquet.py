"""Read a Parquet file in batches of cells."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from triad_server.data.source import Batch, IsLevel, counted
from triad_server.errors import DataError
from triad_server.model.arrays import Bools, Ints

_SCAN_ROWS = 8192


class ParquetFile:
    unit = "row"
    favours_point = True
    has_one_dialect = False

    def __init__(self, path: Path) -> None:
        self._path = path
        self.notes: dict[str, str] = {}
        with self._open() as file:
            names = file.schema_arrow.names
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
        seen: Counter[str] = Counter()
        for at, name in enumerate(names):
            if not name.startswith("__index_level_"):
                self._stored[len(self.columns)] = name, seen[name]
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
        except DataError:
            raise
        except (pa.ArrowException, OSError, ValueError, KeyError):
            raise DataError(
                f"{self._path} is a damaged or incomplete Parquet file; export it again"
            ) from None

    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]:
        empty_rows = 0
        for rows, arrays, progress in self._read(columns, size):
            empty = _all_null(arrays.values(), len(rows))
            if empty.any() and len(arrays) < len(self.columns):
                empty = np.isin(rows, self._empty_rows)
            empty_rows += int(empty.sum())
            if not empty.all():
                cells = {at: self._cells(array, at).filter(~empty) for at, array in arrays.items()}
                yield Batch(cells, rows[~empty], rows[~empty], {}, progress)
        if empty_rows:
            self.notes["empty row"] = f"skipped {counted(empty_rows, 'empty row')}"

    @cached_property
    def _empty_rows(self) -> Ints:
        """Only the other columns can tell an applicant with nothing on file from an empty row."""
        everything = self._read(range(len(self.columns)), _SCAN_ROWS)
        return np.concatenate(
            [rows[_all_null(arrays.values(), len(rows))] for rows, arrays, _ in everything]
        )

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
        except pa.ArrowException:
            raise DataError(
                f"{self._path}: column '{self.columns[column]}' holds {array.type}, which is "
                "neither numbers nor text; convert it, or leave it out with --drop"
            ) from None


def _all_null(arrays: Iterable[pa.Array], length: int) -> Bools:
    empty = np.ones(length, bool)
    for array in arrays:
        empty &= np.asarray(array.is_null(nan_is_null=True))
    return empty
