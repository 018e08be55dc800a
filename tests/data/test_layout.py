"""Encodings, delimiters, headers and lines that are not records."""

import csv
import io
import random

import pytest

from triad_server.data import ReadOptions, open_table
from triad_server.errors import DataError
from triad_server.model.schema import Feature

CLEAN = "loan,rate,city\n1100,8.9,Zürich\n2500,12.25,Bern\n"
VALUES = {"loan": [1100, 2500], "rate": [8.9, 12.25], "city": ["Zürich", "Bern"]}
SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", "|"),
    "spaces": CLEAN.replace(",", " "),
    "aligned": '  loan   rate city\n  1100    8.9 "Zürich"  \n  2500  12.25 Bern\n',
    "commas and spaces": CLEAN.replace(",", ", "),
    "a delimiter outside ASCII": "sep=¦\n" + CLEAN.replace(",", "\x1f¦"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "sep line": "sep=~\n" + CLEAN.replace(",", "~"),
    "padding": CLEAN.replace(",", "\u00a0 , "),
    "padded quotes": CLEAN.replace("Bern", ' "Bern" '),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
    "title": "Loans, first quarter\n\nExported,2024,\n" + CLEAN,
    "padded title": "Loans,,\n,,\n" + CLEAN,
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters under the header": CLEAN.replace("h\n", "h,\n").replace("n\n", "n,\n"),
    "margin": "," + CLEAN.replace("\n", "\n,"),
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
@pytest.mark.parametrize("expected", [(), ["RATE"]])
def test_other_ways_of_saving_give_the_same_frame(save, content, expected):
    assert open_table(save(content), expected=expected).read().to_dict("list") == VALUES


def test_a_windows_code_page_must_be_named(save):
    path = save(CLEAN.encode("cp1252"))
    with pytest.raises(DataError, match=r"line 2.*--encoding cp1252"):
        open_table(path)
    assert open_table(path, ReadOptions(encoding="cp1252")).read().to_dict("list") == VALUES


def test_expected_names_find_the_header_under_a_title_as_wide_as_the_table(save):
    table = open_table(save("Exported by,Risk team\nloan,bad\n5,1\n"), expected=["bad"])
    assert table.columns == ["loan", "bad"]
    assert table.notes == ["skipped 1 line above the header"]


def test_a_cell_that_spells_an_expected_name_is_not_the_header(save):
    table = open_table(save("loan,status\n5,good\n6,bad\n7,good\n"), expected=["bad"])
    assert table.columns == ["loan", "status"]


def test_skipped_lines_are_counted_and_keep_their_row_numbers(save):
    table = open_table(save("a,b\n1,2\n\n , \n\ufeffa,b\n3,4\n"))
    assert table.read().to_dict("index") == {0: {"a": 1, "b": 2}, 4: {"a": 3, "b": 4}}
    assert table.notes == ["skipped 2 empty rows", "skipped 1 repeated header line"]


@pytest.mark.parametrize("size", [1, 2, 100])
def test_a_quoted_cell_may_span_lines_and_chunks(save, size):
    table = open_table(save('a,b\r\n1,"x\r\n\r\ny, ""z"""\r\noops,w\r\n'))
    chunks = list(table.chunks([Feature("a")], carry=["b"], size=size))
    assert [text for chunk in chunks for text in chunk.carried["b"]] == ['x\n\ny, "z"', "w"]
    assert [row for chunk in chunks for row in chunk.rows] == [0, 1]
    assert "line 5" in str(*chunks[-1].errors.values())


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("a,b\n\n", "header but no rows"),
        ("1,2\n3,4\n", "has no header"),
        ("a,a\n1,2\n", "2 columns that could be 'a'"),
        ("a,b\n1,2\n3\n4,5\n", "line 3, has 1 cell where 2"),
        ("a,b\n1,2\n3,400,\n4,5\n", "line 3, has 3 cells where 2"),
        ("a,b,\n1,2,\n3,4,5\n6,7,\n", "line 3, has 3 cells where 2"),
        ('a,b\n1,"x\n2,y\n', "line 2, has a quote that is not closed"),
        ('a,b\n1,"x\n2,"y\n3,z\n', "line 2, has a quote that is not closed"),
        ('a,b\n1,x\n2,"y', "line 3, has a quote that is not closed"),
        ("a,b\n1,2\nb,a\n3,4\n", "line 3, repeats the header in another order"),
        ("id,b\nx,2\nTotal,2\n", "line 3, looks like a total"),
        ("id,b,c\nx,2,3\nPrinted by Risk,,\n", "line 3, looks like a total or a footer"),
        (b"PK\3\4\x14\0", "Excel workbook"),
        (b"\x1f\x8b\x08", "compressed"),
        (b"a,b\n1,2\n\0\0\0\0", "line 3, holds binary data"),
        ('[{"a": 1, "b": 2}]', "JSON"),
        (b"PAR1\x15\4cut short", "damaged"),
        pytest.param("a,b\n1," + "x" * 1_000_001, "limit of 1,000,000", id="long line"),
        pytest.param("a,b\n1," + "x" * 140_000, "limit of 131,072", id="long cell"),
        pytest.param("a," * 10_001 + "\n", "limit of 10,000", id="many columns"),
    ],
)
def test_refusals_name_the_file_and_the_cause(save, content, message):
    with pytest.raises(DataError, match=f"loans.csv.*{message}"):
        open_table(save(content)).read()


