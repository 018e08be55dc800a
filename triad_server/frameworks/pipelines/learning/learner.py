"""Learning each of a final model's columns as a function of one raw or derived feature."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from triad_server.errors import name_some
from triad_server.frameworks.pipelines.learning.black_box import StepsFail
from triad_server.frameworks.pipelines.learning.blanks import BlankProbe
from triad_server.frameworks.pipelines.learning.domains import grid_of, usable_range
from triad_server.frameworks.pipelines.learning.mixing import Steering
from triad_server.frameworks.pipelines.learning.pieces import FARTHEST, PieceTable
from triad_server.frameworks.pipelines.learning.proof import prove, spread_of, unproved
from triad_server.frameworks.pipelines.learning.study import Study, refusal
from triad_server.frameworks.pipelines.learning.targets import Target, assembled, targets_of
from triad_server.frameworks.pipelines.probing import column_of_levels
from triad_server.frameworks.training import spread_sample
from triad_server.model.arrays import Floats
from triad_server.model.columns import NO_SCORE, AnyColumn, Column
from triad_server.model.schema import UNSEEN_LEVEL
from triad_server.model.scoring_model import ScoringModel

_MOST_ROUNDS, _CENTRING_ROWS = 80, 20_000
# Rounding in the user's own code can hide a formula over slivers of the range. They get no score.
_MOST_UNKNOWN_SHARE = 1e-4

# Some values of a feature, and the final model's rows for them.
Answer = tuple[Floats, Floats]


def behind_steps(study: Study, models: Sequence[ScoringModel]) -> list[ScoringModel]:
    """Put the steps, as data, in front of some models that read the final model's features."""
    wanted = [targets_of(model) for model in models]
    targets = {each.key: each for model in wanted for column in model for each in column}
    learnt = _Learner(study).columns(list(targets.values()))
    by_key = {target.key: column for target, column in learnt.items()}
    results = []
    for model, own in zip(models, wanted, strict=True):
        columns = []
        for column, parts in zip(model.columns, own, strict=True):
            if (made := assembled(column, [by_key[part.key] for part in parts])) is None:
                raise unproved(study, parts[0])
            columns.append(made)
        results.append(replace(model, schema=study.schema, columns=tuple(columns), identity=""))
    prove(study, learnt, results[0])
    sample = spread_sample(study.rows, _CENTRING_ROWS)
    weights = np.ones(len(sample))
    return [each if each.is_additive else each.centred_on(sample, weights) for each in results]


