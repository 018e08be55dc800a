"""The numbers and texts that are written in some code, or kept by a fitted step.

They are the likely places of a jump, or of a special value that the training rows lack. They only
say where to probe: nothing is believed until the code itself has shown it.
"""

import functools
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType, MethodType

import numpy as np
import pandas as pd

_MOST_OBJECTS, _LONGEST_GROUP = 20_000, 2000

Group = list[str | float]


def constants_in(root: object) -> list[Group]:
    """Gather the constants that an object leads to, in groups such as the keys of one dict."""
    groups, waiting = [], [root]
    seen: dict[int, object] = {}  # It holds each object, so that no other can take its id.
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(holder := waiting.pop()) in seen:
            continue
        seen[id(holder)] = holder
        group: Group = []
        for part in _parts_of(holder):
            if isinstance(part, str):
                group.append(str(part))
            elif isinstance(part, int | float | np.integer | np.floating):
                if -1e30 < part < 1e30:
                    group.append(float(part))
            elif part is not None:
                waiting.append(part)
        if group:
            groups.append(list(dict.fromkeys(group)))
    return groups


def _parts_of(holder: object) -> Iterator[object]:
    match holder:
        case FunctionType():
            yield from _parts_of_function(holder)
        case MethodType():
            yield from (holder.__func__, holder.__self__)
        case functools.partial():
            yield from (holder.func, holder.args, holder.keywords)
        case CodeType():
            yield from holder.co_consts
        case np.ndarray() if holder.ndim == 2:
            yield from holder.T if len(holder) <= _LONGEST_GROUP else ()
        case np.ndarray() | pd.Index():
            yield from np.ravel(holder).tolist() if holder.size <= _LONGEST_GROUP else ()
        case pd.Series():
            yield from (holder.index, holder.to_numpy())
        case pd.Interval():
            yield from (holder.left, holder.right)
        case Mapping():
            yield from (list(holder), list(holder.values()))
        case list() | tuple() | set() | frozenset():
            ordered = holder if isinstance(holder, list | tuple) else sorted(holder, key=repr)
            yield from ordered if len(holder) <= _LONGEST_GROUP else ()
        case pd.DataFrame() | type():
            pass
        case _ if not inspect.ismodule(holder):
            yield from getattr(holder, "__dict__", {}).values()
            methods = (vars(type(holder)).get(name) for name in ("transform", "__call__"))
            yield from filter(None, methods)


def _parts_of_function(function: FunctionType) -> Iterator[object]:
    """Yield what a function holds or names. An installed library's function is only unwrapped."""
    yield getattr(function, "__wrapped__", None)
    if "site-packages" in function.__code__.co_filename:
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        yield from map(function.__globals__.get, code.co_names)
