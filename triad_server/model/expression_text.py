"""The language in which users write derived features: text into an Expression, and back.

It reads like Python's arithmetic, with pandas' backticks around an unusual name. The text is only
parsed. Nothing in it is looked up in Python, or run.
"""

import math
import re
from collections.abc import Mapping, Sequence
from difflib import get_close_matches
from functools import reduce
from typing import NamedTuple

from triad_server.errors import InputError, ModelError, name_some
from triad_server.model.encoding import KnownLevels, meaning_of, normalized
from triad_server.model.expressions import MAX_DEPTH, N_OPERANDS, TOO_LARGE, Expression
from triad_server.model.row_statistics import ROW_STATISTICS
from triad_server.model.schema import Feature

MAX_CHARACTERS = 4000

# How tightly each operator binds, as in Python.
_OR, _AND, _NOT, _COMPARISON, _SUM, _PRODUCT, _SIGN, _POWER, _ATOM = range(9)
_BINDING = {
    "or": _OR, "and": _AND, **dict.fromkeys(("<", "<=", ">", ">=", "==", "!="), _COMPARISON),
    "+": _SUM, "-": _SUM, "*": _PRODUCT, "/": _PRODUCT, "**": _POWER,
}  # fmt: skip
_KEYWORDS = {"and", "or", "not", "in"}
_FUNCTIONS = (
    "if", "fill", "min", "max", "clip", "abs", "round", "floor", "log", "log1p", "sqrt", "exp",
    "year", "month", *ROW_STATISTICS,
)  # fmt: skip
_MOST_DECIMALS = 15
_PLAIN_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)"
    rf"|(?P<name>{_PLAIN_NAME}|`(?:[^`]|``)*`)"
    r"""|(?P<level>"(?:[^"]|"")*"|'(?:[^']|'')*')"""
    r"|(?P<symbol>\*\*|[<>=!]=|\S)"
)
# What people write who know another language, and what this one wants in its place.
_ADVICE = {
    "=": "compare with ==",
    "^": "write a power as a ** b",
    "&": "write 'and'",
    "|": "write 'or'",
    "~": "write 'not'",
    "!": "write 'not'",
    "if": "write if(condition, a, b)",
    **dict.fromkeys("`'\"", "this quote is never closed"),
}
_QUOTING = "put a name that has spaces or signs between backticks, as in `loan amount`"
_ZERO = Expression("number")


class _Token(NamedTuple):
    """A number, name, level or symbol, without any quotes, and where it starts in the text."""

    kind: str
    text: str
    start: int


def parse_expression(
    text: str, fields: Sequence[Feature], derived: Mapping[str, Expression] | None = None
) -> Expression:
    """Parse text whose names are `fields`, or features that are already `derived` from those.

    A derived feature's name stands for its expression, so that the result reads fields only.
    """
    return _Parser(text, fields, derived or {}).whole()


def names_in(text: str) -> list[str]:
    """List the fields and features that text names, each once."""
    tokens = _tokens(text)
    named = (
        each for at, each in enumerate(tokens) if each.kind == "name" and not _calls(tokens, at)
    )
    return list(dict.fromkeys(token.text for token in named))


def expression_text(expression: Expression, fields: Sequence[Feature]) -> str:
    """Write an expression as text that parses back into it."""
    return _written(expression, fields)[0]


def quoted_name(name: str) -> str:
    """Write a field's name as an expression spells it."""
    is_plain = re.fullmatch(_PLAIN_NAME, name) and name not in _KEYWORDS
    return name if is_plain else _between("`", name)


def _between(quote: str, text: str) -> str:
    return quote + text.replace(quote, 2 * quote) + quote


def _tokens(text: str) -> list[_Token]:
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"an expression may have at most {MAX_CHARACTERS} characters")
    tokens = []
    for found in _TOKEN.finditer(text):
        kind, word = "symbol" if found[0] in _KEYWORDS else str(found.lastgroup), found[0]
        if kind != "symbol" and (quote := word[0]) in "`'\"":
            word = word[1:-1].replace(2 * quote, quote)
        tokens.append(_Token(kind, word, found.start()))
    return [*tokens, _Token("end", "", len(text))]


def _calls(tokens: Sequence[_Token], at: int) -> bool:
    return tokens[at + 1][:2] == ("symbol", "(")


