"""A model's predictions, and the proof that its link gives the library's own.

Raw scores that agree are not enough, since a cutoff on the probability passes through the link.
"""

from dataclasses import replace

import numpy as np

from triad_server.errors import ModelError
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.protocol import Source
from triad_server.model.arrays import Floats
from triad_server.model.link import Link, LinkKind
from triad_server.model.scoring_model import ScoringModel

# The relative error allowed to a library that applies its link in float32.
FLOAT32_TOLERANCE = 1e-6


def predict(link: Link, raw_scores: Floats) -> Floats:
    """Turn raw scores into the probability that rises with them, or a regressor's prediction."""
    if link.gives_probability:
        return link.odds(raw_scores, 1)[0]
    scaled = link.scale * raw_scores
    if link.kind is LinkKind.LOG:
        with np.errstate(over="ignore"):
            return np.exp(scaled)
    if link.kind is LinkKind.SIGNED_SQRT:
        return scaled * np.abs(scaled)
    return np.logaddexp(0, scaled) if link.kind is LinkKind.INVERSE_SOFTPLUS else scaled


def require_the_librarys_link(source: Source, rows: Floats) -> None:
    """Prove a source's link on some rows, encoded as its own model takes them."""
    model = source.model
    if model.link.kind is LinkKind.UNKNOWN:
        return
    if (theirs := source.library_predictions(library_frame(source, rows))) is None:
        return
    theirs = 1 - theirs if source.falls_with_target else theirs
    # A wrapper's calibration was proved when it was read. A scorecard's calibration is its link.
    link = model.link if model.link.own_points else replace(model.link, calibration=None)
    require_same_predictions(model, link, rows, theirs, source.scored_by, FLOAT32_TOLERANCE)


def require_same_predictions(
    model: ScoringModel, link: Link, rows: Floats, theirs: Floats, library: str, tolerance: float
) -> None:
    """Refuse a link that does not turn the model's scores into the library's predictions.

    A link can be steep, so the tolerance applies to the score going in as well as to the result.
    """
    raw_scores = model.raw_scores(rows)
    slack = tolerance * (1 + np.abs(raw_scores)) + model.rounding_of(rows)
    low, high = predict(link, raw_scores - slack), predict(link, raw_scores + slack)
    margin = tolerance * np.maximum(1, np.abs(np.nan_to_num(theirs)))
    if wrong := np.count_nonzero(~((low - margin <= theirs) & (theirs <= high + margin))):
        what = "probability" if link.gives_probability else "prediction"
        raise ModelError(
            f"TRIAD's {what} differs from that of {library} on {wrong} of {len(rows)} training "
            f"rows, so the library turns a raw score into a {what} in some other way"
        )
