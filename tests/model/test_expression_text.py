"""The language of derived features, against Python's own arithmetic and hand arithmetic."""

import math
import random

import numpy as np
import pytest

from triad_server.errors import InputError
from triad_server.model.expression_text import expression_text, names_in, parse_expression
from triad_server.model.expressions import N_OPERANDS, Expression
from triad_server.model.row_statistics import ROW_STATISTICS
from triad_server.model.schema import UNSEEN_LEVEL, Feature

NUMERIC = "a", "b", "loan amount", "30-59`days", "not", "größe", "log"
JOB = Feature("JOB", True, ("Mgr", 'say "no"', "-1", "2"), (0, 3, 4, 7))
FIELDS = [*map(Feature, NUMERIC), JOB]


def value_of(text, job=0, derived=None):
    row = np.array([[6.0, 4, 100, 2, 3, 5, 7, job]])
    return parse_expression(text, FIELDS, derived).evaluate(row)[0]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a - b - 1", 6 - 4 - 1),
        ("a / b / 2 + b * 3", 6 / 4 / 2 + 4 * 3),
        ("-a ** 2", -(6**2)),
        ("b ** -.5 * 1e2", 50),
        ("2 ** 3 ** (a - b)", 2**9),
        ("a - -b", 10),
        ("not a < b and b > 5 or a == 6", 1),
        ("(a > 5) + (b >= 4) + (a != 6) + (b <= 3)", 2),
        ("if(b == 0, 99, a / b)", 1.5),
        ("clip(a, 1, 5) + clip(b, 4.5, 9) + min(a, b, 3) + max(a, b, 8)", 5 + 4.5 + 3 + 8),
        ("round(a / b) + round(2 / 3 * b, 2) + floor(-a / b)", 2 + 2.67 - 2),
        ("fill(a / (b - 4), 7) + fill(a, 1)", 13),
        ("log(log) + sqrt(b) + abs(-a)", math.log(7) + 2 + 6),
        ("`loan amount` / `30-59``days` + `not`\n* größe", 65),
    ],
)
def test_text_means_what_it_would_in_python(text, expected):
    assert value_of(text) == pytest.approx(expected, rel=1e-15)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("JOB == 'Mgr'", [1, 0, 0, 0, 0]),
        ('JOB != "say ""no"""', [1, 0, 1, 1, 1]),
        ("JOB in ['Mgr', 2.0]", [1, 0, 0, 1, 0]),
        ("a * (JOB not in (-1, '2'))", [6, 6, 0, 0, 6]),
    ],
)
def test_a_level_is_tested_by_its_name(text, expected):
    assert [value_of(text, code) for code in (*JOB.codes, UNSEEN_LEVEL)] == expected
    assert math.isnan(value_of(text, math.nan))


def test_a_derived_feature_may_use_an_earlier_one():
    assert value_of("2 / gap", derived={"gap": parse_expression("a - b", FIELDS)}) == 1
    assert names_in("min(gap, `loan amount`) / gap > 1 and JOB == 'a'") == [
        *("gap", "loan amount", "JOB")
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "at the end: a name, a number or"),
        ("(a / b", r"at the end: '\)' must stand here"),
        ("a / GRÖSSE", "character 5, 'GRÖSSE': there is no field 'GRÖSSE'. Did you mean 'größe'"),
        ("a / loan amount", "character 5.*as `loan amount`"),
        ("a / 'loan amount'", "between backticks"),
        ("a / `b", "never closed"),
        ("a ^ 2", r"a \*\* b"),
        ("a if b else 0", r"if\(condition, a, b\)"),
        ("np.log(a)", "without 'np.'"),
        ("1 < a < 5", "character 7.*join two comparisons"),
        ("sqrt(a, b)", "sqrt takes 1 value$"),
        ("min(a)", "min takes at least 2 values"),
        ("a * 1e999", "too large"),
        ("1 + 2", "at least one field"),
        ("a in (1, 2)", "'in' is for a field that has levels"),
        ("JOB + 1", "'JOB' has levels"),
        ("a + JOB == 'Mgr'", "'JOB' has levels"),
        ("JOB == 'Mgr' + 1", "in brackets"),
        ("JOB == Mgr", "a level in quotes"),
        ("JOB == 'mgr'", "no such level. Did you mean 'Mgr'"),
        ("__import__('os')", "the only functions are"),
        ("a.real", "character 2.*an operator"),
        ("a" + " " * 4000, "at most 4000 characters"),
        ("(" * 1900 + "a" + ")" * 1900, "nested at most 32 deep"),
        ("-" * 3000 + "a", "nested at most 32 deep"),
        ("+".join(["(a+a+a+a+a+a+a+a)"] * 20), "at most 256 parts"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_refused_at_its_place(text, message):
    with pytest.raises(InputError, match=message):
        parse_expression(text, FIELDS)


def random_expression(chance, depth):
    if not depth or chance.random() < 0.15:
        field = Expression("input", position=chance.randrange(len(NUMERIC)))
        number = Expression("number", number=chance.choice([0.0, 2.0, -3.0, 0.5, 1e-7, -1e22]))
        code = Expression("number", number=float(chance.choice(JOB.codes)))
        test = Expression("==", (Expression("input", position=len(NUMERIC)), code))
        return chance.choice([field, field, number, test])
    counts = N_OPERANDS | dict.fromkeys(ROW_STATISTICS, chance.randint(1, 3))
    operation = chance.choice([name for name, count in counts.items() if count])
    operands = tuple(random_expression(chance, depth - 1) for _ in range(counts[operation]))
    return Expression(operation, operands)


def random_expressions():
    chance = random.Random(0)
    return [each for _ in range(400) if (each := random_expression(chance, 4)).inputs]


def test_what_is_written_parses_back_into_the_same_expression():
    for expression in random_expressions():
        assert parse_expression(expression_text(expression, FIELDS), FIELDS) == expression


def test_a_row_alone_gets_the_value_that_it_gets_in_a_batch():
    chance = np.random.default_rng(0)
    rows = chance.choice([0, 1, -1, 3, 1e300, math.nan, *chance.lognormal(size=12)], (16, 8))
    rows[:, -1] = chance.choice([*JOB.codes, UNSEEN_LEVEL], 16)
    for expression in random_expressions():
        alone = [expression.evaluate_row(row) for row in rows.tolist()]
        np.testing.assert_array_equal(alone, expression.evaluate(rows))


def test_any_text_is_parsed_or_refused():
    chance = random.Random(0)
    words = [*"ab()[],-*/<`'\".1 ", "**", "==", "JOB", "'Mgr'", "not", "in", "if", "min", "\0"]
    parsed = 0
    for _ in range(3000):
        try:
            parsed += bool(parse_expression(" ".join(chance.choices(words, k=4)), FIELDS))
        except InputError:
            continue
    assert parsed
