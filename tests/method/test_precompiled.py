"""Kernels that were compiled at install time, in a Python environment of the test's own."""

import os
import site
import subprocess
import sys
import venv
from pathlib import Path

import lightgbm
import numpy as np

import triad_server

START = """
import sys
import numpy as np
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    from triad_server.frameworks.lightgbm.text import read_lightgbm_text
    from triad_server.method.treeshap import TreeShap
    kernel = TreeShap([read_lightgbm_text(open("model.txt").read()).forest])
    kernel.warm_up()
    np.save("result.npy", kernel.contributions(np.load("rows.npy")))
assert not compiles.buffer
"""
ELSEWHERE = """
from unittest.mock import Mock
import llvmlite.binding
from triad_server.method.treeshap import kernels, precompiled
kernel = Mock()
{change}
precompiled.restore([kernel], [])
assert not kernel.mock_calls
"""


def test_a_start_compiles_nothing_and_takes_only_code_that_fits(tmp_path):
    venv.create(tmp_path / "env")
    paths = [str(Path(triad_server.__file__).parents[1]), *site.getsitepackages()]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    def python(*arguments):
        command = [tmp_path / "env/bin" / Path(sys.executable).name, *arguments]
        subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)

    random = np.random.default_rng(0)
    rows = np.column_stack([random.normal(size=(513, 2)), random.integers(5, size=513)])
    target = rows[:, 0] * rows[:, 1] + rows[:, 2] % 2
    rows[random.random(rows.shape) < 0.1] = np.nan
    data = lightgbm.Dataset(rows, target, categorical_feature=[2])
    booster = lightgbm.train({"verbose": -1}, data, 5)
    booster.save_model(tmp_path / "model.txt")
    np.save(tmp_path / "rows.npy", rows)

    python("-m", "triad_server.precompile")
    python("-c", START)
    expected = booster.predict(rows, pred_contrib=True)[:, :-1]
    np.testing.assert_allclose(np.load(tmp_path / "result.npy")[:, 0], expected, rtol=0, atol=1e-9)
    older_processor = (
        "precompiled.LEVELS = {n: {'no such instruction'} for n in precompiled.LEVELS}"
    )
    for change in (older_processor, "llvmlite.__version__ = 'another'"):
        python("-c", ELSEWHERE.format(change=change))
