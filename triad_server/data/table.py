"""A data file, with its columns matched by name and typed for scoring or for training."""

import difflib
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from triad_server.data.formats import open_source
from triad_server.data.levels import as_category, distinct_texts, read_levels, slight_difference
from triad_server.data.numerals import Form, NumberReader
from triad_server.data.source import Batch, FormatReader, IsLevel, ReadOptions, counted, loose_name
from triad_server.data.survey import ColumnSurvey, decimal_mark, survey
from triad_server.errors import DataError, FeatureError, InputError, TriadError, name_some
from triad_server.model.arrays import Ints
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Feature

MAX_COLUMNS = 10_000
_BATCH_ROWS = 8192
_DEFAULTS = ReadOptions()
# The encoder of each column that is read as text, by the column's position.
_Encoders = dict[int, FeatureEncoder]


@dataclass(frozen=True)
class Chunk:
    """Consecutive rows of a file, with a column for each of a model's features."""

    frame: pd.DataFrame
    rows: Ints  # 0 is the first record under the header; skipped rows keep their numbers
    errors: dict[int, TriadError]  # by position in the chunk
    carried: dict[str, list[str | None]]  # columns such as an id, as text
    progress: float  # the share of the file that has been read
    as_written: Callable[[int], list[str | None]]  # a row's position -> its features' cells


def open_table(
    path: Path, options: ReadOptions = _DEFAULTS, expected: Sequence[str] = ()
) -> "Table":
    """Open a data file of any supported format. `expected` column names help to find the header."""
    if options.decimal not in (None, ".", ","):
        raise DataError("--decimal takes '.' or ','")
    return Table(path, open_source(path, options, expected), options, expected)


