"""Times one library in its own process: `worker ENGINE ROWS.npy MODEL...`.

It prints its values for the first rows. Then it answers each line of
[rows, calls, turn] with the seconds a row of each call, so the pipe is never on the clock.
"""

import json
import pickle
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import time_each, windows

CHECKED_ROWS = 64


@dataclass(frozen=True)
class Engine:
    """Only `explain` is timed. `as_values` gives rows by features, or by terms for an EBM."""

    explain: Callable[[Any], Any]
    as_values: Callable[[Any], Any] = np.asarray
    as_input: Callable[[Any], Any] = np.ascontiguousarray


def lightgbm(models: list[Path]) -> Engine:
    from lightgbm import Booster

    booster = Booster(model_file=models[0])
    return Engine(
        lambda rows: booster.predict(rows, pred_contrib=True, num_threads=1),
        lambda values: values[:, :-1],
    )


def xgboost(models: list[Path]) -> Engine:
    from xgboost import Booster, DMatrix

    booster = Booster({"nthread": 1}, model_file=models[0])
    return Engine(
        lambda rows: booster.predict(rows, pred_contribs=True, validate_features=False),
        lambda values: values[:, :-1],
        lambda rows: DMatrix(rows, nthread=1),
    )


def shapiq(models: list[Path]) -> Engine:
    from lightgbm import Booster
    from shapiq.tree import QuadratureTreeSHAP  # type: ignore[import-not-found]

    # TreeExplainer wraps this class, and takes a batch a row at a time too.
    explainer = QuadratureTreeSHAP(Booster(model_file=models[0]), max_order=1, index="SV")
    return Engine(
        lambda rows: [explainer.explain(row) for row in rows],
        lambda results: [[each[(at,)] for at in range(each.n_players)] for each in results],
    )


def woodelf(models: list[Path]) -> Engine:
    import pandas as pd
    from lightgbm import Booster
    from woodelf import WoodelfExplainer  # type: ignore[import-not-found]

    booster = Booster(model_file=models[0])
    explainer = WoodelfExplainer(booster, feature_perturbation="tree_path_dependent")
    return Engine(
        lambda frame: explainer.shap_values(frame, verbose=False),
        as_input=lambda rows: pd.DataFrame(rows, columns=booster.feature_name()),
    )


def interpret(models: list[Path]) -> Engine:
    ebm = pickle.loads(models[0].read_bytes())
    return Engine(
        ebm.explain_local, lambda local: [row["scores"] for row in local.data(-1)["specific"]]
    )


def treeshap(models: list[Path]) -> Engine:
    from triad_server.frameworks.lightgbm.text import LightGbmText
    from triad_server.method.treeshap import TreeShap

    kernel = TreeShap([LightGbmText(model.read_text()).forest for model in models])
    kernel.warm_up()
    return Engine(kernel.contributions, lambda values: values[:, 0])


def triad(bundles: list[Path]) -> Engine:
    import pandas as pd

    from benchmarks.answers import contributions_in, frames_and_reasons, warm_up
    from triad_server import TriadExplainer

    explainer = TriadExplainer.load(bundles[0])
    warm_up()
    return Engine(
        lambda frame: frames_and_reasons(explainer.explain(frame)),
        lambda frames: contributions_in(frames[0]),
        lambda rows: pd.DataFrame(rows, columns=explainer.feature_names),
    )


ENGINES = {
    engine.__name__: engine
    for engine in (lightgbm, xgboost, shapiq, woodelf, interpret, treeshap, triad)
}


def main(name: str, matrix_file: str, *models: str) -> None:
    replies, sys.stdout = sys.stdout, sys.stderr  # A library may print.
    matrix = np.load(matrix_file)
    engine = ENGINES[name]([Path(model) for model in models])
    engine.explain(engine.as_input(matrix[:1]))
    values = engine.as_values(engine.explain(engine.as_input(matrix[:CHECKED_ROWS])))
    print(json.dumps(np.asarray(values).tolist()), file=replies, flush=True)
    for line in sys.stdin:
        rows, calls, turn = json.loads(line)
        inputs = (engine.as_input(matrix[each]) for each in windows(len(matrix), rows, calls, turn))
        print(json.dumps(time_each(engine.explain, inputs, rows)), file=replies, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
