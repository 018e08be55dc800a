"""A small file that stands for a huge one is refused, and its honest neighbours are read."""

import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from triad_server.data import delimited, open_table, parquet, records
from triad_server.errors import DataError
from triad_server.model.encoding import normalized
from triad_server.model.schema import Feature

FEATURES = [Feature("debt"), Feature.of_levels("job", ["clerk"])]
START = b"debt,job\n1,clerk\n"


def rows_in(path):
    return [row for chunk in open_table(path).chunks(FEATURES) for row in chunk.rows]


def test_millions_of_empty_lines(save):
    with pytest.raises(DataError, match="limit of 1,048,576 lines that are empty"):
        rows_in(save(gzip.compress(START + b"\n" * 3_000_000)))


@pytest.mark.parametrize("line", [b",\n", b"x\n", b"debt,job\n", b'1,"a' + b"\n" * 999 + b'"\n'])
def test_every_kind_of_line_without_an_applicant_counts(line, save, monkeypatch):
    monkeypatch.setattr(records, "MAX_OTHER_ROWS", 100)
    with pytest.raises(DataError, match="limit of 100 lines"):
        rows_in(save(START + line * 200))


def test_a_double_spaced_file_may_be_of_any_length(save, monkeypatch):
    monkeypatch.setattr(records, "MAX_OTHER_ROWS", 100)
    assert rows_in(save(START + b"\n1,clerk\n" * 500)) == list(range(0, 1001, 2))


def test_long_compressed_lines_are_read_a_few_at_a_time(save):
    path = save(gzip.compress(START + (b"1," + b"x" * (delimited.MAX_CELL - 1) + b"\n") * 70))
    sizes = [len(chunk.rows) for chunk in open_table(path).chunks(FEATURES)]
    assert sum(sizes) == 71 and len(sizes) > 1


def test_a_long_run_of_accents_is_not_sorted():
    accents = "\u0301\u0316"  # Normalization would swap each pair, in quadratic time.
    assert normalized("x" + accents) == "x\u0316\u0301"
    assert normalized(accents * 1000) == accents * 1000


def one_text(rows, length):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, "int32"), ["x" * length])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"store_schema": False},
        {"use_dictionary": False, "column_encoding": {"job": "DELTA_BYTE_ARRAY"}},
    ],
)
def test_one_long_text_in_every_row_of_parquet(options, tmp_path):
    job = one_text(1400, 50_000)
    job = job.dictionary_decode() if "column_encoding" in options else job
    table = pa.table({"debt": np.ones(1400), "job": job})
    pq.write_table(table, tmp_path / "d", compression="zstd", **options)
    with pytest.raises(DataError, match="unpacks to over 1,000 times its size"):
        rows_in(tmp_path / "d")
    assert len(open_table(tmp_path / "d").read(only=["debt"])) == 1400


def test_parquet_that_is_decoded_in_steps_keeps_its_rows_in_order(tmp_path):
    job = pa.array(["clerk"] * 999 + ["x" * 2_000_000])
    pq.write_table(pa.table({"debt": np.arange(1000.0), "job": job}), tmp_path / "d")
    chunks = list(open_table(tmp_path / "d").chunks(FEATURES, size=300))
    assert 200 < max(len(chunk.rows) for chunk in chunks) <= 300
    assert pd.concat(chunk.frame for chunk in chunks)["debt"].tolist() == list(range(1000))


def test_millions_of_null_rows_in_parquet(tmp_path):
    pq.write_table(pa.table({"debt": pa.nulls(10_000_000)}), tmp_path / "d")
    assert (tmp_path / "d").stat().st_size * parquet.MAX_EXPANSION < 80_000_000
    with pytest.raises(DataError, match="unpacks to over"):
        open_table(tmp_path / "d")


def workbook_with(addition, before):
    saved, changed = io.BytesIO(), io.BytesIO()
    pd.DataFrame({"debt": [1], "job": ["clerk"]}).to_excel(saved, index=False, engine="openpyxl")
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name).replace(before, addition + before))
    return changed.getvalue()


@pytest.mark.parametrize(
    ("element", "before"),
    [(b"<row><c/><c/></row>", b"</sheetData>"), (b"<xf/>", b"</cellXfs>")],
)
def test_a_workbook_with_a_million_empty_cells_or_styles(element, before, save):
    assert rows_in(save(workbook_with(element * 1000, before))) == [0]
    with pytest.raises(DataError, match="cells, styles and other elements, over the limit"):
        open_table(save(workbook_with(element * 1_000_000, before)))


def test_a_workbook_with_one_far_row(save):
    row = b'<row r="%d"><c><v>1</v></c></row>'
    assert rows_in(save(workbook_with(row % 50_000, b"</sheetData>"))) == [0, 49_998]
    with pytest.raises(DataError, match="a row past Excel's limit"):
        open_table(save(workbook_with(row % 2_000_000_000, b"</sheetData>")))
