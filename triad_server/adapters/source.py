"""What preparation needs from a model, whichever library trained it."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from triad_server.engine.prepared import CheckRows
from triad_server.errors import ModelError
from triad_server.method.attribution import Attribution, Mode
from triad_server.model.arrays import Floats
from triad_server.model.link import Link
from triad_server.model.schema import Schema
from triad_server.model.scorer import Scorer


class Source(Protocol):
    schema: Schema
    scorer: Scorer
    link: Link
    native_model: str
    monotone: list[str]

    def attribution(
        self, rows: Floats, weights: Floats, mode: Mode | None, decay: float
    ) -> Attribution:
        """Built on the training rows. Without a `mode`, the model's own structure decides."""

    def check_rows(self, mode: Mode) -> CheckRows: ...


def check_replica_scores(served: Floats, replicas: Sequence[Floats]) -> None:
    """Copies would turn every weight into 1, and a reversed replica every weight into 0."""
    if len(replicas) < 2:
        raise ModelError(
            "a variance needs at least two replicas: refit them with fit_bagged(model, X, y), or "
            "pass them, by replicas=[...] or --replica"
        )
    if not np.ptp(served):
        return
    varied = [scores.tobytes() for scores in replicas if np.ptp(scores)]
    if len(set(varied)) < len(varied):
        raise ModelError("two replicas are the same model; each needs its own resample")
    for number, scores in enumerate(replicas, start=1):
        if np.ptp(scores) and np.corrcoef(served, scores)[0, 1] < -0.5:
            raise ModelError(f"replica {number} points the other way: its labels are reversed")
