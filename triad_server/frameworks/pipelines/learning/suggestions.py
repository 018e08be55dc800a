"""The formula that a refusal suggests for a column that mixes fields.

A suggestion is only advice. Once the user passes it, it is proved as any other formula is.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import permutations
from typing import TYPE_CHECKING

import numpy as np

from triad_server.data.names import is_unnamed
from triad_server.errors import TriadError
from triad_server.frameworks.pipelines.learning.black_box import StepsFail, differing
from triad_server.frameworks.pipelines.learning.mixing import Evidence
from triad_server.model.arrays import Floats
from triad_server.model.derivation import Derive
from triad_server.model.encoding import level_text
from triad_server.model.expression_text import parse_expression, quoted_name
from triad_server.model.expressions import FOR_INFINITY_OF
from triad_server.model.row_statistics import ROW_STATISTICS
from triad_server.model.schema import Feature

if TYPE_CHECKING:
    from triad_server.frameworks.pipelines.learning.study import Study

_MOST_COLUMNS, _MOST_FILLS, _COMPARED_ROWS = 40, 20_000, 1000
_TINY_NUMBERS = [float(f"1e-{digits}") for digits in range(1, 16)]
# What lenders most often make of two fields and of three, with the simplest first.
_OF_TWO = (
    "{a} / {b}",
    "{a} - {b}",
    "fill({a} > {b}, 0)",
    "fill({a} >= {b}, 0)",
    "({a} - {b}) / {b}",
    "{a} / ({a} + {b})",
    "{a} / if({b} == 0, 1, {b})",
    "{a} / max({b}, 1)",
    "if({b} == 0 and {a} != 0, 0, {a} / {b})",
    "if({b} > 0, {a} / {b}, 0 / 0)",
    FOR_INFINITY_OF,
    # np.where gives its 0 even if the numerator is blank, which only a fill can say.
    "if(fill({b}, 0) > 0, fill({a} / {b}, 0 / 0), 0)",
    "if(fill({b}, 1) != 0, fill({a} / {b}, 0 / 0), 0)",
)
_OF_TWO_DATES = (
    "{a} - {b}",
    "year({a}) - year({b})",
    "12 * (year({a}) - year({b})) + month({a}) - month({b})",
    "if({a} >= {b}, {a} - {b}, 0 / 0)",
)
_OF_THREE = (
    "({a} + {b}) / {c}",
    "({a} - {b}) / {c}",
    "{a} * {b} / {c}",
    "{a} / ({b} + {c})",
    "{a} / ({b} - {c})",
    "{a} / ({b} * {c})",
    "{a} / {b} / {c}",
    "{a} + {b} - {c}",
    "{a} - {b} - {c}",
)


def line_to_write(study: "Study", derive: Derive, mixed: Mapping[int, Sequence[int]]) -> str:
    """Add to `derive` an entry for each of the final model's `mixed` features, given its fields."""
    entries, names = dict(derive), study.box.final.model.schema.names
    for column, fields in list(mixed.items())[:_MOST_COLUMNS]:
        own = [study.schema.names[at] for at in fields]
        formula = formula_for(study, column, fields, entries.values())
        formula = formula or f"<a formula of {', '.join(map(quoted_name, own))}>"
        # Several columns may come from one feature, as the dummies of a binned ratio do.
        if formula not in entries.values() or formula.startswith("<"):
            name = f"{' and '.join(own[:3])} {len(entries) + 1}"
            name = name if is_unnamed(names) else names[column]
            entries[f"{name} derived" if name in study.schema.field_names else name] = formula
    return f"derive={json.dumps(entries, ensure_ascii=False)}"


def filled_from_others(study: "Study", column: int, fields: Sequence[int]) -> str | None:
    """Name the field that alone makes a mixed column, except where that field is blank."""
    for field in fields:
        like = np.flatnonzero(~np.isnan(study.rows[:, field]))[:_COMPARED_ROWS]
        if len(like) and np.isnan(study.rows[:, field]).any():
            others = [at for at in fields if at != field]
            with suppress(StepsFail):
                found = study.final_rows(study.rows[like[::-1]], others, like)
                if not differing(found, study.box.training_rows[like])[column]:
                    return study.schema.names[field]
    return None


