"""A model's input features, and the float64 rows that stand for applicants.

In an encoded row a missing value is NaN, a number is itself, and a level is its code: the number
that the model knows it by. Anything above a categorical feature's last code is an unseen level.

The features that callers send are the fields. Any derived features follow the fields, and are
computed from them. A field need not reach the predictor: it may only feed a derived feature.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from triad_server.errors import FeatureError, ModelError, TriadError, name_some
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats
from triad_server.model.expressions import Expression
from triad_server.model.text_forms import DateForm, TextForm

UNSEEN_LEVEL = math.inf
# An unseen level that differs from a known one only in case or spacing. It is above every code.
MISSPELT_LEVEL = 2.0**53

_INFINITE = "has an infinite step, as when it divides by zero, and the model has no score for that"


@dataclass(frozen=True)
class Feature:
    name: str
    categorical: bool = False
    levels: tuple[str, ...] = ()
    codes: tuple[int, ...] = ()
    # The model takes category codes as plain numbers, and cuts off their fractions.
    truncates: bool = False
    # False where the model's own library fails on a missing value, or on an unseen level.
    takes_missing: bool = True
    takes_unseen: bool = True
    # What the scorer must give the native model in place of a missing value, if anything.
    fill: float | str | None = None
    # A value, such as "-999", that the model's own imputer takes for missing. It is encoded as NaN.
    missing_marker: str | None = None
    # With `truncates`: a negative fraction is an unseen level. Some libraries read -0.5 as 0.
    negative_fractions_unseen: bool = False
    # How a derived feature is computed. The expression's inputs are the fields, by position.
    expression: Expression | None = None
    # How callers write a numeric field that the model's own preprocessing parses from text.
    text_form: TextForm | None = None

    def __post_init__(self) -> None:
        ascending = list(self.codes) == sorted(set(self.codes))
        if not ascending or not len(self.codes) == len(self.levels) == len(set(self.levels)):
            raise ModelError(f"feature '{self.name}' has two levels with one name or one code")

    @classmethod
    def of_levels(cls, name: str, levels: list[str]) -> "Feature":
        """Make a categorical feature whose codes are the positions of its levels."""
        return cls(name, True, tuple(levels), tuple(range(len(levels))))

    @property
    def kind(self) -> str:
        """Say what callers send, for a reader."""
        if self.text_form:
            return f"as in {self.text_form.example.strip()}"
        return "categorical" if self.categorical else "numeric"

    @property
    def is_date(self) -> bool:
        return isinstance(self.text_form, DateForm)

    def as_date(self, days: float) -> str | None:
        """Write an encoded value for a reader, or return None if the feature is not a date."""
        return (
            self.text_form.write(np.array([days]))[0] if self.text_form and self.is_date else None
        )

    @property
    def last_code(self) -> int:
        return self.codes[-1] if self.codes else -1


@dataclass(frozen=True)
class Schema:
    features: tuple[Feature, ...]

    def __post_init__(self) -> None:
        if len(self.positions) != len(self.features):
            repeated = [name for at, name in enumerate(self.names) if self.positions[name] != at]
            raise ModelError(f"two features share a name: {name_some(repeated)}")
        for at, expression in self.expressions.items():
            feature, last_input = self.features[at], max(expression.inputs, default=math.inf)
            if feature.categorical or not last_input < len(self.fields) <= at:
                raise ModelError(
                    f"derived feature '{feature.name}' must be numeric, come after all the fields, "
                    "and be computed from fields"
                )

    @classmethod
    def shared_by(cls, schemas: Sequence["Schema"]) -> "Schema":
        """Join the schemas of a model's members, so that it refuses what any member refuses."""
        features, alike = [], len(set(map(len, schemas))) == 1
        for versions in zip(*(schema.features for schema in schemas), strict=False):
            missing = all(feature.takes_missing for feature in versions)
            unseen = all(feature.takes_unseen for feature in versions)
            joined = {replace(f, takes_missing=missing, takes_unseen=unseen) for f in versions}
            alike &= len(joined) == 1
            features.append(joined.pop())
        if not alike:
            raise ModelError("the members of a model must have the same features")
        return cls(tuple(features))

    def __len__(self) -> int:
        return len(self.features)

    @lazy
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @lazy
    def positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.names)}

    @lazy
    def fields(self) -> tuple[Feature, ...]:
        """List the features that callers send."""
        return tuple(feature for feature in self.features if feature.expression is None)

    @lazy
    def field_names(self) -> list[str]:
        return self.names[: len(self.fields)]

    @lazy
    def expressions(self) -> dict[int, Expression]:
        """Map the position of each derived feature to its expression."""
        return {at: each.expression for at, each in enumerate(self.features) if each.expression}

    @lazy
    def inputs(self) -> set[int]:
        """Find the fields that any derived feature is computed from."""
        return {at for expression in self.expressions.values() for at in expression.inputs}

    def with_inputs(self, features: Iterable[int]) -> set[int]:
        """Add to some features' positions those of the fields that they are derived from."""
        found = set(features)
        return found.union(*(each.inputs for at, each in self.expressions.items() if at in found))

    def with_derived(self, rows: Floats) -> Floats:
        """Compute the derived features of encoded rows, and put them after the fields."""
        if not self.expressions:
            return rows
        if len(rows) == 1:
            row = rows[0, : len(self.fields)].tolist()
            return np.array([row + [each.evaluate_row(row) for each in self.expressions.values()]])
        derived = [expression.evaluate(rows) for expression in self.expressions.values()]
        return np.column_stack((rows[:, : len(self.fields)], *derived))

    @lazy
    def derived_from(self) -> list[list[int]]:
        """List, for each feature, the derived features that read it."""
        derived: list[list[int]] = [[] for _ in self.features]
        for at, expression in self.expressions.items():
            for field in expression.inputs:
                derived[field].append(at)
        return derived

    def update_derived(self, rows: Floats, fields: Iterable[int]) -> None:
        """Compute anew, in place, the features that are derived from some changed fields."""
        for at in {at for field in fields for at in self.derived_from[field]}:
            rows[:, at] = self.expressions[at].evaluate(rows)

    def errors_of_derived(self, rows: Floats) -> dict[int, TriadError]:
        """Refuse each row in which a derived feature has no value that the model can score."""
        errors: dict[int, TriadError] = {}
        for at, expression in self.expressions.items():
            blank_rows, infinite_rows = self.refused_rows(rows, at)
            for row in blank_rows:
                blanks = [self.names[f] for f in expression.inputs if np.isnan(rows[row, f])]
                cause = f" without {name_some(blanks)}" if blanks else ""
                problem = "and the model has no score for a missing value"
                errors[row] = FeatureError(self.names[at], f"cannot be computed{cause}, {problem}")
            for row in infinite_rows:
                errors[row] = FeatureError(self.names[at], _INFINITE)
        return errors

    def refused_rows(self, rows: Floats, derived: int) -> tuple[list[int], list[int]]:
        """Return two lists of refused rows: where a derived feature is blank, and infinite."""
        expression, blank, infinite = self.expressions[derived], [], []
        if not self.features[derived].takes_missing:
            blank = np.flatnonzero(np.isnan(rows[:, derived])).tolist()
        if expression.refused_infinities:
            infinite = expression.refused_rows(rows, rows[:, derived]).tolist()
        return blank, infinite
