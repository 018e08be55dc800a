"""A file or a frame as chunks of scored applicants, each with an outcome, a group and an age."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import pandas as pd

from triad_server.data import Table
from triad_server.data.frames import Data, as_frame, encode_frame
from triad_server.data.levels import plain_spelling
from triad_server.data.source import loose_name
from triad_server.engine.prepared import PreparedModel
from triad_server.errors import DataError, InputError, TriadError
from triad_server.model.arrays import Bools, Floats, Ints
from triad_server.model.encoding import RowErrors, level_text
from triad_server.model.number_grammar import parse_number
from triad_server.model.schema import Feature

# A progress callback. It is given the share of the work done since it was last called.
Advance = Callable[[float], None]
NOT_GIVEN = -1
MOST_LABELS = 50
OLDEST = 120
_CHUNK_ROWS = 8192


@dataclass(frozen=True)
class Roles:
    """The columns that a report reads beside the features. `adverse` is the target's bad value."""

    target: str | None = None
    adverse: str | None = None
    group: str | None = None
    age: str | None = None

    def __post_init__(self) -> None:
        if (self.target is None) != (self.adverse is None):
            raise InputError("--target and --adverse go together: the column, and its bad value")


@dataclass(frozen=True, eq=False)
class Applicants:
    """`outcome` and `group` are positions in a Labels, or NOT_GIVEN. An unknown `age` is NaN."""

    rows: Floats
    raw_scores: Floats
    outcome: Ints
    group: Ints
    age: Floats
    numbers: Ints  # each row's, in the data

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, chosen: Ints | Bools | slice) -> "Applicants":
        return Applicants(*(getattr(self, field.name)[chosen] for field in fields(self)))

    def joined(self, other: "Applicants") -> "Applicants":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Applicants(*map(np.concatenate, pairs))


class Labels:
    """A column's few different values, numbered as they appear. Case and spacing do not count."""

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
    """It can be read again and again. The counts are those of the latest reading.

    `unreadable` counts rows by the feature at fault, and under None those that are malformed.
    """

    def __init__(self, model: PreparedModel, data: Table | Data, roles: Roles) -> None:
        self._model, self._data, self.roles = model, data, roles
        self._frame = None if isinstance(data, Table) else as_frame(data, model.schema.names)
        self._columns = [
            None if name is None else self._find(name)
            for name in (roles.target, roles.group, roles.age)
        ]
        self.target, self.group, self.age = self._columns
        if self.target in model.schema.positions:
            raise DataError(f"the target '{self.target}' is one of the model's features")
        self.outcomes = Labels(self.target, "a report's target has two: bad and good")
        self.groups = Labels(self.group, "--group takes a column that names a few groups")
        self.unreadable = Counter[str | None]()
        self.first_error: TriadError | None = None
        # Of the ages that are given, how many are years of life and how many are not.
        self.ages = self.other_ages = 0

    @property
    def notes(self) -> list[str]:
        return self._data.notes if isinstance(self._data, Table) else []

    def chunks(self, advance: Advance) -> Iterator[Applicants]:
        """The rows that can be scored."""
        self.unreadable, self.ages, self.other_ages, done = Counter(), 0, 0, 0.0
        for frame, rows, errors, numbers, progress in self._read():
            self.unreadable.update(error.metadata.get("feature") for error in errors.values())
            self.first_error = self.first_error or next(iter(errors.values()), None)
            good = np.delete(np.arange(len(rows)), list(errors))
            if len(good):
                yield self._applicants(frame.iloc[good], rows[good], numbers[good])
            advance(progress - done)
            done = progress

    def _find(self, name: str) -> str:
        """A column's name in the frames that `_read` gives. A feature keeps the model's."""
        if isinstance(table := self._data, Table):
            features = {table.find(each): each for each in self._model.schema.names}
            return features.get(table.find(name), table.find(name))
        assert self._frame is not None
        if (count := self._frame.columns.tolist().count(name)) != 1:
            raise DataError(f"the data has {count or 'no'} columns named '{name}'")
        return name

    def _read(self) -> Iterator[_Chunk]:
        model, data = self._model, self._data
        if isinstance(data, Table):
            others = [n for n in dict.fromkeys(self._columns) if n and n not in model.schema.names]
            # As text, so that no cell of them makes a row unreadable. "None" can name a group.
            as_text = [Feature.of_levels(name, ["None"]) for name in others]
            for chunk in data.chunks([*model.schema.features, *as_text]):
                rows, errors = encode_frame(chunk.frame, model.encoders)
                yield chunk.frame, rows, errors | chunk.errors, chunk.rows, chunk.progress
            return
        assert self._frame is not None
        for start in range(0, len(self._frame), _CHUNK_ROWS):
            end = min(start + _CHUNK_ROWS, len(self._frame))
            frame = self._frame.iloc[start:end]
            # An array stays one, so that the check for levels given as positions still sees it.
            given = data[start:end] if isinstance(data, np.ndarray) else frame
            rows, errors = encode_frame(given, model.encoders)
            yield frame, rows, errors, np.arange(start, end), end / len(self._frame)

    def _applicants(self, frame: pd.DataFrame, rows: Floats, numbers: Ints) -> Applicants:
        outcome, group = (
            labels.positions_of(frame[name], numbers) if name else np.full(len(rows), NOT_GIVEN)
            for name, labels in ((self.target, self.outcomes), (self.group, self.groups))
        )
        age = self._years(frame[self.age]) if self.age else np.full(len(rows), np.nan)
        if (at := self._model.schema.positions.get(self.age or "")) is not None:
            # A special value, such as 99 for "unknown", is no age.
            age[np.isin(rows[:, at], self._model.facts[at].specials)] = np.nan
        return Applicants(rows, self._model.scorer.raw_scores(rows), outcome, group, age, numbers)

    def _years(self, cells: "pd.Series[Any]") -> Floats:
        which, texts = _distinct_texts(cells)
        years = np.array([*map(parse_number, texts), None], dtype=np.float64)[which]
        given, possible = (
            np.array([*map(bool, texts), False])[which],
            (years > 0) & (years <= OLDEST),
        )
        self.ages += int(possible.sum())
        self.other_ages += int((given & ~possible).sum())
        return np.where(possible, years, np.nan)


def _distinct_texts(cells: "pd.Series[Any]") -> tuple[Ints, list[str]]:
    """Each cell's position among the texts, or -1 for a missing one."""
    try:
        which, distinct = pd.factorize(cells)
    except (TypeError, NotImplementedError):
        raise DataError(f"column '{cells.name}' holds neither numbers nor text") from None
    return which, [plain_spelling(level_text(value).strip()) for value in distinct.tolist()]
