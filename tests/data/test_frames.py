"""Every kind of frame, column and column name gives the right values or a true refusal."""

import datetime as dt
import math
from decimal import Decimal

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from interpret.glassbox import ExplainableBoostingClassifier

from tests.support.boosters import train
from triad_server import TriadError, TriadExplainer, fit_bagged, fit_lgbm_gam
from triad_server.data.frames import as_frame

ROWS = 240
RNG = np.random.default_rng(0)
WHICH = RNG.integers(3, size=ROWS)
FIRST_OF_EACH = [WHICH.tolist().index(which) for which in range(3)]
OTHER = RNG.integers(9, size=ROWS).astype(float)
Y = (RNG.random(ROWS) < 0.1 + 0.3 * WHICH + 0.02 * OTHER).astype(int)
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]

WHOLE, GAPS, HALVES = (1, 5, 100), (1, None, 100), (0.5, None, -2.25)
FLAGS, FLAG_GAPS = (False, True, True), (False, None, True)
WORDS = ("own", None, "rent")
DECIMALS = (Decimal("0.5"), None, Decimal("-2.25"))
DAYS = (dt.datetime(2024, 1, 1), None, dt.datetime(2024, 2, 1))
SPANS = (dt.timedelta(1), None, dt.timedelta(2))
LISTS, BYTES = ([1], None, [2, 3]), (b"own", None, b"rent")
STRUCTS = ({"a": 1}, None, {"a": 2})


def spread(values):
    return [values[which] for which in WHICH]


def in_pandas(values, dtype):
    return pd.DataFrame({"x": pd.Series(spread(values), dtype=dtype), "other": OTHER})


def in_arrow(values, kind):
    if isinstance(kind, pa.DictionaryType):
        filled = [value for value in values if value is not None]
        codes = spread([None if value is None else filled.index(value) for value in values])
        cells = pa.DictionaryArray.from_arrays(
            pa.array(codes, kind.index_type), pa.array(filled, kind.value_type)
        )
    elif kind == pa.float16():  # An older pyarrow makes these only from NumPy's.
        cells = pa.array(spread([value and np.float16(value) for value in values]), kind)
    else:
        cells = pa.array(spread(values), kind)
    return pa.table({"x": pa.chunked_array([cells[:99], cells[99:]]), "other": OTHER})


def in_arrow_pandas(values, kind):
    return in_arrow(values, kind).to_pandas(types_mapper=pd.ArrowDtype)


def in_polars(values, dtype):
    return pl.DataFrame({"x": pl.Series(spread(values), dtype=dtype), "other": OTHER})


