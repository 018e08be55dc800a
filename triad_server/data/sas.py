"""Read a SAS data set (.sas7bdat) in batches of cells."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from triad_server.data.content import Content
from triad_server.data.source import Batch, FormatReader, IsLevel
from triad_server.errors import DataError

SAS_SIGNATURE = bytes(12) + bytes.fromhex("c2ea8160b31411cfbd92080009c7318c181f1011")


class SasFile(FormatReader):
    """A SAS data set, read through pandas."""

    def __init__(self, content: Content, encoding: str | None) -> None:
        super().__init__(content)
        self._encoding = encoding
        with self._open() as reader:
            self.columns = [name.strip() for name in reader.column_names]
            if not all(self.columns):
                raise ValueError("SAS names every column")
            # SAS can compress its rows, and pandas allocates as many rows as the header states.
            content.require_unpackable(reader.row_count * reader.row_length)

    @contextmanager
    def _open(self) -> Iterator[Any]:
        with self._content.open() as file:
            try:
                encoding = self._encoding or "infer"
                with pd.read_sas(file, format="sas7bdat", encoding=encoding, iterator=True) as sas:
                    yield sas
            except (DataError, MemoryError):
                raise
            except Exception as error:  # pandas has no error of its own for a damaged file.
                if isinstance(error, UnicodeError) or type(error) is LookupError:
                    raise DataError(
                        f"cannot decode the text in {self._path}; name its encoding, such as "
                        "--encoding cp1252"
                    ) from None
                raise DataError(
                    f"{self._path} is a damaged or incomplete SAS data set; export it again"
                ) from None

    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]:
        empty_rows = 0
        with self._open() as reader:
            for start in range(0, reader.row_count, size):
                rows = np.arange(start, min(start + size, reader.row_count))
                frame = reader.read(len(rows))
                if len(frame) != len(rows):
                    raise EOFError
                filled = frame.notna().any(axis=1).to_numpy()
                empty_rows += int((~filled).sum())
                if filled.any():
                    cells = {at: _cells(frame.iloc[filled, at]) for at in columns}
                    progress = (rows[-1] + 1) / reader.row_count
                    yield Batch(cells, rows[filled], rows[filled], {}, progress)
        self._note_skipped(empty_rows, "empty row")


def _cells(column: "pd.Series[Any]") -> pa.Array:
    cells = pa.array(column.to_numpy(), from_pandas=True)
    return cells if pa.types.is_floating(cells.type) else cells.cast(pa.large_string())
