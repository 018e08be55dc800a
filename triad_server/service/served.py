"""A loaded model, ready to answer."""

import math
import threading
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from importlib.metadata import version

import numpy as np

from triad_server.bundle.file import Bundle
from triad_server.changes import searching
from triad_server.decisions.entries import ACTED_ON
from triad_server.engine.deciding import Decisions, decide
from triad_server.errors import InputError, TriadError
from triad_server.method.approximate import ApproximateAttribution
from triad_server.model.arrays import Bools
from triad_server.monitoring.drift import Window
from triad_server.monitoring.tally import Tally
from triad_server.wire.explanations import ExplanationWriter
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.json_answers import JsonPrinter
from triad_server.wire.metadata import MODES

TRIAD_VERSION = version("triad-server")
# Work is done in slices of some milliseconds, so that a large batch does not block single calls.
_EXACT_SLICE_CELLS = 16_384
_APPROXIMATE_SLICE_ROWS = 32
# With at most this many splits in all its trees, TreeSHAP takes about a millisecond an applicant.
_CHEAP_SPLITS = 100_000


class ServedModel:
    """One version of a model, with its writer and its counts.

    `slice_rows` is the most rows that a worker explains in one step. `is_cheap` says that one
    applicant takes a millisecond or less, and `holds_gil` that the work gains nothing from threads.
    `pinned_at` is when a request last selected this version by a digest. `window` holds its latest
    applicants, to measure drift, and is None for a bundle without a profile.
    """

    def __init__(self, name: str, bundle: Bundle) -> None:
        self.bundle = bundle
        self.model = model = bundle.model
        self.ref = ModelRef(
            name=name,
            digest=bundle.digest,
            model_digest=bundle.model_digest,
            mode=MODES[model.attribution.mode],
            placeholder=model.catalog.placeholder,
            triad_version=TRIAD_VERSION,
        )
        self.ref_bytes = self.ref.SerializeToString()
        self.pinned_at = -math.inf
        self.tally, self.tally_lock = Tally(model), threading.Lock()
        self._uncounted: deque[tuple[Decisions, Bools | None]] = deque()
        profile = model.population.profile
        self.window = Window(model, profile) if profile else None
        self._writer, self.printer = ExplanationWriter(model), JsonPrinter(model, canonical=False)
        self.slice_rows = max(1, _EXACT_SLICE_CELLS // len(model.schema))
        self.is_cheap = self.holds_gil = True
        if isinstance(model.attribution, ApproximateAttribution):
            self.slice_rows, self.holds_gil = _APPROXIMATE_SLICE_ROWS, False
            self.is_cheap = model.attribution.n_splits <= _CHEAP_SPLITS
            model.attribution.warm_up()
        # One throwaway answer fills the caches, so that the first real call is not slow.
        blank = decide(model, np.full((1, len(model.schema)), np.nan), may_load_compiler=False)
        self._writer.write(blank, with_features=True)
        with suppress(InputError):  # A bundle that can give no advice still explains.
            searching.warm_up(model)

    def answers(
        self,
        decisions: Decisions,
        purpose: str,
        with_features: bool,
        sampled: Bools | None = None,
    ) -> Sequence[bytes | TriadError]:
        """Return each row's serialized Explanation or its error. Call `count_answers` afterwards.

        If `sampled` is given, only those rows enter the drift window. A shadow or what-if call is
        no letter and no sign of drift, so it is not counted. A retry counts as a letter, but the
        drift window has seen its applicants already.
        """
        explanations = self._writer.write(decisions, with_features)
        if purpose == "retry":
            sampled = np.zeros(len(decisions) + len(decisions.errors), np.bool_)
        if purpose in ACTED_ON:
            self._uncounted.append((decisions, sampled))
        return decisions.in_input_order(explanations)

    def count_answers(self) -> None:
        """Add the answers that are not counted yet to the tally and the drift window."""
        with self.tally_lock:
            while self._uncounted:
                decisions, sampled = self._uncounted.popleft()
                self.tally.add(decisions)
                if self.window:
                    self.window.add(decisions, sampled)