ARROW = [
    *((GAPS, pa.type_for_alias(name)) for name in INTEGERS),
    *((HALVES, kind) for kind in (pa.float16(), pa.float32(), pa.float64())),
    ((0.5, math.nan, -2.25), pa.float64()),
    (FLAG_GAPS, pa.bool_()),
    *((DECIMALS, kind(9, 2)) for kind in (pa.decimal32, pa.decimal128, pa.decimal256)),
    *((WORDS, kind) for kind in (pa.string(), pa.large_string(), pa.string_view())),
    (WORDS, pa.dictionary(pa.int8(), pa.string())),
    (WORDS, pa.dictionary(pa.uint32(), pa.string_view())),
]
READABLE = [
    *((in_pandas, WHOLE, name) for name in [*INTEGERS, ">i4", "Sparse[int]"]),
    *((in_pandas, GAPS, name.title().replace("Ui", "UI")) for name in INTEGERS),
    *((in_pandas, HALVES, name) for name in ("f2", "f4", "f8", "g", ">f8", "Sparse[float]")),
    *((in_pandas, HALVES, name) for name in ("Float32", "Float64", object)),
    (in_pandas, (1, pd.NA, 2.5), object),
    (in_pandas, DECIMALS, object),
    (in_pandas, FLAGS, bool),
    *((in_pandas, FLAG_GAPS, name) for name in ("boolean", object)),
    *((in_pandas, WORDS, name) for name in (object, "string[python]", "string[pyarrow]")),
    (in_pandas, WORDS, "category"),
    (in_pandas, WORDS, pd.CategoricalDtype(["own", "rent"], ordered=True)),
    *((build, *case) for build in (in_arrow, in_arrow_pandas) for case in ARROW),
    *((in_polars, GAPS, getattr(pl, name.title().replace("Ui", "UI"))) for name in INTEGERS),
    *((in_polars, HALVES, dtype) for dtype in (pl.Float32, pl.Float64)),
    (in_polars, FLAG_GAPS, pl.Boolean),
    (in_polars, DECIMALS, pl.Decimal(9, 2)),
    *((in_polars, WORDS, dtype) for dtype in (pl.String, pl.Categorical, pl.Enum(["rent", "own"]))),
]
FOREIGN_ARROW = [
    *((DAYS, kind) for kind in (pa.timestamp("us"), pa.timestamp("s", "UTC"), pa.date32())),
    ((2**62, None, 1), pa.timestamp("s")),
    (SPANS, pa.duration("ns")),
    ((1, None, 2), pa.time32("s")),
    *((BYTES, kind) for kind in (pa.binary(), pa.binary_view())),
    (BYTES, pa.dictionary(pa.int8(), pa.binary())),
    *((LISTS, kind(pa.int8())) for kind in (pa.list_, pa.list_view)),
    (STRUCTS, pa.struct({"a": pa.int8()})),
]
FOREIGN = [
    *((in_pandas, DAYS, name) for name in ("M8[ns]", "datetime64[s, UTC]", "period[D]", object)),
    *((in_pandas, SPANS, name) for name in ("m8[ns]", object)),
    (in_pandas, (np.timedelta64(1, "ns"), None, np.timedelta64(2, "ns")), object),
    (in_pandas, DAYS, "category"),
    (in_pandas, (1j, 2, 3), complex),
    *((in_pandas, values, object) for values in (LISTS, BYTES, STRUCTS)),
    *((build, *case) for build in (in_arrow, in_arrow_pandas) for case in FOREIGN_ARROW),
    *((in_polars, DAYS, dtype) for dtype in (pl.Date, pl.Datetime)),
    (in_polars, SPANS, pl.Duration),
    (in_polars, BYTES, pl.Binary),
    (in_polars, LISTS, pl.List(pl.Int8)),
    (in_polars, STRUCTS, pl.Struct({"a": pl.Int8})),
    (in_polars, STRUCTS, pl.Object),
]


def label(value):
    return getattr(value, "__name__", "" if isinstance(value, tuple) else str(value))


def fit(X, **options):
    return fit_lgbm_gam(X, Y, n_bags=2, n_rounds=6, progress=False, **options)


def plain(values):
    """The frame that LightGBM itself is given: float64, or a category."""
    if values == WORDS:
        return in_pandas(values, "category")
    return in_pandas([math.nan if pd.isna(value) else float(value) for value in values], float)


@pytest.fixture(scope="module")
def reference():
    """An explainer fitted on the plain form of some values, and LightGBM's own scores."""
    made = {}

    def get(values):
        if (key := repr(values)) not in made:
            frame = plain(values)
            fitted = fit(frame)
            scores = fitted.booster.predict(frame, raw_score=True)
            assert fitted.booster.feature_importance()[0]
            made[key] = TriadExplainer(fitted, frame, adverse="high"), scores
        return made[key]

    return get


def assert_scores(explainer, X, expected):
    np.testing.assert_allclose(
        explainer.explain(X).scores["raw_score"], expected, atol=1e-12, rtol=0
    )


@pytest.mark.parametrize(("build", "values", "dtype"), READABLE, ids=label)
def test_a_column_type_fits_and_scores_as_its_plain_form(reference, build, values, dtype):
    X, (explainer, scores) = build(values, dtype), reference(values)
    assert_scores(explainer, X, scores)
    for row in FIRST_OF_EACH:
        assert_scores(explainer, X[row : row + 1], scores[row : row + 1])
    np.testing.assert_array_equal(fit(X).booster.predict(plain(values), raw_score=True), scores)


