"""CatBoost's files, whole and damaged, through the real command and the real server."""

import json
import sys
import tracemalloc

import catboost
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.support.boosters import assert_scores
from tests.support.catboosts import IMPUTE, filled, train
from tests.support.portfolios import make_portfolio, requests_of
from tests.support.processes import Server, run_triad
from triad_server import TriadExplainer, fit_bagged
from triad_server.data.frames import plain_rows
from triad_server.errors import DataError, ModelError
from triad_server.frameworks import catboost as framework
from triad_server.frameworks.registry import MAX_MODEL_BYTES, read_model

RAW, BAD = make_portfolio(600)
X = filled(RAW)
WITHOUT_CATBOOST = (
    "import runpy, sys; sys.modules['catboost'] = None; "
    "runpy.run_module('triad_server', run_name='__main__')"
)


def saved(model, folder, form="json"):
    model.save_model(str(path := folder / f"model.{form}"), format=form)
    return path


@pytest.fixture(scope="module")
def model():
    return train(X, BAD)


def test_a_packed_file_is_served_without_catboost(model, tmp_path):
    RAW.assign(bad=BAD).to_csv(tmp_path / "data.csv", index=False)
    done = run_triad(
        "pack", saved(model, tmp_path, "cbm"), "--data", "data.csv", "--target", "bad",
        "--adverse", 1,
        "--impute", "job=Unknown", "--bags", 2, "--out", "model.triad", cwd=tmp_path,
    )  # fmt: skip
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "catboost_info").exists()
    applicants = RAW.head(4).assign(job=[None, "pilot", "self", "None"])
    command = [sys.executable, "-c", WITHOUT_CATBOOST]
    with Server(tmp_path / "model.triad", command=command) as server:
        scores = [
            server.stub.Explain(each).explanation.raw_score for each in requests_of(applicants)
        ]
    assert_allclose(scores, model.predict(filled(applicants), "RawFormulaVal"), atol=1e-12)


@pytest.mark.parametrize("more", [{}, {"grow_policy": "Lossguide", "one_hot_max_size": 9}])
def test_json_gives_the_models_scores_and_exports_the_same_model(more, tmp_path):
    model = train(X, BAD, **more)
    fitted = fit_bagged(saved(model, tmp_path), RAW, BAD, n_bags=2, impute=IMPUTE)
    expected = model.predict(X, "RawFormulaVal")
    assert_scores(TriadExplainer(fitted, RAW), RAW, expected)
    exported = catboost.CatBoost().load_model(blob=fitted.source.native.content)
    assert_allclose(exported.predict(X), expected, atol=1e-12)


def test_a_file_says_when_it_needs_catboost(model, tmp_path, monkeypatch):
    path = saved(model, tmp_path)
    monkeypatch.setitem(sys.modules, "catboost", None)
    assert framework.read_object(object()) is None
    with pytest.raises(ModelError, match="pip install catboost"):
        read_model(path)


def test_a_cut_binary_file_is_refused(model, tmp_path):
    path = saved(model, tmp_path, "cbm")
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(ModelError, match="damaged"):
        read_model(path)


def test_a_binary_file_with_text_features_is_refused_by_name(tmp_path):
    model = train(X.assign(note=X["job"] + " paid late"), BAD, text_features=["note"], iterations=2)
    with pytest.raises(ModelError, match=r"text or embedding.*'note'"):
        read_model(saved(model, tmp_path, "cbm"))


def test_statistics_that_json_would_round_are_refused(tmp_path):
    means = ["BinarizedTargetMeanValue:TargetBorderCount=3"]
    y = X["debt ratio"] + (X["job"] == "self")
    model = train(X, y, loss_function="RMSE", simple_ctr=means, combinations_ctr=means)
    with pytest.raises(ModelError, match="pass the object"):
        read_model(saved(model, tmp_path))


def test_an_old_file_without_output_options_is_refitted_alike(model, tmp_path):
    old = model.copy()
    del old.get_metadata()["output_options"]
    replicas = (fit_bagged(each, X, BAD, 2).replicas[0] for each in (saved(old, tmp_path), model))
    assert_allclose(*(replica.predict(X, "RawFormulaVal") for replica in replicas), atol=1e-12)


@pytest.mark.parametrize(
    ("item", "count", "message"),
    [
        ("0", 10_000_002, "over the limit"),
        ("{}", 2_000_001, "over the limit"),
        ("0", 10**6, "damaged"),
    ],
)
def test_a_huge_list_is_refused_in_little_memory(item, count, message, tmp_path):
    path = tmp_path / "model.json"
    path.write_text('{"oblivious_trees": [' + ",".join([item] * count) + "]}")
    tracemalloc.start()
    try:
        with pytest.raises(ModelError, match=message):
            read_model(path)
        # Reading reserves room for the largest file that is allowed.
        assert tracemalloc.get_traced_memory()[1] < MAX_MODEL_BYTES + 2**25
    finally:
        tracemalloc.stop()


def test_a_large_tree_of_faults_is_refused_at_the_first(tmp_path):
    tree = "{}"
    for _ in range(16):
        tree = f'{{"split": {{"split_index": 0}}, "left": {tree}, "right": {tree}}}'
    (path := tmp_path / "model.json").write_text(f'{{"ctr_data": {{}}, "trees": [{tree}]}}')
    with pytest.raises(ModelError, match="value is absent or malformed"):
        read_model(path)


def test_too_many_conditions_on_levels_are_refused(model, tmp_path):
    content = json.loads((path := saved(model, tmp_path)).read_text())
    content["features_info"]["ctrs"][-1]["borders"] += list(range(100, 40_100))
    path.write_text(json.dumps(content))
    levels = [*X["job"].unique(), *map(str, range(500))]
    with pytest.raises(ModelError, match="times their levels, are over the limit"):
        read_model(path).tie(X.assign(job=pd.Categorical(X["job"], levels)), ())


def places(node):
    """Each container and key in some JSON, with long lists cut short."""
    for key in node if isinstance(node, dict) else range(min(len(node), 3)):
        yield node, key
        if isinstance(node[key], dict | list) and key != "model_info":
            yield from places(node[key])


@pytest.mark.parametrize("policy", ["SymmetricTree", "Depthwise"])
def test_damaged_json_is_refused_or_scored_as_catboost_scores_it(policy, tmp_path):
    path = saved(train(X, BAD, iterations=3, depth=2, grow_policy=policy), tmp_path)
    text, random, refused = path.read_text(), np.random.default_rng(0), 0
    wrong = [-1, 0, 1, 7, 2**31 - 1, 1e300, 0.5, None, "", "7", [], {}, float("nan")]
    for _ in range(100):
        content = json.loads(text)
        spots = list(places(content))
        node, key = spots[random.integers(len(spots))]
        node[key] = wrong[random.integers(len(wrong))]
        path.write_text(json.dumps(content))
        try:
            source = read_model(path).tie(X, ())
        except (ModelError, DataError):
            refused += 1
        else:
            rows = plain_rows(X, source.model.schema)
            assert_allclose(source.model.raw_scores(rows), source.library_scores(X), atol=1e-9)
    assert 50 < refused < 100
    path.write_text(text[: len(text) // 2])
    with pytest.raises(ModelError, match="damaged"):
        read_model(path)
