import re
from pathlib import Path

import lightgbm
import numpy as np
import pytest

from tests.support.boosters import assert_scores
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer

X, Y = make_portfolio(600)
DATA = X.assign(outcome=Y.map({1: "Bad", 0: "Good"}))
FIT = "fit data.csv --target outcome --adverse Bad --bags 2 --out m.triad"


@pytest.fixture(autouse=True)
def data_file(triad):
    DATA.to_csv("data.csv", index=False)


def digest():
    return TriadExplainer.load("m.triad").digest


@pytest.mark.parametrize(
    ("model", "mode"), [("gam", "exact"), ("ebm", "exact"), ("boosted", "approximate")]
)
def test_each_model_scores_the_adverse_outcome(triad, model, mode):
    X, Y = make_portfolio(3000)
    X.assign(outcome=Y.map({1: "Bad", 0: "Good"})).to_csv("data.csv", index=False)
    outcome = triad(f"{FIT} --model {model}")
    assert (
        outcome.status == 0 and 0.7 < float(re.search(r"Holdout AUC: (\S+)", outcome.out)[1]) < 0.9
    )
    explainer = TriadExplainer.load("m.triad")
    probability = explainer.explain(X).decisions["probability"]
    assert explainer.mode == mode and probability.mean() == pytest.approx(Y.mean(), abs=0.03)
    assert probability[Y == 1].mean() > probability[Y == 0].mean() + 0.1


def test_a_file_saved_by_a_european_spreadsheet_gives_the_same_digest(triad):
    triad(FIT)
    clean = digest()
    text = DATA.to_csv(index=False, sep=";", decimal=",", na_rep="NULL", lineterminator="\r\n")
    Path("data.csv").write_bytes(f"Loan book\r\n\r\n{text};;;;;\r\n".encode("utf-8-sig"))
    assert triad(FIT.replace("outcome --adverse Bad", "OUTCOME --adverse bad")).status == 0
    assert digest() == clean


def test_unusable_columns_and_unlabelled_rows_are_left_out_and_told(triad):
    notes = [f"called on day {day} about the loan" for day in range(600)]
    messy = DATA.assign(id=range(600), blank=np.nan, same=1, notes=notes, branch=Y)
    messy.assign(outcome=DATA["outcome"].mask(X.index < 3)).to_csv("data.csv", index=False)
    told = triad(f"{FIT} --drop branch").err
    assert all(f"column '{name}'" in told for name in ("id", "blank", "same", "notes"))
    assert "left out 3 rows" in told
    assert TriadExplainer.load("m.triad").feature_names == list(X.columns)


def test_categorical_weight_and_monotone_options(triad):
    DATA.assign(w=np.where(Y, 2, 1)).to_csv("data.csv", index=False)
    triad(f"{FIT} --categorical late --weight w --monotone 'debt ratio=up' --cutoff 0")
    _, debt, late, *_ = TriadExplainer.load("m.triad").terms
    assert late.axes[0].feature.levels[:2] == ("0", "1") and late.n.sum() == 600 + Y.sum()
    assert (np.diff(debt.f[1:-1]) >= 0).all() and len(debt.f) > 3


def test_the_exported_model_knows_numeric_levels_as_numbers(triad):
    triad(f"{FIT} --categorical late")
    triad("export m.triad --out .")
    typed = X.astype({"late": int}).astype({"late": "category"})
    expected = lightgbm.Booster(model_file="model.txt").predict(typed, raw_score=True)
    channels = assert_scores(TriadExplainer.load("m.triad"), X, expected).channels
    assert channels.query("feature == 'late'")["I"].any()


def test_a_regression_takes_high_or_low(triad):
    X.assign(limit=1000 - 900 * X["debt ratio"] + X["noise"]).to_csv("data.csv", index=False)
    assert (
        "Holdout R2"
        in triad("fit data.csv --target limit --adverse low --bags 2 --out m.triad").out
    )
    worst = X.nlargest(1, "debt ratio")
    assert TriadExplainer.load("m.triad").explain(worst).reasons()["code"][0] == "debt ratio"


