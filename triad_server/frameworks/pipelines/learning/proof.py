"""The proof that learnt columns are the user's own: on every training row, and on made-up rows."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from triad_server.errors import ModelError, name_some
from triad_server.frameworks.pipelines.learning.black_box import StepsFail
from triad_server.frameworks.pipelines.learning.blanks import nearly_blank_rows
from triad_server.frameworks.pipelines.learning.study import Study, refusal
from triad_server.frameworks.pipelines.learning.suggestions import formula_for
from triad_server.frameworks.pipelines.learning.targets import Need, Target, values_of
from triad_server.model.arrays import Floats
from triad_server.model.columns import AnyColumn
from triad_server.model.expression_text import parse_expression
from triad_server.model.expressions import FOR_INFINITY, FOR_SKIPPED_BLANKS
from triad_server.model.schema import UNSEEN_LEVEL
from triad_server.model.scoring_model import ScoringModel

_MADE_UP_ROWS = 6300
_HOW_TO_REPRODUCE = (
    "Write the same arithmetic in the same order. Where an input is filled or capped first, write "
    f"fill(FIELD, VALUE) or clip(FIELD, LOW, HIGH). {FOR_SKIPPED_BLANKS}. "
    "Where a division by zero has a result of its own, write if(b == 0, RESULT, a / b). If that "
    f"result is infinity, write {FOR_INFINITY}"
)


class Unproved(ModelError):
    """Some columns are not functions of their own fields. The message names the first column.

    `feature` is the one that this column was taken to follow.
    """

    targets: Sequence[Target]
    feature: str | None


def prove(study: Study, learnt: Mapping[Target, AnyColumn], model: ScoringModel) -> None:
    """Refuse the steps unless each learnt column gives what they give. `model` has the columns."""
    random, schema = np.random.default_rng(0), study.schema
    fields = range(len(schema.fields))
    rows = np.column_stack([_made_up(study, model, at, random) for at in fields])
    emptied = (nearly_blank_rows(study, each.inputs) for each in schema.expressions.values())
    rows = np.vstack((schema.with_derived(rows), *emptied))
    rows = np.delete(rows, list(model.errors_of(rows)), axis=0)
    like = random.integers(len(study.rows), size=len(rows))
    try:
        theirs = study.final_rows(rows, fields, like)
    except StepsFail as error:
        raise refusal(study.box, f"it {error} for {_failing_applicants(study)}") from None
    training = study.rows, study.box.training_rows
    _require_same(study, learnt, {"training rows": training, "made-up rows": (rows, theirs)})


def spread_of(study: Study, target: Target) -> float:
    """Measure a column's usual size in training, by which its rounding errors are judged."""
    values = np.abs(target.of(study.box.training_rows))
    values = values[np.isfinite(values) & (values > 0)]
    return float(np.quantile(values, 0.9)) if len(values) else 1.0


def unproved(study: Study, target: Target, *others: Target) -> Unproved:
    column, source = (
        study.box.final.model.schema.names[target.feature],
        study.sources[target.feature],
    )
    if source is None:
        problem = f"its column '{column}' is constant in training, and not for all applicants"
    else:
        problem = (
            f"its column '{column}' could not be proved a function of "
            f"'{study.schema.names[source]}' alone. It may be random, or read another field or row"
        )
        if target.need is Need.SIZE:
            problem += (
                ". Before a linear model it must also be made of constants, lines, logarithms, "
                "powers or splines, computed in float64"
            )
    error = Unproved(str(refusal(study.box, problem)))
    error.targets = target, *others
    error.feature = None if source is None else study.schema.names[source]
    return error


def _failing_applicants(study: Study) -> str:
    limited = [
        domain.feature.name
        for at, domain in enumerate(study.domains)
        if (domain.low, domain.high) != study.scored_range(at)
    ]
    if not limited:
        return "made-up applicants, though it takes each of their values alone"
    return (
        f"some values of {name_some(limited)}, and a field that only feeds a derived feature "
        "cannot refuse a value. Remove any range check on that field, or make the steps return a "
        "blank for such values"
    )


