"""What the text of a bin means: ranges of numbers, single values, and a few words."""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum
from itertools import pairwise

from triad_server.data.numerals import Form, NumberReader
from triad_server.errors import ModelError

_READER = NumberReader(())
_SYMBOLS = str.maketrans({"≤": "<=", "≥": ">=", "∞": "inf", "\u2212": "-", "\u2013": "-"})
_LONGEST_RANGE = 200
_BRACKETED = re.compile(r"([\[(])([^\[\]()]*)([\])])")
_COMPARISON = re.compile(r"(?:x ?)?([<>]=?|from |up to )([^<>]+)")
# By comparison: whether it gives the lower end, and whether the range includes that end.
_COMPARISONS = {
    ">": (True, False), ">=": (True, True), "from ": (True, None),
    "<": (False, False), "<=": (False, True), "up to ": (False, None),
}  # fmt: skip
# Other ways to write a comparison, each with its usual form.
_PHRASES = {
    r"(?:over|above|more than|greater than) (.+)": r"> \1",
    r"(?:under|below|less than) (.+)": r"< \1",
    r"(?:at least (.+)|(.+?) ?(?:\+|(?:or|and) (?:more|above|over|higher|up)))": r">= \1\2",
    r"(?:at most (.+)|(.+) (?:or|and) (?:less|fewer|below|under|lower))": r"<= \1\2",
    r"([^<>]+)<(=?) ?x": r">\2\1",
    r"([^<>]+)<(=?) ?x ?<(=?)([^<>]+)": r">\2\1 and <\3\4",
}
# What stands between the ends of "18-25" or "18 to 25". In "-9, -8" there is only a minus sign.
_DASH = re.compile(r"(?<=[\df%])-| - |~| to ")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A comma or a semicolon ends an item, except in quotes, in brackets or between two digits.
_ITEM = re.compile(rf"\s*({_QUOTED}|(?:{_BRACKETED.pattern}|(?<=\d),(?=\d)|[^,;])+)")
# optbinning's lists are whatever Python, NumPy or pandas prints for them.
_PRINTED_LIST = re.compile(r"(?:<\w+>\s*)?\[(.*?)\](?:\s+(?:Length: |Categories \()\d.*)?", re.S)
_PRINTED_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|[^\s,()]+)\)?")
_SCORECARDPY_JOINT = "%,%"


class Word(Enum):
    MISSING = ("missing", "missings", "missing value", "missing values", "_missing_")
    # These mean missing too, unless the data has such a level or the feature has a bin Missing.
    BLANK = ("na", "n/a", "<na>", "nan", "null", "blank", "not stated", "not available")
    OTHER = ("other", "others", "all other", "all others", "else")
    SPECIAL = ("special",)


@dataclass(frozen=True)
class Span:
    """A range of numbers. `has_low` and `has_high` are None for an end as in "18-25" or "up to 5",
    whose text does not say whether the range includes it.
    """

    low: float
    has_low: bool | None
    high: float
    has_high: bool | None

    @property
    def first(self) -> float:
        is_open = self.has_low is False and math.isfinite(self.low)
        return math.nextafter(self.low, math.inf) if is_open else self.low

    @property
    def last(self) -> float:
        is_open = self.has_high is False and math.isfinite(self.high)
        return math.nextafter(self.high, -math.inf) if is_open else self.high


@dataclass(frozen=True)
class Item:
    """One range, number, level or word that a bin lists. In quotes it is always a level."""

    text: str
    quoted: bool = False

    @property
    def word(self) -> Word | None:
        return next((w for w in Word if self.text.lower() in w.value and not self.quoted), None)


def is_printed_list(text: str) -> bool:
    """Say whether a bin is a printed list. "[1, 2]" could be an interval, and does not count."""
    printed = _SCORECARDPY_JOINT not in text and _PRINTED_LIST.fullmatch(text)
    return bool(printed) and _ends(text) is None


