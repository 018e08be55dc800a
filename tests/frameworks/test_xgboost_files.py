"""XGBoost's JSON and UBJSON files: new, old and damaged."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xgboost

from tests.frameworks.xgboost_files.make import portfolio
from tests.support.processes import run_triad
from tests.support.xgboost_models import BAD, X, assert_scores, bagged, classifier, explainer_of
from triad_server import TriadExplainer
from triad_server.build.fitted import tie_to_data
from triad_server.errors import DataError, ModelError, TriadError
from triad_server.frameworks.library_frames import library_frame
from triad_server.frameworks.registry import read_model

OLD = Path(__file__).parent / "xgboost_files"


@pytest.fixture(scope="module")
def model():
    return classifier(booster="dart", rate_drop=0.5, max_cat_to_onehot=1).fit(X, BAD)


def test_pack_takes_a_file_with_its_parameters(model, tmp_path):
    path, data, params, out = (tmp_path / n for n in ("m.ubj", "d.csv", "p.json", "m.triad"))
    model.save_model(path)
    X.assign(bad=BAD, score=model.predict(X, output_margin=True)).to_csv(data, index=False)
    params.write_text(json.dumps(model.get_xgb_params()))
    roles = "--target", "bad", "--adverse", "1", "--score", "score", "--bags", "2"
    packed = run_triad("pack", path, "--data", data, *roles, "--params", params, "--out", out)
    assert packed.returncode == 0, packed.stderr
    probability = TriadExplainer.load(out).explain(X).decisions["probability"]
    np.testing.assert_allclose(probability, model.predict_proba(X)[:, 1], atol=1e-6)


def test_pack_refuses_an_offset_even_when_it_is_given_replicas(tmp_path):
    path, data = tmp_path / "m.json", tmp_path / "d.csv"
    classifier().fit(X, 1 - BAD, base_margin=X["debt ratio"]).save_model(path)
    X.assign(good=1 - BAD).to_csv(data, index=False)
    roles = "--target", "good", "--adverse", "0", "--replica", path, "--replica", path
    packed = run_triad("pack", path, "--data", data, *roles, "--out", tmp_path / "m.triad")
    assert packed.returncode and "base_margin" in packed.stderr


def test_a_file_needs_parameters_or_replicas(model, tmp_path):
    paths = [tmp_path / f"{number}.json" for number in range(3)]
    for path, each in zip(paths, [model, *bagged(model).replicas], strict=True):
        each.save_model(path)
    with pytest.raises(ModelError, match=r"--params.*--replica"):
        bagged(paths[0])
    from_files = TriadExplainer(paths[0], X, replicas=paths[1:], adverse="high")
    pd.testing.assert_frame_equal(
        from_files.explain(X).channels, explainer_of(model).explain(X).channels
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_may_be_saved_again_by_an_editor(model, tmp_path, encoding):
    parsed = json.loads(model.get_booster().save_raw("json"))
    text = json.dumps(dict(reversed(parsed.items())), indent=2).replace("\n", "\r\n")
    (tmp_path / "model").write_text(text, encoding)
    assert_scores(tmp_path / "model", X, model.predict(X, output_margin=True))


def test_a_file_that_has_two_scores_is_refused_with_a_remedy_that_works(tmp_path):
    path, model = tmp_path / "m.json", classifier(n_estimators=50, early_stopping_rounds=2)
    model.fit(X[:300], BAD[:300], eval_set=[(X[300:], BAD[300:])], verbose=0).save_model(path)
    best = model.best_iteration + 1
    with pytest.raises(ModelError, match=rf"two scores.*\[:{best}\].*\[:{best + 2}\]"):
        read_model(path)
    booster = xgboost.Booster(model_file=path)
    for rounds in (best, best + 2):
        booster[:rounds].save_model(path)
        assert_scores(path, X, model.predict(X, output_margin=True, iteration_range=(0, rounds)))


@pytest.mark.parametrize(
    "name", ["1.0.2-missing.json", "1.3.3-pruned.json", "1.7.6-categories.ubj", "2.1.4-dart.json"]
)
def test_an_old_file_scores_as_its_own_version_did(name):
    frame, y = portfolio()
    frame = frame if "categories" in name else frame.drop(columns="job")
    params = None if name.startswith("1.") else {"max_depth": 2}
    explainer = explainer_of(OLD / name, frame, y, params=params)
    theirs = json.loads((OLD / name).with_suffix(".scores").read_text())
    ours = explainer.explain(frame.head(30)).scores["raw_score"]
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-7)


def test_replicas_take_the_parameters_that_a_version_1_wrapper_saved(tmp_path):
    numbers, path = X.drop(columns="job"), tmp_path / "m.json"
    own = {"learning_rate": 0.2, "gamma": 1, "monotone_constraints": (0, -1, 0, 0)}
    original = classifier(tree_method="exact", enable_categorical=False, **own).fit(numbers, BAD)
    booster = original.get_booster().copy()
    saved = own | {
        "n_estimators": 4,
        "subsample": None,
        "kwargs": {"max_depth": 3},
        "n_classes_": 2,
    }
    booster.set_attr(scikit_learn=json.dumps(saved))
    booster.save_model(path)
    from_file, from_object = bagged(path, numbers), bagged(original, numbers)
    assert from_file.replicas[0].get_dump() == from_object.replicas[0].get_dump()
    assert from_file.source.monotone == ["debt ratio"]
    assert len(bagged(path, numbers, params={"max_depth": 1}).replicas[0].get_dump()[0]) < 150
    with pytest.raises(ModelError, match="no training parameters"):
        bagged(OLD / "2.1.4-dart.json", portfolio()[0].drop(columns="job"), portfolio()[1])


@pytest.mark.parametrize(
    ("start", "item", "count"),
    [
        (b'{"learner":[', b"0,", 10_000_001),
        (b'{"learner":[', b"[],", 2_000_001),
        (b'{"learner":[', b'"ab",', 2_000_001),
        (b"{i\x07learner[", b"Z", 2_000_001),
        (b"{i\x07learner[$U#l" + (10_000_001).to_bytes(4), b"\1", 10_000_001),
    ],
    ids=["numbers", "lists", "strings", "untyped UBJSON", "typed UBJSON"],
)
def test_a_huge_list_is_refused_before_it_is_parsed(start, item, count, tmp_path):
    (tmp_path / "model").write_bytes(start + item * count)
    with pytest.raises(ModelError, match="over the limit of 10,000,000 values"):
        read_model(tmp_path / "model")


def test_an_old_logitraw_file_that_xgboost_now_scores_otherwise_is_refused():
    path, rows = OLD / "1.0.2-logitraw.json", portfolio()[0][["debt", "late"]].head(30)
    with pytest.warns(UserWarning, match="before XGBoost 1.6"):
        today = xgboost.Booster(model_file=path).inplace_predict(rows.to_numpy())
    then = json.loads(path.with_suffix(".scores").read_text())
    np.testing.assert_allclose(today - then, 0.5, atol=1e-6)
    with pytest.raises(ModelError, match="logitraw"):
        read_model(path)


def test_levels_that_a_file_lacks_are_not_guessed():
    old, frame = read_model(OLD / "1.7.6-categories.ubj"), portfolio()[0]
    codes = frame["job"].cat.codes
    for job in (frame["job"], codes + 1):
        with pytest.raises(DataError, match="--categorical 'job'"):
            tie_to_data(old, frame.assign(job=job), categorical=[])
    with pytest.raises(DataError, match="fewer levels"):
        tie_to_data(old, frame.assign(job="a"), categorical=["job"])
    theirs = json.loads((OLD / "1.7.6-categories.scores").read_text())
    assert_scores(old, frame.assign(job=codes).head(30), theirs)


def test_garbled_levels_are_refused_if_the_data_cannot_mend_them(tmp_path):
    frame = X.assign(job=X["job"].cat.rename_categories(["Büro", "Zoo", "Amt", "Bau"]))
    model = classifier().fit(frame, BAD)
    model.save_model(tmp_path / "m.json")
    saved, as_text = read_model(tmp_path / "m.json"), frame.astype({"job": object})
    if xgboost.__version__.startswith(("3.1.", "3.2.")):
        with pytest.raises(DataError, match="garbled"):
            tie_to_data(saved, as_text)
    else:  # Later versions save these levels whole.
        assert_scores(saved, as_text, model.predict(frame, output_margin=True))


def test_a_dump_and_a_configuration_are_told_from_a_model(model, tmp_path):
    path, booster = tmp_path / "m.json", model.get_booster()
    for text in (f"[{booster.get_dump(dump_format='json')[0]}]", booster.save_config()):
        path.write_text(text)
        with pytest.raises(ModelError, match=r"save_model\("):
            read_model(path)


def is_refused(path):
    """A file that is taken must also be safe in XGBoost's hands, and score alike there."""
    try:
        fitted = tie_to_data(read_model(path), X.head(40))
        rows = np.tile([[np.nan], [0.0], [1.0]], len(fitted.schema))
        frame = library_frame(fitted.source, rows)
        theirs = fitted.source.library_scores(frame)
        fitted.source.library_contributions(frame)
    except TriadError:
        return True
    ours = fitted.scorer.raw_scores(rows)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=fitted.scorer.rounding)
    return False


