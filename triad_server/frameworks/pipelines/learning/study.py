"""The study of some steps: the features that they read, and the one behind each column."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from triad_server.data.frames import encode_all
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.library_frames import decoded
from triad_server.frameworks.pipelines.learning import dependence, mixing
from triad_server.frameworks.pipelines.learning.black_box import (
    BlackBox,
    LooksAtOtherRows,
    StepsFail,
)
from triad_server.frameworks.pipelines.learning.blanks import BlankProbe
from triad_server.frameworks.pipelines.learning.constants import Constants, constants_in
from triad_server.frameworks.pipelines.learning.domains import Domain, FieldProbe
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.columns import NO_SCORE
from triad_server.model.derivation import Derive, cannot_derive, derived_features, fields_named
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.expression_text import names_in
from triad_server.model.schema import Schema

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
    constants: Constants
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
    for name in reached:
        reached[name] |= FieldProbe(box, name, reached[name], constants).reaches()
    is_alone = np.sum(list(reached.values()), axis=0) == 1
    domains = []
    for name in (name for name in reached if reached[name].any() or name in named):
        probe = FieldProbe(box, name, reached[name] & is_alone, constants)
        try:
            domains.append(probe.domain(stays_numeric=bool((reached[name] & ~is_alone).any())))
        except LooksAtOtherRows as error:
            raise _looks_at_other_rows(box, _feeding(reached, error.changed)) from None
        except StepsFail as error:
            problem = f"it {error} for some values of '{name}' within the training range"
            raise refusal(box, problem) from None
    if not domains:
        raise refusal(box, "the model's columns depend on no field")
    fields = [domain.feature for domain in domains]
    schema = Schema((*fields, *derived_features(derive, fields)))
    rows = schema.with_derived(encode_all(box.data, list(map(FeatureEncoder, fields)), "F"))
    study = Study(box, constants, schema, domains, rows, _sources(box, schema, rows, reached))
    steps = {name for text in derive.values() for name in names_in(text)}
    for at in schema.expressions:
        if at not in study.sources and schema.names[at] not in steps:
            raise cannot_derive(schema.names[at], f"{box.steps.name} makes no column from it")
    derived = (BlankProbe(study, at).feature() for at in schema.expressions)
    return replace(study, schema=Schema((*fields, *derived)))


def refusal(box: BlackBox, problem: str) -> ModelError:
    return ModelError(f"cannot explain {box.steps.name}: {problem}")


def _looks_at_other_rows(box: BlackBox, fields: list[str]) -> ModelError:
    what = name_some(fields) or "a row"
    return refusal(box, f"what it makes of {what} depends on the other rows, {_FIX_THE_STATISTIC}")


def _feeding(reached: dict[str, Bools], features: Bools) -> list[str]:
    """List the fields that feed any of these features of the final model."""
    return [name for name, own in reached.items() if (own & features).any()]


def _fields_behind(box: BlackBox) -> dict[str, Bools]:
    """Mark the final model's features that each field feeds, once rows are shown to stand alone."""
    reached: dict[str, Bools] = {}
    try:
        reached |= dependence.fields_behind(box)
        dependence.require_rows_alone(box)
    except LooksAtOtherRows as error:
        raise _looks_at_other_rows(box, _feeding(reached, error.changed)) from None
    except StepsFail as error:
        problem = f"it {error} when given other mixes of the training rows. It may depend on them"
        raise refusal(box, f"{problem}, {_FIX_THE_STATISTIC}") from None
    if (unscored := (box.training_rows == NO_SCORE).any(axis=0)).any():
        raise DataError(
            f"{box.steps.name} makes a blank, infinite or unknown value of "
            f"{name_some(_feeding(reached, unscored)) or 'a field'} in some rows of X, and the "
            "model has no score for that; give X as the model was trained on it"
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