def items_of(text: str, feature: str, among_lists: bool) -> list[Item]:
    """Split a bin's text into its items.

    `among_lists` says that the feature's other bins are lists, so that "[1, 2]" is two levels.
    """
    if _SCORECARDPY_JOINT in text:
        # scorecardpy has no bin for other levels, so its "Other" is always a level of that name.
        items = [Item(part.strip()) for part in text.split(_SCORECARDPY_JOINT) if part.strip()]
        return [Item(item.text, item.word in (Word.OTHER, Word.SPECIAL)) for item in items]
    if is_printed_list(text) or (among_lists and _PRINTED_LIST.fullmatch(text)):
        inside = _PRINTED_LIST.sub(r"\1", text, count=1)
        parts = [match[1] for match in _PRINTED_ITEM.finditer(inside)]
        if "..." in parts:
            raise ModelError("is a list that was cut short in printing; write out every level")
    elif _ends(as_x := _with_x(text, feature)):
        return [Item(as_x)]
    else:
        parts = [match[1].strip() for match in _ITEM.finditer(text)]
        parts = [as_x if _ends(as_x := _with_x(part, feature)) else part for part in parts]
    return [
        Item(re.sub(r"\\(['\"\\])", r"\1", part[1:-1]), True)
        if re.fullmatch(_QUOTED, part)
        else Item(part)
        for part in parts
    ]


def is_range(item: Item) -> bool:
    return not item.quoted and _ends(item.text) is not None


def between(above: str, low: str, below: str, high: str, label: str = "") -> str:
    """Write a bin whose bounds stand in two columns. `above` and `below` are their comparisons.

    The row's own `label` is the bin if it says as much: a range with both ends settled, or a word.
    """
    ends = _ends(label)
    if (ends and None not in (ends[0][1], ends[1][1])) or Item(label).word:
        return label
    bounds = [text for text in (low, high) if text and Item(text).word is not Word.BLANK]
    if not bounds:
        return label or low or high
    if low == high or not any(map(_is_number, (text.translate(_SYMBOLS) for text in bounds))):
        return ", ".join(dict.fromkeys(bounds))
    sides = ((above, low), (below, high))
    return " and ".join(f"{comparison} {text}" for comparison, text in sides if text in bounds)


def settled(spans: list[Span]) -> tuple[list[Span], list[int]]:
    """Give an edge that two sorted ranges share to one of them, where their text leaves that open.

    If one range speaks for the edge, the other follows. If neither does, they follow the feature's
    other edges, provided that those all agree. Otherwise neither range gets the edge, and the
    lower range's position is listed.
    """
    # By the lower range's position, whether the edge belongs to the upper range.
    goes_up = {
        at: upper.has_low if lower.has_high is None else not lower.has_high
        for at, (lower, upper) in enumerate(pairwise(spans))
        if lower.high == upper.low
    }
    habits = set(goes_up.values()) - {None}
    habit = habits.pop() if len(habits) == 1 else None
    spans, unsettled = list(spans), []
    for at, stated in goes_up.items():
        up = habit if stated is None else stated
        unsettled += [at] if up is None else []
        if spans[at].has_high is None:
            spans[at] = replace(spans[at], has_high=up is False)
        if spans[at + 1].has_low is None:
            spans[at + 1] = replace(spans[at + 1], has_low=up is True)
    return spans, unsettled


