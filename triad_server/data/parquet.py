"""Read a Parquet file in batches of cells."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from triad_server.data.source import Batch, IsLevel, counted
from triad_server.errors import DataError


class ParquetFile:
    unit = "row"
    favours_point = True

    def __init__(self, path: Path) -> None:
        self._path = path
        self.notes: dict[str, str] = {}
        with self._open() as file:
            names = file.schema_arrow.names
            self._stored = [at for at, n in enumerate(names) if not n.startswith("__index_level_")]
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
        self.columns += [names[at].strip() or f"Unnamed: {at}" for at in self._stored]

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
        done = empty_rows = 0
        with self._open() as file:
            for batch in file.iter_batches(size, use_threads=False):
                rows = np.arange(done, done + len(batch))
                arrays = [pa.array(index["start"] + index["step"] * rows) for index in self._ranges]
                arrays += [batch.column(at) for at in self._stored]
                empty = np.ones(len(rows), bool)
                for array in arrays:
                    empty &= np.asarray(array.is_null(nan_is_null=True))
                done, empty_rows = done + len(rows), empty_rows + int(empty.sum())
                if not empty.all():
                    cells = {at: self._cells(arrays[at].filter(~empty), at) for at in columns}
                    yield Batch(
                        cells, rows[~empty], rows[~empty], {}, done / file.metadata.num_rows
                    )
            if done != file.metadata.num_rows:
                raise OSError("rows are missing")
        if empty_rows:
            self.notes["empty row"] = f"skipped {counted(empty_rows, 'empty row')}"

    def _cells(self, array: pa.Array, column: int) -> pa.Array:
        array.validate(full=True)
        if pa.types.is_dictionary(array.type):
            array = array.dictionary_decode()
        kinds = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
        if any(is_kind(array.type) for is_kind in kinds):
            return array
        try:
            return pc.utf8_trim_whitespace(array.cast(pa.large_string()))
        except pa.ArrowException:
            raise DataError(
                f"{self._path}: column '{self.columns[column]}' holds {array.type}, which is "
                "neither numbers nor text; convert it, or leave it out with --drop"
            ) from None