class _Parser:
    """A precedence-climbing parser of one expression."""

    def __init__(
        self, text: str, fields: Sequence[Feature], derived: Mapping[str, Expression]
    ) -> None:
        self._text, self._tokens, self._at = text, _tokens(text), 0
        self._fields, self._depth = fields, 0
        inputs = {each.name: Expression("input", position=at) for at, each in enumerate(fields)}
        self._named = inputs | dict(derived)

    def whole(self) -> Expression:
        try:
            expression = self._binding_at_least(_OR)
        except ModelError as error:
            raise InputError(str(error)) from None
        if self._next.kind != "end":
            raise self._unexpected("an operator")
        if not expression.inputs:
            raise InputError("an expression must name at least one field")
        return expression

    @property
    def _next(self) -> _Token:
        return self._tokens[self._at]

    def _take(self) -> _Token:
        self._at += 1
        return self._tokens[self._at - 1]

    def _accept(self, symbol: str) -> bool:
        found = self._next[:2] == ("symbol", symbol)
        self._at += found
        return found

    def _expect(self, symbol: str) -> None:
        if not self._accept(symbol):
            raise self._unexpected(f"'{symbol}'")

    def _binding_at_least(self, least: int) -> Expression:
        # Each level of an expression may have brackets too, which add no level to its tree.
        self._depth += 1
        if self._depth > 2 * MAX_DEPTH:
            raise InputError(TOO_LARGE)
        left, compared = self._operand(least), False
        while self._next.kind == "symbol" and _BINDING.get(self._next.text, -1) >= least:
            token = self._take()
            binding = _BINDING[token.text]
            if compared and binding == _COMPARISON:
                raise self._error(token, "join two comparisons with 'and', as in 1 < a and a < 5")
            compared = binding == _COMPARISON
            right = self._binding_at_least(_SIGN if binding == _POWER else binding + 1)
            left = Expression("pow" if binding == _POWER else token.text, (left, right))
        self._depth -= 1
        return left

    def _operand(self, least: int) -> Expression:
        if least <= _NOT and self._accept("not"):
            return Expression("not", (self._binding_at_least(_NOT),))
        if self._accept("-"):
            operand = self._binding_at_least(_SIGN)
            if operand.operation == "number":
                return Expression("number", number=-operand.number)
            return Expression("-", (_ZERO, operand))
        if self._accept("("):
            inner = self._binding_at_least(_OR)
            self._expect(")")
            return inner
        if self._next.kind == "number":
            if math.isinf(number := float((token := self._take()).text)):
                raise self._error(token, "this number is too large")
            return Expression("number", number=number)
        if self._next.kind == "level":
            advice = f'text is only for testing a level, as in JOB == "Sales"; {_QUOTING}'
            raise self._error(self._next, advice)
        if self._next.kind != "name":
            raise self._unexpected("a name, a number or '('")
        return self._call() if _calls(self._tokens, self._at) else self._name(least)

    def _call(self) -> Expression:
        token = self._take()
        if (name := token.text) not in _FUNCTIONS:
            raise self._error(token, f"the only functions are {', '.join(_FUNCTIONS)}")
        self._expect("(")
        operands = [self._binding_at_least(_OR)]
        while self._accept(","):
            operands.append(self._binding_at_least(_OR))
        self._expect(")")
        if name in ROW_STATISTICS:
            return Expression(name, tuple(operands))
        if name == "round" and len(operands) == 2:
            return self._rounded(token, *operands)
        wanted, takes_more = 3 if name == "clip" else N_OPERANDS[name], name in ("min", "max")
        if len(operands) < wanted or (len(operands) > wanted and not takes_more):
            count = f"{'at least ' * takes_more}{wanted} value{'s' * (wanted > 1)}"
            raise self._error(token, f"{name} takes {count}")
        if name == "clip":
            return Expression("min", (Expression("max", tuple(operands[:2])), operands[2]))
        return _joined(name, operands) if takes_more else Expression(name, tuple(operands))

    def _rounded(self, token: _Token, value: Expression, decimals: Expression) -> Expression:
        """Round to some decimals, in the steps that NumPy and pandas take."""
        if decimals.operation != "number" or decimals.number not in range(_MOST_DECIMALS + 1):
            raise self._error(token, f"round takes from 0 to {_MOST_DECIMALS} decimals")
        scale = Expression("number", number=10.0**decimals.number)
        return Expression("/", (Expression("round", (Expression("*", (value, scale)),)), scale))

    def _name(self, least: int) -> Expression:
        token = self._take()
        if (name := KnownLevels(self._named).find(token.text)) not in self._named:
            raise self._error(token, self._why_unknown(token))
        named = self._named[name]
        if named.operation != "input" or not self._fields[named.position].categorical:
            return named
        if least <= _COMPARISON:
            for test in "==", "!=":
                if self._accept(test):
                    return self._level_test(test, named)
            is_negated = self._accept("not")
            if self._accept("in"):
                tests = self._level_tests("!=" if is_negated else "==", named)
                return _joined("and" if is_negated else "or", tests)
        example = f'{quoted_name(name)} == "a level"'
        raise self._error(token, f"'{name}' has levels, so it can only be tested, as in {example}")

    def _level_tests(self, test: str, field: Expression) -> list[Expression]:
        closing = "]" if self._accept("[") else ")"
        if closing == ")":
            self._expect("(")
        tests = [self._level_test(test, field)]
        while self._accept(","):
            tests.append(self._level_test(test, field))
        self._expect(closing)
        return tests

    def _level_test(self, test: str, field: Expression) -> Expression:
        feature, sign = self._fields[field.position], "-" * self._accept("-")
        if self._next.kind not in ("level", "number"):
            raise self._error(self._next, "a level in quotes must stand here")
        text = sign + (token := self._take()).text
        codes = dict(zip(feature.levels, feature.codes, strict=True))
        alike = [level for level in codes if meaning_of(level) == meaning_of(text)]
        if text not in codes and len(alike) != 1:
            problem = f"'{feature.name}' has no such level{_nearest(text, feature.levels)}"
            raise self._error(token, problem)
        if self._next.kind == "symbol" and _BINDING.get(self._next.text, _OR) >= _COMPARISON:
            raise self._error(self._next, "put the test of a level in brackets")
        code = codes[text if text in codes else alike[0]]
        return Expression(test, (field, Expression("number", number=float(code))))

    def _why_unknown(self, token: _Token) -> str:
        for name in sorted(self._named, key=len, reverse=True):
            if len(name) > len(token.text) and self._text.startswith(name, token.start):
                return f"write this name between backticks, as {quoted_name(name)}"
        if self._next[:2] == ("symbol", ".") and token.text in ("np", "numpy", "math"):
            return f"write a function without '{token.text}.'"
        return (
            f"there is no field {name_some([token.text])}{_nearest(token.text, list(self._named))}"
        )

    def _unexpected(self, wanted: str) -> InputError:
        token = self._next
        usual = f"{wanted} must stand here"
        if token.kind == "name" and wanted == "an operator":
            usual += f"; {_QUOTING}"
        if token.text == "in":
            usual = "'in' is for a field that has levels; join tests of numbers with 'or'"
        return self._error(token, _ADVICE.get(token.text, usual))

    def _error(self, token: _Token, problem: str) -> InputError:
        rest = self._text[token.start :]
        place = f"at character {token.start + 1}, '{rest[:24]}{'...' * (len(rest) > 24)}'"
        return InputError(f"{place if rest else 'at the end'}: {problem}")


