"""`pack` and `explain` read a file as pandas read it for training."""

import lightgbm
import numpy as np
import pandas as pd

from tests.support.processes import run_triad


def test_padded_levels_and_a_column_that_is_mostly_none(tmp_path):
    rng = np.random.default_rng(0)
    home = rng.choice(["own", "rent", "rent "], 600)
    pledge = rng.choice(["car", "house", "None"], 600, p=[0.15, 0.15, 0.7])
    bad = (rng.random(600) < 0.1 + 0.4 * (home == "rent ") + 0.3 * (pledge == "None")).astype(int)
    data, model, bundle, out = (tmp_path / name for name in ("d.csv", "m.txt", "m.triad", "o.csv"))
    pd.DataFrame({"home": home, "pledge": pledge, "bad": bad}).to_csv(data, index=False)
    frame = pd.read_csv(data).drop(columns="bad").astype("category")
    parameters = {"objective": "binary", "verbosity": -1, "interaction_constraints": [[0], [1]]}
    booster = lightgbm.train(parameters, lightgbm.Dataset(frame, bad), 10)
    booster.save_model(model)

    roles = "--target", "bad", "--adverse", "1", "--bags", "2"
    packed = run_triad("pack", model, "--data", data, *roles, "--out", bundle)
    assert packed.returncode == 0, packed.stderr
    assert "lacks" not in packed.stderr
    assert run_triad("explain", bundle, data, "--out", out).returncode == 0
    expected = booster.predict(frame, raw_score=True)
    np.testing.assert_allclose(pd.read_csv(out)["raw_score"], expected, rtol=0, atol=1e-12)
