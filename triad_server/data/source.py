"""What the readers of all formats have in common: batches of cells that have no type yet."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import pyarrow as pa

from triad_server.model.arrays import Ints
from triad_server.model.encoding import LONGEST_NORMALIZED

# Whether a column may hold a text, such as "Total", that would otherwise mark a footer.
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
    cells: dict[
        int, pa.Array
    ]  # by column: text as written, or numbers that the file stores as such
    rows: Ints
    places: Ints  # where a user finds each row, in the source's unit
    faults: dict[int, str]  # position of a row that is not a record -> what is wrong with it
    progress: float  # the share of the file that has been read


class Source(Protocol):
    columns: list[str]
    notes: dict[str, str]  # by topic, so that a second pass repeats nothing
    unit: str  # what a message counts: "line" or "row"
    favours_point: bool  # "1.234" is a fraction unless other cells say otherwise
    has_one_dialect: bool  # any column may show the decimal mark of the others

    def batches(self, columns: Sequence[int], size: int, is_level: IsLevel) -> Iterator[Batch]: ...


def loose_name(name: str) -> str:
    """Reduce a column name to a key that ignores case, padding, and space versus underscore."""
    if len(name) <= LONGEST_NORMALIZED:
        name = unicodedata.normalize("NFKC", name)
    return " ".join(name.casefold().replace("_", " ").split())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
