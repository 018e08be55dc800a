"""A model at bureau scale, whose bundle has about 64 MB."""

from functools import cache
from importlib.metadata import version
from pathlib import Path

import lightgbm

from benchmarks.machine import CACHE, say
from benchmarks.workloads import REPLICAS, Suite
from triad_server import TriadExplainer
from triad_server.atomic import write_atomically

_TREES, _LEAVES = 1100, 255
_TRAINING_ROWS, _REFERENCE_ROWS = 4000, 64


@cache
def large_bundle(suite: Suite) -> Path:
    """Each replica is another run of one booster's trees, as only their size matters here."""
    n_trees = suite.size(_TREES)
    booster = lightgbm.Booster(model_file=_model_file(suite, n_trees + REPLICAS))
    served, *replicas = (
        lightgbm.Booster(model_str=booster.model_to_string(n_trees, start_iteration=first))
        for first in range(1 + REPLICAS)
    )
    rows, path = suite.portfolio.features.head(_REFERENCE_ROWS), suite.scratch / "large.triad"
    TriadExplainer(served, rows, replicas=replicas, adverse="high").save(path)
    return path


def _model_file(suite: Suite, n_trees: int) -> Path:
    path = CACHE / "models" / f"large-{n_trees}-{_LEAVES}-lightgbm-{version('lightgbm')}.txt"
    if not path.exists():
        say("fitting the large model, once")
        settings = {"objective": "binary", "num_leaves": _LEAVES, "learning_rate": 0.005}
        settings |= {"min_data_in_leaf": 2, "max_bin": 31, "extra_trees": True, "verbosity": -1}
        rows, labels = suite.portfolio.features, suite.portfolio.defaulted
        data = lightgbm.Dataset(rows[:_TRAINING_ROWS], labels[:_TRAINING_ROWS])
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, lightgbm.train(settings, data, n_trees).model_to_string().encode())
    return path