def _require_same(
    study: Study, learnt: Mapping[Target, AnyColumn], trials: Mapping[str, tuple[Floats, Floats]]
) -> None:
    """Compare the columns on named sets of rows, each given with the steps' own results."""
    wrong_derived: dict[int, str] = {}
    of_fields = []
    for target, column in learnt.items():
        spread = spread_of(study, target) if target.need is Need.SIZE else 0.0
        for kind, (rows, theirs) in trials.items():
            if (wrong := ~target.agrees(values_of(column, rows), target.of(theirs), spread)).any():
                if (source := study.sources[target.feature]) is None or source < len(study.domains):
                    of_fields.append(target)
                elif source not in wrong_derived:
                    wrong_derived[source] = _difference(study, target, source, kind, rows[wrong])
    if of_fields:
        raise unproved(study, *of_fields)
    if wrong_derived:
        raise refusal(study.box, f"{'; '.join(wrong_derived.values())}. {_HOW_TO_REPRODUCE}")


def _difference(study: Study, target: Target, source: int, kind: str, wrong: Floats) -> str:
    """Say on what kind of rows a derived feature fails, without quoting any value."""
    expression = study.schema.expressions[source]
    inputs = wrong[:, expression.inputs]
    is_blank, is_zero = np.isnan(inputs).any(axis=1), (inputs == 0).any(axis=1)
    cases = {"blank": is_blank, "zero": is_zero, "blank or zero": is_blank | is_zero}
    where = next((f" where an input is {name}" for name, own in cases.items() if own.all()), "")
    better = formula_for(study, target.feature, expression.inputs)
    if better and parse_expression(better, study.schema.fields) != replace(
        expression, refused_infinities=()
    ):
        where += f", so try {json.dumps(better, ensure_ascii=False)}"
    return (
        f"the derived feature '{study.schema.names[source]}' does not reproduce its column "
        f"'{study.box.final.model.schema.names[target.feature]}' on {kind}{where}"
    )


def _made_up(study: Study, model: ScoringModel, at: int, random: np.random.Generator) -> Floats:
    """Draw a field's values: known ones, others near and far, round ones, edges and blanks."""
    domain, known = study.domains[at], study.rows[:, at][~np.isnan(study.rows[:, at])]
    feature, n = domain.feature, _MADE_UP_ROWS
    if feature.categorical:
        values = np.resize([*feature.codes, *[UNSEEN_LEVEL] * feature.takes_unseen], n)
    else:
        first, second = random.choice(known if len(known) else np.zeros(1), (2, part := n // 9))
        between = first + random.random(part) * (second - first)
        beyond = first + (second - first) * random.standard_cauchy(part)
        # The ends of a formula's reach lie at extremes, where a ratio of two fields overflows.
        edges = np.append(model.edges(at), np.zeros(8))
        edges = edges[(np.abs(edges) > 1e-100) | (edges == 0)]
        edges = random.choice(np.append(edges, np.nextafter(edges[edges != 0], np.inf)), part)
        # Random numbers are never whole or round, and never a special value such as 999.
        units = 10.0 ** np.floor(np.log10(1 + np.abs(beyond)) - random.integers(3, size=part))
        rounded = np.round(beyond / units.clip(1)) * units.clip(1) + 0.0
        named = random.choice(np.append(study.constants.numbers, [0, 1, -1]), (3, part))
        named[0] += random.choice([-1, 1], part)
        # Code that reads leading digits treats 81, 811 and 8111 alike, and not the numbers between.
        shifted = np.trunc(second * 10.0 ** random.integers(-6, 3, part)) + 0.0
        values = np.concatenate((first, between, beyond, edges, rounded, shifted, *named))
        values = domain.as_encoded(values.clip(*study.scored_range(at)))
        values = np.where(model.is_unscored(at, values), np.resize(first, n), values)
    is_blank = feature.takes_missing & (random.random(n) < 0.05)
    return np.where(is_blank, np.nan, random.permutation(values))
