import math
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from triad_server.errors import FeatureError
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.grid import Grid
from triad_server.model.schema import UNSEEN_LEVEL, Feature

NUMBER = FeatureEncoder(Feature("amount"))
LEVEL = FeatureEncoder(Feature.of_levels("kind", ["None", "1", "2.5", "False", "Büro"]))


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (" 1e3 ", 1000),
        ("-.5", -0.5),
        (True, 1),
        ("FALSE", 0),
        (np.int8(3), 3),
        (Decimal("0.1"), 0.1),
    ],
)
def test_numbers_however_typed(value, expected):
    assert NUMBER.encode(value) == expected


@pytest.mark.parametrize("encoder", [NUMBER, LEVEL])
@pytest.mark.parametrize("value", [None, math.nan, "NaN"])
def test_missing(encoder, value):
    assert math.isnan(encoder.encode(value))


@pytest.mark.parametrize(
    "value", [math.inf, -math.inf, "1e999", "inf", "", "secret", "1,5", "1_000", "٣", [1], 10**309]
)
def test_what_is_not_a_number_is_refused_without_being_quoted(value):
    with pytest.raises(FeatureError, match="'amount'") as caught:
        NUMBER.encode(value)
    assert not str(value) or f" {value} " not in f" {caught.value} "


@pytest.mark.parametrize(
    ("values", "code"),
    [
        (["None"], 0),
        ([1, 1.0, "1", "1.0", "01", True], 1),
        ([2.5, "2.50"], 2),
        ([False, "false", 0], 3),
        (["Büro", " Büro "], 4),
        (["büro", 7], UNSEEN_LEVEL),
    ],
)
def test_a_level_matches_however_it_is_typed(values, code):
    assert [LEVEL.encode(value) for value in values] == [code] * len(values)


def test_blank_text_is_not_taken_for_a_new_level():
    with pytest.raises(FeatureError, match="null"):
        LEVEL.encode(" ")


def test_levels_that_differ_only_in_typing_must_be_sent_exactly():
    encoder = FeatureEncoder(Feature.of_levels("zip", ["01", "001", "9007199254740993"]))
    assert [encoder.encode(v) for v in ("01", "001", "9007199254740992")] == [0, 1, UNSEEN_LEVEL]
    with pytest.raises(FeatureError, match="several levels"):
        encoder.encode(1)


def test_a_bad_cell_fails_only_its_row():
    values, errors = NUMBER.encode_numbers(np.array([1, np.inf, np.nan, 2]))
    assert list(errors) == [1] and values[[0, 3]].tolist() == [1, 2]


finite = st.floats(allow_nan=False, allow_infinity=False)


@given(
    st.lists(st.lists(finite, unique=True), min_size=1, max_size=3), st.floats(allow_infinity=False)
)
def test_the_grid_counts_the_edges_below_a_value(columns, value):
    grid = Grid([np.array([-np.inf, *sorted(edges), np.inf]) for edges in columns])
    for x in [value, *columns[0]]:
        expected = [0 if math.isnan(x) else 1 + sum(e < x for e in edges) for edges in columns]
        for n_rows in (1, 600):
            slots = grid.locate(np.full((n_rows, len(columns)), x)) - grid.starts
            assert slots.tolist() == [expected] * n_rows


@pytest.mark.parametrize("spread", [np.asarray, np.exp, np.round, lambda x: x**21, lambda x: 0 * x])
def test_the_grid_finds_what_a_binary_search_finds_in_a_large_table(spread):
    random = np.random.default_rng(0)
    edges = [np.unique(spread(5 * random.normal(size=size))) for size in (0, 1, 9, 300)]
    keys = [np.array([-np.inf, *own, np.inf]) for own in edges]
    on_and_past = np.concatenate([*keys, *(np.nextafter(own, np.inf) for own in edges), [np.nan]])
    values = np.append(on_and_past, spread(9 * random.normal(size=9000)))
    expected = [np.where(np.isnan(values), 0, own.searchsorted(values)) for own in keys]
    grid = Grid(keys)
    slots = grid.locate(np.array([values] * len(keys)).T) - grid.starts
    assert np.array_equal(slots.T, expected)


def test_a_known_level_beats_a_spelling_of_missing():
    spellings = ["-999", "Unknown", "-1"]
    encoder = FeatureEncoder(Feature.of_levels("kind", ["-999", "Unknown"]), [-1], spellings)
    assert list(map(encoder.encode, (-999, "-999.0", "Unknown", " Unknown "))) == [0, 0, 1, 1]
    assert all(math.isnan(encoder.encode(value)) for value in ("unknown", -1, "-1.0"))
    codes = FeatureEncoder(Feature("code", True, ("-1", "2"), (-1, 2), True), (), spellings)
    assert [codes.encode(-1), codes.encode(2.5)] == [-1, 2] and math.isnan(codes.encode("unknown"))


def test_a_spelling_of_missing_is_refused_where_missing_is():
    encoder = FeatureEncoder(Feature("amount", takes_missing=False), (), ["-999"])
    assert list(encoder.encode_numbers(np.array([1.0, -999.0]))[1]) == [1]


def test_a_level_of_another_model_is_unseen_even_if_it_spells_missing():
    assert LEVEL.encode_levels(["N/A", "None", "1.0"]).tolist() == [UNSEEN_LEVEL, 0, 1]


@pytest.mark.parametrize("text", ["1,000", "1.000,0", "2,5", "-9,999"])
def test_separators_in_a_known_number_are_refused_and_not_taken_for_a_new_level(text):
    encoder = FeatureEncoder(Feature.of_levels("limit", ["1000", "2.5", "12"]), (), ["-9999"])
    with pytest.raises(FeatureError, match="separators"):
        encoder.encode(text)
    assert [encoder.encode("7,000"), encoder.encode("1,2")] == [UNSEEN_LEVEL] * 2
