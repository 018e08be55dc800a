"""A file or a frame as chunks of scored applicants, with their outcomes, groups and weights."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from triad_server.data import Table
from triad_server.data.frames import Data, as_frame, encode_frame
from triad_server.data.levels import plain_spelling
from triad_server.data.source import counted, loose_name
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import DataError, InputError, TriadError
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.encoding import FeatureEncoder, RowErrors, level_text
from triad_server.model.schema import Feature
from triad_server.report.age_column import AgeColumn
from triad_server.report.rates import WeightedCount

# A progress callback. It is given the share of the work done since it was last called.
Advance = Callable[[float], None]
NOT_GIVEN = -1
MOST_LABELS = 50
# Weights are squared and summed, which past these limits could overflow or underflow.
_LIGHTEST, _HEAVIEST = 1e-100, 1e100
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class ReportColumns:
    """The columns that a report reads beside the features.

    `adverse` is the target's bad value. `as_of` is the day on which a birth date becomes an age, as
    text such as 2025-06-30. It is today by default.
    """

    target: str | None = None
    adverse: str | None = None
    group: str | None = None
    age: str | None = None
    weight: str | None = None
    as_of: str | None = None

    def __post_init__(self) -> None:
        if (self.target is None) != (self.adverse is None):
            raise InputError("--target and --adverse go together: the column, and its bad value")

    @property
    def day_of_ages(self) -> date:
        try:
            return date.today() if self.as_of is None else date.fromisoformat(self.as_of)
        except ValueError:
            raise InputError("--as-of takes a date, such as 2025-06-30") from None


@dataclass(frozen=True, eq=False)
class Applicants:
    """Encoded rows, with their derived features, and what is known of each.

    An unknown `age` is NaN. `outcome` and `group` are positions in the column's DistinctValues, or
    NOT_GIVEN. Without a column of weights, every weight is 1.
    """

    rows: Floats
    raw_scores: Floats
    outcome: Ints
    group: Ints
    age: Floats
    weights: Floats
    row_numbers: Ints

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Applicants":
        return Applicants(*(column[chosen] for column in vars(self).values()))

    def joined(self, other: "Applicants") -> "Applicants":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Applicants(*map(np.concatenate, pairs))

    def count_outcomes(self, counts: WeightedCount, sets: Ints | Bools, bad: int | None) -> None:
        """Add each applicant whose outcome is known to `counts`, by set, and by good or bad."""
        known = self.outcome != NOT_GIVEN
        counts.add(self.weights[known], sets[known], self.outcome[known] == bad)


class DistinctValues:
    """A column's few different values, numbered as they appear. Case and spacing are ignored."""

    def __init__(self, column: str | None, too_many: str) -> None:
        self._column, self._too_many = column, too_many
        self._positions: dict[str, int] = {}
        self.names: list[str] = []
        self.first_rows: list[int] = []

    def positions_of(self, cells: "pd.Series[Any]", row_numbers: Ints) -> Ints:
        which, texts = _distinct_texts(cells)
        positions = np.full(len(texts) + 1, NOT_GIVEN)
        for at, text in enumerate(texts):
            if not text:
                continue
            if (key := loose_name(text)) not in self._positions:
                if len(self.names) == MOST_LABELS:
                    raise DataError(
                        f"column '{self._column}' has over {MOST_LABELS} different values; "
                        + self._too_many
                    )
                self._positions[key] = len(self.names)
                self.names.append(text)
                self.first_rows.append(int(row_numbers[np.argmax(which == at)]))
            positions[at] = self._positions[key]
        return positions[which]


# The columns as read, their encoded rows, the bad rows, each row's number, and the share read.
_Chunk = tuple[pd.DataFrame, Floats, RowErrors, Ints, float]


