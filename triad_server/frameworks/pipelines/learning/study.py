"""The study of some steps: the features that they read, and the one behind each column."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from triad_server.data.frames import encode_all
from triad_server.errors import DataError, ModelError, name_some
from triad_server.frameworks.library_frames import decoded
from triad_server.frameworks.pipelines.learning import dependence, mixing, suggestions
from triad_server.frameworks.pipelines.learning.black_box import (
    BlackBox,
    LooksAtOtherRows,
    StepsFail,
)
from triad_server.frameworks.pipelines.learning.blanks import BlankProbe
from triad_server.frameworks.pipelines.learning.constants import Constants, constants_in
from triad_server.frameworks.pipelines.learning.domains import (
    Domain,
    FieldProbe,
    rows_at_constants,
    unusual_values,
)
from triad_server.frameworks.pipelines.learning.pieces import FARTHEST
from triad_server.frameworks.refusals import SEND_AS_NUMBER
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.columns import NO_SCORE
from triad_server.model.derivation import Derive, derived_features, fields_named
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Schema

_AWKWARD_ROWS = 1000
_DIGIT = re.compile(r"\d")
# Fewer levels with digits, such as "v1" and "v2", are names, and not numbers to be parsed.
_FEWEST_PARSED = 10
_READS_THE_TYPE = (
    "what it makes of '{}' changes when other rows hold a fraction or an extreme value. If it "
    "reads the digits of a code, give that field as text. If it computes a statistic, do that "
    "once, on the training rows"
)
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
    sources: Sequence[int | None] = ()

    def final_rows(self, rows: Floats, fields: Sequence[int], like: Ints | None = None) -> Floats:
        """Run the steps on some fields of encoded rows."""
        values = {
            self.schema.names[at]: decoded(own.feature, own.levels, rows[:, at]).to_numpy()
            for at, own in ((at, self.domains[at]) for at in fields)
        }
        return self.box.rows(values, like)

    def made_from(self, feature: int) -> Bools:
        return np.array([source == feature for source in self.sources])

    def scored_range(self, field: int) -> tuple[float, float]:
        """Give the range in which a field is scored, and so must be proved.

        Only a field's own columns can refuse the values on which the steps failed.
        """
        domain = self.domains[field]
        return (domain.low, domain.high) if field in self.sources else (-FARTHEST, FARTHEST)

    def awkward_rows(self, fields: Sequence[int], numbers: Sequence[float] = ()) -> Floats:
        """Put blanks, and numbers that are likely to make a divisor zero, in some training rows."""
        random, sizes = np.random.default_rng(0), np.array([0, 1, *numbers])
        rows = self.rows[random.integers(len(self.rows), size=_AWKWARD_ROWS)]
        for at in fields:
            feature, (low, high) = self.domains[at].feature, self.scored_range(at)
            values = np.append(sizes, -sizes) + 0.0
            pool = (
                [] if feature.categorical else values[(low <= values) & (values <= high)].tolist()
            )
            if pool := pool + [np.nan] * feature.takes_missing:
                is_changed = random.random(len(rows)) < 0.5
                rows[is_changed, at] = self.domains[at].as_encoded(
                    random.choice(pool, is_changed.sum())
                )
        return self.schema.with_derived(rows)


def study_of(
    box: BlackBox, derive: Derive, mixed: Collection[int] = (), narrowed: Collection[str] = ()
) -> Study:
    """Study the steps, and refuse those that look at other rows or mix fields unannounced.

    `mixed` has any of the final model's features that are known to follow a derived feature.
    The `narrowed` fields get no score outside their training range.
    """
    reached = _fields_behind(box)
    forms = {field.form for field in box.parsed.values()}
    constants, named = constants_in(box.steps.code).with_texts_read(forms), fields_named(derive)
    run_everywhere = _widen_beyond_training(box, reached, constants)
    at_constants = rows_at_constants(box, run_everywhere, constants)
    is_alone = np.sum(list(reached.values()), axis=0) == 1
    domains = []
    for name in (name for name in reached if reached[name].any() or name in named):
        probe = FieldProbe(
            box, name, reached[name] & is_alone, constants, name in run_everywhere, at_constants
        )
        try:
            domain = probe.domain(stays_numeric=bool((reached[name] & ~is_alone).any()))
            domains.append(probe.within_training(domain) if name in narrowed else domain)
        except LooksAtOtherRows as error:
            if box.data[name].dtype.kind in "iu":
                raise refusal(box, _READS_THE_TYPE.format(name)) from None
            raise _looks_at_other_rows(box, _feeding(reached, error.changed)) from None
        except StepsFail as error:
            problem = f"it {error} for some values of '{name}' within the training range"
            raise refusal(box, problem) from None
    if not domains:
        raise refusal(box, "the model's columns depend on no field")
    fields = [domain.feature for domain in domains]
    schema = Schema((*fields, *derived_features(derive, fields)))
    encoders = list(map(FeatureEncoder, fields))
    rows = schema.with_derived(encode_all(box.as_given(box.data), encoders, "F"))
    study = Study(box, constants, schema, domains, rows)
    study = replace(study, sources=_sources(study, reached, derive, mixed))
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


def _widen_beyond_training(
    box: BlackBox, reached: dict[str, Bools], constants: Constants
) -> set[str]:
    """Add to `reached` what unusual values change. Return the fields that never failed."""
    groups = {name: unusual_values(box.data[name], constants) for name in reached}
    joined = {name: list(chain(*own)) for name, own in groups.items()}
    found = dependence.fields_behind_trials(box, joined)
    for name, own in groups.items():
        if name in found:
            reached[name] |= found[name]
            continue
        for values in own:
            reached[name] |= dependence.fields_behind_trials(box, {name: values}).get(name, False)
    return set(found)


def _sources(
    study: Study, reached: dict[str, Bools], derive: Derive, mixed: Collection[int]
) -> list[int | None]:
    schema, names = study.schema, study.box.final.model.schema.names
    sources: list[int | None] = []
    unexplained = {}
    for at, name in enumerate(names):
        fields = [schema.positions[each] for each in reached if reached[each][at]]
        is_derived = at in mixed or schema.positions.get(name) in schema.expressions
        source = fields[0] if fields else None
        if len(fields) > 1 or (fields and is_derived):
            source = mixing.source_among(study, at, fields)
        if source is None and fields:
            unexplained[at] = fields
        sources.append(source)
    if unexplained:
        raise refusal(study.box, _how_to_declare(study, derive, unexplained))
    return sources


def _how_to_declare(study: Study, derive: Derive, mixed: dict[int, list[int]]) -> str:
    column, fields = next(iter(mixed.items()))
    features = [study.schema.features[at] for at in fields]
    problem = (
        f"it makes the column '{study.box.final.model.schema.names[column]}' from several fields, "
        f"{name_some([feature.name for feature in features])}. "
    )
    if filled := suggestions.filled_from_others(study, column, fields):
        problem += (
            f"It fills a blank '{filled}' from the others. If a model does that, as in a "
            "KNNImputer, TRIAD cannot take it: fill with a constant, and refit. "
        )
    with_digits = {each.name: sum(map(bool, map(_DIGIT.search, each.levels))) for each in features}
    if texts := [name for name, count in with_digits.items() if count >= _FEWEST_PARSED]:
        problem += f"A formula can only test the levels of {name_some(texts)}. {SEND_AS_NUMBER}. "
    return (
        f"{problem}Declare each such column as a feature, under the name that letters should use, "
        f"by passing to fit_bagged: {suggestions.line_to_write(study, derive, mixed)}"
    )
