"""Choose the reader for a file, by its content."""

from collections.abc import Sequence
from pathlib import Path

from triad_server.data.content import Content
from triad_server.data.delimited import DelimitedFile
from triad_server.data.parquet import ParquetFile
from triad_server.data.sas import SAS_SIGNATURE, SasFile
from triad_server.data.source import FormatReader, ReadOptions
from triad_server.data.workbook import Workbook
from triad_server.errors import DataError

_UNSUPPORTED = {
    (b"\xd0\xcf\x11\xe0",): "an Excel workbook in the old .xls format, or one with a password",
    (
        b"BZh9",
        b"\xfd7zXZ",
        b"\x28\xb5\x2f\xfd",
        b"7z\xbc\xaf",
    ): "compressed, and not by gzip or zip",
    (b"%PDF-", b"\x89PNG", b"\xff\xd8\xff"): "a document or an image",
    (b"ARROW1", b"SQLite format", b"\x80\4", b"\x80\5"): "in another binary format",
    (b"HEADER RECORD*******",): "a SAS transport file",
}


def open_source(path: Path, options: ReadOptions, expected: Sequence[str]) -> FormatReader:
    content = Content(path)
    start = content.first_bytes
    for signatures, what in _UNSUPPORTED.items():
        if start.startswith(signatures):
            raise DataError(f"{path} is {what}; save the data as CSV or Parquet")
    # A text file's first column may be named PAR1. In Parquet, a control byte follows the name.
    is_parquet = start.startswith(b"PAR1") and start[4:5] not in b",;\t|_ "
    is_archive = start.startswith((b"\x1f\x8b", b"PK\3\4")) or start[257:263] == b"ustar\0"
    if content.is_packed and (is_parquet or is_archive):
        raise DataError(f"{path} holds Parquet, a workbook or another archive; unpack it")
    if content.is_workbook:
        return Workbook(content, expected)
    if is_parquet:
        return ParquetFile(content)
    if start.startswith(SAS_SIGNATURE):
        return SasFile(content, options.encoding)
    return DelimitedFile(content, options, expected)
