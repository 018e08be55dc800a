"""Legal holds: named searches, kept in the record's folder, whose lines must not be removed."""

import re
from dataclasses import asdict
from datetime import datetime
from pathlib import Path

import orjson

from triad_server.decisions.files import replacing_like, sync_folder, taking_turns
from triad_server.decisions.reading import MALFORMED, Search
from triad_server.errors import InputError

_SUFFIX = ".hold"


def place(folder: Path, name: str, search: Search) -> None:
    path = _path_of(folder, name)
    with taking_turns(folder, to_change=True):
        if path.exists() and _search_in(path) != search:
            raise InputError(f"the hold '{name}' covers other records; give this one another name")
        members = {member: value for member, value in asdict(search).items() if value is not None}
        with replacing_like(path, folder) as scratch:
            scratch.write_bytes(orjson.dumps(members) + b"\n")


def release(folder: Path, name: str) -> None:
    with taking_turns(folder, to_change=True):
        if not (path := _path_of(folder, name)).exists():
            raise InputError(f"{folder} has no hold named '{name}'")
        path.unlink()
        sync_folder(folder)


def holds_in(folder: Path) -> dict[str, Search]:
    """Read each hold by its name. One that cannot be read is an error, as it may cover any line."""
    return {path.stem: _search_in(path) for path in sorted(folder.glob(f"*{_SUFFIX}"))}


def _path_of(folder: Path, name: str) -> Path:
    if not re.fullmatch(r"\w[\w-]{0,63}", name):
        raise InputError("a hold's name has up to 64 letters, digits, hyphens and underscores")
    return folder / f"{name}{_SUFFIX}"


def _search_in(path: Path) -> Search:
    try:
        members = orjson.loads(path.read_bytes())
        for name in members.keys() & {"since", "until"}:
            members[name] = datetime.fromisoformat(members[name]).astimezone()
        search = Search(**members)
        if not all(isinstance(each, str) for each in search.ids.values()):
            raise TypeError("an id that is not text would match no line")
        return search
    except MALFORMED:
        raise InputError(f"{path} is damaged; release that hold, and place it again") from None