@pytest.mark.parametrize(("build", "values", "dtype"), FOREIGN, ids=label)
def test_other_types_are_refused_by_name_unless_unused(reference, build, values, dtype):
    X = build(values, dtype)
    for call in (
        lambda: fit(X),
        lambda: fit(X, categorical=["x"]),
        lambda: reference(WHOLE)[0].explain(X),
        lambda: reference(WHOLE)[0].explain(X[FIRST_OF_EACH[0] :][:1]),
        lambda: reference(WORDS)[0].explain(X),
    ):
        with pytest.raises(TriadError, match="'x'"):
            call()
    explainer, scores = reference(WHOLE)
    if isinstance(X, pa.Table):
        X = X.rename_columns(["unused", "other"]).append_column("x", [spread(WHOLE)])
    elif isinstance(X, pl.DataFrame):
        X = X.with_columns(unused="x", x=pl.Series(spread(WHOLE)))
    else:
        X = X.assign(unused=X["x"], x=spread(WHOLE))
    assert_scores(explainer, X, scores)


@pytest.mark.parametrize(
    "convert",
    [
        pa.table,
        pa.record_batch,
        lambda frame: pa.table(frame).to_reader(),
        lambda frame: pa.table(frame.set_axis(RNG.permutation(ROWS))),
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        lambda frame: frame.to_records(index=False),
    ],
    ids=["table", "batch", "reader", "indexed table", "polars", "lazy", "structured array"],
)
def test_columns_are_matched_by_name(reference, convert):
    (explainer, scores), frame = reference(HALVES), plain(HALVES)
    assert_scores(explainer, convert(frame[["other", "x"]]), scores)
    assert fit(convert(frame)).booster.feature_name() == ["x", "other"]
    with pytest.raises(TriadError, match="no column for 'x'"):
        explainer.explain(convert(frame.rename(columns={"x": "z"})))


NAMES = [
    pd.RangeIndex(2),
    [1, 0],
    [0.5, 1.5],
    [True, False],
    ["a", 1],
    ["a", None],
    ["debt: ratio", "été"],
    pd.MultiIndex.from_tuples([("a", "x"), ("a", "y")]),
    pd.to_datetime(["2024-01-01", "2024-02-01"]),
    pd.CategoricalIndex(["a", "b"]),
]
ARRAY_TYPES = [*INTEGERS, "f2", "f4", "f8", "g", ">f8", ">i2", object]


@pytest.mark.parametrize("names", NAMES, ids=lambda names: str(list(names)))
def test_any_kind_of_column_name(reference, names):
    frame = plain(WORDS).set_axis(names, axis="columns")
    explainer = TriadExplainer(fit(frame, categorical=[frame.columns[0]]), frame, adverse="high")
    assert_scores(explainer, frame.iloc[:, ::-1], reference(WORDS)[1])


@pytest.mark.parametrize("dtype", ARRAY_TYPES)
def test_an_array_of_any_numeric_type(reference, dtype):
    (explainer, scores), frame = reference(WHOLE), plain(WHOLE)
    array = frame.to_numpy().astype(dtype)
    assert_scores(explainer, array, scores)
    np.testing.assert_array_equal(fit(array).booster.predict(frame, raw_score=True), scores)


def test_a_sparse_matrix_holds_zeros_where_it_has_no_entry(reference):
    explainer, frame = reference(WHOLE)[0], plain(WHOLE).replace({"x": {5: 0}})
    scores = explainer.explain(frame).scores["raw_score"].to_numpy()
    assert_scores(explainer, scipy.sparse.coo_array(frame), scores)


def test_a_masked_value_is_missing(reference):
    explainer, scores = reference(GAPS)
    assert_scores(explainer, np.ma.masked_equal(plain(WHOLE).replace({"x": {5: -1}}), -1), scores)


@pytest.mark.parametrize(
    ("build", "dtype"), [(in_pandas, "Int64"), (in_arrow, pa.int64()), (in_polars, pl.Int64)]
)
def test_long_codes_beside_missing_ones_stay_apart(reference, build, dtype):
    X = build((2**60, None, 2**60 + 1), dtype)
    # A fit takes numbers for levels only from pandas, where LightGBM can look them up too.
    explainer = TriadExplainer(fit(as_frame(X), categorical=["x"]), X, adverse="high")
    assert_scores(explainer, X, reference(WORDS)[1])


def test_the_callers_frame_is_left_as_it_was():
    X = in_arrow_pandas(WORDS, pa.string())
    fit(X)
    pd.testing.assert_frame_equal(X, in_arrow_pandas(WORDS, pa.string()))


