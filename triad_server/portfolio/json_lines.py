"""A file's answers as JSON Lines, with a line for each applicant."""

from collections.abc import Iterable, Sequence

import orjson
from google.protobuf.json_format import MessageToDict

from triad_server.bundle.file import Bundle
from triad_server.changes.answers import Counteroffer
from triad_server.engine.fields import Digests
from triad_server.errors import TriadError
from triad_server.portfolio.scoring import FilePart, ScoredChunk
from triad_server.wire.counteroffers import counteroffer_message
from triad_server.wire.errors import error_message
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.json_answers import JsonPrinter


def json_lines(printer: JsonPrinter, digests: Digests, scored: ScoredChunk) -> bytes:
    answers = printer.explanations(scored.decisions, with_features=True)
    return _lines(digests, scored, scored.decisions.in_input_order(answers))


def counteroffer_lines(
    bundle: Bundle, part: FilePart, answers: Sequence[Counteroffer | TriadError]
) -> bytes:
    def printed(offer: Counteroffer) -> bytes:
        return orjson.dumps(MessageToDict(counteroffer_message(bundle.model, offer)))

    outcomes = (each if isinstance(each, TriadError) else printed(each) for each in answers)
    return _lines(bundle.digests, part, outcomes)


def _lines(
    digests: Digests, records: ScoredChunk | FilePart, outcomes: Iterable[bytes | TriadError]
) -> bytes:
    """Write each row's `row` and `id`, its answer's members or `error`, and the digests."""
    origin = orjson.dumps(MessageToDict(ModelRef(**digests._asdict())))[1:-1]
    lines = []
    for row, row_id, outcome in zip(records.rows.tolist(), records.ids, outcomes, strict=True):
        if isinstance(outcome, bytes):
            members = outcome[1:-1]
        else:
            error = MessageToDict(error_message(outcome))
            members = b'"error":' + orjson.dumps(error, option=orjson.OPT_SORT_KEYS)
        lines.append(b'{"row":%d,"id":%b,%b,%b}\n' % (row, orjson.dumps(row_id), members, origin))
    return b"".join(lines)
