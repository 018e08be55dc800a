"""Times treecf in its own process: `treecf_worker MODEL TRAINING.npy DECLINES.npy CUTOFF LEVER...`.

It answers each line of input with the seconds that each applicant took, and with each one's
changed row, or null where it found none. So the pipe is never on the clock.
"""

import json
import sys
from pathlib import Path
from time import perf_counter

import numpy as np
import treecf  # type: ignore[import-not-found]
from lightgbm import Booster


def main(model: str, training_file: str, declines_file: str, cutoff: str, *levers: str) -> None:
    booster, training = Booster(model_file=Path(model)), np.load(training_file)
    constraints = [
        treecf.Range(name, np.nanmin(values), np.nanmax(values))
        if name in levers
        else treecf.Freeze(name)
        for name, values in zip(booster.feature_name(), training.T, strict=True)
    ]
    explainer = treecf.Explainer(booster, background=training, constraints=constraints)
    target, declines = treecf.Target.probability(range=(0, float(cutoff))), np.load(declines_file)
    explainer.explain(declines[0], target, seed=0)
    for _ in sys.stdin:
        seconds, rows = [], []
        for row in declines:
            start = perf_counter()
            answer = explainer.explain(row, target, seed=0)
            seconds.append(perf_counter() - start)
            rows.append(answer.x_cf.tolist() if isinstance(answer, treecf.Counterfactual) else None)
        print(json.dumps([seconds, rows]), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
