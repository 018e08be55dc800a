"""The flags that pick lines of a decision record, for the commands that run without Typer."""

import argparse
from dataclasses import fields
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from triad_server.decisions.reading import Search

_EARLIEST, _LATEST = datetime(1, 1, 2, tzinfo=UTC), datetime(9999, 12, 30, tzinfo=UTC)


def add_folder(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder", type=Path, metavar="FOLDER", help="What the server's --record named."
    )


def add_search(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--decision-id", type=_decision_id, metavar="ID", help="Only this answer.")
    add("--request-id", metavar="ID", help="Only the records of this request.")
    add("--row-id", metavar="ID", help="Only the rows of batches that were sent with this id.")
    add("--row", type=int, metavar="N", help="Only this row of a batch, counting from 0.")
    add("--since", type=parse_time, metavar="TIME", help="Only from this time on, in UTC.")
    add("--until", type=parse_time, metavar="TIME", help="Only before this time, in UTC.")


def search_of(given: argparse.Namespace) -> "Search":
    from triad_server.decisions.reading import Search

    return Search(**{field.name: getattr(given, field.name, None) for field in fields(Search)})


def parse_time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("write 2026-03-01, or 2026-03-01T14:30+01:00") from None
    # The search adds to a time and converts it to UTC, which overflows at the calendar's ends.
    return min(max(time if time.tzinfo else time.replace(tzinfo=UTC), _EARLIEST), _LATEST)


def _decision_id(text: str) -> str:
    """Accept an id as a database's UUID column prints it, too."""
    return text.strip().replace("-", "").lower()
