"""The removal of a record's old days, and of the bundles that nothing needs any more."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from pathlib import Path

import orjson

from triad_server.decisions.erasing import finish_erasure, remove_partial_copies
from triad_server.decisions.files import (
    BUNDLES,
    DIGEST,
    Segment,
    bundle_path,
    lines_of,
    noting_failure,
    segments,
    sync_folder,
    taking_turns,
    unread_files,
)
from triad_server.decisions.holds import holds_in
from triad_server.decisions.reading import MALFORMED, Search
from triad_server.decisions.seals import may_grow, seal_abandoned

_NAMED_BUNDLE = re.compile(rf'"digest":\s*"({DIGEST})"'.encode())
_SET_ASIDE = ".pruning"


@dataclass
class Pruning:
    """What was removed, why each other old file was kept, and what could not be dealt with."""

    files: list[str] = field(default_factory=list)
    bundles: list[str] = field(default_factory=list)
    kept: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def prune(folder: Path, before: date, dry_run: bool = False) -> Pruning:
    """Remove the files of the days before `before`, but none that is open or has a held line."""
    with taking_turns(folder, to_change=True):
        result, holds = Pruning(), holds_in(folder)
        if not dry_run:
            _restore_bundles(folder)
            seal_abandoned(folder)
            remove_partial_copies(folder)
        needed, settled = set[str](), set[Segment]()
        for segment in segments(folder):
            with noting_failure(segment, result.problems):
                if not may_grow(segment):
                    settled.add(segment)
                if not dry_run:
                    finish_erasure(segment)
                if segment.day and segment.day >= before.isoformat():
                    needed |= _bundles_needed_by(segment)
                elif reason := _reason_to_keep(segment, segment in settled, holds):
                    result.kept.append(f"{segment.path.name}: {reason}")
                    needed |= _bundles_needed_by(segment)
                else:
                    copies = segment.copies()
                    # The seal goes first, as a seal without its file looks like tampering.
                    _remove([] if dry_run else [*segment.seals(), *copies], folder)
                    result.files += [path.name for path in copies]
        result.problems += [f"{name}: it was not read" for name in unread_files(folder)]
        if not result.problems:  # Otherwise, lines that were not read may need any bundle.
            names = (path.stem for path in folder.glob(str(bundle_path(Path(), "*"))))
            unused = sorted({name for name in names if re.fullmatch(DIGEST, name)} - needed)
            result.bundles = unused if dry_run else _remove_bundles(folder, unused, settled)
        return result


def _reason_to_keep(segment: Segment, is_closed: bool, holds: dict[str, Search]) -> str | None:
    if not segment.day:
        return "its name does not start with a day"
    if not is_closed:
        return "a server may still be writing it"
    for name, hold in holds.items():
        if hold.may_be_in(segment) and any(_has_held_line(p, hold) for p in segment.copies()):
            return f"it is under the legal hold '{name}'"
    return None


def _has_held_line(path: Path, hold: Search) -> bool:
    needle = hold.needle
    try:
        texts = (line.text for line in lines_of(path) if needle in line.text)
        return any(hold.wants(orjson.loads(text)) for text in texts)
    except MALFORMED:
        return True  # A line that cannot be read may be a held one.


def _bundles_needed_by(segment: Segment) -> set[str]:
    """List the bundles that a file's lines name, and all that its running server has used."""
    lines = (line for path in segment.copies() for line in lines_of(path))
    needed = {named[1].decode() for line in lines if (named := _NAMED_BUNDLE.search(line.text))}
    with suppress(OSError):
        needed.update(segment.lock.read_text().split())
    return needed


def _remove_bundles(folder: Path, digests: list[str], settled: set[Segment]) -> list[str]:
    """Remove the bundles that are still unused, and return their digests.

    A server may have begun to use one since the lines were read. So the bundles are set aside, and
    the files that could grow are read again. A server that writes a line after that finds its
    bundle gone, and writes the bundle again before it answers.
    """
    if not digests:
        return []
    try:
        for path in (bundle_path(folder, digest) for digest in digests):
            path.rename(path.with_suffix(_SET_ASIDE))
        needed = set[str]().union(*map(_bundles_needed_by, {*segments(folder)} - settled))
        unused = [digest for digest in digests if digest not in needed]
        _remove((bundle_path(folder, d).with_suffix(_SET_ASIDE) for d in unused), folder / BUNDLES)
    finally:
        _restore_bundles(folder)
    return unused


def _restore_bundles(folder: Path) -> None:
    for path in (folder / BUNDLES).glob(f"*{_SET_ASIDE}"):
        path.replace(bundle_path(folder, path.stem))
        sync_folder(path.parent)


def _remove(paths: Iterable[Path], folder: Path) -> None:
    """Remove files in this order, which even a power cut keeps."""
    for path in paths:
        path.unlink()
        sync_folder(folder)