def test_from_a_starter_catalog_to_new_wording(triad):
    triad("catalog data.csv --target outcome --out c.toml")
    triad("catalog data.csv --out c.toml").refused("exists")
    assert "placeholder" in triad(f"{FIT} --catalog c.toml").err
    text = Path("c.toml").read_text().replace("placeholder = true", "")
    Path("c.toml").write_text(text.replace("Value of late", "Late payments"))
    assert "placeholder" not in triad("reword m.triad --catalog c.toml --out n.triad").err
    assert "Late payments" in triad("catalog n.triad").out
    old, new = map(TriadExplainer.load, ("m.triad", "n.triad"))
    assert old.model_digest == new.model_digest and old.digest != new.digest


def test_a_special_code_is_not_forced_along_a_monotone_axis(triad):
    DATA.assign(late=X["late"].mask(X["noise"] > 1, -9)).to_csv("data.csv", index=False)
    starter = triad("catalog data.csv --target outcome").out
    Path("c.toml").write_text(
        'special = [{ value = -9, code = "late", missing = true }]\n' + starter
    )
    command = f"{FIT} --catalog c.toml --monotone late=up"
    triad(command).refused("'late'", "--allow-monotone-special")
    assert "monotone constraint on 'late'" in triad(f"{command} --allow-monotone-special").err
    assert "special codes" in triad("inspect m.triad").out


@pytest.mark.parametrize(
    ("old", "new", "phrase"),
    [
        ("data.csv", "absent.csv", "absent.csv"),
        ("outcome", "outcom", "'outcome'"),
        ("Bad", "1", "'Bad', 'Good'"),
        ("outcome", "job", "multiclass"),
        ("m.triad", "data.csv", "one of the inputs"),
        ("m.triad", "m.bin", ".triad"),
        ("m.triad", "nowhere/m.triad", "does not exist"),
        ("--bags 2", "--bags 1", "from 2"),
        ("--bags 2", "--baseline cutoff", "needs a cutoff"),
        ("--bags 2", "--bags 2 --cutoff -50", "raw score"),
        ("--bags 2", "--cutoff nan", "finite"),
        ("--bags 2", "--catalog absent.toml", "absent.toml"),
        ("--bags 2", "--monotone job=up", "numeric"),
        ("--bags 2", "--monotone late", "COL=up"),
        ("--bags 2", "--weight job", "numeric"),
        ("--bags 2", "--weight income", "present"),
        ("--bags 2", "--seed -1", "seed"),
    ],
)
def test_a_mistake_gets_one_message_and_loses_nothing(triad, old, new, phrase):
    Path("m.triad").write_text("old")
    triad(FIT.replace(old, new)).refused(phrase)
    assert Path("m.triad").read_text() == "old"


def test_inspect_and_export(triad, exact_bundle):
    shown = triad(f"inspect {exact_bundle}").out
    assert TriadExplainer.load(exact_bundle).digest in shown and "debt ratio" in shown
    assert triad(f"export {exact_bundle} --out scorer").status == 0
    assert {p.name for p in Path("scorer").iterdir()} == {
        "model.txt",
        "encoding.json",
        "test_vectors.json",
        "model_digest",
    }
    triad("inspect data.csv").refused("not a TRIAD bundle")


def test_names_reach_the_terminal_as_text(triad):
    DATA.rename(columns={"late": "[red]\x1b[2J"}).to_csv("data.csv", index=False)
    triad(FIT)
    shown = triad("inspect m.triad").out
    assert "[red]\\x1b[2J" in shown and "\x1b" not in shown


def test_the_demo_tells_a_thin_file_from_a_bad_record(triad):
    outcome = triad("demo")
    reason = next(line for line in outcome.out.splitlines() if "reason 1" in line)
    assert re.search("No payment history.*Delinquency", reason) and "grpcurl" in outcome.out
    assert re.search(r"notice +ready +ready", outcome.out)
    supply, pay_down = outcome.out.splitlines()[-2:]
    assert "approved with x0 supplied" in supply and "approved with x1 at -" in pay_down
    assert TriadExplainer.load("triad-demo/thin_file.triad").mode == "exact"
    assert '"x0": null' in Path("triad-demo/request.json").read_text()
