"""Damaged model text gets an error. LightGBM itself would abort, hang or score wrongly."""

import re

import lightgbm
import numpy as np
import pytest

from tests.support.boosters import train
from tests.support.portfolios import make_portfolio
from triad_server.errors import ModelError
from triad_server.frameworks.lightgbm.text import LightGbmText
from triad_server.frameworks.registry import read_model
from triad_server.model.schema import Feature, Schema

X, Y = make_portfolio(600)
BOOSTER = train(X, Y | (X["job"] == "sales"), rounds=6, min_data_per_group=5)
TEXT = BOOSTER.model_to_string()
ROWS = X.assign(job=X["job"].cat.codes).to_numpy()


def scores_of(model):
    schema = Schema(tuple(map(Feature, model.feature_names)))
    return model.scoring_model(schema).raw_scores(ROWS)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\r\n", "  \n"])
def test_text_that_passed_through_windows_or_an_editor_simply_loads(encoding, line_end, tmp_path):
    (tmp_path / "model.txt").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    model = read_model(tmp_path / "model.txt").model
    assert (scores_of(model.text) == BOOSTER.predict(X, raw_score=True)).all()
    assert model.text.text == TEXT


def test_every_truncation_of_the_trees_is_refused():
    for end in range(0, TEXT.index("end of trees") + 12, 7):
        with pytest.raises(ModelError):
            LightGbmText(TEXT[:end])


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"left_child=-?\d+", "left_child=0", "two parents"),
        (r"left_child=-?\d+", "left_child=99", "left_child is out of range"),
        (r"right_child=-?\d+", "right_child=-99", "right_child is out of range"),
        (
            r"left_child=.*\nright_child=.*",
            "left_child=-1 2 1 -5 -6\nright_child=-2 -3 3 4 -4",
            "loop",
        ),
        (r"split_feature=\d+", "split_feature=5", "split_feature is out of range"),
        (r"leaf_value=\S+ ", "leaf_value=", "numbers in leaf_value"),
        (r"leaf_value=\S+", "leaf_value=1e+999", "not finite"),
        (r"\nthreshold=\S+", "\nthreshold=nan", "numbers in threshold"),
        (r"decision_type=\d+", "decision_type=12", "decision_type"),
        (r"num_leaves=\d+", "num_leaves=9999999999", "numbers in leaf_value"),
        (r"num_cat=1", "num_cat=2", "num_cat"),
        (r"cat_boundaries=0", "cat_boundaries=7", "cat_boundaries"),
        (r"cat_threshold=\d+", "cat_threshold=4294967296", "cat_threshold"),
        (r"(?s)Tree=5.*?\n\n\n", "", "a tree is absent"),
        (r"max_feature_idx=4", "max_feature_idx=2", "disagree"),
        (r"sigmoid:1", "sigmoid:0", "sigmoid"),
        (r"\[boosting: gbdt\]", "[boosting", "parameter line"),
        (r"pandas_categorical:.*", "pandas_categorical:[[{}]]", "pandas_categorical"),
    ],
)
def test_damage_is_named(pattern, replacement, message):
    damaged, count = re.subn(pattern, replacement, TEXT, count=1)
    assert count
    with pytest.raises(ModelError, match=message):
        LightGbmText(damaged)


def test_whatever_survives_random_damage_is_routed_as_lightgbm_routes_it():
    random = np.random.default_rng(0)
    tokens = re.split(r"([ =\n])", TEXT[: TEXT.index("feature_importances")])
    swaps = ["", "0", "1", "-1", "2", "-7", "31", "1e+308", "-inf", "2147483648", "x", "\n", "0.5"]
    survivors = 0
    for _ in range(1500):
        changed = list(tokens)
        changed[random.integers(len(tokens))] = random.choice(swaps)
        try:
            model = LightGbmText("".join(changed))
        except ModelError:
            continue
        survivors += 1
        forest = model.forest
        nodes = np.repeat(forest.roots[:, None], len(ROWS), axis=1)
        while (walking := nodes >= 0).any():
            splits = nodes[walking]
            left = forest.goes_left(splits, ROWS[np.nonzero(walking)[1], forest.column[splits]])
            nodes[walking] = np.where(left, forest.left[splits], forest.right[splits])
        theirs = lightgbm.Booster(model_str=model.scoring_text).predict(ROWS, num_threads=1)
        np.testing.assert_allclose(theirs, forest.leaf_value[~nodes].sum(axis=0))
        assert (scores_of(model) == theirs).all()
    assert survivors > 100


def test_a_parameter_that_is_no_number_is_an_error(tmp_path):
    (tmp_path / "model.txt").write_text(TEXT.replace("[alpha: 0.9]", "[alpha: o0.9]"))
    with pytest.raises(ModelError, match="a parameter is malformed"):
        _ = read_model(tmp_path / "model.txt").model.booster


def test_a_pickle_is_refused_with_the_remedy(tmp_path):
    (tmp_path / "model.pkl").write_bytes(b"\x80\x04\x95\xff\xfe")
    with pytest.raises(ModelError, match="save_model"):
        read_model(tmp_path / "model.pkl")


def test_the_scoring_text_is_a_model_that_lightgbm_scores_alike():
    reloaded = lightgbm.Booster(model_str=LightGbmText(TEXT).scoring_text)
    expected = BOOSTER.predict(X, pred_contrib=True)
    assert (reloaded.predict(ROWS, pred_contrib=True) == expected).all()
