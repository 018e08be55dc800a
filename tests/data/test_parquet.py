import math
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from triad_server.data import ReadOptions, open_table
from triad_server.errors import DataError
from triad_server.model.schema import Feature


@pytest.fixture
def path(tmp_path):
    return tmp_path / "no-telling-suffix"


def test_parquet_gives_the_frame_that_its_csv_gives(path, save):
    columns = {
        "count": [1, None, None, 3],
        "flag": [True, None, False, None],
        "rate": [Decimal("1.234"), None, Decimal("0.100"), None],
        "single": pa.array([0.5, math.nan, None, 2], pa.float32()),
        "home": pa.array(["None", None, " Rent", "NA"]).dictionary_encode(),
        "text": ["1.5", None, "?", "2"],
        "code": [1.0, None, 10.0, 2.0],
        "day": [date(2024, 1, 2), None, None, None],
        "nothing": [None] * 4,
    }
    pq.write_table(pa.table(columns), path)
    csv = "\n1,true,1.234,0.5,None,1.5,1,2024-01-02,\n\n,false,0.1,,Rent,,10,,\n3,,,2,,2,2,,\n"
    table = open_table(path)
    frame = table.read(categorical=["code"])
    same = open_table(save(",".join(columns) + csv)).read(categorical=["code"])
    pd.testing.assert_frame_equal(frame, same, check_exact=True)
    np.testing.assert_array_equal(frame["rate"], [1.234, 0.1, math.nan])
    assert table.notes == ["skipped 1 empty row"]


def test_chunks_carry_long_ids_exactly_and_report_bad_cells(path):
    columns = {"id": [2**62 + 1, 2, 3], "ref": [12345678901.0, math.nan, 1], "x": [1, math.inf, -9]}
    pq.write_table(pa.table(columns), path)
    table = open_table(path, ReadOptions(missing=("-9",)))
    first, last = table.chunks([Feature("x")], carry=["id", "ref"], size=2)
    assert first.carried == {"id": ["4611686018427387905", "2"], "ref": ["12345678901", None]}
    assert "'x' is infinite" in str(first.errors[1])
    assert (list(last.rows), last.progress, last.errors) == ([2], 1, {})
    assert math.isnan(last.frame["x"][0])


@pytest.mark.parametrize(
    ("index", "stored"),
    [
        (pd.Index([7, 3]), {}),
        (pd.Index([7, 3], name="id"), {"id": [7, 3]}),
        (pd.RangeIndex(5, 9, 2, name="id"), {"id": [5, 7]}),
    ],
)
def test_a_pandas_index_is_a_column_only_when_it_has_a_name(path, index, stored):
    pd.DataFrame({"x": [1, 2]}, index).to_parquet(path)
    assert open_table(path).read().to_dict("list") == {"x": [1, 2]} | stored


def test_a_nested_column_fails_only_when_it_is_read(path):
    pq.write_table(pa.table({"x": [1], "history": [[1, 2]]}), path)
    with pytest.raises(DataError, match=r"'history'.*--drop"):
        open_table(path).read()
    assert list(open_table(path).read(drop=["history"])) == ["x"]


def test_a_damaged_page_is_refused(path):
    pq.write_table(pa.table({"x": np.arange(1000.0)}), path, write_page_checksum=True)
    content = path.read_bytes()
    path.write_bytes(content[:200] + b"\xff" * 50 + content[250:])
    with pytest.raises(DataError, match="damaged"):
        open_table(path).read()


def test_a_column_that_is_not_needed_is_not_decoded(path):
    pq.write_table(
        pa.table({"spoilt": np.arange(1000.0), "x": [1] * 1000}), path, write_page_checksum=True
    )
    content = path.read_bytes()
    path.write_bytes(content[:200] + b"\xff" * 50 + content[250:])
    assert open_table(path).read(only=["x"])["x"].sum() == 1000
    with pytest.raises(DataError, match="damaged"):
        open_table(path).read()


def test_an_applicant_with_only_an_unread_id_is_no_empty_row(path):
    ids = pa.array(["a", "b", None, None])
    columns = [ids, pa.array([1, None, None, None]), pa.array([None, None, None, "d"])]
    pq.write_table(pa.table(columns, names=["id", "x", "id"]), path)
    table = open_table(path)
    assert list(table.read(only=["x"]).index) == [0, 1, 3]
    assert table.where_is(3) == f"{path}, row 3"
    assert table.notes == ["skipped 1 empty row"]
