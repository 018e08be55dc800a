"""Finding the fields whose text the steps parse as a date or an amount, so they are numbers."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from triad_server.frameworks.pipelines.learning.black_box import (
    BlackBox,
    ParsedField,
    StepsFail,
    differing,
)
from triad_server.frameworks.pipelines.learning.constants import constants_in
from triad_server.frameworks.pipelines.learning.dependence import sample_of
from triad_server.model.arrays import Floats
from triad_server.model.encoding import MissingSpellings
from triad_server.model.text_forms import DATE_EXAMPLES, AmountForm, DateForm, TextForm, text_form

# With fewer different values, as in "36 months" and "60 months", each is better kept as a level.
_FEWEST_AMOUNTS = 20
_AMOUNT = re.compile(r"(\D*?)-?[0-9][0-9,]*(?:\.([0-9]+))?(\D*)")
_UNSEEN_TRIALS, _BASES = 64, 16
_PARSED_KINDS = "string", "date", "datetime", "datetime64"


def with_parsed_text(box: BlackBox, as_levels: Collection[str]) -> BlackBox:
    """Hold each parsed field as numbers, which the box writes as text for every call.

    The fields named in `as_levels` stay text.
    """
    numbers, parsed = dict[str, Floats](), dict[str, ParsedField]()
    for name in map(str, box.data):
        column = box.data[name]
        kind = pd.api.types.infer_dtype(column)
        if name in as_levels or kind not in _PARSED_KINDS or not pd.isna(box.blanks[name]):
            continue
        blank_texts = _blank_texts(column.dropna().unique()) if kind == "string" else []
        # The encoder knows the usual spellings of a blank, but takes blank text only as a marker.
        marker = " " if any(not text.strip() for text in blank_texts) else None
        which, distinct = pd.factorize(column.mask(column.isin(blank_texts)))
        for form in _forms_of(distinct.tolist(), kind == "string"):
            own = {name: np.array([*map(form.read, distinct), None], np.float64)[which]}
            field = ParsedField(form, column.dtype, marker)
            trial = replace(box, data=box.data.assign(**own), parsed={name: field})
            if _is_parsed(box, trial, name, form) and _keeps_constants(box, trial, name, form):
                numbers |= own
                parsed |= trial.parsed
                break
    return replace(box, data=box.data.assign(**numbers), parsed=parsed) if parsed else box


def _blank_texts(texts: Iterable[str]) -> list[str]:
    usual = MissingSpellings()
    return [text for text in texts if not text.strip() or usual.include(text, categorical=False)]


def _forms_of(values: Sequence[object], is_text: bool) -> list[TextForm]:
    """List the forms that read every one of a field's different values, the likeliest first."""

    def that_read(examples: Iterable[str]) -> list[TextForm]:
        forms = map(text_form, examples if values else ())
        return [form for form in forms if all(form.read(each) is not None for each in values)]

    def count_days_of_month(form: TextForm) -> int:
        return pd.to_datetime(np.array([*map(form.read, values)]), unit="D").day.nunique()

    dates = [
        form.for_dates(np.array([*map(form.read, values)]))
        for form in that_read(DATE_EXAMPLES)
        if isinstance(form, DateForm)
    ]
    # 01/03/2015, 01/04/2015 and so on are the first days of months, and not days in January.
    if is_text and len(dates) > 1:
        dates.sort(key=count_days_of_month)
    may_be_amounts = is_text and len(values) >= _FEWEST_AMOUNTS
    return dates + that_read(_amount_examples(list(map(str, values))) if may_be_amounts else ())


def _amount_examples(texts: Sequence[str]) -> list[str]:
    """Name the likely forms. One with fractions comes first, since it can reach any ratio."""
    matches = [found for text in texts if (found := _AMOUNT.fullmatch(text))]
    if len(matches) < len(texts):
        return []
    prefix, _, suffix = matches[0].groups()
    sign, comma = (mark * any(mark in text[len(prefix) :] for text in texts) for mark in "-,")
    decimals = min(len(each[2] or "") for each in matches)
    return [f"{prefix}{sign}1{comma}234{end}{suffix}" for end in (f".{'5' * (decimals or 1)}", "")]


def _keeps_constants(box: BlackBox, trial: BlackBox, name: str, form: TextForm) -> bool:
    """Tell whether the amounts in the user's code keep their effect once the form writes them.

    Code that looks for "99999" does not find "99999.0".
    """
    if not isinstance(form, AmountForm):
        return True
    readable = (text for text in constants_in(box.steps.code).texts if form.read(text) is not None)
    texts = [
        text for text in readable if text.startswith(form.prefix) and text.endswith(form.suffix)
    ]
    with suppress(StepsFail):
        numbers = np.array([*map(form.read, texts)], np.float64)
        return not differing(trial.rows({name: numbers}), box.rows({name: texts})).any()
    return True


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
