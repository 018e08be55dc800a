"""Machine code that was stored at install time, in a Python environment of the test's own."""

import os
import platform
import shutil
import site
import subprocess
import sys
import venv
from pathlib import Path

import lightgbm
import numpy as np
import pytest

import triad_server
from triad_server.method.compiling.functions import LEVELS

TREESHAP = """
import numpy as np
from numba.core import event
with event.install_recorder("numba:compile") as compiles:
    from triad_server.frameworks.lightgbm.text import LightGbmText
    from triad_server.method.treeshap import TreeShap
    kernel = TreeShap([LightGbmText(open("model.txt").read()).forest])
    kernel.warm_up()
    np.save("result.npy", kernel.contributions(np.load("rows.npy")))
    from triad_server import TriadExplainer
    from triad_server.reasons.rulebook import COMPILED
    COMPILED.values_in_batches = 10**9
    rows = np.load("rows.npy")
    explainer = TriadExplainer("model.txt", rows, replicas=["1.txt", "2.txt"], adverse="high")
    assert explainer.explain(rows).reasons()["helps_alone"].any()
assert not compiles.buffer
"""
MODULE = """
import sys
import numpy as np
from triad_server.method.compiling import CompiledFunction

def doubled(value):
    return 2 * value

def double(values):
    copies = np.empty(len(values))
    for at in range(len(values)):
        copies[at] = doubled(values[at])
        values[at] = copies[at]

def negate(values):
    for at in range(len(values)):
        values[at] = -values[at]

DOUBLE = CompiledFunction(double, (np.empty(0),), allocates=True)
NEGATE = CompiledFunction(negate, (np.empty(0),), allocates=False)
assert "numba" not in sys.modules
"""
CALL = """
import numpy as np, small
from numba.core import event
{change}
values = np.array([1.0, 2.5])
with event.install_recorder("numba:compile") as compiles:
    small.DOUBLE(values)
assert values.tolist() == [2, 5]
print("compiled" if compiles.buffer else "loaded")
"""
RENAMED = """
from numba.core import codegen
del codegen.Codegen.unserialize_library
"""
FORK = """
import os, signal, threading
import numpy as np, small
from numba.core import event
started = threading.Event()
class Listener(event.Listener):
    on_start = on_end = lambda *_: started.set()
event.register("numba:compile", Listener())
threading.Thread(target=small.DOUBLE.prepare).start()
started.wait()
if os.fork() == 0:
    signal.alarm(60)
    small.DOUBLE(values := np.ones(2))
    print(values, flush=True)
    os._exit(0)
os.wait()
"""
OLDER_PROCESSOR = """
from triad_server.method.compiling.functions import LEVELS
for levels in LEVELS.values():
    for needed in levels.values():
        needed.add("no such instruction")
"""


@pytest.fixture
def python(tmp_path):
    venv.create(tmp_path / "env")
    paths = [str(Path(triad_server.__file__).parents[1]), *site.getsitepackages()]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}

    def run(*arguments, **variables):
        command = [tmp_path / "env/bin" / Path(sys.executable).name, *arguments]
        done = subprocess.run(
            command,
            cwd=tmp_path,
            env=environment | variables,
            capture_output=True,
            text=True,
            check=False,
            timeout=300,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.strip(), done.stderr

    return run


def test_a_start_compiles_nothing_for_channels_or_reasons(tmp_path, python):
    random = np.random.default_rng(0)
    rows = np.column_stack([random.normal(size=(513, 2)), random.integers(5, size=513)])
    target = rows[:, 0] * rows[:, 1] + rows[:, 2] % 2
    rows[random.random(rows.shape) < 0.1] = np.nan
    data = lightgbm.Dataset(rows, target, categorical_feature=[2])
    booster = lightgbm.train({"verbose": -1}, data, 5)
    booster.save_model(tmp_path / "model.txt")
    for seed in 1, 2:
        sampling = {"verbose": -1, "seed": seed, "bagging_fraction": 0.7, "bagging_freq": 1}
        data = lightgbm.Dataset(rows, target, categorical_feature=[2])
        lightgbm.train(sampling, data, 5).save_model(tmp_path / f"{seed}.txt")
    np.save(tmp_path / "rows.npy", rows)

    python("-m", "triad_server.precompile")
    python("-c", TREESHAP)
    expected = booster.predict(rows, pred_contrib=True)[:, :-1]
    np.testing.assert_allclose(np.load(tmp_path / "result.npy")[:, 0], expected, rtol=0, atol=1e-9)


def test_stored_code_that_does_not_fit_is_compiled_again(tmp_path, python):
    (tmp_path / "small.py").write_text(MODULE)
    level = list(LEVELS[platform.machine()])[-1]
    store = f"import small; print(small.DOUBLE.store('{level}'), small.NEGATE.store('{level}'))"
    paths, _ = python("-c", store, NUMBA_CPU_NAME=level, NUMBA_CPU_FEATURES="")
    own, foreign = map(Path, paths.split())

    def call(change=""):
        for kept in set(own.parent.iterdir()) - {own, foreign}:
            kept.unlink()
        way, log = python("-c", CALL.format(change=change))
        return way, "precompiled code of double cannot be used" in log

    assert call() == ("loaded", False)
    assert call(OLDER_PROCESSOR) == ("compiled", False)
    assert call("import llvmlite; llvmlite.__version__ = 'another'") == ("compiled", False)
    assert call(RENAMED) == ("compiled", True)
    damaged = bytearray(own.read_bytes())
    damaged[500] ^= 1
    own.write_bytes(damaged)
    assert call() == ("compiled", True)
    shutil.copy(foreign, own)
    assert call() == ("compiled", True)
    # That start kept the code that it compiled.
    assert python("-c", CALL.format(change="")) == ("loaded", "")


def test_a_child_forked_during_a_compilation_can_call_the_function(tmp_path, python):
    (tmp_path / "small.py").write_text(MODULE)
    (tmp_path / "env/share").write_text("no folder can be made here")
    assert python("-W", "ignore", "-c", FORK) == ("[2. 2.]", "")


def test_an_option_that_numba_has_dropped_is_left_out(caplog):
    from triad_server.method.compiling.numba_internals import options

    assert options(_nrt=False, no_such_option=True) == {"_nrt": False}
    assert "lacks the option no_such_option" in caplog.text
