"""Notice a model that was trained from an offset: a score that each row started from.

No library saves the offset, so the model alone does not give the score that decides. Replicas are
refitted without an offset, so their mean prediction then differs from the model's.
"""

from collections.abc import Sequence

import numpy as np

from triad_server.build.fitted import FittedModel
from triad_server.errors import ModelError
from triad_server.frameworks.predictions import predict
from triad_server.frameworks.training import Labels
from triad_server.model.arrays import Floats
from triad_server.model.link import LinkKind
from triad_server.model.scoring_model import ScoringModel

# Two mean predictions differ if they are this many standard errors apart, and also this far apart
# in log-odds, in logarithms, or in standard deviations of the target.
_STANDARD_ERRORS, _LEAST_GAP = 5, 0.25
# A model should be about as far from its replicas' mean as they are, and at most this many times.
_MOST_DISTANCE_RATIO = 2


class MeanComparison:
    """A comparison of mean predictions, which hardly depend on how long a model was trained."""

    def __init__(self, rows: Floats, labels: Labels, weights: Floats | None) -> None:
        self._rows, self._labels = rows, labels.values
        self._weights = np.ones(len(rows)) if weights is None else weights

    def fits_labels(self, model: ScoringModel) -> bool:
        return not self._differs(model, self._labels)

    def fits_replicas(self, model: ScoringModel, replicas: Sequence[ScoringModel]) -> bool:
        return not all(self._differs(model, self._predictions(each)) for each in replicas)

    def _differs(self, model: ScoringModel, others: Floats) -> bool:
        link, weights = model.link, self._weights
        ours, theirs, label = (
            np.average(values, weights=weights)
            for values in (self._predictions(model), others, self._labels)
        )
        spread = np.sqrt(np.average((self._labels - label) ** 2, weights=weights))
        # How far the mean prediction moves for one unit of the gap.
        if link.gives_probability:
            unit = min(ours * (1 - ours), theirs * (1 - theirs))
        elif link.kind is LinkKind.LOG:
            unit = min(ours, theirs)
        elif link.kind is LinkKind.IDENTITY:
            unit = spread
        else:
            return False
        error = spread * np.linalg.norm(weights) / weights.sum()
        return bool(abs(ours - theirs) > max(_STANDARD_ERRORS * error, _LEAST_GAP * unit))

    def _predictions(self, model: ScoringModel) -> Floats:
        return predict(model.link, model.raw_scores(self._rows))


def is_like_its_replicas(
    model: ScoringModel, replicas: Sequence[ScoringModel], rows: Floats
) -> bool:
    """Tell whether the model agrees with its replicas row by row, and not only on average."""
    scores = np.array([each.link.scale * each.raw_scores(rows) for each in (model, *replicas)])
    own, others = scores[0], scores[1:]
    expected = others.var(axis=0, ddof=1).mean() * (1 + 1 / len(others))
    return bool(np.mean((own - others.mean(axis=0)) ** 2) <= _MOST_DISTANCE_RATIO**2 * expected)


def balanced(labels: Labels, weights: Floats | None) -> Floats:
    """Multiply the weights by scikit-learn's class_weight="balanced", which no file records."""
    share = labels.values.mean()
    by_class: Floats = np.where(labels.values, 0.5 / share, 0.5 / (1 - share))
    return by_class if weights is None else by_class * weights


def require_no_offset(fitted: FittedModel) -> None:
    """Refuse a model that seems trained from an offset.

    If the model was never compared with its labels, only the evidence in its own trees counts.
    """
    seems_offset = fitted.seems_offset
    if fitted.source.started_from_offset(None, None) if seems_offset is None else seems_offset:
        raise ModelError(
            "the model seems trained from an offset (init_score, base_margin or baseline), which "
            "it does not hold, so it alone does not give the score that decides. If it had weights "
            "or other parameters instead, give those: --weight and --params, or sample_weight= and "
            "params=. If its own score does decide, show that with --score, or scores= in "
            "TriadExplainer"
        )
