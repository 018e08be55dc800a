"""`triad replay`.

Like `triad serve`, the command uses argparse, because the server's image has no Typer.
"""

import argparse
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from triad_server.cli.console import say
from triad_server.cli.searching import add_folder, add_search, search_of
from triad_server.cli.serve import Parser
from triad_server.errors import InputError

if TYPE_CHECKING:
    from triad_server.decisions.replay import Replayed

SUMMARY = "Find recorded decisions, show their letters, and check that they come out the same."
_NOT_REPEATED = ", so there is no decision to make again"
_DECISIONS = {True: "declined", False: "approved", None: "no cutoff"}
_READY = "ready to send"
_NOT_DUE = "none: no notice was due"
_UNSTATED = "not stated: this record is older than the answer's notice"


def replay(arguments: Sequence[str]) -> int:
    """Run the command. Return 0 if every record that is found is reproduced, or else 1."""
    from triad_server.decisions.reading import Erased, Flaw, Search, read
    from triad_server.decisions.replay import replayed

    given = _parser().parse_args(arguments)
    search = search_of(given)
    counts: Counter[str] = Counter()
    for each in replayed(given.folder, read(given.folder, search)):
        if isinstance(each, Flaw):
            counts["flaws"] += not each.harmless
            counts["erased"] += isinstance(each, Erased)
            say(f"{'note' if each.harmless else 'DAMAGED'}: {each.place}: {each.problem}")
            continue
        verdict = _verdict(each)
        counts["found"] += 1
        counts[verdict] += 1
        if verdict == "DIFFERS" or not given.quiet:
            _show(each, verdict, given.inputs)
    if not (counts["found"] or counts["erased"]):
        matching = " that matches" if search != Search() else ""
        unless = ", unless it is in a damaged place" if counts["flaws"] else ""
        raise InputError(f"{given.folder} has no record{matching}{unless}")
    say(
        f"{counts['found']:,} found: {counts['reproduced']:,} reproduced, "
        f"{counts['DIFFERS']:,} different, {counts['refused']:,} refused. "
        f"Damaged places in the files: {counts['flaws']:,}."
        + f" Erased: {counts['erased']:,}."
        * bool(counts["erased"])
    )
    return 1 if counts["DIFFERS"] or counts["flaws"] else 0


def _verdict(replayed: "Replayed") -> str:
    if replayed.differences or not replayed.record.intact:
        return "DIFFERS"
    return "reproduced" if replayed.repeated else "refused"


def _show(replayed: "Replayed", verdict: str, with_inputs: bool) -> None:
    from triad_server.decisions.reading import MALFORMED

    record = replayed.record
    members = record.members
    row = "" if members["row"] is None else f", row {members['row']}"
    say(f"{members['time']}  {members['rpc']}  request {_json(members['request_id'])}{row}")
    try:
        facts = list(_facts(members, with_inputs))
    except MALFORMED:
        facts = [("answer", "cannot be shown, as the record is malformed")]
    facts += [("record", record.place + ", whose hash is wrong" * (not record.intact))]
    facts += [("replay", verdict + _NOT_REPEATED * (verdict == "refused"))]
    facts += [("", text) for text in replayed.differences]
    facts += [("cause", text) for text in replayed.causes]
    for name, text in facts:
        say(f"  {name:<9} {text}")
    say()


def _facts(members: dict[str, Any], with_inputs: bool) -> Iterator[tuple[str, str]]:
    from triad_server.decisions.entries import purpose_of

    for label, name in ("id", "decision_id"), ("row id", "row_id"):
        if members.get(name):
            yield label, _json(members[name])
    yield "purpose", purpose_of(members) or "unknown"
    if members["digest"]:
        yield "model", f"{members['model']}, served by TRIAD {members['triad_version']}"
        yield "digest", members["digest"]
    if with_inputs:
        yield "inputs", _json(members["inputs"])
        yield "options", _json({name: v for name, v in members["options"].items() if v is not None})
    if error := members["error"]:
        yield "error", f"{error['reason']}: {error['message']}"
        return
    if offer := members.get("counteroffer"):
        yield from _counteroffer_facts(offer, with_inputs)
        return
    answer, cutoff = members["answer"], members["options"]["cutoff"]
    decision = _DECISIONS[answer.get("declined")]
    own_cutoff = "" if cutoff is None else f"; the request's cutoff was {cutoff}"
    yield "decision", f"{decision}, with a raw score of {answer['raw_score']:.6g}{own_cutoff}"
    yield "letter", (letter := _letter(members))
    # Only a letter has reasons. In any other answer, they are shown as factors of the score.
    label = "reason" if letter in (_READY, _UNSTATED) else "factor"
    for rank, reason in enumerate(answer["reasons"], start=1):
        yield f"{label} {rank}", f"{reason['code']}: {reason['text']}"
    if cautions := answer.get("cautions"):
        yield "cautions", ", ".join(each.removeprefix("CAUTION_").lower() for each in cautions)
    if not answer["reasons"]:
        yield f"{label}s", f"none ({answer['reason_status']})"
    if members["placeholder"]:
        yield "wording", "a placeholder, not fit to mail"


def _counteroffer_facts(offer: dict[str, Any], with_values: bool) -> Iterator[tuple[str, str]]:
    status = offer["status"].removeprefix("CHANGE_STATUS_").lower().replace("_", " ")
    yield "search", f"{status}, from a raw score of {offer['raw_score']:.6g}"
    yield "letter", "none: this was a search for a counteroffer"
    for number, plan in enumerate(offer["plans"], start=1):
        changes = plan["changes"]
        fields = " and ".join(change["field"] for change in changes)
        yield f"plan {number}", f"change {fields}, for a raw score of {plan['raw_score']:.6g}"
        if with_values:
            yield from (("", _json(change)) for change in changes)


def _letter(members: dict[str, Any]) -> str:
    """Say whether the answer was one to send to the applicant."""
    from triad_server.decisions.entries import ACTED_ON, purpose_of

    answer, purpose = members["answer"], purpose_of(members)
    if purpose not in ACTED_ON:
        return f"none: this was a {purpose.replace('_', '-')} call"
    if "notice" not in answer:
        return _NOT_DUE if answer.get("declined") is False else _UNSTATED
    letters = {"NOTICE_READY": _READY, "NOTICE_NOT_DUE": _NOT_DUE}
    return letters.get(answer["notice"], "none: it was held")


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _parser() -> argparse.ArgumentParser:
    parser = Parser(
        "triad replay",
        description=SUMMARY,
        epilog="Exits 0 when all are reproduced, 1 when any differs or a file is damaged, and 2 "
        "when none is found. A time is in UTC unless it gives an offset.",
        allow_abbrev=False,
    )
    add_folder(parser)
    add_search(parser)
    add = parser.add_argument
    purposes = "live", "retry", "shadow", "what_if"
    add(
        "--purpose",
        type=lambda text: text.replace("-", "_"),
        choices=purposes,
        help="Only such calls.",
    )
    add("--inputs", action="store_true", help="Show the applicant's values, plans and options too.")
    add("--quiet", action="store_true", help="Show only what differs, and the totals.")
    return parser