class BinNumberReader:
    """A reader of the numbers in a table's bins, under the decimal mark that its ranges show."""

    def __init__(self, items: Iterable[Item], favours_point: bool) -> None:
        ends = (end for item in items for end in _ends(item.text) or ())
        forms = {_READER.read_one(number)[1] for number, _ in ends}
        marks = [mark for form, mark in ((Form.POINT, "."), (Form.COMMA, ",")) if form in forms]
        marks = marks or ["."] * favours_point
        self._mark = marks[0] if len(marks) == 1 else None

    def span(self, item: Item) -> Span | None:
        if item.quoted or not (ends := _ends(item.text)):
            return None
        (low, has_low), (high, has_high) = ((self._number(text), has) for text, has in ends)
        span = Span(low, has_low, high, has_high)
        if span.first > span.last or low == math.inf or high == -math.inf:
            raise ModelError("holds no number; if its edges were rounded, print more digits")
        return span

    def single(self, item: Item) -> float | None:
        if re.fullmatch(r"[-+\d.]+(,[\d.]+)+", item.text) and not (
            item.quoted or (self._mark == "," and _is_number(item.text))
        ):
            raise ModelError(
                "could be one number or several; write a fraction with a point, and a list with a "
                "space after each comma"
            )
        finite = _is_number(item.text) and not _infinity(item.text)
        return self._number(item.text) if finite else None

    def _number(self, text: str) -> float:
        if infinity := _infinity(text):
            return infinity
        value, form, unit = _READER.read_one(text)
        if unit == "%":
            raise ModelError("has a percent sign; write the number as the data has it: 35 or 0.35")
        if form < Form.EITHER_DOT:
            return value
        if self._mark is None:
            raise ModelError(
                "has a number that could be a fraction or thousands; leave out the separator of "
                "thousands, or add a 0 to the fraction"
            )
        is_fraction = (form == Form.EITHER_DOT) == (self._mark == ".")
        return value if is_fraction else float(round(value * 1000))


# The text of a range's end, and whether the range includes it, if that is said.
_End = tuple[str, bool | None]


def _ends(text: str) -> tuple[_End, _End] | None:
    """Find the two ends of a range, or return None if the text is no range."""
    if len(text) > _LONGEST_RANGE:
        return None
    text = " ".join(text.translate(_SYMBOLS).split())
    for low, high in _readings(text):
        ends = (low[0].strip(), low[1]), (high[0].strip(), high[1])
        if all(_is_number(number) for number, _ in ends):
            return ends
    return None


def _readings(text: str) -> Iterator[tuple[_End, _End]]:
    """Yield each way to split a text into two ends. A minus sign can look like a dash."""
    if match := _BRACKETED.fullmatch(text):
        # Where numbers hold commas, a semicolon or a space shows which comma parts them.
        joint = next((each for each in (";", "~", " - ", " to ", ", ") if each in match[2]), ",")
        first, _, second = match[2].partition(joint)
        if joint != "," or "," not in second:
            yield (first, match[1] == "["), (second, match[3] == "]")
        return
    for phrase, usual in _PHRASES.items():
        if match := re.fullmatch(phrase, text, re.I):
            text = match.expand(usual)
    sides = [_COMPARISON.fullmatch(part) for part in re.split(" and | & ", text.lower())]
    ends = {_COMPARISONS[s[1]][0]: (s[2], _COMPARISONS[s[1]][1]) for s in sides if s}
    if len(ends) == len(sides):
        yield ends.get(True, ("-inf", False)), ends.get(False, ("inf", False))
    for dash in _DASH.finditer(text):
        yield (text[: dash.start()], None), (text[dash.end() :], None)


def _with_x(text: str, feature: str) -> str:
    """Put x in place of the feature's name in a comparison, such as "age < 25"."""
    return re.sub(rf"(?<![\w.]){re.escape(feature)}(?= ?(?:[<>≤≥]|$))", "x", text)


def _infinity(text: str) -> float:
    """Read a signed infinity, or return 0 for any other text."""
    return float(text) if re.fullmatch("[-+]?inf(inity)?", text, re.I | re.A) else 0.0


def _is_number(text: str) -> bool:
    value, form, _ = _READER.read_one(text)
    # An accountant's "(5)" or "5-" is no negative number here, where either may be half a range.
    plain = math.isfinite(value) and form >= Form.WHOLE and not text.endswith((")", "-"))
    return plain or bool(_infinity(text))
