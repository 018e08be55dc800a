"""`triad record`. It uses argparse, because the server's image has no Typer."""

import argparse
import sys
from collections.abc import Callable, Sequence
from datetime import date

from triad_server.cli.console import note, printable, say
from triad_server.cli.searching import add_folder, add_search, search_of
from triad_server.cli.serve import Parser
from triad_server.errors import InputError

SUMMARY = "Erase a person from a decision record, prune its old days, or place a legal hold."
_UNFINISHED = 1


def record(arguments: Sequence[str]) -> int:
    """Run the command. Return 1 if some file could not be dealt with, or else 0."""
    given = _parser().parse_args(arguments)
    if "" in search_of(given).ids.values():
        raise InputError("an id is empty, which would match every call that was sent without one")
    problems = given.run(given)
    for problem in problems:
        print(printable(f"error: {problem}"), file=sys.stderr)
    return _UNFINISHED if problems else 0


def _erase(given: argparse.Namespace) -> list[str]:
    from triad_server.decisions.erasing import erase

    if not (search := search_of(given)).ids:
        raise InputError("name the person's records with --decision-id, --request-id or --row-id")
    result = erase(given.folder, search, given.whole_batch)
    if not (result.erased or result.erased_before or result.problems):
        raise InputError(f"{given.folder} has no record that matches")
    for place in result.erased:
        say(f"erased {place}")
    say(f"Lines erased: {len(result.erased):,}. Erased before: {len(result.erased_before):,}.")
    note("each line's ids, time and model remain, as do any copies outside the folder")
    return [f"values may remain in {problem}" for problem in result.problems]


def _prune(given: argparse.Namespace) -> list[str]:
    from triad_server.decisions.pruning import prune

    result = prune(given.folder, given.before, given.dry_run)
    verb = "to remove" if given.dry_run else "removed"
    for name in (*result.files, *(f"bundle {digest}" for digest in result.bundles)):
        say(f"{verb}: {name}")
    for reason in result.kept:
        say(f"kept: {reason}")
    say(
        f"Files {verb}: {len(result.files):,}. Bundles {verb}: {len(result.bundles):,}. "
        f"Old files kept: {len(result.kept):,}."
    )
    return [f"{problem}, so it stays, and so does every bundle" for problem in result.problems]


def _hold(given: argparse.Namespace) -> list[str]:
    from triad_server.decisions import holds
    from triad_server.decisions.reading import Record, read

    holds.place(given.folder, given.name, search := search_of(given))
    say(f"Placed the hold '{given.name}'.")
    if search.ids and not any(isinstance(each, Record) for each in read(given.folder, search)):
        note("no record matches it yet; check the id")
    return []


def _release(given: argparse.Namespace) -> list[str]:
    from triad_server.decisions import holds

    holds.release(given.folder, given.name)
    say(f"Released the hold '{given.name}'.")
    return []


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError("write a day, such as 2026-03-01") from None


def _parser() -> argparse.ArgumentParser:
    parser = Parser("triad record", description=SUMMARY, allow_abbrev=False)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    def command(
        name: str, run: Callable[[argparse.Namespace], list[str]], text: str
    ) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=text, description=text, allow_abbrev=False)
        added.set_defaults(run=run)
        add_folder(added)
        return added

    erase = command("erase", _erase, "Remove one person's values and answers, for good.")
    add_search(erase)
    erase.add_argument("--whole-batch", action="store_true", help="Erase every row of a batch.")
    prune = command("prune", _prune, "Remove old days, and the bundles that nothing needs.")
    prune.add_argument(
        "--before", type=_day, required=True, metavar="DATE", help="The first UTC day to keep."
    )
    prune.add_argument("--dry-run", action="store_true", help="Only say what would be removed.")
    hold = command("hold", _hold, "Keep records from erase and prune: all, unless flags pick some.")
    add_search(hold)
    for each in (hold, command("release", _release, "End a legal hold.")):
        each.add_argument("name", metavar="NAME", help="The hold's name, such as a case's number.")
    return parser
