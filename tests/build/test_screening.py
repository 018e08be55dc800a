import numpy as np
import pandas as pd
import pytest

from triad_server.build.screening import screen_columns, without_padding
from triad_server.data import open_table

ROWS = range(100)
SCATTERED = [1000 + 37 * at * at for at in ROWS]
PHONES = [2_000_000_000 + 79_190_001 * (at % 60) for at in ROWS]
DAYS = pd.date_range("1950-01-01", periods=100, freq="173D")
ZIPS = [10001, 60614, 94110, 2134] * 25
MAKES = ["Ford", "Land Rover", "Fiat", "Kia", "Opel"] * 80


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
        ("x", DAYS.strftime("%Y%m%d").astype(int), "a date"),
        ("x", [19_500_000 + 500 * at * at for at in ROWS], None),
        ("date_of_birth", DAYS.strftime("%Y%m%d").astype(int), "a date of birth"),
        ("DOB", [18_264 + value // 37 for value in SCATTERED], "a date of birth"),
        ("birthDate", DAYS, "a date of birth"),
        ("BIRTH_DT", DAYS.strftime("%d/%m/%Y"), "a date of birth"),
        ("dob_verified", [0, 1, 2, 3] * 25, None),
        ("DAYS_BIRTH", [-value for value in SCATTERED], None),
        ("phone", PHONES, "a phone number"),
        ("Mobile No.", [0, *PHONES[1:]], "a phone number"),
        ("homeTelephone", [f"0{number}" for number in PHONES[:10]] * 10, "a phone number"),
        ("x", [f"(555) 010-{at % 10:04}" for at in ROWS], "a phone number"),
        ("x", [f"+44 20 7946 {at % 10:04}" for at in ROWS], "a phone number"),
        ("x", PHONES[:60] + PHONES[:3] + [np.nan] * 37, "an identifier"),
        ("FLAG_PHONE", [0, 1] * 50, None),
        ("telephone", ["none", "own", "shared", "work"] * 25, None),
        ("days_since_new_phone", SCATTERED, None),
        ("mobile_money_balance", PHONES, None),
        ("ZIP5", ZIPS, "a postcode"),
        ("billingPostalCode", pd.Categorical(ZIPS), "a postcode"),
        ("zip_code", ["941xx", "100xx", "606xx", "021xx"] * 25, "a postcode"),
        ("x", ["SW1A 1AA", "M1 1AE", "K1A 0B1", "94110-1234"] * 25, "a postcode"),
        ("x", ZIPS, None),
        ("median_income_by_zip", ZIPS, None),
        ("avs_zip", ["Y", "N", "U", "X"] * 25, None),
        ("x", MAKES + [f"Fo{a}{b}" for a in "abcdef" for b in "uvwxyz"], None),
        ("x", MAKES + [f"rang his wife on day {at}" for at in range(36)], "free text"),
        ("x", MAKES + [f"VIN{77000 + at}" for at in range(36)], "an identifier"),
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
