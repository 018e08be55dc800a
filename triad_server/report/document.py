"""What a report and a comparison both give: a page for people, and figures for programs."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import orjson

from triad_server.atomic import write_atomically
from triad_server.errors import InputError


@dataclass(frozen=True, repr=False)
class PageAndFigures:
    html: str
    figures: dict[str, Any]
    notes: list[str]

    def save(self, path: str | PathLike[str]) -> None:
        """Write the page or the figures, whole or not at all.

        Parameters
        ----------
        path : str or path
            A name that ends in .html, or in .json.
        """
        suffix = Path(path).suffix.lower()
        if suffix not in (".html", ".htm", ".json"):
            raise InputError(f"a report is saved as .html or .json, and {path} is neither")
        if suffix == ".json":
            layout = orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE
            write_atomically(Path(path), orjson.dumps(self.figures, option=layout))
        else:
            write_atomically(Path(path), self.html.encode())


def as_json(figures: dict[str, Any]) -> dict[str, Any]:
    """Convert figures to what strict JSON can hold. A number that is not finite becomes None."""
    plain: dict[str, Any] = orjson.loads(orjson.dumps(figures, option=orjson.OPT_SERIALIZE_NUMPY))
    return plain
