"""Each kind of model on each real credit file, from the command line to a server's answers."""

import re

import lightgbm
import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import ExplainableBoostingClassifier

from tests.support.boosters import train
from tests.support.portfolios import columns_of
from tests.support.processes import Server, run_triad
from triad_server import TriadExplainer
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

TARGETS = {"hmeq.csv": "BAD", "taiwan.csv": "default payment next month"}


def features_and_target(path):
    frame = pd.read_csv(path).drop(columns="ID", errors="ignore")
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("str"), "category"))
    return frame, frame.pop(TARGETS[path.name])


def build(*arguments):
    done = run_triad(*arguments, "--adverse", 1)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("name", TARGETS)
def test_every_served_score_is_the_original_librarys(name, data_dir, tmp_path):
    X, y = features_and_target(data_dir / name)
    common = ["--target", TARGETS[name], "--bags", 2, "--out"]
    build("fit", data_dir / name, *common, tmp_path / "gam.triad")
    run_triad("export", tmp_path / "gam.triad", "--out", tmp_path)
    gam = lightgbm.Booster(model_file=tmp_path / "model.txt")
    assert set(X).difference(gam.feature_name()) == {"SEX", "MARRIAGE"}.intersection(X)
    booster = train(X, y, rounds=60, num_leaves=31)
    booster.save_model(tmp_path / "boosted")
    ebm = ExplainableBoostingClassifier(outer_bags=2, max_rounds=60, interactions=4, n_jobs=1)
    ebm.fit(X, y).to_json(tmp_path / "ebm")
    for model in ("boosted", "ebm"):
        build(
            "pack",
            tmp_path / model,
            "--data",
            data_dir / name,
            *common,
            tmp_path / f"{model}.triad",
        )
    expected = {
        "gam": gam.predict(X[gam.feature_name()], raw_score=True),
        "boosted": booster.predict(X, raw_score=True),
        "ebm": ebm.decision_function(X),
    }
    with Server(tmp_path) as server:
        for start in range(0, len(X), 10_000):
            columns = columns_of(X[start : start + 10_000])
            for model, scores in expected.items():
                reply = server.stub.BatchExplain(BatchExplainRequest(model=model, columns=columns))
                answers = [result.explanation for result in reply.results]
                totals = [
                    a.intercept + a.totals.information + a.totals.density + a.totals.missingness
                    for a in answers
                ]
                for ours in (totals, [answer.raw_score for answer in answers]):
                    np.testing.assert_allclose(ours, scores[start:][:10_000], rtol=0, atol=1e-9)


def test_untuned_defaults_give_a_good_model_and_true_letters(data_dir, tmp_path):
    X, _ = features_and_target(data_dir / "hmeq.csv")
    options = ["--target", "BAD", "--cutoff", -0.85, "--out", tmp_path / "m.triad"]
    printed = build("fit", data_dir / "hmeq.csv", *options)
    assert float(re.search(r"Holdout AUC: (\S+)", printed)[1]) > 0.92
    result = TriadExplainer.load(tmp_path / "m.triad").explain(X)
    reasons, decisions = result.reasons(), result.decisions
    assert decisions["reason_status"][decisions["declined"]].eq("found").all()
    # A missing DEROG is favourable in this file, which must not make a clean one a reason.
    assert X["DEROG"][reasons["row"][reasons["code"] == "DEROG"]].gt(0).all()
