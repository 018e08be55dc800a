"""A bundle that a child process loads is the bundle that the server would have loaded itself."""

import pickle
import shutil
import sys

import pandas as pd
import pytest
from pytest import approx

from tests.bundle.test_released_formats import ANSWERS, FIXTURES
from triad_server import TriadExplainer
from triad_server.bundle import file as bundle_file
from triad_server.errors import BundleError
from triad_server.service import loader
from triad_server.service.registry import Registry
from triad_server.service.watcher import Watcher

# Each kind of predictor, and both modes.
NAMES = [
    f"format-2-{kind}.triad" for kind in ("boosted-imputed", "ebm", "gam", "logistic-pipeline")
]


@pytest.fixture(autouse=True)
def every_bundle_is_large(monkeypatch):
    monkeypatch.setattr(loader, "_LARGE_BYTES", 0)


@pytest.mark.parametrize("name", NAMES)
def test_a_reload_gives_the_librarys_scores_and_the_released_reasons(name, tmp_path, monkeypatch):
    then, registry = ANSWERS[name], Registry()
    shutil.copy(FIXTURES / name, tmp_path / "m.triad")
    with monkeypatch.context() as patch:
        patch.delattr(bundle_file, "from_bytes")
        Watcher([tmp_path], registry, 0).poll()
    bundle = registry.find("m", None).bundle
    assert (bundle.digest, bundle.data) == (then["digest"], (FIXTURES / name).read_bytes())
    monkeypatch.setattr(bundle_file, "load", lambda _: bundle)
    result = TriadExplainer.load(tmp_path / "m.triad").explain(pd.DataFrame(then["applicants"]))
    scores = approx(then["library_scores"], abs=then.get("tolerance", 1e-9))
    assert result.scores["raw_score"].tolist() == scores
    assert result.scores["KR"].tolist() == approx(then["knowledge_ratios"], abs=1e-12)
    assert [f"{r.row} {r.group} {r.text}" for r in result.reasons().itertuples()] == then["reasons"]


@pytest.mark.parametrize("name", ANSWERS)
def test_every_kind_of_verified_model_fits_through_the_pipe(name):
    sent = pickle.dumps(bundle_file.load(FIXTURES / name), protocol=5)
    # A kernel that travelled with its model would be compiled again.
    assert b"numba" not in sent
    pickle.loads(sent).model.verify()


def test_the_childs_refusal_is_passed_on():
    with pytest.raises(BundleError, match="truncated"):
        loader.from_bytes((FIXTURES / NAMES[0]).read_bytes()[:-1])


@pytest.mark.parametrize("size", [10, 10**6])
def test_a_child_that_dies_is_a_failed_load(size, monkeypatch):
    monkeypatch.setattr(sys, "executable", shutil.which("false"))
    with pytest.raises(BundleError, match="ended with status 1"):
        loader.from_bytes(bytes(size))
