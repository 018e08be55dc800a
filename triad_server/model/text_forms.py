"""Dates and amounts that a model's own preprocessing reads from text, such as "Dec-2015".

Such a field is numeric: an amount is itself, and a date is its days since 1970-01-01. A form is
named by an example, so that one text tells both a bundle's reader and a caller how to write it.
"""

import re
from abc import ABC, abstractmethod
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta

import numpy as np

from triad_server.errors import ModelError
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats
from triad_server.model.number_grammar import parse_number, without_separators

_ISO = "%Y-%m-%d"
_PATTERNS = (
    *(_ISO, f"{_ISO} 00:00:00", f"{_ISO}T00:00:00", f"{_ISO} 00:00:00.000000", "%Y/%m/%d"),
    *("%m/%d/%Y", "%d/%m/%Y", "%m-%d-%Y", "%d-%m-%Y", "%d.%m.%Y", "%d-%b-%Y", "%d %b %Y"),
    *("%m/%d/%y", "%d/%m/%y", "%m-%d-%y", "%d-%m-%y", "%d-%b-%y", "%d%b%Y"),
    *("%Y-%m", "%m/%Y", "%b-%Y", "%b %Y", "%b-%y"),
)
# Bundles store the examples, so a pattern may be added, but this date may never change.
_EXAMPLE_DATE = datetime(2001, 12, 31)
DATE_EXAMPLES = {_EXAMPLE_DATE.strftime(pattern): pattern for pattern in _PATTERNS}
_EPOCH = datetime(1970, 1, 1)
_YEARS = range(1920, 2080)
# Two digits stand for one of a hundred years. Python's start in 1969, and an example may say when.
_DATE_EXAMPLE = re.compile(r"(.*?)(?: \(from (19[0-9][0-9])\))?", re.DOTALL)
_USUAL_FIRST_YEAR, _SPARE_YEARS = 1969, 10
# A Parquet file, or a database, writes this after a date that has no time of day.
_MIDNIGHT = re.compile(r"[ T]00:00:00(\.0+)?$")
_LEADING_ZERO = re.compile(r"[+-]?0[0-9]")
_AMOUNT_EXAMPLE = re.compile(r"(\D*?)(-?)1(,?)234(?:\.(5+))?(\D*)")
# A double holds every whole number up to this one.
_LARGEST_AMOUNT = 1e15
_AMOUNT_STEPS = 20_000


@dataclass(frozen=True)
class TextForm(ABC):
    example: str

    @property
    @abstractmethod
    def takes_numbers(self) -> bool:
        """Tell whether a caller may send the number in place of the text."""

    @property
    @abstractmethod
    def description(self) -> str:
        """Say what a caller may send."""

    @abstractmethod
    def read(self, value: object) -> float | None:
        """Read a value that is not a number, or return None if it is not of this form."""

    @abstractmethod
    def rounded_down(self, numbers: Floats) -> Floats:
        """Round down to the numbers that the form can write, and keep within their range."""

    @property
    @abstractmethod
    def steps(self) -> Floats:
        """List every date, or many whole amounts. An amount with fractions has no steps."""

    @abstractmethod
    def _text_of(self, number: float) -> str: ...

    def write(self, numbers: Floats) -> np.typing.NDArray[np.object_]:
        """Write each number, rounded down, as text. NaN becomes None."""
        distinct, which = np.unique(self.rounded_down(numbers), return_inverse=True)
        texts = [self._text_of(each) if each == each else None for each in distinct.tolist()]
        return np.array(texts, object)[which]

    def _if_writable(self, number: float) -> float | None:
        return number if self.rounded_down(np.array([number]))[0] == number else None


