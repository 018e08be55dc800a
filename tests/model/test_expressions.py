"""Expressions and derived features, against hand arithmetic."""

import math

import numpy as np
import pandas as pd
import pytest

from tests.support.formulas import A, B, formula
from triad_server.errors import ModelError
from triad_server.model.expression_text import expression_text, parse_expression
from triad_server.model.expressions import MAX_DEPTH, Expression
from triad_server.model.schema import UNSEEN_LEVEL, Feature, Schema
from triad_server.model.states import DerivedBlanks

NAN = math.nan


@pytest.mark.parametrize(
    ("parts", "a", "b", "expected"),
    [
        (("+", A, B), 6, 4, 10),
        (("-", A, B), 6, 4, 2),
        (("*", A, B), 6, 4, 24),
        (("/", A, B), 6, 4, 1.5),
        (("pow", A, B), 3, 4, 81),
        (("min", A, B), 6, 4, 4),
        (("max", A, B), 6, 4, 6),
        (("abs", A), -6, NAN, 6),
        (("log", A), math.e, 0, 1),
        (("log1p", A), math.e - 1, 0, 1),
        (("sqrt", A), 9, 0, 3),
        (("exp", A), 2, 0, math.e**2),
        (("+", ("<", A, B), ("*", 2, ("<=", A, B))), 4, 4, 2),
        (("+", (">", A, B), ("*", 2, (">=", A, B))), 4, 4, 2),
        (("-", ("<", A, B), (">", A, B)), 3, 4, 1),
        (("-", ("==", A, B), ("!=", A, B)), 3, 4, -1),
        (("-", ("and", A, B), ("or", A, B)), 3, 0, -1),
        (("not", A), 0, 0, 1),
        (("==", A, 2), UNSEEN_LEVEL, 0, 0),
        (("if", ("==", B, 0), 99, ("/", A, B)), 6, 0, 99),
        (("if", ("==", B, 0), 99, ("/", A, B)), 6, 3, 2),
        (("/", A, ("fill", B, 2)), 6, NAN, 3),
        (("/", A, ("fill", B, 2)), NAN, 3, NAN),
        (("fill", A, B), 6, NAN, 6),
        (("fill", ("if", (">", A, 0), A, B), 2), 6, NAN, 2),
        # Missing when an input is, even where the arithmetic could do without that input.
        (("if", (">", A, 0), A, B), 6, NAN, NAN),
        (("pow", A, B), NAN, 0, NAN),
        (("<", A, B), NAN, 1, NAN),
        # Missing when a step has no finite result, even if a later step would hide that.
        (("/", A, B), 6, 0, NAN),
        (("min", ("/", A, B), 5), 6, 0, NAN),
        (("if", (">", ("/", A, B), 1), 1, 2), 0, 0, NAN),
        (("log", A), 0, 0, NAN),
        (("sqrt", A), -1, 0, NAN),
        (("exp", A), 1000, 0, NAN),
    ],
)
def test_an_expression_computes_what_its_operations_say(parts, a, b, expected):
    values = formula(*parts).evaluate(np.array([[a, b]], dtype=float))
    np.testing.assert_allclose(values, [expected], rtol=1e-15)


@pytest.mark.parametrize(
    "name", ["sum", "prod", "mean", "min", "max", "median", "count", "var", "std"]
)
def test_a_statistic_has_the_bits_of_pandas_for_one_row_and_for_many(name):
    random, fields = np.random.default_rng(0), list(map(Feature, "abcd"))
    rows = np.where(random.random((200, 4)) < 0.5, NAN, random.normal(size=(200, 4)))
    text = {"prod": "product", "min": "smallest", "max": "largest"}.get(name, name) + "(a, b, c, d)"
    statistic, expected = parse_expression(text, fields), getattr(pd.DataFrame(rows), name)(axis=1)
    np.testing.assert_array_equal(statistic.evaluate(rows), expected)
    np.testing.assert_array_equal(list(map(statistic.evaluate_row, rows.tolist())), expected)
    assert expression_text(statistic, fields) == text


