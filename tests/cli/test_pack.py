from pathlib import Path

import numpy as np
import pytest
from interpret.glassbox import ExplainableBoostingClassifier

from tests.support.boosters import assert_scores, train
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = make_portfolio(600)
DATA = X.assign(outcome=Y.map({1: "Bad", 0: "Good"}))
PACK = "pack model.txt --data data.csv --target outcome --adverse Bad --bags 2 --out m.triad"


@pytest.fixture(autouse=True)
def files(triad):
    DATA[DATA.columns[::-1]].assign(id=range(600)).to_csv("data.csv", index=False)
    train(X, Y).save_model("model.txt")


def top_reason():
    no_income = X.head(1).assign(income=np.nan, late=0.0, job="office", **{"debt ratio": 0.1})
    return TriadExplainer.load("m.triad").explain(no_income).reasons()["code"][0]


@pytest.mark.parametrize(("labels", "end"), [(Y, "high"), (1 - Y, "low")])
def test_pack_works_out_which_way_a_booster_points(triad, labels, end):
    booster = train(X, labels)
    booster.save_model("model.txt")
    assert f"a {end} raw score" in triad(PACK).err
    assert_scores(TriadExplainer.load("m.triad"), X, booster.predict(X, raw_score=True))
    assert top_reason() == "income_MISSING"


@pytest.mark.parametrize("bags", [1, 3])
def test_an_ebm_whose_score_rises_with_good(triad, bags):
    ebm = ExplainableBoostingClassifier(outer_bags=bags, max_rounds=80, interactions=2, n_jobs=1)
    ebm.fit(X, DATA["outcome"]).to_json("model.txt")
    assert "a low raw score" in triad(PACK).err
    assert_scores(TriadExplainer.load("m.triad"), X, ebm.decision_function(X))
    assert top_reason() == "income_MISSING"


def test_replicas_trained_elsewhere(triad):
    for name, rows in zip("ab", np.random.default_rng(0).integers(600, size=(2, 600)), strict=True):
        train(X.iloc[rows], Y.iloc[rows]).save_model(name)
    assert triad(f"{PACK} --replica a --replica b").status == 0
    triad(f"{PACK} --replica a").refused("two replicas")


def test_a_known_level_is_never_read_as_missing(triad):
    frame = X.assign(job=X["job"].cat.rename_categories({"self": "NA"}))
    booster = train(frame, Y)
    booster.save_model("model.txt")
    frame.assign(outcome=DATA["outcome"]).to_csv("data.csv", index=False)
    assert triad(PACK).status == 0
    job = TriadExplainer.load("m.triad").explain(frame).channels.query("feature == 'job'")
    assert not job["oov"].any()


@pytest.mark.parametrize(
    ("data", "phrase"),
    [
        (DATA.drop(columns="late"), "no column for the model's features 'late'"),
        (DATA.assign(outcome=np.resize(["Bad", "Good"], 600)), "unrelated to the target"),
        (DATA.assign(income=X["income"] / 1000), "column 'income'"),
        (DATA.assign(income=np.nan), "missing in 100%"),
        (DATA.assign(job=X["job"].cat.codes), "column 'job'"),
        (DATA.assign(late=np.where(X["late"], "yes", "no")), "column 'late'"),
    ],
)
def test_data_that_does_not_belong_to_the_model_is_noticed(triad, data, phrase):
    data.to_csv("data.csv", index=False)
    triad(PACK).refused(phrase)


def test_data_from_before_imputation_is_noticed(triad):
    train(X.fillna({"income": 0.0}), Y).save_model("model.txt")
    triad(PACK).refused("'income' is missing", "imputation")


def test_damaged_model_text_is_a_message(triad):
    Path("model.txt").write_text(Path("model.txt").read_text()[:3000])
    triad(PACK).refused("model.txt", "damaged")


def test_an_exported_model_packs_to_the_same_model_digest(triad):
    triad(PACK)
    first = TriadExplainer.load("m.triad").model_digest
    triad("export m.triad --out .")
    triad(f"{PACK} --seed 1")
    assert TriadExplainer.load("m.triad").model_digest == first