def places_in(value):
    for key in value if isinstance(value, dict) else range(min(len(value), 4)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


def damaged_json(text, chance):
    wrong = [
        None,
        -1,
        0,
        1,
        3,
        2**31,
        2**70,
        1e39,
        float("nan"),
        "0",
        "9",
        "x",
        [],
        {},
        [[1]],
        True,
    ]
    parsed = json.loads(text)
    holder, key = chance.choice(list(places_in(parsed)))
    holder[key] = chance.choice(wrong)
    if chance.random() < 0.15:
        del holder[key]
    return json.dumps(parsed).encode()


def damaged_ubjson(content, chance):
    at = chance.randrange(len(content))
    rest = content[at + 1 :] if chance.random() < 0.9 else b""
    return content[:at] + bytes([chance.choice([0, 1, 127, 255, *b"[{L$#d"])]) + rest


@pytest.mark.parametrize(("form", "damage"), [("json", damaged_json), ("ubj", damaged_ubjson)])
def test_a_damaged_file_is_refused_or_read_as_xgboost_reads_it(model, tmp_path, form, damage):
    content, chance, refused = bytes(model.get_booster().save_raw(form)), random.Random(0), 0
    for _ in range(150):
        (tmp_path / "model").write_bytes(damage(content, chance))
        refused += is_refused(tmp_path / "model")
    assert 30 < refused < 150
