"""A model at bureau scale, whose bundle has about 64 MB."""

from pathlib import Path

import lightgbm

from benchmarks.machine import CACHE, say
from benchmarks.workloads import REPLICAS, Suite
from triad_server import TriadExplainer
from triad_server.bundle.container import FORMAT_VERSION

_TREES, _LEAVES = 1100, 255
_TRAINING_ROWS, _REFERENCE_ROWS = 4000, 64


def large_bundle(suite: Suite) -> Path:
    """Unlike the other bundles it is cached, as it takes two minutes to build."""
    n_trees = suite.size(_TREES)
    path = CACHE / "models" / f"large-{n_trees}-{_LEAVES}-format-{FORMAT_VERSION}.triad"
    if not path.exists():
        say("building the large bundle, once")
        path.parent.mkdir(parents=True, exist_ok=True)
        _explainer(suite, n_trees).save(path)
    return path


def _explainer(suite: Suite, n_trees: int) -> TriadExplainer:
    settings = {"objective": "binary", "num_leaves": _LEAVES, "learning_rate": 0.005}
    settings |= {"min_data_in_leaf": 2, "max_bin": 31, "extra_trees": True, "verbosity": -1}
    rows, labels = suite.portfolio.features, suite.portfolio.defaulted
    data = lightgbm.Dataset(rows[:_TRAINING_ROWS], labels[:_TRAINING_ROWS])
    booster = lightgbm.train(settings, data, n_trees + REPLICAS)
    # Each replica is another run of the one booster's trees, as only their size matters here.
    served, *replicas = (
        lightgbm.Booster(model_str=booster.model_to_string(n_trees, start_iteration=first))
        for first in range(1 + REPLICAS)
    )
    return TriadExplainer(served, rows.head(_REFERENCE_ROWS), replicas=replicas, adverse="high")
