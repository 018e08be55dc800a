"""Numbers, missing cells and levels."""

import math
import random

import numpy as np
import pandas as pd
import pytest
from pandas._libs.parsers import STR_NA_VALUES

from triad_server.data import ReadOptions, open_table
from triad_server.errors import DataError, FeatureError, InputError
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Feature


def one_column(*cells: str) -> str:
    return "n;x\n" + "".join(f"{at};{cell}\n" for at, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["8.90%", "12 %", "0"], [8.9, 12, 0]),
        (["$1,234.50", "($20)", "-$3", "$ 4-", "1,000"], [1234.5, -20, -3, -4, 1000]),
        (["1.234,5 €", "2.000", "0,125", "1,001"], [1234.5, 2000, 0.125, 1.001]),
        (["1\u00a0234", "1'000'000", "\u22125", "+7"], [1234, 1e6, -5, 7]),
        (["12,34,567", "1,005"], [1234567, 1005]),
        (["1e3", "1.5E-2", ".5", "5."], [1000, 0.015, 0.5, 5]),
        (["TRUE", "false"], [1, 0]),
        (["1", "", "NA", "n/a", "Null", "NaN", "?", ".", "#N/A", "None"], [1] + [math.nan] * 9),
    ],
)
def test_numbers_as_people_write_them(save, cells, values):
    np.testing.assert_array_equal(open_table(save(one_column(*cells))).read()["x"], values)


@pytest.mark.parametrize(
    "cell", ["12abc", "-", "1 2", "--1", "(1", "1_000", "0x1F", "1.2.3", "-inf", "1e999", "1,5"]
)
def test_a_stray_cell_is_an_error_that_never_shows_its_value(save, cell):
    path = save(one_column(*["1.5"] * 9, cell))
    with pytest.raises(DataError, match=r"line 11.*'x'.*--missing.*--categorical.*--drop"):
        open_table(path).read()
    assert list(open_table(path).read(drop=["X"])) == list(open_table(path).read(only=["n"]))
    (chunk,) = open_table(path).chunks([Feature("x")])
    assert list(chunk.errors) == [9]
    assert cell not in str(chunk.errors[9]).replace(f"({path}, line 11)", "")


def test_amounts_among_many_placeholders_are_still_numeric(save):
    with pytest.raises(DataError, match="numeric column 'x'"):
        open_table(save(one_column(*map(str, range(20)), *["unknown"] * 80))).read()


@pytest.mark.parametrize(
    "cells",
    [["1,234"], ["1.234"], ["1,5", "1.5"], ["5,125"] * 50 + ["1.5"]],
    ids=["comma", "dot", "both", "one stray cell"],
)
def test_an_unsettled_decimal_mark_is_refused(save, cells):
    table = open_table(save(one_column(*cells)))
    for read in table.read, lambda: table.chunks([Feature("x")]):
        with pytest.raises(DataError, match=r"line 2: column 'x' is ambiguous.*--decimal"):
            read()


def test_other_columns_cannot_outvote_a_column_on_its_own_ambiguous_cells(save):
    with pytest.raises(DataError, match="'b' is ambiguous"):
        open_table(save("a;b\n" + "0.5;1,125\n" * 9 + "0.5;2,5\n")).read()


@pytest.mark.parametrize(("mark", "value"), [(".", 1234), (",", 1.234)])
def test_the_decimal_option_settles_it(save, mark, value):
    assert open_table(save(one_column("1,234")), ReadOptions(decimal=mark)).read()["x"][0] == value


def test_a_comma_separated_file_uses_points_unless_it_shows_otherwise(save):
    assert open_table(save("a,b\n1.234,2\n")).read(only=["a"])["a"][0] == 1.234
    assert open_table(save('a,b\n1.234,"2,5"\n')).read(only=["a"])["a"][0] == 1234


def test_a_late_cell_of_another_column_settles_the_first_chunk(save):
    table = open_table(save("a;b\n1.234;1\n" + "5;1\n" * 9000 + "5;0,5\n"))
    assert next(table.chunks([Feature("a")], size=1)).frame["a"][0] == 1234


