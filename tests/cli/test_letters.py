"""Wording, policy and imputation from the command line."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from tests.support.boosters import assert_scores, train
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_lgbm_gam

X, Y = make_portfolio(800)
# Both ends of `accounts` are bad.
X["accounts"] = np.where(
    Y, np.resize([0, 1, 9, 10, 5], 800), np.resize([4, 5, 6, 0, 10, 5, 4], 800)
)
DATA = X.assign(bad=Y)
COMMON = "--target bad --adverse 1 --bags 2 --out m.triad"
FIT, PACK = f"fit data.csv {COMMON}", f"pack model.txt --data data.csv {COMMON}"
FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1-gam.triad"


@pytest.fixture(autouse=True)
def data_file(triad):
    DATA.to_csv("data.csv", index=False)


def reasons_of(path):
    return TriadExplainer.load(path).explain(X).reasons()


def test_a_refused_catalog_does_not_cost_the_fit(triad):
    starter = triad("catalog data.csv --target bad").out.replace("placeholder = true", "")
    Path("c.toml").write_text(re.sub(r"(high|low)_code = .*", "", starter))
    refused = triad(f"{FIT} --catalog c.toml")
    assert refused.status == 2 and not Path("m.triad").exists()
    assert re.search(
        r"'accounts' is cited as too high on \d+ letters, as too low.*m.triad.draft", refused.err
    )

    assert 'high_code = "accounts_HIGH_"' in triad("catalog m.triad.draft").out
    Path("c.toml").write_text(starter)
    finished = triad("reword m.triad.draft --catalog c.toml --out n.triad")
    assert finished.status == 0 and "you may delete m.triad.draft" in finished.err
    triad(f"{FIT} --catalog c.toml")
    assert Path("n.triad").read_bytes() == Path("m.triad").read_bytes()


def test_an_undeclared_code_for_unknown_is_named(triad):
    DATA.assign(accounts=X["accounts"].mask(X.index < 5, 99999999)).to_csv("data.csv", index=False)
    starter, named = triad("catalog data.csv --target bad"), "'accounts' is 99999999 in several"
    assert named in starter.err
    told = triad(FIT).err
    assert named in told and "`special`" in told and "--missing 99999999" in told
    special = 'special = [{ value = 99999999, code = "accounts_MISSING", missing = true }]\n'
    Path("c.toml").write_text(special + starter.out)
    for declared in "--catalog c.toml", "--missing 99999999":
        built = triad(f"{FIT} {declared}")
        assert built.status == 0 and named not in built.err


def test_a_bundles_own_catalog_is_accepted_as_it_stands(triad):
    triad(f"{FIT} --cutoff 0")
    triad("catalog m.triad --out c.toml")
    assert triad("reword m.triad --catalog c.toml --out n.triad").status == 0


def test_policy_gives_what_a_build_with_that_cutoff_gives(triad):
    built = triad(f"{FIT} --cutoff-probability 0.4 --points 600 50 20").out
    direct, declined = (
        reasons_of("m.triad"),
        TriadExplainer.load("m.triad").explain(X).decisions["declined"],
    )
    # The odds of good are 1.5, which is 600 - 20 * log2(50 / 1.5) points.
    scales = "Cutoff: a raw score of -0.405465, which is a probability of 40.0% and 498.8 points."
    assert (
        f"{scales} It declines {declined.mean():.1%} of the training rows ({declined.sum()} of"
        in built
    )

    triad(f"{FIT} --max-reasons 2")
    Path("data.csv").unlink()
    told = triad("policy m.triad --points 600 50 20 --cutoff-probability 0.4 --out n.triad").out
    share = float(re.search(rf"{scales} It declines about (\S+)%", told)[1]) / 100
    assert share == pytest.approx(declined.mean(), abs=25 / 800)
    assert_frame_equal(reasons_of("n.triad"), direct.query("rank <= 2").reset_index(drop=True))
    old, new = map(TriadExplainer.load, ("m.triad", "n.triad"))
    assert old.model_digest == new.model_digest and old.digest != new.digest
    assert re.search(
        r"possible scores +\S+ to \S+ as a raw score; .* as points", triad("inspect n.triad").out
    )


def test_a_bundle_of_format_1_is_told_what_another_cutoff_needs(triad):
    triad(f"policy {FORMAT_1} --cutoff 0.123 --out n.triad").refused("profile", "upgrade --data")
    assert triad(f"policy {FORMAT_1} --max-reasons 2 --out n.triad").status == 0
    assert TriadExplainer.load("n.triad").model_digest == TriadExplainer.load(FORMAT_1).model_digest


def test_rewording_on_other_rows_or_without_the_weights_is_refused(triad):
    weighted = DATA.assign(weight=np.where(Y, 1, 10))
    weighted.to_csv("data.csv", index=False)
    triad(f"{FIT} --weight weight")
    special = 'special = [{ value = -99, code = "late_MISSING", missing = true }]\n'
    Path("c.toml").write_text(special + triad("catalog m.triad").out)
    reword = "reword m.triad --catalog c.toml --data data.csv --out n.triad"
    triad(reword).refused("which had weights", "--weight")
    weighted.assign(late=X["late"][::-1].to_numpy()).to_csv("data.csv", index=False)
    triad(f"{reword} --weight weight").refused("not the model's 800 training rows")
    weighted.sample(frac=1, random_state=0).to_csv("data.csv", index=False)
    assert triad(f"{reword} --weight weight").status == 0
    assert_frame_equal(reasons_of("n.triad")[["gap"]], reasons_of("m.triad")[["gap"]], atol=1e-12)


def test_the_command_and_python_build_the_same_bundle(triad):
    frame = X.assign(sex=[0, 1] * 400, id=range(800))
    frame.assign(bad=Y).to_csv("data.csv", index=False)
    told = triad(f"{FIT} --cutoff 0").err
    assert "left out column 'sex': its name says sex" in told
    explainer = TriadExplainer(fit_lgbm_gam(frame, Y, n_bags=2), frame, adverse="high", cutoff=0)
    assert explainer.digest == TriadExplainer.load("m.triad").digest
    assert explainer.provenance == TriadExplainer.load("m.triad").provenance
    triad(f"{FIT} --keep SEX")
    assert TriadExplainer.load("m.triad").feature_names == [*X, "sex"]


def test_pack_with_fills_and_production_scores(triad):
    filled = X.fillna({"income": 0.0, "job": "sales"})
    booster = train(filled, Y)
    booster.save_model("model.txt")
    DATA.assign(score=booster.predict(filled, raw_score=True)).to_csv("data.csv", index=False)
    fills = "--impute income=0 --impute JOB=sales --score score"
    triad(f"{PACK} {fills}".replace("=0", "=30000")).refused("the given scores differ")
    triad(f"{PACK} --impute income").refused("COL=VALUE")
    assert "800 applicants" in triad(f"{PACK} {fills} --applicants data.csv").out
    assert_scores(TriadExplainer.load("m.triad"), X, booster.predict(filled, raw_score=True))
    assert "income_MISSING" in set(reasons_of("m.triad")["code"])


def test_pack_stores_no_addresses(triad):
    frame = X.assign(email=pd.Categorical([f"applicant{at}@example.test" for at in range(800)]))
    train(frame, Y).save_model("model.txt")
    frame.assign(bad=Y).to_csv("data.csv", index=False)
    triad(PACK).refused("'email' looks like an identifier")


def test_a_file_has_room_for_inquiries_past_the_limit(triad):
    triad(FIT)
    Path("c.toml").write_text('inquiries = ["late"]\n' + triad("catalog m.triad").out)
    triad("reword m.triad --catalog c.toml --out m.triad")
    triad("explain m.triad data.csv --max-reasons 1 --out reasons.csv")
    lines = pd.read_csv("reasons.csv")
    assert set(lines["reason_2_features"].dropna()) == {"late"} and "reason_3_code" not in lines


def test_a_file_of_no_known_kind_is_told_what_is_supported(triad):
    Path("model.txt").write_text("<PMML/>")
    triad(PACK).refused("not a kind of file", "save_model()", "to_json()")


def test_applicants_are_read_like_any_file_and_before_the_fit(triad, capsys):
    applicants = X.sample(500, random_state=0).assign(share=[1, 3] * 250)
    applicants.rename(columns=str.upper).to_csv("a.csv", index=False, sep=";", decimal=",")
    given = "--cutoff 0 --applicants a.csv --applicants-weight share"
    assert "Baselines and drift: 500 applicants, weighted" in triad(f"{FIT} {given}").out
    assert re.search("population +500 applicants, weighted", triad("inspect m.triad").out)
    options = {"cutoff": 0, "applicants": applicants, "applicants_weight": "share"}
    direct = TriadExplainer(fit_lgbm_gam(X, Y, n_bags=2), X, adverse="high", **options)
    assert direct.digest == TriadExplainer.load("m.triad").digest

    capsys.readouterr()
    applicants.assign(job=applicants["job"].str.upper()).to_csv("a.csv", index=False)
    triad(f"policy m.triad {given} --out n.triad").refused("'job'", "case or spacing")
    applicants.drop(columns="late").to_csv("a.csv", index=False)
    triad(f"{FIT} {given}").refused("a.csv", "'late'")


def test_upgrade_in_place_leaves_the_bundle_alone_until_it_succeeds(triad):
    Path("m.triad").write_bytes(FORMAT_1.read_bytes())
    make_portfolio(400)[0].to_csv("data.csv", index=False)
    assert re.search("reason rules +older", triad("inspect m.triad").out)
    upgrade = "upgrade m.triad --out m.triad"
    triad(upgrade).refused("--data")
    triad(f"{upgrade} --data data.csv").refused('low_code = "INCOME"', "triad catalog m.triad")
    assert Path("m.triad").read_bytes() == FORMAT_1.read_bytes()
    Path("c.toml").write_text(triad("catalog m.triad").out.replace("placeholder = true", ""))
    assert "would be held" in triad(f"{upgrade} --data data.csv --catalog c.toml").err
    assert re.search("reason rules +today's", triad("inspect m.triad").out)