class ApplicantReader:
    """A source of applicants that can be read many times. Its counts are of the latest reading.

    `readable` counts the rows that were yielded, and `outcome_rows` counts them by outcome.
    `unreadable` counts rows by the feature at fault, and malformed rows under None. `weightless`
    counts the rows of weight 0, which are left out as they are from a fit.
    """

    def __init__(self, model: PreparedModel, data: Table | Data, columns: ReportColumns) -> None:
        self._model, self._data, self.adverse = model, data, columns.adverse
        self._fields = {field.name: field for field in model.schema.fields}
        self._frame = None if isinstance(data, Table) else as_frame(data, list(self._fields))
        self.target, self.group, age, self.weight = (
            None if name is None else self._find(name)
            for name in (columns.target, columns.group, columns.age, columns.weight)
        )
        if self.target in model.schema.positions:
            raise DataError(f"the target '{self.target}' is one of the model's features")
        if self.target is not None and self.target == self.weight:
            raise DataError(f"'{self.target}' cannot be both the target and the weight")
        as_of = columns.day_of_ages
        self.age = None if age is None else AgeColumn(age, as_of)
        self.outcomes = DistinctValues(self.target, "a report's target has two: bad and good")
        self.groups = DistinctValues(self.group, "--group takes a column that names a few groups")
        self.first_error: TriadError | None = None
        self.readable = self.weightless = 0

    @property
    def lacks_weights(self) -> bool:
        """Whether the model was fitted with weights, and these rows have none."""
        return self._model.provenance.weighted and self.weight is None

    @property
    def notes(self) -> list[str]:
        notes = list(self._data.notes) if isinstance(self._data, Table) else []
        if self.weightless:
            notes.append(f"left out {counted(self.weightless, 'row')} of weight 0")
        if self.age and self.age.holds_births:
            notes.append(f"ages are as of {self.age.as_of}; --as-of gives another day")
        return notes

    def chunks(self, advance: Advance = lambda _: None) -> Iterator[Applicants]:
        """Yield the rows that can be scored, and that have any weight."""
        self.unreadable, self.outcome_rows = Counter[str | None](), Counter[int]()
        self.readable, self.weightless, done = 0, 0, 0.0
        for frame, fields, refused, numbers, progress in self._read():
            rows = self._model.schema.with_derived(fields)
            errors = self._model.scorer.errors_of(rows) | refused
            weights = self._weights(frame, errors, numbers)
            self.unreadable.update(error.metadata.get("feature") for error in errors.values())
            self.first_error = self.first_error or next(iter(errors.values()), None)
            self.weightless += int((weights == 0).sum())
            if (good := weights > 0).any():
                chunk = self._applicants(frame[good], rows[good], weights[good], numbers[good])
                self.readable += len(chunk)
                self.outcome_rows.update(chunk.outcome.tolist())
                yield chunk
            advance(progress - done)
            done = progress

    def _weights(self, frame: pd.DataFrame, errors: RowErrors, numbers: Ints) -> Floats:
        """Read each row's weight, or NaN for a row that cannot be scored."""
        weights, is_used = np.ones(len(frame)), np.ones(len(frame), dtype=np.bool_)
        is_used[list(errors)] = False
        if self.weight is not None:
            cells, faults = encode_frame(frame, [FeatureEncoder(Feature(self.weight))])
            weights = cells[:, 0]
            is_bad = is_used & (weights != 0) & ~((weights >= _LIGHTEST) & (weights <= _HEAVIEST))
            is_bad[list(faults.keys() - errors.keys())] = True
            if self.weight not in self._fields:
                for at, error in errors.items():
                    is_bad[at] |= error.metadata.get("feature") == self.weight
            if is_bad.any():
                raise DataError(
                    f"the weight '{self.weight}' is unusable in row {numbers[is_bad][0]} (the "
                    f"first is 0); a weight is 0, or from {_LIGHTEST:g} to {_HEAVIEST:g}"
                )
        return np.where(is_used, weights, np.nan)

    def _find(self, name: str) -> str:
        """Find a column's name in the frames of `_read`, where a feature has the model's name."""
        if isinstance(table := self._data, Table):
            features = {table.find(each): each for each in self._fields}
            return features.get(table.find(name), table.find(name))
        assert self._frame is not None
        if (count := self._frame.columns.tolist().count(name)) != 1:
            raise DataError(f"the data has {count or 'no'} columns named '{name}'")
        return name

    def _read(self) -> Iterator[_Chunk]:
        model, data = self._model, self._data
        if isinstance(data, Table):
            # Read as text, no cell of these columns makes a row unreadable. "None" is declared as a
            # level, because it can name a group.
            names = self.target, self.group, self.age.name if self.age else None
            wanted = {name: Feature.of_levels(name, ["None"]) for name in names if name}
            wanted |= {self.weight: Feature(self.weight)} if self.weight else {}
            wanted |= self._fields
            in_order = dict.fromkeys([*self._fields, *wanted])
            for chunk in data.chunks([wanted[name] for name in in_order]):
                rows, errors = encode_frame(chunk.frame, model.encoders)
                yield chunk.frame, rows, errors | chunk.errors, chunk.rows, chunk.progress
            return
        assert self._frame is not None
        for start in range(0, len(self._frame), _CHUNK_ROWS):
            end = min(start + _CHUNK_ROWS, len(self._frame))
            frame = self._frame.iloc[start:end]
            # Pass an array on as one: only an array is checked for levels given as positions.
            given = data[start:end] if isinstance(data, np.ndarray) else frame
            rows, errors = encode_frame(given, model.encoders)
            yield frame, rows, errors, np.arange(start, end), end / len(self._frame)

    def _applicants(
        self, frame: pd.DataFrame, rows: Floats, weights: Floats, numbers: Ints
    ) -> Applicants:
        outcome, group = (
            labels.positions_of(frame[name], numbers) if name else np.full(len(rows), NOT_GIVEN)
            for name, labels in ((self.target, self.outcomes), (self.group, self.groups))
        )
        age = np.full(len(rows), np.nan)
        if self.age:
            which, texts = _distinct_texts(frame[self.age.name])
            cells = np.bincount(which[which >= 0], minlength=len(texts)).astype(np.float64)
            age = np.append(self.age.read(texts, cells), np.nan)[which]
            if (at := self._model.schema.positions.get(self.age.name)) is not None:
                # A special value, such as 99 for "unknown", is no age.
                age[np.isin(rows[:, at], self._model.facts[at].specials)] = np.nan
        scores = self._model.scorer.raw_scores(rows)
        return Applicants(rows, scores, outcome, group, age, weights, numbers)


def _distinct_texts(cells: "pd.Series[Any]") -> tuple[Ints, list[str]]:
    """List a column's different texts, after each cell's position in that list (-1 if blank)."""
    try:
        which, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError):
        raise DataError(f"column '{cells.name}' holds neither numbers nor text") from None
    return which, [plain_spelling(level_text(value).strip()) for value in distinct.tolist()]
