"""A level with under five training rows is stored by no new model, and shown for no model."""

import json
import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from tests.support.boosters import assert_scores, explainer_of, train
from tests.support.portfolios import make_portfolio
from tests.support.processes import Server
from triad_server import TriadExplainer, fit_lgbm_gam
from triad_server.build.fitting import Design, fit_model
from triad_server.bundle import file as bundle_file
from triad_server.engine.rare_levels import shown_levels
from triad_server.frameworks.training import Bagging, Labels
from triad_server.wire.generated.v1 import service_pb2 as pb

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = make_portfolio(600)
JOBS = X["job"].astype(object).replace("None", "other")
JOBS[:10] = ["zookeeper"] + ["beekeeper"] * 4 + ["pilot"] * 5
X = X[["debt ratio"]].assign(job=pd.Categorical(JOBS).add_categories("gatekeeper"))
COMMON = ["office", "other", "pilot", "sales", "self"]


def stored(path):
    return zlib.decompress(Path(path).read_bytes()[52:])


@pytest.mark.parametrize("kind", ["gam", "ebm", "boosted"])
@pytest.mark.parametrize("blanks", [True, False])
def test_a_new_model_stores_none_and_its_library_agrees(kind, blanks, tmp_path):
    frame = X if blanks else X.fillna({"job": "office"})
    params = {"max_rounds": 30} if kind == "ebm" else {}
    bagging = Bagging(2, params=params, progress=False)
    fitted = fit_model(frame, Labels(Y.to_numpy(float), True), None, Design(kind), bagging)
    explainer = TriadExplainer(fitted, frame, adverse="high")
    explainer.save(tmp_path / "m.triad")
    assert b"keeper" not in stored(tmp_path / "m.triad")
    assert sorted(fitted.schema.features[1].levels) == COMMON
    if kind == "ebm":
        theirs = fitted.booster.decision_function(frame)
    else:
        theirs = fitted.booster.predict(frame, raw_score=True)
    job = assert_scores(explainer, frame, theirs).channels.query("feature == 'job'")
    assert job["oov"].tolist() == [True] * 5 + [False] * 595
    assert job["missing"].tolist() == frame["job"].isna().tolist()
    if kind != "boosted":
        assert explainer.intercept == pytest.approx(theirs.mean(), abs=1e-9)


def test_a_row_without_weight_does_not_count():
    weights = np.where(X.index == 9, 0, 100)
    fitted = fit_lgbm_gam(X, Y, 2, n_rounds=5, sample_weight=weights)
    assert fitted.schema.features[1].levels == ("office", "other", "sales", "self")


def test_fit_names_none_and_leaves_out_a_column_that_is_mostly_rare_levels(triad):
    branch = [f"b{at // 4}" for at in range(600)]
    X.assign(branch=branch, bad=Y).to_csv("d.csv", index=False)
    triad("catalog d.csv --target bad --out c.toml")
    fit = triad("fit d.csv --target bad --adverse 1 --keep branch --catalog c.toml --out m.triad")
    assert "left out column 'branch': most of its values" in fit.err
    assert "levels of 'job' are scored as unseen" in fit.err
    assert "keeper" not in fit.out + fit.err and b"keeper" not in stored("m.triad")
    assert TriadExplainer.load("m.triad").feature_names == list(X)


@pytest.mark.parametrize("additive", [True, False])
def test_a_users_own_model_scores_them_and_shows_none(additive, triad, caplog):
    booster = train(X, Y, additive=additive, min_data_per_group=1, min_data_in_leaf=1, cat_smooth=0)
    explainer_of(booster, X, Y).save("m.triad")
    assert_scores(TriadExplainer.load("m.triad"), X, booster.predict(X, raw_score=True))
    assert "keeper" not in caplog.text
    described = triad("inspect m.triad").out
    assert "'pilot'" in described and "3 rare" in described
    assert "keeper" not in described + triad("catalog m.triad").out
    assert "rare levels" in triad("export m.triad --out scorer").err
    assert (
        "zookeeper" in json.loads(Path("scorer/encoding.json").read_text())["features"][1]["codes"]
    )


def test_a_bundle_without_a_profile_is_judged_by_its_terms_counts(tmp_path):
    explainer_of(train(X, Y, additive=True), X, Y).save(tmp_path / "m.triad")
    model = bundle_file.load(tmp_path / "m.triad").model
    older = replace(model, reference=replace(model.reference, profile=None))
    assert shown_levels(older)["job"] == [None, *COMMON, None, None]


def test_the_sidecar_shows_none(tmp_path):
    booster = train(X, Y, additive=True, min_data_per_group=1, min_data_in_leaf=1, cat_smooth=0)
    explainer_of(booster, X, Y).save(tmp_path / "m.triad")
    with Server(tmp_path / "m.triad") as server:
        model = server.stub.GetModel(pb.GetModelRequest()).model
        terms = server.stub.ListTerms(pb.ListTermsRequest())
        applicant = {"debt ratio": X["debt ratio"][1], "job": "beekeeper"}
        answer = server.stub.Explain(pb.ExplainRequest(features=applicant))
    assert "keeper" not in f"{model}{terms}"
    assert list(model.features[1].levels) == COMMON
    job = terms.terms[1]
    assert list(job.axes[0].levels) == ["(rare)", *COMMON, "(rare)", "(rare)"]
    assert len(job.f) == job.axes[0].size == 10
    assert answer.explanation.raw_score == pytest.approx(booster.predict(X, raw_score=True)[1])
