"""The study of some steps: the features that they read, and the one behind each column."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from triad_server.data.frames import encode_all
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.library_frames import decoded
from triad_server.frameworks.pipelines.learning import dependence, mixing
from triad_server.frameworks.pipelines.learning.black_box import (
    BlackBox,
    LooksAtOtherRows,
    StepsFail,
    differing,
)
from triad_server.frameworks.pipelines.learning.constants import constants_in
from triad_server.frameworks.pipelines.learning.domains import Domain, FieldProbe
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.columns import NO_SCORE, Column
from triad_server.model.derivation import Derive, cannot_derive, derived_features, fields_named
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.expression_text import names_in
from triad_server.model.schema import Feature, Schema

_MOST_SUGGESTED = 12
_FIX_THE_STATISTIC = (
    "as a median, a count, a rank or a fresh fit does. An applicant is scored alone, so compute "
    "such values once, on the training rows, and use those, as in fillna(medians)"
)


@dataclass(frozen=True, eq=False)
class Study:
    """What is known of some steps before their columns are learnt.

    `domains` has an entry for each field of the `schema`, and `rows` are the encoded training rows.
    `sources` has, for each of the final model's features, the position of the feature that it is
    made from, or None if it is constant.
    """

    box: BlackBox
    schema: Schema
    domains: Sequence[Domain]
    rows: Floats
    sources: Sequence[int | None]

    def final_rows(self, rows: Floats, fields: Sequence[int], like: Ints | None = None) -> Floats:
        """Run the steps on some fields of encoded rows."""
        values = {
            self.schema.names[at]: decoded(own.feature, own.levels, rows[:, at]).to_numpy()
            for at, own in ((at, self.domains[at]) for at in fields)
        }
        return self.box.rows(values, like)

    def made_from(self, feature: int) -> Bools:
        return np.array([source == feature for source in self.sources])


def study_of(box: BlackBox, derive: Derive) -> Study:
    """Study the steps, and refuse those that look at other rows or mix fields unannounced."""
    reached = _fields_behind(box)
    constants, named = constants_in(box.steps.code), fields_named(derive)
    if not (varies := np.any(list(reached.values()), axis=0)).all():
        for name in reached:
            reached[name] |= FieldProbe(box, name, ~varies, constants).reaches() & ~varies
    is_alone = np.sum(list(reached.values()), axis=0) == 1
    domains = []
    for name in (name for name in reached if reached[name].any() or name in named):
        probe = FieldProbe(box, name, reached[name] & is_alone, constants)
        try:
            domains.append(probe.domain(stays_numeric=bool((reached[name] & ~is_alone).any())))
        except LooksAtOtherRows:
            raise _looks_at_other_rows(box, [name]) from None
        except StepsFail as error:
            problem = f"it {error} for some values of '{name}' within the training range"
            raise refusal(box, problem) from None
    if not domains:
        raise refusal(box, "the model's columns depend on no field")
    fields = [domain.feature for domain in domains]
    schema = Schema((*fields, *derived_features(derive, fields)))
    rows = schema.with_derived(encode_all(box.data, list(map(FeatureEncoder, fields)), "F"))
    study = Study(box, schema, domains, rows, _sources(box, schema, rows, reached))
    steps = {name for text in derive.values() for name in names_in(text)}
    for at in schema.expressions:
        if at not in study.sources and schema.names[at] not in steps:
            raise cannot_derive(schema.names[at], f"{box.steps.name} makes no column from it")
    derived = (_with_blank_rule(study, at) for at in schema.expressions)
    return replace(study, schema=Schema((*fields, *derived)))


def refusal(box: BlackBox, problem: str) -> ModelError:
    return ModelError(f"cannot explain {box.steps.name}: {problem}")


def _looks_at_other_rows(box: BlackBox, fields: list[str]) -> ModelError:
    what = name_some(fields) or "a row"
    return refusal(box, f"what it makes of {what} depends on the other rows, {_FIX_THE_STATISTIC}")


def _fields_behind(box: BlackBox) -> dict[str, Bools]:
    """Mark the final model's features that each field feeds, once rows are shown to stand alone."""
    reached: dict[str, Bools] = {}

    def behind(changed: Bools) -> list[str]:
        return [name for name, own in reached.items() if (own & changed).any()]

    try:
        reached |= dependence.fields_behind(box)
        dependence.require_rows_alone(box)
    except LooksAtOtherRows as error:
        raise _looks_at_other_rows(box, behind(error.changed)) from None
    except StepsFail as error:
        problem = f"it {error} when given other mixes of the training rows. It may depend on them"
        raise refusal(box, f"{problem}, {_FIX_THE_STATISTIC}") from None
    if (unscored := (box.training_rows == NO_SCORE).any(axis=0)).any():
        raise DataError(
            f"{box.steps.name} makes a blank, infinite or unknown value of "
            f"{name_some(behind(unscored)) or 'a field'} in some rows of X, and the model has no "
            "score for that; give X as the model was trained on it"
        )
    return reached


