"""gzip, zip, Excel and SAS files. None of them has a suffix that tells its format."""

import gzip
import io
import math
import random
import tarfile
import zipfile
from datetime import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest

from triad_server.data import ReadOptions, open_table
from triad_server.errors import DataError
from triad_server.model.schema import Feature

CSV = "Loans\nloan;rate;city\n1100;8,9;Zürich\n2500;12,25;Bern\n".encode("utf-16")
VALUES = {"loan": [1100, 2500], "rate": [8.9, 12.25], "city": ["Zürich", "Bern"]}
# Written by ReadStat from four made-up rows, the second of them empty.
SAS = Path(__file__).with_name("loans.sas7bdat").read_bytes()


def zipped(files: dict[str, bytes], method: int = zipfile.ZIP_DEFLATED) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(content: bytes) -> bytes:
    buffer, member = io.BytesIO(), tarfile.TarInfo("loans.csv")
    member.size = len(content)
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def workbook(*rows: list[object], **cells: object) -> bytes:
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active.sheet_state = "hidden"
    sheet = book.create_sheet("Loans")
    for row in rows:
        sheet.append(row)
    for address, value in cells.items():
        sheet[address] = value
    book.create_sheet("Notes")
    book.active = sheet
    book.save(buffer)
    return buffer.getvalue()


BOOK = workbook(["loan", "rate", "city"], [1100, 8.9, "Zürich"], [2500, 12.25, "Bern"])
PACKED = {
    "gzip": gzip.compress(CSV),
    "gzip in two parts": gzip.compress(CSV[:21]) + gzip.compress(CSV[21:]),
    "zip": zipped({"loans.csv": CSV}),
    "zip from macOS": zipped({"q1/": b"", "q1/loans.csv": CSV, "__MACOSX/q1/._loans.csv": b"\0"}),
    "xlsx": BOOK,
}


@pytest.mark.parametrize("content", PACKED.values(), ids=PACKED)
def test_each_format_gives_the_same_frame(save, content):
    table = open_table(save(content))
    assert table.read().to_dict("list") == VALUES
    chunks = list(table.chunks([Feature("rate")], size=1))
    assert [chunk.frame["rate"][0] for chunk in chunks] == VALUES["rate"]
    assert chunks[-1].progress == 1


def test_a_sheet_is_read_as_pandas_reads_it(save):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "rate": rng.uniform(1, 9, 300).round(3),
            "exact": rng.normal(size=300) * 10.0 ** rng.integers(-20, 20, 300),
            "flag": rng.random(300) < 0.5,
            "count": np.where(rng.random(300) < 0.3, np.nan, rng.integers(9, size=300)),
        }
    )
    frame.to_excel(buffer := io.BytesIO(), index=False)
    found = open_table(save(buffer.getvalue())).read()
    pd.testing.assert_frame_equal(found, pd.read_excel(buffer).astype(float), check_exact=True)


def test_a_sheet_has_titles_footers_and_rows_as_excel_numbers_them(save):
    path = save(
        workbook(
            [None, "Loans, first quarter"],
            [],
            [None, "id", "Debt\nRatio", "opened"],
            [None, 7, 0.5, datetime(2024, 1, 2)],
            [],
            [None, 8, "#DIV/0!"],
            [None, "Total", 0.5],
        )
    )
    table = open_table(path)
    (chunk,) = table.chunks([Feature("debt_ratio")], carry=["id", "opened"])
    assert chunk.carried == {"id": ["7", "8", None], "opened": ["2024-01-02", None, None]}
    assert f"is not a number ({path}, row 6)" in str(chunk.errors[1])
    assert "row 7, looks like a total" in str(chunk.errors[2])
    assert table.notes == [
        "skipped 1 row above the header",
        "read only the sheet 'Loans'",
        "skipped 1 empty row",
    ]


