"""What the text of a bin means: ranges of numbers, single values, and a few words."""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum

from triad_server.data.numerals import Form, NumberReader
from triad_server.errors import ModelError

_READER = NumberReader(())
_SYMBOLS = str.maketrans({"≤": "<=", "≥": ">=", "∞": "inf", "\u2212": "-"})
_LONGEST_RANGE = 200
_BRACKETED = re.compile(r"([\[(])([^\[\]()]*)([\])])")
_COMPARISON = re.compile(r"(?:x ?)?([<>])(=?)([^<>]+)")
_BETWEEN = re.compile(r"([^<>]+)<(=?) ?x ?<(=?)([^<>]+)")
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# A comma or a semicolon ends an item, except in quotes, in brackets or between two digits.
_ITEM = re.compile(rf"\s*({_QUOTED}|(?:{_BRACKETED.pattern}|(?<=\d),(?=\d)|[^,;])+)")
# optbinning's lists are whatever Python, NumPy or pandas prints for them.
_PRINTED_LIST = re.compile(r"(?:<\w+>\s*)?\[(.*?)\](?:\s+(?:Length: |Categories \()\d.*)?", re.S)
_PRINTED_ITEM = re.compile(rf"(?:np\.\w+\()?({_QUOTED}|[^\s,()]+)\)?")
_SCORECARDPY_JOINT = "%,%"


class Word(Enum):
    MISSING = ("missing",)
    OTHER = ("other", "others", "all other", "all others", "else")
    SPECIAL = ("special",)


@dataclass(frozen=True)
class Span:
    """The numbers from `low` to `high`. An open end has been moved to the next double inside."""

    low: float
    high: float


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
    return [
        Item(re.sub(r"\\(['\"\\])", r"\1", part[1:-1]), True)
        if re.fullmatch(_QUOTED, part)
        else Item(part)
        for part in parts
    ]


def is_range(item: Item) -> bool:
    return not item.quoted and _ends(item.text) is not None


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
        span = Span(
            low if has_low or math.isinf(low) else math.nextafter(low, math.inf),
            high if has_high or math.isinf(high) else math.nextafter(high, -math.inf),
        )
        if span.low > span.high or span.low == math.inf or span.high == -math.inf:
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


# The text of a range's end, and whether the range includes it.
_End = tuple[str, bool]


def _ends(text: str) -> tuple[_End, _End] | None:
    """Find the two ends of a range, or return None if the text is no range."""
    if len(text) > _LONGEST_RANGE:
        return None
    text = " ".join(text.translate(_SYMBOLS).split())
    low, high = ("-inf", False), ("inf", False)
    if match := _BRACKETED.fullmatch(text):
        # Where numbers hold commas, a semicolon or a space shows which comma parts them.
        joint = next((each for each in (";", ", ") if each in match[2]), ",")
        first, _, second = match[2].partition(joint)
        if joint == "," and "," in second:
            return None
        low, high = (first, match[1] == "["), (second, match[3] == "]")
    elif match := _BETWEEN.fullmatch(text):
        low, high = (match[1], bool(match[2])), (match[4], bool(match[3]))
    elif text.endswith("+"):
        low = text[:-1], True
    else:
        sides = [_COMPARISON.fullmatch(part) for part in re.split("(?i) and | & ", text)]
        bounds = {side[1]: (side[3], bool(side[2])) for side in sides if side}
        if len(bounds) < len(sides):
            return None
        low, high = bounds.get(">", low), bounds.get("<", high)
    ends = (low[0].strip(), low[1]), (high[0].strip(), high[1])
    return ends if all(_is_number(number) for number, _ in ends) else None


def _with_x(text: str, feature: str) -> str:
    """Put x in place of the feature's name in a comparison, such as "age < 25"."""
    return re.sub(rf"(?<![\w.]){re.escape(feature)}(?= ?[<>≤≥])", "x", text)


def _infinity(text: str) -> float:
    """Read a signed infinity, or return 0 for any other text."""
    return float(text) if re.fullmatch("[-+]?inf(inity)?", text, re.I | re.A) else 0.0


def _is_number(text: str) -> bool:
    value, form, _ = _READER.read_one(text)
    # An accountant's "(5)" or "5-" is no negative number here, where either may be half a range.
    plain = math.isfinite(value) and form >= Form.WHOLE and not text.endswith((")", "-"))
    return plain or bool(_infinity(text))
