"""The range of a model's scores, which a score disclosure under the US FCRA must state."""

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.method.exact import ExactAttribution
from triad_server.model.arrays import Floats
from triad_server.model.terms import TermData

# The lowest and highest value on each scale: "raw_score", and any of "probability" and "points".
Ranges = dict[str, tuple[float, float]]


def possible_range(model: PreparedModel) -> Ranges:
    """Find bounds that no applicant can pass. A linear model has none.

    Each term or tree gives its own extremes, so with interactions no applicant may reach them.
    """
    attribution = model.attribution
    if isinstance(attribution, ExactAttribution):
        if any(term.slope is not None for term in attribution.terms):
            return {}
        ends = np.sum([_extremes(term) for term in attribution.terms], axis=0)
        return _on_each_scale(model, ends + attribution.intercept)
    bounds = np.array(model.scorer.predictor.score_bounds())
    return _on_each_scale(model, bounds) if np.isfinite(bounds).all() else {}


def training_range(model: PreparedModel) -> Ranges:
    """Find the range of the training rows' scores. A bundle without a profile has none."""
    if (profile := model.reference.profile) is None:
        return {}
    return _on_each_scale(model, np.array([profile.bands.lowest[0], profile.bands.highest[-1]]))


def _extremes(term: TermData) -> tuple[float, float]:
    """Find a term's extremes over the slots that a value can reach. A number is never unknown."""
    slots = (
        slice(0 if f.takes_missing else 1, None if f.categorical and f.takes_unseen else -1)
        for f in (axis.feature for axis in term.axes)
    )
    reachable = term.f[tuple(slots)]
    return reachable.min(), reachable.max()


def _on_each_scale(model: PreparedModel, ends: Floats) -> Ranges:
    scales = {"raw_score": ends, **model.scales(ends)}
    return {name: (float(values.min()), float(values.max())) for name, values in scales.items()}
