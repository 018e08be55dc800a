"""A loaded model, ready to answer."""

import threading
from dataclasses import dataclass

import numpy as np

from triad_server.bundle.file import Bundle
from triad_server.engine.prepared import Explained
from triad_server.errors import Reason, TriadError
from triad_server.method import guard
from triad_server.method.approximate import ApproximateAttribution
from triad_server.model.arrays import Floats, Ints
from triad_server.model.encoding import RowErrors
from triad_server.monitoring.counts import Counts
from triad_server.reasons.ranking import Reasons
from triad_server.reasons.rules import Rulebook
from triad_server.wire.explanations import ExplanationWriter
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.metadata import MODES

# Work is done in slices of some milliseconds, so that a large batch takes turns with single calls.
_EXACT_SLICE_CELLS = 16_384
_APPROXIMATE_SLICE_ROWS = 32
# With at most this many splits in all its trees, TreeSHAP takes about a millisecond an applicant.
_CHEAP_SPLITS = 100_000


@dataclass(frozen=True, eq=False)
class Answers:
    """For each row a serialized Explanation, or why it has none."""

    results: list[bytes | TriadError]
    failed: RowErrors
    explained: Explained
    reasons: Reasons


class ServedModel:
    """One version of a model, with its writer and its counts.

    `slice_rows` is the most rows that a worker explains in one go. `is_cheap` says that one
    applicant takes so little time that an idle event loop may explain it without a worker.
    """

    def __init__(self, name: str, bundle: Bundle) -> None:
        self.model = model = bundle.model
        self.ref = ModelRef(
            name=name,
            digest=bundle.digest,
            model_digest=bundle.model_digest,
            mode=MODES[model.attribution.mode],
        )
        self.counts, self.counts_lock = Counts(len(model.schema)), threading.Lock()
        self._writer = ExplanationWriter(model)
        self.slice_rows = max(1, _EXACT_SLICE_CELLS // len(model.schema))
        self.is_cheap = True
        if isinstance(model.attribution, ApproximateAttribution):
            self.slice_rows = _APPROXIMATE_SLICE_ROWS
            self.is_cheap = model.attribution.n_splits <= _CHEAP_SPLITS
            model.attribution.warm_up()
        # One throwaway answer fills the caches, so that the first real call is not slow.
        blank = model.explain(np.full((1, len(model.schema)), np.nan))
        self._writer.write(blank, model.reasons(blank), with_features=True)

    def answer(
        self,
        rows: Floats,
        refused: RowErrors,
        expected_scores: Floats | None,
        tolerance: float,
        most: Ints | int,
        book: Rulebook,
        with_features: bool,
    ) -> Answers:
        """Explain encoded rows, check them against the callers' scores, and count them.

        `refused` holds the rows that could not be encoded, and `most` limits the reasons. An
        expected score is NaN where none was sent.
        """
        explained = self.model.explain(rows)
        failed = explained.failures() | refused
        if expected_scores is not None:
            agreed = guard.agrees(
                expected_scores, explained.raw_scores, tolerance, self.model.scorer.rounding
            )
            if differing := (~(agreed | np.isnan(expected_scores))).nonzero()[0].tolist():
                failed = dict.fromkeys(differing, self._score_mismatch()) | failed
        reasons = self.model.reasons(explained, most, book)
        results: list[bytes | TriadError] = [*self._writer.write(explained, reasons, with_features)]
        for row, error in failed.items():
            results[row] = error
        with self.counts_lock:
            self.counts.add(explained, reasons, failed)
        return Answers(results, failed, explained, reasons)

    def mismatch(self, message: str, reason: Reason) -> TriadError:
        return TriadError(message, reason, model=self.ref.name, model_digest=self.ref.model_digest)

    def _score_mismatch(self) -> TriadError:
        # Neither score is given: a score is an applicant's value too.
        return self.mismatch(
            "expected_raw_score is not this model's raw score for these features: the scorer and "
            "the sidecar hold different models, or saw different features",
            Reason.SCORE_MISMATCH,
        )