def test_the_first_sheet_with_the_expected_columns_is_read(save):
    with pd.ExcelWriter(buffer := io.BytesIO()) as book:
        pd.DataFrame({"About": ["Exported by Risk"]}).to_excel(book, sheet_name="Cover")
        pd.DataFrame(VALUES).to_excel(book, sheet_name="Q1", index=False)
        pd.DataFrame(VALUES).head(1).to_excel(book, sheet_name="Q2", index=False)
    table = open_table(save(buffer.getvalue()), expected=["rate"])
    assert table.read().to_dict("list") == VALUES
    assert table.notes == ["read only the sheet 'Q1'"]


def test_text_with_decimal_commas_never_multiplies_a_stored_number(save):
    path = save(workbook(["a", "b"], [1.234, "0,5"], *[[2, "1,5"]] * 9))
    assert open_table(path).read(only=["a"])["a"][0] == 1.234
    with pytest.raises(DataError, match=r"row 2.*'a' does not use the file's decimal mark"):
        open_table(path).read()


@pytest.mark.parametrize("content", [SAS, gzip.compress(SAS)], ids=["plain", "gzip"])
def test_a_sas_data_set(save, content):
    table = open_table(save(content))
    frame = table.read()
    np.testing.assert_array_equal(
        frame[["loan", "rate"]].T, [[1100, 2500, 700], [8.9, 1.234, math.nan]]
    )
    assert frame["city"].dropna().to_dict() == {0: "Zürich", 2: "Bern"}
    assert table.notes == ["skipped 1 empty row"]
    assert [list(chunk.rows) for chunk in table.chunks([Feature("rate")], size=1)] == [
        [0],
        [2],
        [3],
    ]


@pytest.mark.parametrize("encoding", ["ascii", "nonsense"])
def test_sas_text_in_another_encoding(save, encoding):
    with pytest.raises(DataError, match="--encoding"):
        open_table(save(SAS), ReadOptions(encoding=encoding)).read()


REFUSED = {
    "2 files": zipped({"a.csv": CSV, "b.csv": CSV}),
    "unusual compression": zipped({"a.csv": CSV}, zipfile.ZIP_BZIP2),
    "a workbook or another archive": zipped({"a.xlsx": BOOK}),
    "another archive": tarred(CSV),
    "holds Parquet": gzip.compress(pd.DataFrame(VALUES).to_parquet()),
    "compressed, and damaged": PACKED["gzip"][:-4],
    "damaged or incomplete Excel workbook or zip": zipped({"é": CSV}).replace(
        b"\xc3\xa9", b"\xff."
    ),
    "damaged Excel workbook": zipped({"xl/workbook.xml": b"<"}),
    "damaged or incomplete SAS": SAS[:9000],
    "old .xls format": b"\xd0\xcf\x11\xe0",
    "is empty": workbook(),
    "has no header: row 1": workbook([1, "own"], [2, "own"]),
    "limit of 10,000,000 cells": workbook(["a"], XFD1000=1),
}


@pytest.mark.parametrize("message", REFUSED)
def test_refusals_name_the_file_and_the_cause(save, message):
    with pytest.raises(DataError, match=f"loans.csv.*{message}"):
        open_table(save(REFUSED[message])).read()


@pytest.mark.parametrize("kind", ["gzip", "a.csv", "xl/workbook.xml"])
def test_a_decompression_bomb_is_refused(save, kind):
    megabyte = b"1,2\n" * (1 << 18)
    bomb = gzip.compress(megabyte) * 9999 if kind == "gzip" else zipped({kind: megabyte * 65})
    with pytest.raises(DataError, match="100 times its size and over 64 MiB"):
        open_table(save(bomb[:200_000]))


@pytest.mark.parametrize("name", ["gzip", "zip", "xlsx", "sas"])
def test_a_damaged_file_raises_nothing_but_a_data_error(save, name):
    rng, refused = random.Random(0), 0
    for _ in range(40):
        content = bytearray(PACKED.get(name, SAS))
        for at in rng.sample(range(4, len(content)), 3):
            content[at] = rng.randrange(256)
        try:
            open_table(save(content[: rng.choice([None, rng.randrange(len(content))])])).read()
        except DataError:
            refused += 1
    assert refused
