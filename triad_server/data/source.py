"""What the readers of all formats have in common: batches of cells that have no type yet."""

import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from triad_server.data.content import Content
from triad_server.model.arrays import Ints
from triad_server.model.encoding import LONGEST_NORMALIZED

# Given a column's position and a text such as "Total", says whether the text is a level of that
# column. If it is not, the text marks a footer.
IsLevel = Callable[[int, str], bool]


@dataclass(frozen=True)
class ReadOptions:
    """What the user says about a file. None leaves the choice to the file's content."""

    encoding: str | None = None
    delimiter: str | None = None
    decimal: str | None = None
    missing: tuple[str, ...] = ()


@dataclass(frozen=True)
class Batch:
    """Consecutive rows of a file. Each column's cells are text, or numbers if stored as such."""

    cells: dict[int, pa.Array]  # by the column's position in the file
    rows: Ints  # 0 is the first record under the header
    places: Ints  # the line or row number that a message gives for each row
    faults: dict[int, str]  # what is wrong with each malformed row, by its position in the batch
    progress: float  # the share of the file that has been read


class FormatReader(ABC):
    """The reader of one file format."""

    columns: list[str]
    unit = "row"  # what `Batch.places` counts: "line" or "row"
    favours_point = True  # "1.234" is a fraction unless other cells say otherwise
    has_one_dialect = False  # all columns share one decimal mark, so any column can reveal it

    def __init__(self, content: Content) -> None:
        self._content, self._path = content, content.path
        self.notes: dict[str, str] = {}  # keyed by topic, so a second pass adds no copies

    @abstractmethod
    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]: ...

    def _note_skipped(self, count: int, what: str, where: str = "") -> None:
        if count:
            self.notes[what] = f"skipped {counted(count, what)}{where}"


def loose_name(name: str) -> str:
    """Reduce a column name to a key that ignores case, padding, and space versus underscore."""
    if len(name) <= LONGEST_NORMALIZED:
        name = unicodedata.normalize("NFKC", name)
    return " ".join(name.casefold().replace("_", " ").split())


def counted(count: int, noun: str) -> str:
    """Write "1 row" or "1,200 rows"."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