@pytest.mark.parametrize("cells", [["8.9%", "0.089"], ["$5", "5 €"]])
def test_mixed_units_are_ambiguous(save, cells):
    with pytest.raises(DataError, match="line 3: column 'x' mixes"):
        open_table(save(one_column(*cells))).read()


def test_extra_missing_spellings(save):
    options = ReadOptions(missing=("Unknown", "-999"))
    frame = open_table(save(one_column("unknown", "-999.0", "4")), options).read()
    np.testing.assert_array_equal(frame["x"], [math.nan, math.nan, 4])


def test_in_a_text_column_none_is_a_level_and_na_is_missing(save):
    column = open_table(save(one_column("Rent", "None", "NA", ""))).read()["x"]
    assert list(column.cat.categories) == ["None", "Rent"]
    assert list(column.cat.codes) == [1, 0, -1, -1]


def test_levels_that_differ_only_in_case_are_pointed_out(save):
    table = open_table(save(one_column("Rent", "RENT")))
    assert list(table.read()["x"]) == ["Rent", "RENT"]
    assert table.notes == ["column 'x' has levels that differ only in case; they stay apart"]


@pytest.mark.parametrize("slip", ["Own home.", "Own  home", "\uff2fwn home"])
def test_levels_that_differ_by_another_slip_are_pointed_out(save, slip):
    table = open_table(save(one_column("Own home", slip)))
    assert list(table.read()["x"]) == ["Own home", slip]
    assert "'x' has levels that differ only in spacing, letter width or a final" in table.notes[0]


def test_declared_levels_have_one_spelling_and_numeric_order(save):
    path = save(one_column("10", "1", "1.0", "1,0", "2,50", "-2", "3+"))
    column = open_table(path, ReadOptions(decimal=",")).read(categorical=["X"])["x"]
    assert list(column.cat.categories) == ["-2", "1", "2.5", "10", "3+"]
    assert list(column) == ["10", "1", "1", "1", "2.5", "-2", "3+"]


def test_features_name_and_type_their_columns(save):
    features = [Feature.of_levels("region", ["NA", "7"]), Feature("debt_ratio")]
    table = open_table(save("Debt Ratio,junk,REGION,bad\n1,x,NA,0\n2,y,7,1\n"))
    frame = table.read(features=features, only=["bad"])
    assert list(frame.to_dict("list").items()) == [
        ("debt_ratio", [1, 2]),
        ("region", ["NA", "7"]),
        ("bad", [0, 1]),
    ]


def test_chunks_keep_bad_rows_in_place(save):
    text = "ID;Home;Loan\n007;NA;1,5\n\n008;NULL;lots\n009;1,0;2;9\nNA;1,0;\n;Total;3\n"
    features = [Feature("loan"), Feature.of_levels("home", ["NA", "1", "Total"])]
    (chunk,) = open_table(save(text)).chunks(features, carry=["id"])
    np.testing.assert_array_equal(chunk.frame["loan"], [1.5, math.nan, math.nan, math.nan, 3])
    assert chunk.frame.dtypes.to_dict() == {"loan": float, "home": object}
    assert list(chunk.frame["home"]) == ["NA", None, None, "1.0", "Total"]
    assert list(chunk.rows) == [0, 2, 3, 4, 5]
    assert chunk.carried == {"id": ["007", "008", "009", "NA", None]}
    assert {at: type(e) for at, e in chunk.errors.items()} == {1: FeatureError, 2: InputError}


def test_every_absent_feature_is_named_before_any_chunk(save):
    with pytest.raises(DataError, match="no column 'p', 'q'"):
        open_table(save("a,b\n1,2\n")).chunks([Feature("p"), Feature("a"), Feature("q")])


def test_two_features_cannot_share_a_column(save):
    with pytest.raises(DataError, match="'age' matches 2"):
        open_table(save("age,b\n1,2\n")).chunks([Feature("age"), Feature("AGE")])


