"""From encoded rows to decisions. The server and the replay both come through here."""

from typing import NamedTuple

import numpy as np

from triad_server.engine.prepared import Explained, PreparedModel
from triad_server.errors import Reason, TriadError
from triad_server.method import guard
from triad_server.model.arrays import Floats, Ints
from triad_server.model.encoding import RowErrors
from triad_server.reasons.ranking import Reasons
from triad_server.reasons.rules import Rulebook
from triad_server.wire.generated.v1.model_pb2 import ModelRef


class Decisions(NamedTuple):
    """The arrays have an entry for every row. Those of a `failed` row must reach nobody."""

    explained: Explained
    reasons: Reasons
    failed: RowErrors


def decide(
    model: PreparedModel,
    ref: ModelRef,
    rows: Floats,
    refused: RowErrors,
    expected_scores: Floats | None,
    tolerance: float,
    most: Ints | int,
    book: Rulebook,
) -> Decisions:
    """Explain the rows, check them against the callers' scores, and rank their reasons.

    `refused` holds the rows that could not be encoded, and `most` limits the reasons. An expected
    score is NaN where none was sent.
    """
    explained = model.explain(rows)
    failed = explained.failures() | refused
    if expected_scores is not None:
        rounding = model.scorer.rounding
        agreed = guard.agrees(expected_scores, explained.raw_scores, tolerance, rounding)
        if differing := (~(agreed | np.isnan(expected_scores))).nonzero()[0].tolist():
            failed = dict.fromkeys(differing, _score_mismatch(ref)) | failed
    return Decisions(explained, model.reasons(explained, most, book), failed)


def _score_mismatch(ref: ModelRef) -> TriadError:
    # Neither score is given: a score is an applicant's value too.
    return TriadError(
        "expected_raw_score is not this model's raw score for these features: the scorer and "
        "the sidecar hold different models, or saw different features",
        Reason.SCORE_MISMATCH,
        model=ref.name,
        model_digest=ref.model_digest,
    )