def test_a_folder_and_an_absent_file_are_refused(tmp_path):
    with pytest.raises(DataError, match="a folder"):
        open_table(tmp_path)
    with pytest.raises(DataError, match="No such file"):
        open_table(tmp_path / "absent.csv")


@pytest.mark.parametrize("option", ["encoding", "delimiter", "decimal"])
def test_a_bad_option_is_named(save, option):
    with pytest.raises(DataError, match=f"--{option}"):
        open_table(save(CLEAN), ReadOptions(**{option: "nonsense"}))


def test_find_prefers_the_exact_name_and_refuses_doubt(save):
    table = open_table(save(" Debt Ratio ,age,AGE\n1,2,3\n"))
    assert [table.find("debt_ratio"), table.find("AGE")] == ["Debt Ratio", "AGE"]
    with pytest.raises(DataError, match="2 columns that could be 'Age'"):
        table.find("Age")
    with pytest.raises(DataError, match="no column 'dept ratio'; the nearest: 'Debt Ratio'"):
        table.find("dept ratio")


def test_where_is_gives_the_line_of_a_row(save):
    path = save('Loans\na,b\n1,"x\ny"\n\n2,z\n')
    table = open_table(path)
    assert [table.where_is(row) for row in table.read().index] == [
        f"{path}, line 3",
        f"{path}, line 6",
    ]


@pytest.mark.parametrize("seed", range(20))
def test_whatever_the_csv_module_writes_is_read_back_with_its_line(save, seed):
    rng = random.Random(seed)
    delimiter, text = rng.choice(",;\t| §"), io.StringIO()
    writer = csv.writer(text, delimiter=delimiter, quoting=rng.choice([0, csv.QUOTE_ALL]))
    writer.writerow(["n", "note", "end"])
    notes, lines = [], []
    for n in range(30):
        notes.append("x" + "".join(rng.choices('ab"",;\t| §\n', k=rng.randint(0, 6))) + "x")
        lines.append(text.getvalue().count("\n") + 1)
        writer.writerow([n, notes[-1], "."])
    path = save(text.getvalue())
    table = open_table(path, ReadOptions(delimiter=delimiter))
    chunks = table.chunks([Feature("n")], carry=["note"], size=rng.randint(1, 40))
    assert [note for chunk in chunks for note in chunk.carried["note"]] == notes
    assert [table.where_is(row) for row in table.read().index] == [
        f"{path}, line {line}" for line in lines
    ]


def test_single_spaces_keep_their_empty_cells(save):
    frame = open_table(save('a b c\n1  "own home"\n 2 rent\n3 4 \n')).read().astype(object)
    assert frame.fillna("-").to_numpy().tolist() == [
        [1, "-", "own home"],
        ["-", 2, "rent"],
        [3, 4, "-"],
    ]


def test_an_expected_name_tells_spaces_from_decimal_commas(save):
    path = save(CLEAN.replace(",", " ").replace(".", ","))
    assert open_table(path, expected=["rate"]).read().to_dict("list") == VALUES


def test_a_lone_column_is_not_split_at_its_spaces(save):
    assert open_table(save("debt ratio\n0.5\n0.7\n")).columns == ["debt ratio"]


@pytest.mark.parametrize("expected", [[], ["good"], ["status"], ["own", "debt"]])
@pytest.mark.parametrize(
    "content",
    [
        "0.53,own,car,t,good\n0.1,rent,tv,t,bad\n0.2,own,car,f,good\n",
        "own,car,good\nrent,tv,bad\nown,car,good\nown,tv,good\nrent,car,bad\n",
        "Jane Doe,$0.53,,good\nJo Lee,$4,own,bad\nAl Wu,$5,own,good\n",
        "Jane Doe;0,53;own\n",
    ],
    ids=["mostly text", "all text", "names", "one applicant"],
)
def test_a_file_without_a_header_is_told_so_and_never_quoted(save, content, expected):
    path = save(content)
    with pytest.raises(DataError, match="has no header: line 1 ") as caught:
        open_table(path, expected=expected)
    message = str(caught.value).replace(str(path), "")
    assert not any(value in message for value in ("53", "own", "car", "good", "Jane"))


@pytest.mark.parametrize(
    "content",
    [
        "0,1,2,bad\n5,6,7,1\n8,9,4,0\n",
        "home,job,bad\nown,clerk,bad\nown,nurse,good\nrent,clerk,good\n",
        "2023,2024,income,bad\n1,2,3,0\n4,5,6,1\n",
        "id,bad\nx1,0\nid,bad\nx2,1\n",
    ],
)
def test_an_unusual_header_is_still_one(save, content):
    assert open_table(save(content), expected=["bad"]).columns == content.split()[0].split(",")


@pytest.mark.parametrize(
    ("usual", "alone", "is_applicant"),
    [
        ("APP 1", "APP 22", True),
        ("Jo Lee", "Mary Ann Wu", True),
        ("17", "18", True),
        ("APP 1", "Page 1", False),
        ("Jo Lee", "End of report", False),
        ("APP 1", "Total", False),
    ],
)
def test_an_id_with_nothing_on_file_is_no_footer(save, usual, alone, is_applicant):
    table = open_table(save(f"id,debt,tenure\n{usual},0.5,1\n{alone},,\n"))
    (chunk,) = table.chunks([Feature("debt"), Feature("tenure")], carry=["id"])
    assert chunk.carried["id"] == [usual, alone]
    assert list(chunk.errors) == ([] if is_applicant else [1])