def formula_for(
    study: "Study", column: int, fields: Sequence[int], preferred: Collection[str] = ()
) -> str | None:
    """Find a usual formula of some fields that one of the final model's features follows."""
    evidence, misfits = Evidence.of(study, column, fields), {}
    plain = [quoted_name(study.schema.names[at]) for at in fields]
    filled = [
        name if (fill := _fill_of(study, column, at)) is None else f"fill({name}, {fill})"
        for name, at in zip(plain, fields, strict=True)
    ]
    # Code avoids a division by zero by adding 1 to the divisor, or a tiny number.
    addends = [1.0, *np.intersect1d(study.constants.numbers, _TINY_NUMBERS).tolist()]
    texts = *_arithmetic(plain, addends), *_row_statistics(plain), *_arithmetic(filled, addends)
    if [study.schema.features[at].is_date for at in fields] == [True, True]:
        texts = tuple(
            each.format(a=a, b=b) for each in _OF_TWO_DATES for a, b in permutations(plain)
        )
    for text in dict.fromkeys((*texts, *preferred)):
        with suppress(TriadError):  # A field has levels, or the formula is too long.
            expression = parse_expression(text, study.schema.fields)
            if set(expression.inputs) == set(fields):
                misfits[text] = evidence.misfit(expression)
    for text in preferred:
        if text in misfits and not misfits[text].breaks:
            return text
    # A blank that the steps fill afterwards is no reason to write a longer formula.
    best = min(misfits, key=lambda t: misfits[t]._replace(has_other_blanks=False), default=None)
    if best is None or misfits[best].breaks:
        return None
    return _with_own_scale(best, evidence, study.schema.fields)


def _with_own_scale(text: str, evidence: Evidence, fields: Sequence[Feature]) -> str:
    """Divide or multiply a formula by a whole number, if that gives the column, as for a share."""

    def values_of(text: str) -> Floats:
        return parse_expression(text, fields).evaluate(evidence.rows)

    ours, theirs = values_of(text), evidence.values
    if (known := np.isfinite(ours) & np.isfinite(theirs) & (ours * theirs != 0)).any():
        for ratios, orders in (
            (ours[known] / theirs[known], ["({text}) / {n}"]),
            (theirs[known] / ours[known], ["({text}) * {n}", "{n} * {text}"]),
        ):
            if (whole := round(ratios[0])) > 1 and np.allclose(ratios, whole, 1e-9, 0):
                # The order of the operations decides the last bit, on which a tree may split.
                scaled = (order.format(text=text, n=whole) for order in orders)
                return max(scaled, key=lambda each: int((values_of(each) == theirs).sum()))
    return text


def _arithmetic(names: Sequence[str], addends: Sequence[float]) -> Iterator[str]:
    yield from (" + ".join(names), " * ".join(names))
    if len(names) == 2:
        guarded = (f"{{a}} / ({{b}} + {level_text(addend)})" for addend in addends)
        for usual in *_OF_TWO, *guarded:
            yield from (usual.format(a=a, b=b) for a, b in permutations(names))
    elif len(names) == 3:
        for usual in _OF_THREE:
            yield from (usual.format(a=a, b=b, c=c) for a, b, c in permutations(names))


def _row_statistics(names: Sequence[str]) -> Iterator[str]:
    """Write what pandas computes along a row, where it skips the blanks."""
    listed = ", ".join(names)
    yield from (f"{statistic}({listed})" for statistic in ROW_STATISTICS)
    yield f"{len(names)} - count({listed})"


def _fill_of(study: "Study", column: int, field: int) -> str | None:
    """Find the one constant in the user's code that gives the same column value as a blank."""
    if study.schema.features[field].categorical:
        return None
    constants, domain = study.constants, study.domains[field]
    values = np.concatenate(([0.0], constants.numbers, *constants.number_tables))[:_MOST_FILLS]
    values = np.unique(values[(domain.low <= values) & (values <= domain.high)])
    # Beside another blank or a zero, a product or a ratio would be the same for every value.
    fullest = (np.abs(study.rows) > 0).sum(axis=1).argmax()
    with suppress(StepsFail):
        trials = {domain.feature.name: np.append(np.nan, values)}
        found = study.box.rows(trials, np.full(len(values) + 1, fullest))[:, column]
        if len(fills := values[found[1:] == found[0]]) == 1:
            return level_text(fills[0])
    return None
