"""Finding the fields whose text the steps parse as a date or an amount, so they are numbers."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from triad_server.frameworks.pipelines.learning.black_box import BlackBox, StepsFail, differing
from triad_server.frameworks.pipelines.learning.dependence import sample_of
from triad_server.model.arrays import Floats
from triad_server.model.text_forms import DATE_EXAMPLES, TextForm, text_form

# With fewer different values, as in "36 months" and "60 months", each is better kept as a level.
_FEWEST_AMOUNTS = 20
_AMOUNT = re.compile(r"(\D*?)-?[0-9][0-9,]*(?:\.([0-9]+))?(\D*)")
_UNSEEN_TRIALS, _BASES = 64, 16


def with_parsed_text(box: BlackBox) -> BlackBox:
    """Hold each parsed field as numbers, which the box writes as text for every call."""
    numbers, parsed = dict[str, Floats](), dict[str, tuple[TextForm, Any]]()
    for name in map(str, box.data):
        column = box.data[name]
        is_text = pd.api.types.infer_dtype(column) == "string"
        if not (is_text or column.dtype.kind == "M") or not pd.isna(box.blanks[name]):
            continue
        which, distinct = pd.factorize(column)
        for form in _forms_of(distinct.tolist(), is_text):
            own = {name: np.array([*map(form.read, distinct), None], np.float64)[which]}
            trial = replace(box, data=box.data.assign(**own), parsed={name: (form, column.dtype)})
            if _is_parsed(box, trial, name, form):
                numbers |= own
                parsed |= trial.parsed
                break
    return replace(box, data=box.data.assign(**numbers), parsed=parsed) if parsed else box


def _forms_of(values: Sequence[object], is_text: bool) -> Iterator[TextForm]:
    """Yield the forms that read every one of a field's different values."""
    examples = list(DATE_EXAMPLES)
    if is_text and len(values) >= _FEWEST_AMOUNTS:
        examples += _amount_examples(list(map(str, values)))
    for form in map(text_form, examples if len(values) else ()):
        if all(form.read(value) is not None for value in values):
            yield form


def _amount_examples(texts: Sequence[str]) -> list[str]:
    """Name the likely forms. One with fractions comes first, since it can reach any ratio."""
    matches = [found for text in texts if (found := _AMOUNT.fullmatch(text))]
    if len(matches) < len(texts):
        return []
    prefix, _, suffix = matches[0].groups()
    sign, comma = (mark * any(mark in text[len(prefix) :] for text in texts) for mark in "-,")
    decimals = min(len(each[2] or "") for each in matches)
    return [f"{prefix}{sign}1{comma}234{end}{suffix}" for end in (f".{'5' * (decimals or 1)}", "")]


def _is_parsed(box: BlackBox, trial: BlackBox, name: str, form: TextForm) -> bool:
    """Tell whether the steps take the form's text as they take training's, and read its number.

    Steps that look a text up, or make dummies of it, treat all unseen values alike.
    """
    like, seen = sample_of(box), trial.data[name].dropna().to_numpy()
    reach = max(np.ptp(seen), 1000)
    with suppress(StepsFail):
        if differing(trial.rows({}, like), box.rows({}, like)).any():
            return False
        for margin in 0, reach:
            values = np.linspace(seen.min() - margin, seen.max() + margin, _UNSEEN_TRIALS)
            unseen = np.setdiff1d(form.rounded_down(values), seen)
            # The field may matter only beside some values of the others, so many rows are tried.
            rows = trial.rows({name: np.tile(unseen, _BASES)}, like[:_BASES].repeat(len(unseen)))
            for block in np.split(rows, _BASES):
                if differing(block, block[:1]).any():
                    return True
    return False