def _joined(operation: str, operands: Sequence[Expression]) -> Expression:
    return reduce(lambda left, right: Expression(operation, (left, right)), operands)


def _nearest(text: str, known: Sequence[str]) -> str:
    by_key = {normalized(each).casefold(): each for each in known}
    near = get_close_matches(normalized(text).casefold(), by_key, n=1)
    return f". Did you mean {name_some([by_key[near[0]]])}?" if near else ""


def _written(node: Expression, fields: Sequence[Feature]) -> tuple[str, int]:
    """Write a node as text, and say how tightly that text binds."""

    def operand(at: int, least: int = _OR) -> str:
        text, binding = _written(node.operands[at], fields)
        return text if binding >= least else f"({text})"

    operation = node.operation
    if operation == "number":
        return repr(node.number + 0.0).removesuffix(".0"), _SIGN if node.number < 0 else _ATOM
    if operation == "input":
        return quoted_name(fields[node.position].name), _ATOM
    if operation == "not":
        return f"not {operand(0, _NOT)}", _NOT
    if operation in _FUNCTIONS:
        return f"{operation}({', '.join(map(operand, range(len(node.operands))))})", _ATOM
    if operation == "pow":
        return f"{operand(0, _ATOM)} ** {operand(1, _SIGN)}", _POWER
    (left, right), binding = node.operands, _BINDING[operation]
    if operation == "-" and left == _ZERO and right.operation != "number":
        return f"-{operand(1, _SIGN)}", _SIGN
    if left.operation == "input" and right.operation == "number":
        field = fields[left.position]
        if right.number in field.codes:
            level = _between('"', field.levels[field.codes.index(right.number)])
            return f"{operand(0)} {operation} {level}", binding
    on_the_left = binding + (binding == _COMPARISON)
    return f"{operand(0, on_the_left)} {operation} {operand(1, binding + 1)}", binding
