"""Derived features as a user declares them: a name and the text of an expression for each."""

from collections.abc import Mapping, Sequence

from triad_server.errors import InputError, name_some
from triad_server.model.expression_text import names_in, parse_expression
from triad_server.model.expressions import Expression
from triad_server.model.schema import Feature

# The text of each derived feature's expression, by name. One may use those that come before it.
Derive = Mapping[str, str]

MAX_DERIVED = 256


def fields_named(derive: Derive) -> list[str]:
    """List the fields that the expressions read, each once."""
    if len(derive) > MAX_DERIVED:
        raise InputError(f"a model may have at most {MAX_DERIVED} derived features")
    named: list[str] = []
    for name, text in derive.items():
        try:
            named += names_in(text)
        except InputError as error:
            raise cannot_derive(name, str(error)) from None
    return [name for name in dict.fromkeys(named) if name not in derive]


def derived_features(derive: Derive, fields: Sequence[Feature]) -> list[Feature]:
    """Parse the expressions, whose inputs are then positions in `fields`."""
    parsed: dict[str, Expression] = {}
    for name, text in derive.items():
        try:
            parsed[name] = _parsed(name, text, fields, parsed, derive)
        except InputError as error:
            raise cannot_derive(name, str(error)) from None
    return [Feature(name, expression=expression) for name, expression in parsed.items()]


def cannot_derive(name: str, problem: str) -> InputError:
    return InputError(f"cannot derive {name_some([name])}: {problem}")


def _parsed(
    name: str,
    text: str,
    fields: Sequence[Feature],
    earlier: Mapping[str, Expression],
    derive: Derive,
) -> Expression:
    named = names_in(text)
    if not name.strip():
        raise InputError("a derived feature needs a name")
    if name in named or any(field.name == name for field in fields):
        raise InputError(
            "a field has that name, and callers send the field as it is. Give the feature a name "
            "of its own, or give a change to one field by prepare= in fit_bagged"
        )
    if later := [each for each in named if each in derive and each not in earlier]:
        raise InputError(f"it uses {name_some(later)}, which must be derived before it")
    return parse_expression(text, fields, earlier)
