"""Write results to one file, whole or not at all."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet

from triad_server.atomic import replacing
from triad_server.bundle.file import Bundle
from triad_server.portfolio.json_lines import json_lines
from triad_server.portfolio.scoring import ScoredChunk
from triad_server.portfolio.wide import wide_table
from triad_server.wire.json_answers import JsonPrinter

# Text that a spreadsheet would run as a formula; the last four signs are full-width - = + and @.
# Text that already has apostrophes in front matches too. Otherwise the ids =1 and '=1 would both be
# written as '=1.
_FORMULA = r"^['\s\pZ]*[-=+@\t\r\x{FF0D}\x{FF1D}\x{FF0B}\x{FF20}]"
_NEGATIVE_NUMBER = r"^-\d+(\.\d+)?$"
INTERVALS = pa.list_(pa.struct({"low": pa.float64(), "high": pa.float64()}))
# A Parquet writer keeps each row group's statistics until it closes, so groups must not be tiny.
_ROW_GROUP_BYTES = 16 << 20


def write_scored(
    path: Path, bundle: Bundle, chunks: Iterable[ScoredChunk], max_reasons: int, with_features: bool
) -> None:
    """Write one or more chunks, in the format that the suffix of `path` names."""
    digests = bundle.digests
    tables = (wide_table(digests, scored, max_reasons, with_features) for scored in chunks)

    def lines() -> Iterator[bytes]:
        printer = JsonPrinter(bundle.model, canonical=True)
        return (json_lines(printer, digests, scored) for scored in chunks)

    write_results(path, bundle, tables, lines)


def write_results(
    path: Path, bundle: Bundle, tables: Iterator[pa.Table], lines: Callable[[], Iterator[bytes]]
) -> None:
    """Write either the JSON `lines` or the `tables`, as the suffix of `path` says."""
    with replacing(path) as scratch, scratch.open("wb") as file:
        match path.suffix.lower():
            case ".jsonl":
                file.writelines(lines())
            case ".parquet":
                _write_parquet(file, tables, bundle)
            case _:
                _write_csv(file, tables)


def _write_parquet(file: BinaryIO, tables: Iterator[pa.Table], bundle: Bundle) -> None:
    groups = _row_groups(tables)
    first = next(groups)
    digests = {f"triad.{name}": text for name, text in bundle.digests._asdict().items()}
    schema = first.schema.with_metadata(digests)
    with pyarrow.parquet.ParquetWriter(file, schema, write_page_checksum=True) as writer:
        for group in chain([first], groups):
            writer.write_table(group)


def _row_groups(tables: Iterator[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        group, size = [table], table.nbytes
        while size < _ROW_GROUP_BYTES and (more := next(tables, None)) is not None:
            group.append(more)
            size += more.nbytes
        yield pa.concat_tables(group)


def _write_csv(file: BinaryIO, tables: Iterator[pa.Table]) -> None:
    for number, table in enumerate(tables):
        cells = pa.table([_csv_cells(column) for column in table.columns], table.column_names)
        pyarrow.csv.write_csv(cells, file, pyarrow.csv.WriteOptions(include_header=not number))


def _csv_cells(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Join a column's lists, and put an apostrophe before text that looks like a formula."""
    if column.type == INTERVALS:
        lists = column.combine_chunks()
        ends = (end.cast(pa.string()) for end in lists.values.flatten())
        texts = pc.binary_join_element_wise(*ends, " to ")
        column = pa.ListArray.from_arrays(lists.offsets, texts, mask=lists.is_null())
    if pa.types.is_list(column.type):
        column = pc.binary_join(column, "; ")
    if not pa.types.is_string(column.type):
        return column
    is_formula = pc.match_substring_regex(column, _FORMULA)
    if not pc.any(is_formula).as_py():
        return column
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(column, _NEGATIVE_NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", column, ""), column)
