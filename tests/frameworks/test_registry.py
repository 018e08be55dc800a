"""A library is one folder and one line, and costs nothing until its model is brought."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from sklearn.svm import SVC

import triad_server
from triad_server.errors import ModelError
from triad_server.frameworks.registry import NAMES, read_model

PACKAGE = Path(triad_server.__file__).parent
LIBRARIES = {"lightgbm", "interpret", "xgboost", "catboost", "optbinning", "sklearn", "statsmodels"}


def libraries_loaded_by(script):
    script += f"\nimport sys; print(*sorted({LIBRARIES}.intersection(sys.modules)))"
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return done.stdout.split()


def test_each_folder_is_registered():
    assert {path.parent.name for path in PACKAGE.glob("frameworks/*/__init__.py")} == set(NAMES)


def test_nothing_outside_the_frameworks_names_a_library():
    name = re.compile(
        "lightgbm|interpretml|import interpret|xgboost|catboost|optbinning", re.IGNORECASE
    )
    sources = (path for path in PACKAGE.rglob("*") if path.suffix in (".py", ".html"))
    outside = [path for path in sources if not {"frameworks", "generated"} & set(path.parts)]
    assert len(outside) > 100
    # What is left of the older formats is in one file. Format 1 held each library's own text.
    outside.remove(PACKAGE / "bundle/migration.py")
    assert [path.name for path in outside if name.search(path.read_text())] == []


def test_refusing_an_object_loads_no_library():
    script = """
from triad_server.frameworks.registry import read_model
try:
    read_model(object())
except ValueError:
    pass"""
    assert libraries_loaded_by(script) == []


def test_explaining_calls_no_library_so_it_cannot_race_the_users_own(exact_bundle):
    """A predict on one thread, beside the user's own on more, overruns a buffer in LightGBM."""
    script = f"""
from triad_server import TriadExplainer
TriadExplainer.load({str(exact_bundle)!r}).explain([[None, 0.5, 1, "office", 0]] * 9).reasons()
assert "lightgbm" not in open("/proc/self/maps").read()"""
    assert libraries_loaded_by(script) == []


def test_any_other_object_is_told_what_is_supported():
    with pytest.raises(ModelError, match=r"cannot explain a list\..*LightGBM.*EBM"):
        read_model([])


def test_a_support_vector_machine_is_refused_for_its_kernel():
    with pytest.raises(ModelError, match=r"SVC: its kernel .* LinearSVC"):
        read_model(SVC())