NO_FRAMES = {
    "dask": dd.from_pandas(plain(WHOLE)[["other", "x"]]),
    "pandas series": pd.Series(OTHER),
    "polars series": pl.Series(OTHER),
    "arrow column": pa.chunked_array([OTHER]),
    "128-bit integers": in_polars(WHOLE, pl.Int128),
    "repeated name": pa.table([OTHER] * 3, names=["x", "x", "other"]),
    "names alike as text": pd.DataFrame({1: OTHER, "1": OTHER}),
    "complex": plain(WHOLE).to_numpy(complex),
    "durations": plain(WHOLE).to_numpy(int).astype("m8[s]"),
    "ragged": [np.zeros((2, 2)), np.zeros((2, 3))],
    "dict": {"x": OTHER, "other": OTHER},
    "nothing": None,
}


@pytest.mark.parametrize("X", NO_FRAMES.values(), ids=NO_FRAMES)
def test_what_is_no_frame_of_values_is_refused(reference, X):
    for call in fit, reference(WHOLE)[0].explain:
        with pytest.raises(TriadError):
            call(X)


def own_booster(X):
    booster = train(X, Y, rounds=3)
    return booster, booster.predict(X, raw_score=True)


def own_ebm(X):
    quick = {"outer_bags": 2, "max_rounds": 2, "smoothing_rounds": 0, "learning_rate": 0.3}
    ebm = ExplainableBoostingClassifier(interactions=0, n_jobs=1, **quick).fit(X, Y)
    return ebm, ebm.decision_function(X)


def lightgbm_survives(X):
    """It aborts the process on any other Arrow type."""
    kinds = pa.table(X).schema.types if isinstance(X, pa.Table | pl.DataFrame) else []
    return all(
        pa.types.is_integer(k) or k in (pa.float32(), pa.float64(), pa.bool_()) for k in kinds
    )


ODD_LEVELS = [GAPS, HALVES, FLAG_GAPS, ("1", "2", "1.0"), (1, "a", 2.5), ("", "a", " "), DECIMALS]
OWN_DATA = {
    **{
        f"{build.__name__} {dtype} {values}": build(values, dtype)
        for build, values, dtype in READABLE
    },
    **{f"category {values}": in_pandas(values, "category") for values in ODD_LEVELS},
    "levels that differ in case": in_pandas(("rent", "Rent", "own"), "category"),
    **{f"array {kind}": plain(WHOLE).to_numpy().astype(kind) for kind in ARRAY_TYPES},
    **{f"names {list(names)}": plain(WORDS).set_axis(names, axis="columns") for names in NAMES},
}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(("own_model", "least"), [(own_booster, 75), (own_ebm, 100)])
def test_the_users_own_model_scores_as_in_its_library_or_is_refused(own_model, least):
    agreed, refused = [], []
    for name, X in OWN_DATA.items():
        if own_model is own_booster and not lightgbm_survives(X):
            continue
        try:
            model, scores = own_model(X)
        except Exception:  # The library itself does not take this type.
            continue
        try:
            explainer = TriadExplainer(fit_bagged(model, X, Y, n_bags=2), X)
        except TriadError as refusal:
            assert "read some input differently" in str(refusal), name
            refused.append(name)
        else:
            assert_scores(explainer, X, scores)
            agreed.append(name)
    assert len(agreed) >= least
    # InterpretML reads a null in an Arrow dictionary as one of its levels.
    assert all(own_model is own_ebm and name.startswith("in_arrow dictionary") for name in refused)


def test_a_type_that_would_abort_lightgbm_is_kept_from_it():
    booster, scores = own_booster(plain(HALVES))
    X = in_arrow(HALVES, pa.float16())
    assert_scores(TriadExplainer(fit_bagged(booster, X, Y, n_bags=2), X), X, scores)


def test_whole_numbers_that_lightgbm_rounds_to_float32_are_refused():
    array = in_pandas((2**24, 2**24 + 1, 2**24 + 2), int).to_numpy(int)
    booster, _ = own_booster(array.astype(float))
    with pytest.raises(TriadError, match=r"read some input differently.*float64"):
        fit_bagged(booster, array, Y, n_bags=2)
