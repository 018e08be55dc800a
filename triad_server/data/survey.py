"""Decisions that need the whole file: which columns hold numbers, and the decimal mark."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from triad_server.data.numerals import Form, NumberReader
from triad_server.data.source import Batch
from triad_server.model.arrays import Ints

_FEW = 10  # distinct values


@dataclass
class ColumnSurvey:
    """What one column's cells look like."""

    # How many cells have each form.
    forms: Ints = field(default_factory=lambda: np.zeros(len(Form), np.intp))
    first_line: dict[Form, int] = field(default_factory=dict)  # where each form first appears
    units: dict[str, int] = field(default_factory=dict)  # where each unit first appears
    # Distinct values. Collecting stops once there are more than `_FEW`.
    some_numbers: set[float] = field(default_factory=set)
    some_texts: set[str] = field(default_factory=set)

    @property
    def is_numeric(self) -> bool:
        numbers = self.forms[Form.WHOLE :].sum()
        # Many different numbers beside a few different words are amounts with placeholders.
        placeholders = len(self.some_numbers) > _FEW >= len(self.some_texts)
        return bool(numbers and (numbers >= self.forms[Form.TEXT] or placeholders))


def survey(
    batches: Iterable[Batch], columns: Sequence[int], reader: NumberReader
) -> dict[int, ColumnSurvey]:
    """Count the forms and units of these columns' cells, over the whole file."""
    surveys = {column: ColumnSurvey() for column in columns}
    for batch in batches:
        for column, seen in surveys.items():
            cells = batch.cells[column]
            numbers = reader.read(cells)
            counts = np.bincount(numbers.forms, minlength=len(Form))
            for form in np.flatnonzero((counts > 0) & (seen.forms == 0)).tolist():
                seen.first_line[Form(form)] = batch.places[np.argmax(numbers.forms == form)]
            seen.forms += counts
            for unit, at in numbers.units.items():
                seen.units.setdefault(unit, batch.places[at])
            if len(seen.some_numbers) <= _FEW:
                distinct = np.unique(numbers.values[numbers.forms >= Form.WHOLE])
                seen.some_numbers.update(distinct[: _FEW + 1].tolist())
            if len(seen.some_texts) <= _FEW and counts[Form.TEXT]:
                texts = pc.unique(pc.utf8_trim_whitespace(cells.filter(numbers.forms == Form.TEXT)))
                seen.some_texts.update(texts[: _FEW + 1].to_pylist())
    return surveys


def decimal_mark(surveys: Iterable[ColumnSurvey], favours_point: bool = False) -> str | None:
    """Return the decimal mark that the cells show, or None if they leave it in doubt."""
    columns = np.array([seen.forms for seen in surveys]).reshape(-1, len(Form))
    forms = columns.sum(axis=0)
    for mark, own, rival, grouped in (
        (".", Form.POINT, Form.COMMA, Form.EITHER_COMMA),
        (",", Form.COMMA, Form.POINT, Form.EITHER_DOT),
    ):
        # A clear majority is enough, so that one stray cell does not refuse the file. But choosing
        # the point turns a cell such as 1,234 into thousands, and likewise for the comma. So many
        # such cells need more evidence, and their own column must not favour the other mark.
        wins = forms[own] > 4 * forms[rival] and forms[own] >= min(5, forms[grouped] / 10)
        dissents = (columns[:, rival] > columns[:, own]) & (columns[:, grouped] > 0)
        if wins and not dissents.any():
            return mark
    has_commas = forms[Form.COMMA] or forms[Form.EITHER_COMMA]
    return "." if favours_point and not has_commas else None
