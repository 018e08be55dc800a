"""The kinds of value that the public API's arguments take. A name means the same in every call.

Whether a value of the right kind makes sense is for the code that uses it to say.
"""

import inspect
from collections.abc import Callable, Collection
from decimal import Decimal
from functools import wraps
from itertools import chain, repeat
from numbers import Integral, Real
from os import PathLike, fspath
from typing import Any, ParamSpec, TypeVar

import numpy as np

from triad_server.errors import InputError
from triad_server.model.encoding import level_text
from triad_server.reasons.catalog import Catalog

P = ParamSpec("P")
R = TypeVar("R")


def checked(function: Callable[P, R]) -> Callable[P, R]:
    """Refuse an argument of the wrong kind by name, and pass NumPy's scalars on as Python's."""
    parameters = inspect.signature(function).parameters
    defaults = {name: each.default for name, each in parameters.items() if name in _KINDS}

    def passed_on(name: str | None, value: object) -> Any:
        is_checked = name in defaults and value is not defaults[name]
        return _of_its_kind(str(name), value) if is_checked else value

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> R:
        names = chain(parameters, repeat(None))
        named = {name: passed_on(name, value) for name, value in kwargs.items()}
        return function(*map(passed_on, names, args), **named)

    return call


def _of_its_kind(name: str, value: Any) -> Any:
    wanted, convert = _KINDS[name]
    try:
        return convert(value)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"`{name}` must be {wanted}") from None


def _require_type(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError
    return value


def _whole(value: Any, least: int = 0) -> int:
    if not least <= _require_type(value, Integral) < 2**31:
        raise ValueError
    return int(value)


def _number(value: Any) -> float:
    return float(_require_type(value, Real, Decimal))


def _direction(value: Any) -> int:
    return (1, -1)[(1, -1).index(_require_type(value, Real))]


def _label(value: Any) -> Any:
    """Accept one value that can be compared: not a list, and not pandas' NA."""
    hash(value)
    bool(value == value)
    return value


def _listed(value: Any) -> list[Any]:
    """Make a list of any iterable but text, which would be split into its letters."""
    if isinstance(value, str | bytes):
        raise TypeError
    return list(value)


def _name(value: Any) -> str:
    return str(_require_type(value, str, Integral, tuple))


def _names(value: Collection[object] | None) -> list[str]:
    """Convert column names to text, since in a frame they may be numbers or tuples."""
    return [] if value is None else list(map(str, _listed(value)))


def _by_name(value: Any) -> dict[str, Any]:
    """Make a dict with text keys from a mapping, or from a Series such as `X.median()`."""
    if not hasattr(value, "keys"):
        raise TypeError
    pairs = dict(value).items()
    return {str(name): v.item() if isinstance(v, np.generic) else v for name, v in pairs}


def _each(convert: Callable[[Any], Any]) -> Callable[[Any], dict[str, Any]]:
    return lambda value: {name: convert(each) for name, each in _by_name(value).items()}


def _three_numbers(value: Any) -> tuple[float, ...]:
    base_score, base_odds, points_to_double = map(_number, _listed(value))
    return base_score, base_odds, points_to_double


def _path(value: Any) -> Any:
    if "\0" in _require_type(fspath(value), str):
        raise ValueError
    return value


def _one_of(*choices: str) -> tuple[str, Callable[[Any], str]]:
    wanted = " or ".join(map(repr, choices))
    return wanted, lambda value: choices[choices.index(_require_type(value, str))]


_KINDS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    **dict.fromkeys(
        ("n_bags", "seed", "max_reasons", "row"), (f"a whole number from 0 to {2**31 - 1}", _whole)
    ),
    **dict.fromkeys(
        ("n", "n_rounds", "max_features"), ("a whole number, at least 1", lambda v: _whole(v, 1))
    ),
    **dict.fromkeys(
        (
            *("cutoff", "cutoff_probability", "cutoff_points", "decay"),
            *("min_gap", "min_share", "missing_rate", "missing_effect"),
        ),
        ("a number", _number),
    ),
    **dict.fromkeys(("categorical", "keep", "drop"), ("a list of column names", _names)),
    **dict.fromkeys(
        ("target", "group", "age", "weight", "applicants_weight"), ("a column's name", _name)
    ),
    "adverse_value": (
        "the target's bad value",
        lambda v: level_text(_require_type(v, str, Real, np.bool_)),
    ),
    "sample": ("a whole number, at least 100", lambda v: _whole(v, 100)),
    "adverse": _one_of("high", "low"),
    "baseline": _one_of("all", "cutoff"),
    "mode": _one_of("exact", "approximate"),
    "tau2": _one_of("mom", "mle"),
    "pair_split": _one_of("half"),
    "mechanism": _one_of("MCAR", "MAR", "MNAR"),
    "raw_scores": ("numbers", lambda value: np.asarray(value, dtype=np.float64)),
    "progress": ("True or False", bool),
    "positive": ("one of the labels", _label),
    "points": ("three numbers: base score, base odds and points to double", _three_numbers),
    "monotone": ("a dict of 1 or -1 by column", _each(_direction)),
    "impute": (
        "a dict of numbers or levels by column",
        _each(lambda v: _require_type(v, str, Real, Decimal, type(None))),
    ),
    "derive": (
        'a dict of expressions by name, such as {"LTV": "LOAN / VALUE"}',
        _each(lambda v: _require_type(v, str)),
    ),
    "prepare": ("a function of the raw frame", lambda v: _require_type(v, Callable)),  # type: ignore[arg-type]
    "params": ("a dict of the library's parameters", _by_name),
    "replicas": ("a list of models", _listed),
    "path": ("a path", _path),
    "applicants": (
        "a frame or the path of a file",
        lambda v: _path(v) if isinstance(v, str | PathLike) else v,
    ),
    "catalog": ("the path of a catalog", lambda v: v if isinstance(v, Catalog) else _path(v)),
}
