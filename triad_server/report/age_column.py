"""Ages in years, from a column of ages, years of birth or dates of birth."""

from collections.abc import Sequence
from datetime import date

import numpy as np
import pandas as pd

from triad_server.errors import DataError
from triad_server.model.arrays import Floats
from triad_server.model.number_grammar import parse_number

OLDEST = 120
_AGE, _BIRTH_YEAR, _MONTH_FIRST, _DAY_FIRST = "age", "%Y", "%m-%d-%Y", "%d-%m-%Y"
# A year of two digits, or a serial day, could be read as more than one date, and is not accepted.
_FORMATS = _AGE, _BIRTH_YEAR, "%Y%m%d", "%Y-%m-%d", _MONTH_FIRST, _DAY_FIRST, "%d%b%Y", "%d-%b-%Y"


class AgeColumn:
    """The column that --age names. The first values that give any age settle its format."""

    def __init__(self, name: str, as_of: date) -> None:
        self.name, self.as_of = name, as_of
        self._format: str | None = None
        # Of the cells that are not blank, how many give an age and how many do not.
        self._ages = self._others = 0

    @property
    def holds_births(self) -> bool:
        return self._format != _AGE

    def read(self, texts: Sequence[str], rows: Floats) -> Floats:
        """Return the age that each text gives, or NaN. `rows` counts the cells with each text."""
        self._format = self._format or self._best_format(texts, rows)
        ages = self.ages_of(texts)
        self._ages += int(rows[~np.isnan(ages)].sum())
        self._others += int(rows[np.isnan(ages) & np.array(texts, dtype=object).astype(bool)].sum())
        return ages

    def require_ages(self) -> None:
        if self._ages <= self._others:
            raise DataError(
                f"--age takes a column of ages in years, up to {OLDEST}, or of years or dates of "
                f"birth, such as 1980-01-31, and '{self.name}' is not one; for bands of age, use "
                "--group"
            )

    def ages_of(self, texts: Sequence[str], form: str | None = None) -> Floats:
        """Convert texts to ages. A year of birth gives the age reached in the year of `as_of`."""
        form = form or self._format or _AGE
        if form == _AGE:
            ages = np.array(list(map(parse_number, texts)), dtype=np.float64)
        else:
            days = pd.Series(texts, dtype="str").str.replace(r"[T ]\d\d?:.*", "", regex=True)
            days = days.str.replace(r"[./ ]", "-", regex=True)
            # The parser would take 198011 for the first of January, and "today" for a date.
            days = days.where(days.str.contains(r"\d{8}" if form == "%Y%m%d" else r"\d{4}"))
            born = pd.to_datetime(days, format=form, errors="coerce").dt
            is_later_in_year = 100 * born.month + born.day > 100 * self.as_of.month + self.as_of.day
            ages = np.asarray(self.as_of.year - born.year - is_later_in_year, dtype=np.float64)
        return np.where((ages > 0) & (ages <= OLDEST), ages, np.nan)

    def numbers_for(self, ages: Floats) -> Floats:
        """Write ages as a numeric column of this format holds them: as 45, 1980 or 19800131."""
        if not self.holds_births:
            return ages
        years = self.as_of.year - ages
        if self._format == _BIRTH_YEAR:
            return years
        return 10_000 * years + 100 * self.as_of.month + self.as_of.day

    def _best_format(self, texts: Sequence[str], rows: Floats) -> str | None:
        ages = {form: self.ages_of(texts, form) for form in _FORMATS}
        read = {form: rows[~np.isnan(own)].sum() for form, own in ages.items()}
        best = max(_FORMATS, key=read.__getitem__)
        is_tied = best == _MONTH_FIRST and read[_DAY_FIRST] == read[best]
        if is_tied and not np.array_equal(ages[best], ages[_DAY_FIRST], equal_nan=True):
            raise DataError(
                f"the dates of '{self.name}' could have the day or the month first; write them as "
                "1980-01-31"
            )
        return best if read[best] else None
