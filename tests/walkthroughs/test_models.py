"""docs/models.md on the real files: its notebook, and each kind of model, through real grpcurl."""

import json
import re
import shlex

import pandas as pd
import pytest
from catboost import CatBoostClassifier
from optbinning import BinningProcess, Scorecard
from pytest import approx
from sklearn.calibration import CalibratedClassifierCV
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from xgboost import XGBClassifier

from tests.support.processes import Server
from tests.support.scorecards import PDO
from tests.system.support.pages import blocks
from tests.system.support.sandbox import output, run
from triad_server import TriadExplainer, fit_bagged

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def explanation(server, request=None):
    """Run the page's grpcurl, with its own request or another."""
    (command,) = blocks("models.md", "sh")
    call = shlex.split(re.sub(r"127.0.0.1:\d+", server.address, command))
    call[3] = json.dumps(request) if request else call[3]
    return json.loads(output(run(*call)))["explanation"]


def check_first_applicants(server, model, frame, probabilities):
    applicants = json.loads(frame.head(5).to_json(orient="records", double_precision=15))
    for features, probability in zip(applicants, probabilities[:5, 1], strict=True):
        answer = explanation(server, {"model": model, "features": features})
        assert answer["probability"] == approx(probability, abs=1e-6)
        assert answer.get("reasons") or not answer["declined"]


def test_the_notebooks_model_answers_grpcurl_on_raw_fields(data_dir, tmp_path, monkeypatch):
    (tmp_path / "hmeq.csv").symlink_to(data_dir.resolve() / "hmeq.csv")
    monkeypatch.chdir(tmp_path)
    (code,) = blocks("models.md", "python")
    exec(code, page := {})
    frame = page["X"]
    with Server(tmp_path) as server:
        expected = page["model"].predict_proba(page["prepare"](frame.copy()))
        check_first_applicants(server, "notebook", frame, expected)
        answer = explanation(server)
    assert answer["reasons"][0]["code"] == "DEBTINC_MISSING"
    assert [each["name"] for each in answer["features"]] == [*frame, "LTV"]


def portfolio(path):
    frame = pd.read_csv(path)
    if path.name == "hmeq.csv":
        return frame.drop(columns="BAD"), frame["BAD"], ["REASON", "JOB"]
    y = frame.pop("default payment next month")
    education = frame["EDUCATION"].map({1: "graduate", 2: "university", 3: "school"})
    return (
        frame.drop(columns=["ID", "SEX", "MARRIAGE"]).assign(EDUCATION=education),
        y,
        ["EDUCATION"],
    )


@pytest.mark.parametrize("name", ["hmeq.csv", "taiwan.csv"])
def test_each_kind_goes_from_training_to_grpcurl(name, data_dir, tmp_path):
    X, y, levels = portfolio(data_dir / name)
    X, expected = X.astype(dict.fromkeys(levels, "category")), {}

    def save(kind, model, adverse="high", given=X, **options):
        fitted = fit_bagged(model, X, y, n_bags=2, **options)
        explainer = TriadExplainer(fitted, X, adverse=adverse, cutoff_probability=0.3)
        explainer.save(tmp_path / f"{kind}.triad")
        expected[kind] = model.predict_proba(given.head(5))

    def behind_steps(*last):
        one_hot = (OneHotEncoder(handle_unknown="ignore"), levels)
        steps = make_column_transformer(one_hot, remainder=SimpleImputer(strategy="median"))
        return make_pipeline(steps, *last).fit(X, y)

    save("xgboost", XGBClassifier(n_estimators=50, max_depth=4, enable_categorical=True).fit(X, y))
    save("pipeline", behind_steps(XGBClassifier(n_estimators=50, max_depth=4)))
    save("forest", behind_steps(RandomForestClassifier(30, max_depth=6)))
    linear = StandardScaler(with_mean=False), LogisticRegression(max_iter=500)
    save("logistic", behind_steps(*linear))
    boosting = HistGradientBoostingClassifier(max_iter=50, max_depth=4)
    save("calibrated", CalibratedClassifierCV(boosting, ensemble=False).fit(X, y))
    fills = dict.fromkeys(levels, "Unknown")
    filled = X.astype(dict.fromkeys(levels, object)).fillna(fills)
    catboost = CatBoostClassifier(50, cat_features=levels, verbose=0, allow_writing_files=False)
    save("catboost", catboost.fit(filled, y), given=filled, impute=fills)
    binning = BinningProcess(list(X), categorical_variables=levels)
    card = Scorecard(binning, LogisticRegression(), **PDO)
    save("scorecard", card.fit(X, y, metric_missing="empirical"), adverse="low")

    with Server(tmp_path) as server:
        for kind, probabilities in expected.items():
            check_first_applicants(server, kind, X, probabilities)