def test_a_statistic_does_not_skip_an_infinity_that_is_refused():
    mean = Expression("mean", (A, B, formula("/", A, B)), refused_infinities=(math.inf,))
    rows = np.array([[6.0, 3], [6, 0], [6, NAN]])
    assert mean.evaluate(rows).tolist() == [11 / 3, 3, 6]
    assert mean.refused_rows(rows, mean.evaluate(rows)).tolist() == [1]


def cited_as_missing(expression):
    """Try both values, each blank, both blank, and a code in place of `a`."""
    schema = Schema((Feature("a"), Feature("b"), Feature("made", expression=expression)))
    rows = schema.with_derived(np.array([[1, 2], [NAN, 2], [1, NAN], [NAN, NAN], [-9, 2]]))
    return np.isnan(DerivedBlanks(schema, [[-9], [], []]).applied_to(rows)[:, 2]).tolist()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("mean(a, b)", [0, 0, 0, 1, 1]),
        ("sum(a, b) * 2", [0, 0, 0, 1, 1]),
        ("2 - count(a, b)", [0, 0, 0, 0, 1]),
        ("fill(std(a, b), 0)", [0, 1, 1, 1, 1]),
        ("fill(largest(a, b), 0)", [0, 0, 0, 1, 1]),
        ("mean(fill(a, 5), b)", [0, 1, 0, 1, 1]),
        ("mean(if(a == -9, 0 / 0, a), b)", [0, 0, 0, 1, 0]),
        ("if(count(a) > 0, sum(a), sum(b))", [0, 0, 0, 1, 1]),
        ("a / fill(b, 89000)", [0, 1, 1, 1, 1]),
        ("fill(a, b)", [0, 0, 0, 1, 1]),
        ("100 / fill(a, fill(b, 5))", [0, 0, 0, 1, 1]),
        ("fill(a, 3 * b)", [0, 1, 0, 1, 1]),
        ("product(a, b)", [0, 0, 0, 1, 1]),
    ],
)
def test_a_feature_is_cited_as_missing_only_if_its_value_rests_on_a_blank(text, expected):
    assert cited_as_missing(parse_expression(text, [Feature("a"), Feature("b")])) == expected


def test_a_date_has_the_calendars_year_and_month():
    # 1969-12-31, 1970-01-01, and 2000-02-29, which is 30 years, 7 leap days and 59 days later.
    rows = np.array([[-1], [0], [30 * 365 + 7 + 59], [NAN], [1e300]])
    both = parse_expression("year(a) * 100 + month(a)", [Feature("a")])
    expected = [196912, 197001, 200002, NAN, NAN]
    np.testing.assert_array_equal(both.evaluate(rows), expected)
    np.testing.assert_array_equal([both.evaluate_row(row) for row in rows], expected)


def nested(depth, width):
    expression = A
    for _ in range(depth - 1):
        expression = formula({1: "abs", 2: "+"}[width], *[expression] * width)
    return expression


def test_an_expression_is_bounded_and_has_only_listed_operations():
    nested(MAX_DEPTH, 1), nested(8, 2)
    for depth, width in (MAX_DEPTH + 1, 1), (9, 2):
        with pytest.raises(ModelError, match="at most 256 parts, nested at most 32 deep"):
            nested(depth, width)
    for parts in ("eval", A), ("log", A, B), ("mean",):
        with pytest.raises(ModelError, match="no operation"):
            formula(*parts)
    with pytest.raises(ModelError, match="out of range"):
        Expression("number", number=math.inf)


def test_a_derived_feature_follows_the_fields_and_reads_only_them():
    a, b, ratio = Feature("a"), Feature("b"), Feature("ratio", expression=formula("/", A, B))
    schema = Schema((a, b, ratio))
    assert schema.fields == (a, b)
    assert schema.with_derived(np.array([[6.0, 4]])).tolist() == [[6, 4, 1.5]]
    assert schema.with_derived(np.array([[6.0, 4, 77]])).tolist() == [[6, 4, 1.5]]
    for features in (a, ratio), (a, ratio, b):
        with pytest.raises(ModelError, match="derived feature 'ratio' must"):
            Schema(features)