@dataclass(frozen=True)
class DateForm(TextForm):
    """A day, or a month, which is taken for its first day. An ISO date is always read too."""

    pattern: str
    years: range

    takes_numbers = False  # 20151201, 2015 and a spreadsheet's 42339 would all be misread.

    @property
    def description(self) -> str:
        example = _EXAMPLE_DATE.strftime(self.pattern)
        return f"a date such as {example}, in the years {self.years[0]} to {self.years[-1]}"

    def read(self, value: object) -> float | None:
        if isinstance(value, str):
            text = value.strip()
            for own, pattern in (text, self.pattern), (_MIDNIGHT.sub("", text), _ISO):
                with suppress(ValueError):
                    moment = datetime.strptime(own, pattern)
                    if "%y" in pattern:
                        moment = moment.replace(self.years[(moment.year - self.years[0]) % 100])
                    return self.read(moment)
        if not isinstance(value, date) or getattr(value, "tzinfo", None):
            return None
        moment = value if isinstance(value, datetime) else datetime(*value.timetuple()[:3])
        with suppress(OverflowError, ValueError):  # pandas has a narrower range than Python.
            return self._if_writable((moment - _EPOCH) / timedelta(days=1))
        return None

    @lazy
    def steps(self) -> Floats:
        unit = "D" if "%d" in self.pattern else "M"
        moments = np.arange(
            str(self.years.start), str(self.years.stop), dtype=f"datetime64[{unit}]"
        )
        days: Floats = moments.astype("datetime64[D]").astype(np.float64)
        return days

    def rounded_down(self, numbers: Floats) -> Floats:
        places = self.steps.searchsorted(numbers, "right") - 1
        return np.where(np.isnan(numbers), np.nan, self.steps.take(places, mode="clip"))

    def _text_of(self, number: float) -> str:
        return (_EPOCH + timedelta(number)).strftime(self.pattern)

    def for_dates(self, days: Floats) -> "TextForm":
        """Move the hundred years of a two-digit form, if they would cut some dates' span in two.

        Otherwise a birth in 65 would follow one in 70, and a reason's direction would be untrue.
        """
        years = np.unique(year_of(days[~np.isnan(days)])).astype(int)
        gaps = np.diff(years, append=years[0] + 100)
        if "%y" not in self.pattern or gaps[-1] == gaps.max():
            return self
        widest = gaps.argmax()
        first = years[widest + 1] - 100 - min(_SPARE_YEARS, gaps[widest] // 2)
        return text_form(f"{self.example} (from {max(first, 1901)})")


@dataclass(frozen=True)
class AmountForm(TextForm):
    """A number between two fixed texts. It is whole, or not negative, if the example is."""

    prefix: str
    is_signed: bool
    is_grouped: bool
    decimals: int
    suffix: str

    @property
    def takes_numbers(self) -> bool:
        # 13.5% could be sent as 13.5 or as 0.135, and a spreadsheet stores the second.
        return "%" not in self.prefix + self.suffix

    @property
    def description(self) -> str:
        kind = "an amount" if self.decimals else "a whole amount"
        return f"{kind} such as {self.example.strip()}{'' if self.is_signed else ', not below 0'}"

    def read(self, value: object) -> float | None:
        text = value.strip() if isinstance(value, str) else ""
        digits = text.removeprefix(self.prefix.strip()).removesuffix(self.suffix.strip()).strip()
        # The model's own steps may not read "02134" as 2134, or a comma that training never had.
        if _LEADING_ZERO.match(digits) or ("," in digits and not self.is_grouped):
            return None
        number = parse_number(without_separators(digits, "."))
        if number is None or not (self.takes_numbers or "%" in text):
            return None
        return self._if_writable(number)

    @property
    def steps(self) -> Floats:
        sizes = np.geomspace(0.5, _LARGEST_AMOUNT, 0 if self.decimals else _AMOUNT_STEPS)
        return np.unique(self.rounded_down(np.append(sizes, -sizes)))

    def rounded_down(self, numbers: Floats) -> Floats:
        numbers = numbers if self.decimals else np.floor(numbers)
        # Adding zero turns -0.0 into 0.0.
        within: Floats = numbers.clip(-_LARGEST_AMOUNT * self.is_signed, _LARGEST_AMOUNT) + 0.0
        return within

    def _text_of(self, number: float) -> str:
        whole, _, fraction = np.format_float_positional(abs(number)).partition(".")
        digits = f"{int(whole):,}" if self.is_grouped else whole
        digits += f".{fraction.ljust(self.decimals, '0')}" if self.decimals else ""
        return f"{self.prefix}{'-' * (number < 0)}{digits}{self.suffix}"


def year_of(days: Floats) -> Floats:
    return 1970 + np.floor(_months_since_1970(days) / 12)


def month_of(days: Floats) -> Floats:
    return 1 + _months_since_1970(days) % 12


def _months_since_1970(days: Floats) -> Floats:
    is_date = np.abs(days) < _LARGEST_AMOUNT
    whole = np.where(is_date, np.floor(days), 0).astype(np.int64).astype("datetime64[D]")
    return np.where(is_date, whole.astype("datetime64[M]").astype(np.int64), np.nan)


def text_form(example: str) -> TextForm:
    """Find the form that an example names, as in "31/12/2001", "$1,234.55" or "-1234.5%"."""
    if (dated := _DATE_EXAMPLE.fullmatch(example)) and (pattern := DATE_EXAMPLES.get(dated[1])):
        first = int(dated[2] or _USUAL_FIRST_YEAR)
        return DateForm(example, pattern, range(first, first + 100) if "%y" in pattern else _YEARS)
    if not (parts := _AMOUNT_EXAMPLE.fullmatch(example)):
        raise ModelError("a feature has a form of text that this release of TRIAD does not know")
    prefix, sign, comma, decimals, suffix = parts.groups("")
    return AmountForm(example, prefix, bool(sign), bool(comma), len(decimals), suffix)
