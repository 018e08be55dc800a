"""The training data's columns for derived features: computed, and proved against any it has."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import wraps
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from triad_server.build.doubts import Doubt, how_to_keep_blanks
from triad_server.data.frames import infer_schema, plain_rows
from triad_server.data.source import counted
from triad_server.engine.rare_levels import FEWEST_LEVEL_ROWS
from triad_server.errors import name_some
from triad_server.frameworks.derived import DerivedSource
from triad_server.frameworks.protocol import Source
from triad_server.model.arrays import Bools, Floats
from triad_server.model.derivation import Derive, cannot_derive, derived_features, fields_named
from triad_server.model.encoding import level_text
from triad_server.model.expression_text import names_in, quoted_name
from triad_server.model.expressions import (
    FOR_INFINITY,
    FOR_SKIPPED_BLANKS,
    NEARLY_INFINITE,
    Expression,
    made_finite,
    plain_result,
)
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel

# A saved file, or float32, keeps six digits. A greater difference is of another formula.
_SAVED_PRECISION = 1e-5
_MOST_DECIMALS = 8


@dataclass(frozen=True, eq=False)
class DerivedColumns:
    """Derived features, computed on a frame that has `columns`.

    `inputs` are the fields that the expressions read. `doubts` matter only for a model that exists
    already, whose training may have had other values.
    """

    derive: Derive
    inputs: Sequence[Feature]
    values: Mapping[str, Floats]
    columns: Sequence[str] = ()
    doubts: Sequence[Doubt] = ()

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        derive: Derive,
        categorical: Collection[str] = (),
        impute: Mapping[str, object] | None = None,
        header: Sequence[str] = (),
    ) -> "DerivedColumns":
        """Compute the features, and refuse any that the frame holds with other values.

        `header` names a file's other columns, among which a misspelt name may find its match.
        """
        named = [name for name in fields_named(derive) if name in frame]
        declared = [name for name in named if name in categorical]
        inputs = infer_schema(frame[named], declared)[0].features if named else ()
        others = (n for n in dict.fromkeys([*frame, *header]) if n not in named and n not in derive)
        derived = derived_features(derive, [*inputs, *map(Feature, map(str, others))])
        if not derived:
            return cls(derive, (), {})
        schema, impute = Schema((*inputs, *derived)), impute or {}
        rows, doubts = plain_rows(frame, schema, order="F"), list[Doubt]()
        for at in schema.expressions:
            if (name := schema.names[at]) in frame:
                _require_reproduced(schema, rows, at, frame[name], derive[name], impute.get(name))
                continue
            if name not in impute:
                _require_plain_order(schema, rows, at, impute)
            doubts += _doubts(schema, rows, at, derive[name])
        common = [_with_common_levels(each, rows[:, at]) for at, each in enumerate(inputs)]
        values = {schema.names[at]: rows[:, at] for at in schema.expressions}
        return cls(derive, common, values, list(frame.columns), doubts)

    def added_to(self, frame: pd.DataFrame) -> pd.DataFrame:
        return frame.assign(**self.values) if self.values else frame

    def around(self, source: Source) -> Source:
        """Make a model that was given these columns compute them from the fields."""
        if not self.derive:
            return source
        steps = _names_read_by(self.derive)
        for name in self.derive:
            if name not in source.model.schema.positions and name not in steps:
                features = name_some(source.model.schema.names)
                raise cannot_derive(name, f"the model has no such feature, but only {features}")
        return DerivedSource(source, self.inputs, self.derive, self.columns)


def with_derived_inputs(
    prepare: Callable[[Any], Any], frame: pd.DataFrame, derive: Derive
) -> tuple[Callable[[Any], Any], pd.DataFrame]:
    """Move any derived columns out of the data, and compute them for `prepare` on each call."""
    if not (held := [name for name in derive if name in frame]):
        return prepare, frame
    inputs, columns = DerivedColumns.of(frame, derive).inputs, list(frame.columns)
    schema = Schema((*inputs, *derived_features(derive, inputs)))

    @wraps(prepare)
    def deriving_first(fields: pd.DataFrame) -> Any:
        rows = plain_rows(fields, schema)
        return prepare(fields.assign(**{n: rows[:, schema.positions[n]] for n in held})[columns])

    return deriving_first, frame.drop(columns=held)


def require_each_used(model: ScoringModel, derive: Derive) -> None:
    """Refuse a derived feature that is behind no column, and is no step toward another feature."""
    read = {at for column in model.columns for at in column.features}
    for at in sorted(model.schema.expressions.keys() - read):
        if (name := model.schema.names[at]) not in _names_read_by(derive):
            raise cannot_derive(name, "the preprocessing makes no column from it")


def _names_read_by(derive: Derive) -> set[str]:
    return {name for text in derive.values() for name in names_in(text)}


def _with_common_levels(feature: Feature, values: Floats) -> Feature:
    """Leave out the levels that so few rows have that they could identify someone."""
    if not feature.categorical:
        return feature
    rows = np.bincount(values[np.isfinite(values)].astype(np.intp), minlength=len(feature.levels))
    common = compress(feature.levels, rows >= FEWEST_LEVEL_ROWS)
    return Feature.of_levels(feature.name, list(common))


def _lacks_an_input(expression: Expression, rows: Floats) -> Bools:
    return np.asarray(np.isnan(rows[:, expression.required_inputs]).any(axis=1))


def _require_plain_order(
    schema: Schema, rows: Floats, at: int, impute: Mapping[str, object]
) -> None:
    """Refuse to guess whether a feature was computed before its input was imputed, or after."""
    for field in schema.expressions[at].required_inputs:
        if impute.get(name := schema.names[field]) is not None and np.isnan(rows[:, field]).any():
            raise cannot_derive(
                schema.names[at],
                f"'{name}' is imputed. If that came first in training, write "
                f"fill({quoted_name(name)}, {level_text(impute[name])}) in its place. If not, add "
                f"the column '{schema.names[at]}' to the data, which will prove it",
            )


def _doubts(schema: Schema, rows: Floats, at: int, text: str) -> Iterator[Doubt]:
    """Describe the rows to which the same formula in pandas would give another value."""
    name, ours = schema.names[at], rows[:, at]
    with np.errstate(all="ignore"):
        theirs = _as_in_pandas(schema.expressions[at], rows)
    differs = ~np.isnan(theirs) & (theirs != ours)
    of_blanks = differs & _lacks_an_input(schema.expressions[at], rows)
    otherwise = f"If it was missing there in training too, say so: {how_to_keep_blanks(name)}"
    if n_rows := int((differs & ~of_blanks).sum()):
        yield Doubt(
            f"'{name}' has a step with no finite result in {counted(n_rows, 'row')}, as when it "
            "divides by zero. pandas gives infinity there, which fillna leaves. Say what the model "
            f"saw, as in if(b == 0, VALUE, a / b), or for infinity {FOR_INFINITY}. {otherwise}",
            name,
            a_fill_settles=False,
        )
    if n_rows := int(of_blanks.sum()):
        yield Doubt(
            f"'{name}' lacks an input in {counted(n_rows, 'row')}, where pandas would still give "
            "it a value: a comparison with a blank is false, and != is true. If the model was "
            f"trained on that, write fill({text}, VALUE), or fill the input. {otherwise}",
            name,
        )


def _as_in_pandas(node: Expression, rows: Floats) -> Floats:
    """Compute by plain floating-point rules, which keep infinity and can compare with a blank."""
    if not node.operands:
        return rows[:, node.position] if node.inputs else np.full(len(rows), node.number)
    first, *others = (_as_in_pandas(operand, rows) for operand in node.operands)
    if node.operation == "fill":
        # A fill around a comparison says what a blank gives, so only an infinity is in doubt.
        is_blank = np.isnan(first) | _lacks_an_input(node.operands[0], rows)
        return np.where(is_blank, others[0], first)
    if node.operation == "if":
        return np.where(first != 0, others[0], others[1])
    return plain_result(node.operation, [first, *others])


def _require_reproduced(
    schema: Schema, rows: Floats, at: int, column: "pd.Series[Any]", text: str, fill: object
) -> None:
    name, ours = schema.names[at], rows[:, at]
    try:
        theirs = column.to_numpy(np.float64, na_value=np.nan)
    except (TypeError, ValueError):
        raise cannot_derive(name, "the data's column of that name does not hold numbers") from None
    theirs = made_finite(theirs)
    usual = np.abs(ours[np.abs(ours) < NEARLY_INFINITE])
    size = np.median(usual) if len(usual) else 0.0
    same = np.isclose(theirs, ours, _SAVED_PRECISION, _SAVED_PRECISION * size, equal_nan=True)
    # The data may be from after the imputer.
    if (wrong := ~same & ~(np.isnan(ours) & (theirs == fill))).any():
        cause = _cause(
            theirs[wrong], ours[wrong], _lacks_an_input(schema.expressions[at], rows)[wrong], text
        )
        raise cannot_derive(
            name,
            f"the data's column of that name differs from the expression in {wrong.sum():,} of "
            f"{len(rows):,} rows, first in row {wrong.argmax()}. {cause}",
        )


def _cause(theirs: Floats, ours: Floats, lacks_an_input: Bools, text: str) -> str:
    """Say why some values differ, without quoting any, and what the user can write."""
    if (np.abs(theirs) == NEARLY_INFINITE).any():
        return (
            "The column is infinite, as after a division by zero, where a derived feature is "
            f"missing. If the model was trained on infinity, write {FOR_INFINITY}. If not, give "
            "the column as the model saw it"
        )
    if np.isnan(ours).all():
        where = "an input is missing" if lacks_an_input.any() else "it has no finite result"
        return (
            f"The column has a value where {where}. If an input was filled first, write "
            "fill(FIELD, VALUE) in its place; if the result was filled, write "
            f"fill({text}, VALUE). {FOR_SKIPPED_BLANKS}"
        )
    both = ~np.isnan(theirs) & ~np.isnan(ours)
    for decimals in range(_MOST_DECIMALS + 1) if both.any() else ():
        if np.allclose(theirs[both], ours[both].round(decimals), 1e-12, 0):
            return (
                f"The column is rounded. If the model was trained on rounded values, write "
                f"round({text}, {decimals}); if only the file is rounded, leave the column out"
            )
    return "Write the formula that made the column"
