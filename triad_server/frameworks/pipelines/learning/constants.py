"""The numbers and texts that are written in some code, or kept by a fitted step.

They are the likely places of a jump, or of a special value that the training rows lack. They only
say where to probe: nothing is believed until the code itself has shown it.
"""

import functools
import inspect
import re
import sys
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain
from types import CodeType, FunctionType, MethodType

import numpy as np
import pandas as pd

from triad_server.model.arrays import Floats
from triad_server.model.text_forms import TextForm

_MOST_OBJECTS, _LONGEST_TABLE, _MOST_LOOSE = 20_000, 50_000, 4000
# A longer group is a table, which concerns only the fields whose values it has or spans.
_SHORT_GROUP = 32
_NUMBER_IN_TEXT = re.compile(r"(?<![\w.])-?\d{1,15}(?:\.\d+)?(?![\w.])")


@dataclass(frozen=True, eq=False)
class Constants:
    """Some code's constants, in groups such as the keys of one dict.

    `numbers` and `texts` are those that may concern any field: the code's own, and short groups'.
    """

    numbers: Floats
    texts: Sequence[str]
    number_tables: Sequence[Floats]
    text_groups: Sequence[Sequence[str]]

    def numbers_beside(self, values: Floats) -> Floats:
        """List the other numbers of each table that has most of these distinct values as keys."""
        own = [t for t in self.number_tables if 2 * np.isin(values, t).sum() > len(values)]
        return np.setdiff1d(np.concatenate([values, *own]), values)

    def texts_beside(self, levels: Iterable[object]) -> list[str]:
        """List the texts of each group that has one of these levels."""
        known = set(levels)
        return [text for group in self.text_groups if not known.isdisjoint(group) for text in group]

    def with_texts_read(self, forms: Collection[TextForm]) -> "Constants":
        """Add the numbers that the texts stand for in these forms, as "$9,999" does for 9999."""

        def read(texts: Iterable[str]) -> Floats:
            found = (form.read(text) for text in texts for form in forms)
            return np.unique([number for number in found if number is not None])

        tables = (read(group) for group in self.text_groups if len(group) > _SHORT_GROUP)
        return replace(
            self,
            numbers=np.union1d(self.numbers, read(self.texts)),
            number_tables=[*self.number_tables, *filter(len, tables)],
        )


def constants_in(root: object) -> Constants:
    """Gather the constants that an object leads to, nearest first."""
    numbers: list[float] = []
    texts: list[str] = []
    number_tables, text_groups, waiting = [], [], deque([root])
    seen: dict[int, object] = {}  # It holds each object, so that no other can take its id.
    while waiting and len(seen) < _MOST_OBJECTS:
        if id(holder := waiting.popleft()) in seen:
            continue
        seen[id(holder)] = holder
        own_numbers, own_texts = [], []
        for part in _parts_of(holder):
            if isinstance(part, str):
                own_texts.append(str(part))
            elif isinstance(part, int | float | np.integer | np.floating):
                own_numbers += [float(part)] if -1e30 < part < 1e30 else []
            elif part is not None:
                waiting.append(part)
        is_code = isinstance(holder, CodeType)
        if is_code:  # A condition may be text, as in frame.eval("age == 999").
            own_numbers += map(float, _NUMBER_IN_TEXT.findall(" ".join(own_texts)))
        if is_code or len(set(own_numbers)) <= _SHORT_GROUP:
            numbers += own_numbers
        else:
            number_tables.append(np.unique(own_numbers))
        text_groups += [own_texts] if own_texts else []
        texts += own_texts if is_code or len(own_texts) <= _SHORT_GROUP else []
    return Constants(
        np.unique(list(dict.fromkeys(numbers))[:_MOST_LOOSE]),
        list(dict.fromkeys(texts))[:_MOST_LOOSE],
        number_tables,
        text_groups,
    )


def _parts_of(holder: object) -> Iterator[object]:
    match holder:
        case FunctionType():
            yield from _parts_of_function(holder)
        case MethodType():
            yield from (holder.__func__, holder.__self__)
        case staticmethod() | classmethod():
            yield holder.__func__
        case functools.partial():
            yield from (holder.func, holder.args, holder.keywords)
        case CodeType():
            yield from holder.co_consts
        case re.Pattern():
            yield holder.pattern
        case np.ndarray() if holder.ndim == 2:
            yield from holder.T if len(holder) <= _LONGEST_TABLE else ()
        case np.ndarray() | pd.Index():
            yield from np.ravel(holder).tolist() if holder.size <= _LONGEST_TABLE else ()
        case pd.Series():
            labels = () if isinstance(holder.index, pd.RangeIndex) else holder.index
            yield from (labels, holder.to_numpy())
        case pd.DataFrame():
            yield from (column for _, column in holder.items() if len(holder) <= _LONGEST_TABLE)
        case pd.Interval():
            yield from (holder.left, holder.right)
        case Mapping():
            yield from (list(holder), list(holder.values()))
        case list() | tuple() | range() if len(holder) <= _LONGEST_TABLE:
            yield from holder
        case set() | frozenset() if len(holder) <= _LONGEST_TABLE:
            yield from sorted(holder, key=repr)
        case type():
            own = (vars(each) for each in holder.__mro__ if not _is_installed(each))
            yield from chain.from_iterable(each.values() for each in own)
        case _ if not inspect.ismodule(holder):
            yield from (*getattr(holder, "__dict__", {}).values(), type(holder))


def _parts_of_function(function: FunctionType) -> Iterator[object]:
    """Yield what a function holds or names. An installed library's function is only unwrapped."""
    yield getattr(function, "__wrapped__", None)
    if _is_installed(function):
        return
    yield from (function.__code__, function.__defaults__, function.__kwdefaults__)
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # The variable has no value yet.
            yield cell.cell_contents
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, CodeType)]
        for named in map(function.__globals__.get, code.co_names):
            yield named
            if inspect.ismodule(named) and not _is_installed(named):
                yield from map(vars(named).get, code.co_names)


def _is_installed(code: object) -> bool:
    """Tell whether a function, class or module is Python's own or an installed library's."""
    module = inspect.getmodule(code)
    if module is not None and module.__name__.partition(".")[0] in sys.stdlib_module_names:
        return True
    return "site-packages" in (getattr(module, "__file__", None) or "")