class Table:
    """An open data file.

    `chunks` and `read` each pass over the file twice: first to find the columns' types and the
    decimal mark, and then to convert the cells. `expected` are columns that the caller needs.
    """

    def __init__(
        self, path: Path, source: FormatReader, options: ReadOptions, expected: Sequence[str] = ()
    ) -> None:
        self._path, self._source = path, source
        self._expected, self._decimal = expected, options.decimal
        self._reader, self._missing = NumberReader(options.missing), options.missing
        self.columns, self.favours_point = source.columns, source.favours_point
        self._places = pd.Series([], dtype=np.intp)  # the line of each row that `read` returned
        if len(self.columns) > MAX_COLUMNS:
            raise DataError(
                f"{path} has {len(self.columns):,} columns, over the limit of {MAX_COLUMNS:,}"
            )
        self._by_loose_name: dict[str, list[int]] = {}
        for at, name in enumerate(self.columns):
            self._by_loose_name.setdefault(loose_name(name), []).append(at)

    @property
    def notes(self) -> list[str]:
        """List what the user should be told. The list is complete once reading has finished."""
        return list(self._source.notes.values())

    def find(self, name: str) -> str:
        """Return the header's own spelling of a column name."""
        return self.columns[self._locate([name])[0]]

    def where_is(self, row: int) -> str:
        """Locate a row of the frame from `read`, by its index label: "data.csv, line 402"."""
        return self._where(int(self._places.loc[row]))

    def chunks(
        self, features: Sequence[Feature], *, carry: Sequence[str] = (), size: int = _BATCH_ROWS
    ) -> Iterator[Chunk]:
        """Yield up to `size` rows at a time, typed as a model's features.

        A bad row stays in its chunk, with an error. The columns in `carry` come along as text.
        """
        feature_at = self._feature_columns(features)
        carried = dict(zip(carry, self._locate(carry), strict=True))
        encoders = self._encoders(feature_at)
        is_level = partial(_is_level, encoders, ())
        surveys = self._survey(list(feature_at), is_level)
        mark = self._decimal_mark(surveys, feature_at.keys() - encoders.keys(), is_level)

        def chunk(batch: Batch) -> Chunk:
            errors: dict[int, TriadError] = {
                at: InputError(f"{self._where(batch.places[at])}, {fault}")
                for at, fault in batch.faults.items()
            }
            columns = {}
            for column, feature in feature_at.items():
                values, problems = self._convert(batch, column, encoders, mark)
                for at in problems.keys() - errors.keys():
                    problem = f"{problems[at]} ({self._where(batch.places[at])})"
                    errors[at] = FeatureError(feature.name, problem)
                columns[feature.name] = pd.Series(values, dtype=values.dtype)
            ids = {name: _stripped_texts(batch.cells[column]) for name, column in carried.items()}
            frame = pd.DataFrame(columns, pd.RangeIndex(len(batch.rows)))

            def as_written(at: int) -> list[str | None]:
                cells = (batch.cells[column][at : at + 1] for column in feature_at)
                return [_stripped_texts(cell)[0] for cell in cells]

            in_order = dict(sorted(errors.items()))
            return Chunk(frame, batch.rows, in_order, ids, batch.progress, as_written)

        return map(chunk, self._batches([*feature_at, *carried.values()], is_level, size))

    def read(
        self,
        *,
        categorical: Sequence[str] = (),
        features: Sequence[Feature] = (),
        numeric: Sequence[str] = (),
        only: Sequence[str] | None = None,
        drop: Sequence[str] = (),
        for_model: bool = False,
    ) -> pd.DataFrame:
        """Read the whole file into a frame, indexed by row number. A bad row is an error.

        `features` are read as a model types them, even if `only` omits them. Other columns are
        typed by their cells, unless they are listed in `categorical` or in `numeric`.

        `for_model` is for a first look at an existing model's columns, before their levels are
        known. "None" is then missing, as pandas read it for training, and not a level.
        """
        feature_at = {at: Feature(self.columns[at]) for at in self._locate(numeric)}
        feature_at |= self._feature_columns(features)
        declared = set(self._locate(categorical)) - feature_at.keys()
        needed = {at for name in [*self._expected, *(only or ())] for at in self._candidates(name)}
        self._locate([name for name in drop if not self._candidates(name)])
        chosen = range(len(self.columns)) if only is None else [*self._locate(only), *feature_at]
        wanted = sorted(set(chosen).difference(*map(self._candidates, drop)))
        names = {at: feature_at[at].name if at in feature_at else self.columns[at] for at in wanted}
        self._locate([self.columns[at] for at in wanted])  # Refuses a name that is used twice.
        new_column_encoder = self._encoder(Feature.of_levels("", [] if for_model else ["None"]))
        encoders = self._encoders(feature_at) | dict.fromkeys(declared, new_column_encoder)
        is_level = partial(_is_level, encoders, declared)
        surveys = self._survey(wanted, is_level)
        encoders |= {
            at: new_column_encoder
            for at in wanted
            if at not in feature_at and at not in encoders and not surveys[at].is_numeric
        }
        mark = self._decimal_mark(surveys, set(wanted) - encoders.keys(), is_level)
        places = []
        parts: dict[int, list[NDArray[Any]]] = {at: [] for at in wanted}
        for batch in self._batches(wanted, is_level):
            for at, fault in batch.faults.items():
                raise DataError(f"{self._where(batch.places[at])}, {fault}")
            places.append(pd.Series(batch.places, batch.rows))
            for column in wanted:
                values, problems = self._convert(batch, column, encoders, mark)
                if problems:
                    at, name = min(problems), self.columns[column]
                    advice = "fix the cells, or pass --missing TEXT if it means missing"
                    if column not in feature_at:
                        advice += f", or --categorical '{name}' if it holds categories"
                    if column not in feature_at and column not in needed:
                        advice += f", or --drop '{name}'"
                    raise DataError(
                        f"{self._where(batch.places[at])}: a cell of the numeric column '{name}' "
                        f"{problems[at]}; {advice}"
                    )
                parts[column].append(values)
        self._places = pd.concat(places)
        columns: dict[str, Any] = {}
        for at, name in names.items():
            values = np.concatenate(parts.pop(at))
            if at not in feature_at and at not in declared and pd.isna(values).all():
                if not name.startswith("Unnamed: "):  # An unnamed, empty column is a margin.
                    columns[name] = np.full(len(values), np.nan)
            else:
                columns[name] = as_category(values, at in declared) if at in encoders else values
                if at in encoders and (how := slight_difference(columns[name].categories)):
                    note = f"column '{name}' has levels that differ only in {how}; they stay apart"
                    self._source.notes[note] = note
        return pd.DataFrame(columns, self._places.index, copy=False)

    def _where(self, place: int) -> str:
        return f"{self._path}, {self._source.unit} {place}"

    def _candidates(self, name: str) -> list[int]:
        """List the columns with exactly this name or, failing that, with a similar one."""
        loose = self._by_loose_name.get(loose_name(name), [])
        return [at for at in loose if self.columns[at] == name] or loose

    def _locate(self, names: Sequence[str]) -> list[int]:
        """Return the position of each name's column. Refuse an absent or ambiguous name."""
        found = [self._candidates(name) for name in names]
        if absent := [name for name, places in zip(names, found, strict=True) if not places]:
            near = [
                self.columns[self._by_loose_name[match][0]]
                for name in absent[:10]
                for match in difflib.get_close_matches(loose_name(name), self._by_loose_name)
            ]
            # The header is not listed, since in a file without one it is an applicant's record.
            hint = f"the nearest: {name_some(list(dict.fromkeys(near)))}" if near else None
            hint = hint or f"its header has {counted(len(self.columns), 'name')}, none alike"
            raise DataError(f"{self._path} has no column {name_some(absent, len(absent))}; {hint}")
        for name, places in zip(names, found, strict=True):
            if len(places) > 1:
                raise DataError(
                    f"{self._path} has {len(places)} columns that could be '{name}' "
                    f"({name_some([self.columns[at] for at in places])}); rename all but one"
                )
        return [places[0] for places in found]

    def _feature_columns(self, features: Sequence[Feature]) -> dict[int, Feature]:
        columns = self._locate([feature.name for feature in features])
        for column, uses in Counter(columns).most_common(1):
            if uses > 1:
                raise DataError(
                    f"{self._path}: column '{self.columns[column]}' matches {uses} of the "
                    "model's features; give each its own column, spelled exactly"
                )
        return dict(zip(columns, features, strict=True))

    def _encoders(self, feature_at: dict[int, Feature]) -> _Encoders:
        as_text = {at: f for at, f in feature_at.items() if f.categorical or f.text_form}
        return {at: self._encoder(feature) for at, feature in as_text.items()}

    def _encoder(self, feature: Feature) -> FeatureEncoder:
        return FeatureEncoder(feature, missing_spellings=self._missing)

    def _batches(
        self, columns: Sequence[int], is_level: IsLevel, size: int = _BATCH_ROWS
    ) -> Iterator[Batch]:
        batch = None
        for batch in self._source.batches(columns, size, is_level):
            yield batch
        if batch is None:
            raise DataError(f"{self._path} has a header but no rows")

    def _survey(self, columns: Sequence[int], is_level: IsLevel) -> dict[int, ColumnSurvey]:
        return survey(self._batches(columns, is_level), columns, self._reader)

    def _decimal_mark(
        self, surveys: dict[int, ColumnSurvey], numeric: Collection[int], is_level: IsLevel
    ) -> str | None:
        """Find the file's decimal mark, or None if no value depends on it. Refuse ambiguity."""
        for at in sorted(numeric):
            units = surveys[at].units
            if len(units.keys() - {""}) > 1 or units.keys() == {"%", ""}:
                mixed = "percentages with other numbers" if "%" in units else "currencies"
                raise DataError(
                    f"{self._where(max(units.values()))}: column '{self.columns[at]}' mixes "
                    f"{mixed}, so its scale is ambiguous; write every cell the same way"
                )
        mark = self._decimal or decimal_mark(surveys[at] for at in numeric)
        if mark or not any(seen.forms[Form.POINT :].any() for seen in surveys.values()):
            return mark
        if self._source.has_one_dialect:
            others = [at for at in range(len(self.columns)) if at not in surveys]
            surveys = surveys | (self._survey(others, is_level) if others else {})
        # Only numeric columns are evidence: in a text column, 1.2 may be a code.
        evidence = [seen for at, seen in surveys.items() if at in numeric or seen.is_numeric]
        if mark := decimal_mark(evidence, self._source.favours_point):
            return mark
        for form in Form.COMMA, Form.EITHER_COMMA, Form.EITHER_DOT, Form.POINT:
            for at in sorted(numeric):
                if form in surveys[at].first_line:
                    raise DataError(
                        f"{self._where(surveys[at].first_line[form])}: column "
                        f"'{self.columns[at]}' is ambiguous, as the file does not settle whether "
                        "its decimal mark is a point or a comma; pass --decimal . or --decimal ,"
                    )
        return None

    def _convert(
        self, batch: Batch, column: int, encoders: _Encoders, mark: str | None
    ) -> tuple[NDArray[Any], dict[int, str]]:
        """Return a column's values, and the problem with each cell that has no value."""
        cells, problems = batch.cells[column], dict[int, str]()
        values: NDArray[Any]
        if column in encoders:
            values = read_levels(cells, encoders[column], mark)
        else:
            values, problems = self._reader.read(cells).with_decimal_mark(mark)
        values[list(batch.faults)] = None
        return values, problems


def _is_level(encoders: _Encoders, declared: Collection[int], column: int, text: str) -> bool:
    """Say whether a text is a level of a column. In a `declared` column, any text is one."""
    is_known = column in encoders and encoders[column].levels.find(text) is not None
    return is_known or column in declared


def _stripped_texts(cells: pa.Array) -> list[str | None]:
    texts, which = distinct_texts(cells)
    stripped = [(text or "").strip() or None for text in texts]
    return [stripped[at] for at in which.tolist()]
