"""Readers for the fields of a parsed model, which refuse a value of the wrong type."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from triad_server.errors import ModelError
from triad_server.model.arrays import Floats, Ints

T = TypeVar("T")
Fields = dict[str, Any]


def damaged(detail: str) -> ModelError:
    return ModelError(f"the XGBoost model is damaged: {detail}")


def require(condition: bool | np.bool_, detail: str) -> None:
    if not condition:
        raise damaged(detail)


def field(fields: object, key: str, kind: type[T], default: T | None = None) -> T:
    """Read a field of one type. `default` stands in for a field that old versions omit."""
    value = fields.get(key, default) if isinstance(fields, dict) else None
    if not isinstance(value, kind):
        raise damaged(f"{key} is absent or malformed")
    return value


def count(fields: object, key: str, default: str | None = None) -> int:
    """Read a whole number, which XGBoost writes as text."""
    text = field(fields, key, str, default)
    require(text.isascii() and text.isdigit() and len(text) < 10, f"{key} is not a count")
    return int(text)


def texts(fields: object, key: str) -> list[str]:
    values = field(fields, key, list, [])
    require(all(isinstance(value, str) for value in values), f"{key} does not hold text")
    return values


def integers(fields: Fields, key: str) -> Ints:
    return _numbers(fields, key, "biu").astype(np.intp)


def reals(fields: Fields, key: str) -> Floats:
    """Read a list of float32 values. JSON has rounded decimals, so they are cast to float32."""
    with np.errstate(over="ignore", invalid="ignore"):
        return _numbers(fields, key, "iuf").astype(np.float32).astype(np.float64)


def _numbers(fields: Fields, key: str, kinds: str) -> NDArray[Any]:
    """Read a list of numbers whose NumPy kind is among `kinds`. An absent list is empty."""
    values = fields.get(key, [])
    if isinstance(values, list) and set(map(type, values)) <= {int, float, bool}:
        values = np.array(values)
    is_list = isinstance(values, np.ndarray)
    require(is_list and (values.dtype.kind in kinds or not len(values)), f"{key} is malformed")
    return np.asarray(values)
