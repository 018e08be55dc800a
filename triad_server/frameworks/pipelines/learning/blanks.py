"""What the steps do where a derived feature has no value: an input is blank, or it divides by 0."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from triad_server.frameworks.pipelines.learning.black_box import StepsFail, differing
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints
from triad_server.model.columns import NO_SCORE
from triad_server.model.expressions import Expression
from triad_server.model.schema import Feature

if TYPE_CHECKING:
    from triad_server.frameworks.pipelines.learning.study import Study


@dataclass(frozen=True, eq=False)
class BlankProbe:
    """The study of the derived feature at position `at`, for applicants who give it no value."""

    study: "Study"
    at: int

    def feature(self) -> Feature:
        """Make the feature refuse each such applicant whom the steps may score in another way."""
        feature, rows = self.study.schema.features[self.at], self.study.rows
        if self.at not in self.study.sources:
            return feature
        in_training = self._expression.infinite_steps(rows)
        refused = tuple(
            infinity
            for infinity in (-np.inf, np.inf)
            if infinity not in in_training and not self._is_harmless(infinity)
        )
        return replace(
            feature,
            takes_missing=self.blank_row() is not None,
            expression=replace(self._expression, refused_infinities=refused),
        )

    def blank_row(self) -> Floats | None:
        """Get the final model's row for an applicant whose feature is missing, if there is one."""
        if len(blanks := np.flatnonzero(np.isnan(self.study.rows[:, self.at]))):
            return self.study.box.training_rows[blanks[:1]]
        if (found := self._rows_of_blanks) is None:
            return None
        own = found[:, self.study.made_from(self.at)]
        return None if differing(own, own[:1]).any() else found[:1]

    def refuses_needlessly(self) -> bool:
        """Tell whether a blank is refused only because the steps give blanks varying scores."""
        refuses = not self.study.schema.features[self.at].takes_missing
        return refuses and self._rows_of_blanks is not None

    def _is_harmless(self, infinity: float) -> bool:
        """Tell whether the steps treat this infinity as the expression does: as a blank.

        Each trial with it is compared with a trial that has the same value without any infinity.
        """
        chosen = np.flatnonzero(self._infinities == infinity)
        finite = np.flatnonzero(self._infinities == 0)
        value_ids = np.unique(self._trials[:, self.at], return_inverse=True)[1]
        twin_of_value = np.full(len(value_ids), -1)
        twin_of_value[value_ids[finite]] = finite
        twins = twin_of_value[value_ids[chosen]]
        found = self._final_rows(np.append(chosen[twins >= 0], twins[twins >= 0]))
        if found is None:
            return False
        return not differing(*np.split(found[:, self.study.made_from(self.at)], 2)).any()

    def _final_rows(self, trials: Ints) -> Floats | None:
        """Run the steps on some trials, or return None unless the feature's columns have scores."""
        if len(trials):
            with suppress(StepsFail):
                found = self.study.final_rows(self._trials[trials], self._expression.inputs)
                if NO_SCORE not in found[:, self.study.made_from(self.at)]:
                    return found
        return None

    @property
    def _expression(self) -> Expression:
        return self.study.schema.expressions[self.at]

    @lazy
    def _rows_of_blanks(self) -> Floats | None:
        is_blank = np.isnan(self._trials[:, self.at]) & (self._infinities == 0)
        return self._final_rows(np.flatnonzero(is_blank))

    @lazy
    def _infinities(self) -> Floats:
        return self._expression.infinite_steps(self._trials)

    @lazy
    def _trials(self) -> Floats:
        inputs = self._expression.inputs
        awkward = self.study.awkward_rows(inputs, self._expression.numbers)
        return np.vstack((awkward, nearly_blank_rows(self.study, inputs)))


def nearly_blank_rows(study: "Study", fields: Sequence[int]) -> Floats:
    """Make rows in which only one of some fields has a value, and a row in which none has.

    Statistics that skip blanks differ most on such rows, which chance seldom makes.
    """
    emptied = [at for at in fields if study.schema.features[at].takes_missing]
    fullest = np.isnan(study.rows[:, emptied]).sum(axis=1).argmin()
    rows = np.tile(study.rows[fullest], (len(emptied) + 1, 1))
    rows[:, emptied] = np.where(np.eye(len(rows), len(emptied)), rows[:, emptied], np.nan)
    return study.schema.with_derived(rows)
