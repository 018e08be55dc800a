"""A cached property that takes no lock."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

Value = TypeVar("Value")


class lazy(Generic[Value]):
    """Computes an attribute when it is first read, and keeps it on the instance.

    In Python 3.11, `functools.cached_property` holds one lock for all instances of a class. A
    process that forks while another thread holds that lock leaves its child waiting for ever.
    Without the lock two threads may both compute the value, and both then get the first result.
    """

    def __init__(self, compute: Callable[[Any], Value]) -> None:
        self._compute = compute
        self.__doc__ = compute.__doc__

    def __get__(self, instance: Any, owner: type | None = None) -> Value:
        if instance is None:
            return self  # type: ignore[return-value]
        value: Value = vars(instance).setdefault(self._compute.__name__, self._compute(instance))
        return value
