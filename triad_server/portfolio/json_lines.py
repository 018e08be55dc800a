"""Scored rows as JSON Lines."""

import orjson
from google.protobuf.json_format import MessageToDict

from triad_server.engine.fields import Digests
from triad_server.portfolio.scoring import ScoredChunk
from triad_server.wire.errors import error_message
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.json_answers import JsonPrinter


def json_lines(printer: JsonPrinter, digests: Digests, scored: ScoredChunk) -> bytes:
    """Write each row's `row` and `id`, its Explanation's members or `error`, and the digests."""
    origin = orjson.dumps(MessageToDict(ModelRef(**digests._asdict())))[1:-1]
    answers = printer.explanations(scored.decisions, with_features=True)
    outcomes = scored.decisions.in_input_order(answers)
    lines = []
    for row, row_id, outcome in zip(scored.rows.tolist(), scored.ids, outcomes, strict=True):
        if isinstance(outcome, bytes):
            members = outcome[1:-1]
        else:
            error = MessageToDict(error_message(outcome))
            members = b'"error":' + orjson.dumps(error, option=orjson.OPT_SORT_KEYS)
        lines.append(b'{"row":%d,"id":%b,%b,%b}\n' % (row, orjson.dumps(row_id), members, origin))
    return b"".join(lines)