def test_progress_rises_to_one(save):
    table = open_table(save("a,b\n" + "123456,654321\n" * 8000))
    progress = [chunk.progress for chunk in table.chunks([Feature("a")], size=2000)]
    assert progress == pytest.approx([0.25, 0.5, 0.75, 1], abs=0.1)
    assert progress[-1] == 1


@pytest.mark.parametrize("seed", range(25))
def test_any_dialect_and_chunk_size_gives_back_every_bit(save, seed):
    rng = random.Random(seed)
    mark, group = rng.choice([(".", ""), (".", ","), (",", ""), (",", "."), (",", "\u202f")])
    delimiter, unit = rng.choice(",;\t|"), rng.choice(["", "", "%", " €"])
    values = [
        round(rng.uniform(-1, 1) * 10 ** rng.randint(-8, 20), rng.choice([0, 3, 30]))
        if rng.random() < 0.9
        else math.nan
        for _ in range(60)
    ]

    def spell(value: float) -> str:
        if math.isnan(value):
            return rng.choice(["", "NA", "?"])
        text = f"{value:,}".translate({ord("."): mark, ord(","): group}) + unit
        return f'"{text}"' if delimiter in text or rng.random() < 0.05 else text

    lines = [f"id{delimiter}x", *(f"{at}{delimiter}{spell(v)}" for at, v in enumerate(values))]
    content = rng.choice(["\n", "\r\n"]).join(lines).encode(rng.choice(["utf-8-sig", "utf-16"]))
    table = open_table(save(content))
    chunks = table.chunks([Feature("x")], size=rng.randint(1, 70))
    np.testing.assert_array_equal(np.concatenate([chunk.frame["x"] for chunk in chunks]), values)
    np.testing.assert_array_equal(table.read()["x"], values)


def levels_read(path, levels):
    """The column x under a model with these levels, which both ways of reading must agree on."""
    features = [Feature.of_levels("x", levels)]
    (chunk,) = open_table(path).chunks(features)
    whole = open_table(path).read(features=features)["x"]
    assert [None if pd.isna(level) else level for level in whole] == list(chunk.frame["x"])
    return list(chunk.frame["x"])


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_an_exact_level_wins_over_one_that_differs_by_padding(tmp_path, kind):
    frame = pd.DataFrame({"n": 1, "x": ["rent", "rent ", " rent", " own", "lease", " ", None]})
    getattr(frame, f"to_{kind}")(tmp_path / "loans", index=False)
    found = levels_read(tmp_path / "loans", ["rent", "rent ", " rent", "own", "lease ", " "])
    assert found == ["rent", "rent ", " rent", "own", "lease ", " ", None]


def test_padding_that_fits_two_levels_is_refused(save):
    feature = Feature.of_levels("x", ["rent", "rent "])
    (cell,) = levels_read(save(one_column(" rent")), feature.levels)
    with pytest.raises(FeatureError, match="several levels"):
        FeatureEncoder(feature).encode(cell)


def test_what_pandas_reads_as_missing_is_missing_unless_the_model_knows_it(save):
    spellings = sorted(STR_NA_VALUES)
    path = save(one_column(*spellings, "none"))
    assert pd.read_csv(path, sep=";")["x"].isna().tolist() == [True] * len(spellings) + [False]
    assert levels_read(path, ["car"]) == [None] * len(spellings) + ["none"]
    assert levels_read(path, spellings) == [*spellings, "none"]


@pytest.mark.parametrize("number", [np.float32(0.1), np.float64(1e23), np.float64(-0.0)])
def test_a_number_is_one_level_in_a_file_a_frame_and_a_list(tmp_path, number):
    encoder = FeatureEncoder(Feature.of_levels("x", ["0", str(int(1e23)), "0.10000000149011612"]))
    frame = pd.DataFrame({"n": 1, "x": [number]})
    frame.to_parquet(tmp_path / "loans.parquet")
    (cell,) = levels_read(tmp_path / "loans.parquet", encoder.feature.levels)
    codes = {encoder.encode(value) for value in (cell, number, frame["x"].tolist()[0])}
    assert codes == {{0.1: 2, 1e23: 1, 0: 0}[round(float(number), 1)]}
