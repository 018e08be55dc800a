import numpy as np
import pandas as pd
import pytest

from triad_server.build.screening import screen_columns, without_padding
from triad_server.data import open_table

ROWS = range(100)
SCATTERED = [1000 + 37 * at * at for at in ROWS]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("x", [1, np.nan] * 50, None),
        ("x", list(ROWS), "an identifier"),
        ("x", [4_000_000_000 + value for value in SCATTERED], "an identifier"),
        ("CustomerID", SCATTERED, "an identifier"),
        ("account_no", SCATTERED, "an identifier"),
        ("customer_id", SCATTERED[:50] * 2, "an identifier"),
        ("branch_id", [1, 2, 3, 4] * 25, None),
        ("amount", SCATTERED, None),
        ("amount_paid", SCATTERED, None),
        ("x", [f"A-{at}" for at in ROWS], "an identifier"),
        ("x", [f"Person {at}" for at in ROWS], "free text"),
        ("x", ["no remarks"] * 75 + [f"called on day {at}" for at in range(25)], "free text"),
        ("x", ["2024-01-31", "2024-02-29"] * 50, "a date"),
        ("x", ["Dec-2011", "Jan-2012"] * 50, "a date"),
        ("x", ["10-20", "20-30"] * 50, None),
    ],
)
def test_reasons(name, values, reason):
    assert screen_columns(pd.DataFrame({name: values})).get(name) == reason


def test_a_files_empty_and_constant_columns_are_left_out(caplog):
    frame = pd.DataFrame({"blank": [np.nan] * 100, "same": ["a"] * 100, "x": [1, np.nan] * 50})
    assert list(without_padding(frame)) == ["x"]
    assert "'blank': empty" in caplog.text and "'same': constant" in caplog.text


def test_keep_overrules_a_guess_but_never_admits_unique_text():
    frame = pd.DataFrame({"id": ROWS, "name": [f"Person {at}" for at in ROWS]})
    assert screen_columns(frame, keep=["ID", "name"]) == {"name": "free text"}


def test_an_index_written_by_pandas_is_an_identifier(tmp_path):
    path = tmp_path / "data.csv"
    pd.DataFrame({"x": [5, 9, 5], "y": [0, 1, 1]}, [40, 2, 17]).to_csv(path)
    assert screen_columns(open_table(path).read()) == {"Unnamed: 0": "an identifier"}
