"""A cutoff in words, so that one given on the wrong scale is seen at once."""

import numpy as np

from triad_server.engine.prepared import PreparedModel
from triad_server.reasons.baselines import declined_share


def cutoff_summary(model: PreparedModel) -> str | None:
    """State the cutoff on each scale, with the share that it declines. None without a cutoff."""
    if model.policy is None or model.policy.cutoff is None:
        return None
    cutoff, population = model.policy.cutoff, model.population
    forms = {"probability": "a probability of {:.1%}", "points": "{:.1f} points"}
    on_scales = {name: v[0] for name, v in model.scales(np.array([cutoff])).items()}
    if on_scales.get("points") == cutoff:
        del on_scales["points"]  # A scorecard's raw score is its points.
    scales = [forms[name].format(value) for name, value in on_scales.items()]
    text = f"a raw score of {cutoff:.6g}" + (f", which is {' and '.join(scales)}" if scales else "")
    rows, name = population.n_rows, population.name
    if (declined := population.declined_rows) is not None:
        count = f"{declined:,} of {rows:,}"
        return f"{text}. It declines {declined / rows:.1%} of the {name} ({count})"
    if population.profile is not None:
        share = declined_share(population.profile.bands, model.policy)
        return f"{text}. It declines about {share:.1%} of the {rows:,} {name}"
    return text
