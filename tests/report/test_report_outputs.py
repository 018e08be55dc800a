"""The same report from the command and from Python, for each kind of bundle."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

from tests.frameworks.cases import X, all_cases
from tests.support.portfolios import make_portfolio
from triad_server import TriadError, TriadExplainer, fit_bagged
from triad_server.cli.flags import ReadFlags
from triad_server.cli.report import report
from triad_server.report.findings import _SECTIONS

ROOT = Path(__file__).parents[2]
NEW, BAD = make_portfolio(600, seed=1)
OTHERS = {"bad": BAD, "sex": np.resize(["F", "M"], 600), "age": np.resize([30, 45, 70], 600)}
ROLES = {"target": "bad", "adverse": 1, "group": "sex", "age": "age"}


def strictly(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_a_file_as_saved_a_frame_and_the_command_agree(exact_bundle, tmp_path):
    frame, data = NEW.assign(**OTHERS).round(4), tmp_path / "rows.csv"
    typed = frame.assign(bad=BAD == 1, sex=frame["sex"] + " ", age=frame["age"] * 1.0)
    typed.rename(columns={"income": "INCOME"}).to_csv(data, sep=";", decimal=",", index=False)
    out, figures = tmp_path / "report.html", tmp_path / "report.json"
    report(exact_bundle, data, out, ReadFlags(), "bad", "1", "sex", "age", figures)
    explainer = TriadExplainer.load(exact_bundle)
    written = strictly(figures.read_text())
    assert written == explainer.report(data, **ROLES).figures
    assert (written["digest"], written["model_digest"]) == (
        explainer.digest,
        explainer.model_digest,
    )

    of_frame = explainer.report(frame, **ROLES)
    assert written["outcomes"]["adverse"] == "true"
    written["outcomes"]["adverse"] = "1"
    assert of_frame.figures == written
    assert [vars(finding) for finding in of_frame.findings] == written["findings"]
    of_frame.save(out)
    assert out.read_text(encoding="utf-8") == of_frame.html
    with pytest.raises(TriadError, match=r"\.html or \.json"):
        of_frame.save(tmp_path / "report.pdf")
    with pytest.raises(TriadError, match=r"--json must end in \.json"):
        report(exact_bundle, data, out, ReadFlags(), json=out)

    manual = (ROOT / "docs" / "report.md").read_text(encoding="utf-8")
    names = [*written, *written["data"], *written["drift"], *written["letters"], *_SECTIONS]
    assert [name for name in names if f"`{name}`" not in manual] == []


def test_odd_arguments_raise_only_triads_errors(exact_bundle, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    explainer, frame = TriadExplainer.load(exact_bundle), NEW.assign(**OTHERS, lists=[[1]] * 600)
    odd = ["x", "a\0b", ".", "lists", b"x", -1, 10**400, pd.NA, object(), [None], frame.head(0)]
    for name in (
        "data",
        "target",
        "adverse",
        "group",
        "age",
        "weight",
        "as_of",
        "cutoff",
        "sample",
        "seed",
    ):
        for value in odd:
            with pytest.raises(TriadError):
                explainer.report(**{"data": frame, **ROLES, name: value})


def test_users_text_is_escaped(exact_bundle):
    frame = NEW.assign(
        **{"<u>sex": np.resize(["<u>F", "<u>M"], 600), "<u>y": BAD.map("<u>{}".format)}
    )
    explainer = TriadExplainer.load(exact_bundle)
    page = explainer.report(frame, group="<u>sex", target="<u>y", adverse="<u>1").html
    assert "<u>" not in page
    assert all(f"&lt;u&gt;{text}" in page for text in ("sex", "F", "M", "y", "1"))


def assert_sound(explainer, frame, adverse_scores):
    made = explainer.report(frame.assign(**OTHERS), **ROLES)
    assert not re.search(r"\b(nan|inf)\b", re.sub(r'"data:[^"]*"', "", made.html))
    assert made.figures["outcomes"]["auc"]["value"] == approx(
        roc_auc_score(BAD, adverse_scores), abs=1e-3
    )
    assert made.figures["letters"]["codes"]
    assert explainer.provenance.framework in made.html
    assert explainer.provenance.fingerprint in made.html
    return made.figures


@pytest.mark.parametrize(
    "name",
    ["random forest", "calibrated logistic regression", "points table", "pipeline sparse xgboost"],
)
def test_other_kinds_of_model(name):
    case = all_cases()[name]()
    rows, frame = case.inputs(X), case.inputs(NEW)
    fitted = fit_bagged(case.model, rows, case.y, n_bags=2, **case.fit_options)
    cutoff = float(np.median(case.raw_scores(rows)))
    explainer = TriadExplainer(fitted, rows, adverse=case.adverse, cutoff=cutoff)
    sign = 1 if case.adverse == "high" else -1
    predicted = assert_sound(explainer, frame, sign * case.raw_scores(frame))["outcomes"][
        "overall"
    ]["predicted"]
    if case.probability:
        rising = case.probability(frame).mean()
        assert predicted == approx(rising if case.adverse == "high" else 1 - rising)
    else:
        assert predicted is None


@pytest.mark.parametrize("kind", ["gam", "ebm", "boosted"])
def test_a_bundle_of_format_1(kind):
    explainer = TriadExplainer.load(ROOT / "tests" / "fixtures" / f"format-1-{kind}.triad")
    figures = assert_sound(explainer, NEW, explainer.explain(NEW).decisions["probability"])
    assert (figures["drift"], figures["data"]["training_rows"]) == (None, "no sign")


def test_blanks_that_a_model_refuses_are_counted_and_explained():
    case = all_cases()["calibrated logistic regression"]()
    rows, frame = case.inputs(X), case.inputs(NEW).copy()
    explainer = TriadExplainer(fit_bagged(case.model, rows, case.y, n_bags=2), rows, adverse="high")
    frame.iloc[:7, 0] = np.nan
    made = explainer.report(frame.assign(**OTHERS), **ROLES)
    assert (made.figures["data"]["unreadable"], made.figures["outcomes"]["overall"]["rows"]) == (
        7,
        593,
    )
    assert "a blank, which this model refuses" in made.html