class _Learner:
    def __init__(self, study: Study) -> None:
        self._study = study
        self._n_fields = len(study.domains)
        self._ranges = {at: (each.low, each.high) for at, each in enumerate(study.domains)}
        self._steering = {
            at: Steering(expression, study.domains, study.rows)
            for at, expression in study.schema.expressions.items()
        }

    def columns(self, targets: Sequence[Target]) -> dict[Target, AnyColumn]:
        study, by_source = self._study, defaultdict[int, list[Target]](list)
        learnt: dict[Target, AnyColumn] = {}
        for target in targets:
            if (source := study.sources[target.feature]) is None:
                value = target.of(study.box.training_rows[:1])
                learnt[target] = Column.of_bins(0, [], value, value[0])
            else:
                by_source[source].append(target)
        blanks, features = self._blank_rows(list(by_source)), study.schema.features

        def blank(at: int, target: Target) -> float:
            return float(target.of(blanks[at])[0]) if at in blanks else np.nan

        levels = {at: self._each_level(at) for at in by_source if features[at].categorical}
        for at, rows in self._of_fields(levels).items():
            for target in by_source.pop(at):
                learnt[target] = column_of_levels(at, target.of(rows), blank(at, target))
        for at, tables in self._filled_tables(by_source).items():
            for target, table in tables.items():
                if (
                    at < self._n_fields
                    and table.unknown_share(*self._ends(at)) > _MOST_UNKNOWN_SHARE
                ):
                    raise unproved(study, target)
                learnt[target] = table.column(at, blank(at, target))
        return learnt

    def _filled_tables(
        self, targets: Mapping[int, list[Target]]
    ) -> dict[int, dict[Target, PieceTable]]:
        """Probe all the numeric features together, until no table wants another point."""
        study, training = self._study, self._study.box.training_rows
        distinct = {at: _first_of_each(study.rows[:, at]) for at in targets}
        grids = {at: self._grid(at, study.rows[distinct[at], at]) for at in targets}
        tables: dict[int, dict[Target, PieceTable]] = {at: {} for at in targets}
        for at, (values, rows) in self._answers(grids).items():
            known_values = study.rows[distinct[at], at]
            _, probed, trained = np.intersect1d(values, known_values, return_indices=True)
            outside = self._outside(at)
            for target in targets[at]:
                spread, found = spread_of(study, target), target.of(rows)
                expected = target.of(training)[distinct[at]]
                # The proof names all the derived features that fail, so those go on to it.
                is_same = target.agrees(found[probed], expected[trained], spread).all()
                if not is_same and at < self._n_fields:
                    raise unproved(study, target)
                reachable = partial(self._reachable, at)
                tables[at][target] = table = target.table(spread, *self._ends(at), reachable)
                table.take(values, found)
                table.take(known_values, expected)
                table.take(outside, np.full(len(outside), NO_SCORE))
        busy = [(at, target, table) for at in tables for target, table in tables[at].items()]
        for _ in range(_MOST_ROUNDS):
            wanted = [self._reachable(at, table.wanted()) for at, _, table in busy]
            asked = defaultdict(list)
            for (at, *_), values in zip(busy, wanted, strict=True):
                asked[at].append(values)
            answers = self._answers({at: np.unique(np.concatenate(asked[at])) for at in asked})
            still_busy = []
            for (at, target, table), own in zip(busy, wanted, strict=True):
                values, rows = answers[at]
                chosen = np.isin(values, own)
                if table.take(values[chosen], target.of(rows)[chosen]):
                    still_busy.append((at, target, table))
            if not (busy := still_busy):
                break
        return tables

    def _ends(self, at: int) -> tuple[float, float]:
        known = self._study.rows[:, at][~np.isnan(self._study.rows[:, at])]
        return (known.min(), known.max()) if len(known) else (0.0, 0.0)

    def _grid(self, at: int, values: Floats) -> Floats:
        grid = grid_of(values, self._study.constants)
        if at >= self._n_fields:
            try:
                self._ranges[at] = usable_range(partial(self._steered, at), grid, *self._ends(at))
            except StepsFail as error:
                raise self._failure(at, error) from None
        elif self._study.schema.features[at].is_date:
            # A date's weekday or month comes round too often for bisection to find every change.
            days = self._study.domains[at].steps
            grid = np.concatenate((grid, days, np.nextafter(days, -np.inf)))
        low, high = self._ranges[at]
        grid = np.append(grid[(low < grid) & (grid < high)], [low, high])
        return self._reachable(at, grid)

    def _reachable(self, at: int, values: Floats) -> Floats:
        return np.unique(self._steering[at].nearest(values) if at in self._steering else values)

    def _outside(self, at: int) -> Floats:
        """List the ends of the ranges, below and above, in which the steps fail."""
        low, high = self._ranges[at]
        below, above = (
            [-FARTHEST, np.nextafter(low, -np.inf)],
            [np.nextafter(high, np.inf), FARTHEST],
        )
        return np.unique(below * int(low > -FARTHEST) + above * int(high < FARTHEST))

    def _each_level(self, at: int) -> Floats:
        """List each level's code, and then an unseen level's, or any code if that is refused."""
        feature = self._study.schema.features[at]
        return np.append(feature.codes, UNSEEN_LEVEL if feature.takes_unseen else 0)

    def _blank_rows(self, sources: Sequence[int]) -> dict[int, Floats]:
        takers = [at for at in sources if self._study.schema.features[at].takes_missing]
        rows = self._of_fields({at: np.array([np.nan]) for at in takers if at < self._n_fields})
        probes = [BlankProbe(self._study, at) for at in takers if at >= self._n_fields]
        derived = {probe.at: probe.blank_row() for probe in probes}
        return rows | {at: row for at, row in derived.items() if row is not None}

    def _answers(self, wanted: Mapping[int, Floats]) -> dict[int, Answer]:
        """Get the final model's rows for the wanted values, or for those that can be reached."""
        answers = {at: (np.empty(0), self._study.box.training_rows[:0]) for at in wanted}
        fields = {
            at: values for at, values in wanted.items() if at < self._n_fields and len(values)
        }
        answers |= {at: (wanted[at], rows) for at, rows in self._of_fields(fields).items()}
        for at in (at for at in wanted if at >= self._n_fields and len(wanted[at])):
            try:
                answers[at] = self._steered(at, wanted[at])
            except StepsFail as error:
                raise self._failure(at, error) from None
        return answers

    def _steered(self, at: int, values: Floats) -> Answer:
        rows, reached = self._steering[at].rows_for(values)
        inputs = self._study.schema.expressions[at].inputs
        return values[reached], self._study.final_rows(rows[reached], inputs)

    def _of_fields(self, wanted: Mapping[int, Floats]) -> dict[int, Floats]:
        """Probe many fields in one call, which is sound since each column comes from one field."""
        if not wanted:
            return {}
        rows = np.empty((max(map(len, wanted.values())), self._n_fields))
        for at, values in wanted.items():
            rows[:, at] = np.resize(values, len(rows))
        try:
            found = self._study.final_rows(rows, list(wanted))
        except StepsFail as error:
            # A column that mixes two fields can fail on a pair of values, though on neither alone.
            first, *others = wanted
            if not others:
                raise self._failure(first, error) from None
            halves = list(wanted.items())[::2], list(wanted.items())[1::2]
            return self._of_fields(dict(halves[0])) | self._of_fields(dict(halves[1]))
        return {at: found[: len(values)] for at, values in wanted.items()}

    def _failure(self, at: int, error: StepsFail) -> Exception:
        name = name_some([self._study.schema.names[at]])
        return refusal(
            self._study.box, f"it {error} for some values of {name} among those it takes"
        )


def _first_of_each(values: Floats) -> np.typing.NDArray[np.intp]:
    """Find a row for each distinct number, in rising order."""
    distinct, rows = np.unique(values, return_index=True)
    return rows[~np.isnan(distinct)]
