"""The only private attributes of optbinning that TRIAD reads."""

from importlib.metadata import version
from typing import Any

from triad_server.errors import ModelError


def fit_metrics(card: Any) -> dict[str, object]:
    """Read the metric_special and metric_missing that `Scorecard.fit` was given.

    optbinning has no public way to ask for them.
    """
    try:
        return {"metric_special": card._metric_special, "metric_missing": card._metric_missing}
    except AttributeError:
        raise ModelError(
            f"TRIAD cannot tell how this Scorecard, under optbinning {version('optbinning')}, "
            "scores missing values and special codes. Install the optbinning that TRIAD's extra "
            "'optbinning' asks for, or give TRIAD the scorecard's table of points"
        ) from None
