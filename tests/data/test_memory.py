"""Columns that a model ignores cost nothing, and a lack of memory is never blamed on the file."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from triad_server.data import open_table
from triad_server.model.schema import Feature

INCOME = [Feature("income")]


@pytest.fixture
def decoded(monkeypatch):
    """The most rows of each column that were asked for at once."""
    sizes, iter_batches = {}, pq.ParquetFile.iter_batches

    def watched(file, size, columns, **options):
        sizes.update({name: max(size, sizes.get(name, 0)) for name in columns})
        return iter_batches(file, size, columns=columns, **options)

    monkeypatch.setattr(pq.ParquetFile, "iter_batches", watched)
    return sizes


@pytest.mark.parametrize(
    ("others", "rows", "looked_at"),
    [
        ({"notes": ["a", "b", "c"]}, [0, 1, 2], []),
        ({"notes": ["a", None, "c"], "age": [None, 3.0, None]}, [0, 1, 2], ["age"]),
        ({"notes": [None, "b", None]}, [0, 1, 2], ["notes"]),
        ({"notes": ["a", None, "c"], "age": [1.0, float("nan"), 2.0]}, [0, 2], ["age", "notes"]),
    ],
)
def test_a_blank_row_decodes_no_more_than_it_must(tmp_path, decoded, others, rows, looked_at):
    pq.write_table(pa.table({"income": [1.0, None, 2.0], **others}), tmp_path / "in.parquet")
    table = open_table(tmp_path / "in.parquet")
    assert next(table.chunks(INCOME)).rows.tolist() == rows
    assert table.read(only=[], features=INCOME).index.tolist() == rows
    assert sorted(decoded) == sorted(["income", *looked_at])
    assert decoded.get("notes", 0) <= 64


@pytest.mark.parametrize(
    "error", [pa.ArrowMemoryError("malloc"), OSError("Out of memory: realloc of size 64 failed")]
)
def test_no_memory_is_not_a_damaged_file(tmp_path, monkeypatch, error):
    def fail(*_, **__):
        raise error

    pq.write_table(pa.table({"income": [1.0]}), tmp_path / "in.parquet")
    monkeypatch.setattr(pq.ParquetFile, "iter_batches", fail)
    with pytest.raises(MemoryError):
        open_table(tmp_path / "in.parquet").read()