def _sources(
    box: BlackBox, schema: Schema, rows: Floats, reached: dict[str, Bools]
) -> list[int | None]:
    sources: list[int | None] = []
    unexplained = {}
    for at, name in enumerate(box.final.model.schema.names):
        fields, column = [each for each in reached if reached[each][at]], box.training_rows[:, at]
        is_derived = schema.positions.get(name) in schema.expressions
        source = schema.positions[fields[0]] if fields else None
        if len(fields) > 1 or (fields and is_derived):
            source = mixing.source_among(schema, rows, fields, column)
        if source is None and fields:
            unexplained[name] = fields, column
        sources.append(source)
    if unexplained:
        name, (fields, _) = next(iter(unexplained.items()))
        some = dict(list(unexplained.items())[:_MOST_SUGGESTED])
        raise refusal(
            box,
            f"it makes the column '{name}' from several fields, {name_some(fields)}. Declare each "
            "such column as a feature, with its own wording, by passing to fit_bagged: "
            + mixing.line_to_write(schema.fields, rows, some),
        )
    return sources


def _with_blank_rule(study: Study, at: int) -> Feature:
    """Let a derived feature be missing only if the steps then always give one result."""
    feature = study.schema.features[at]
    if np.isnan(study.rows[:, at]).any() or at not in study.sources:
        return feature
    return replace(feature, takes_missing=blank_row(study, at) is not None)


def blank_row(study: Study, at: int) -> Floats | None:
    """Get the final model's row for an applicant whose derived feature is missing, if any."""
    if len(blanks := np.flatnonzero(np.isnan(study.rows[:, at]))):
        return study.box.training_rows[blanks[:1]]
    inputs, trials = study.schema.expressions[at].inputs, []
    for field in inputs:
        own = study.schema.features[field]
        for value in [np.nan] * own.takes_missing + [0.0] * (not own.categorical):
            trials.append(study.rows[:32].copy())
            trials[-1][:, field] = value
    rows = study.schema.with_derived(np.vstack([study.rows[:1], *trials]))
    if (is_blank := np.isnan(rows[:, at])).any():
        with suppress(StepsFail):
            found = study.final_rows(rows[is_blank], inputs)
            own_columns = found[:, study.made_from(at)]
            if NO_SCORE not in own_columns and not differing(own_columns, own_columns[:1]).any():
                return found[:1]
    return None


def unscored_divisors(study: Study) -> list[Column]:
    """Mark each field's value that makes a derived feature divide by zero, if the steps fail there.

    The feature is then missing, but a model that was given infinity does not take it for missing.
    """
    marks = []
    for at, expression in study.schema.expressions.items():
        usable = study.rows[~np.isnan(study.rows[:, at])][:32]
        numeric = [
            each for each in expression.inputs if not study.schema.features[each].categorical
        ]
        for field, value in product(numeric if len(usable) else (), (0.0, -1.0)):
            rows = usable.copy()
            rows[:, field] = value
            if value in study.rows[:, field] or not np.isnan(expression.evaluate(rows)).all():
                continue
            with suppress(StepsFail):
                if (
                    NO_SCORE
                    not in study.final_rows(rows, expression.inputs)[:, study.made_from(at)]
                ):
                    continue
            tops = [np.nextafter(value, -np.inf), value]
            marks.append(Column.of_bins(field, tops, [0, NO_SCORE, 0], 0))
    return marks
