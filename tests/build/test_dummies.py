"""Models that were trained on dummies. The library scores pandas' own dummies, for comparison."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMClassifier
from pytest import approx
from sklearn.linear_model import LogisticRegression

from triad_server import TriadExplainer, fit_bagged
from triad_server.build.dummy_factors import dummy_groups, factors_of
from triad_server.build.fitted import tie_to_data
from triad_server.build.from_files import pack_file, starter_for_file
from triad_server.build.preparation import Preparation
from triad_server.build.training_file import Roles
from triad_server.data import open_table
from triad_server.data.frames import plain_rows
from triad_server.errors import CatalogError, DataError
from triad_server.frameworks.registry import read_model
from triad_server.frameworks.training import Bagging
from triad_server.reasons.catalog import Catalog
from triad_server.reasons.levers import Lever, Move

RANDOM = np.random.default_rng(0)
RAW = pd.DataFrame(
    {
        "debt": RANDOM.normal(size=600).round(2),
        "job": RANDOM.choice(["clerk", "own firm", "sales", None], 600, p=[0.2, 0.2, 0.4, 0.2]),
        "term": RANDOM.choice([12, 36, 60], 600),
    }
)
BAD = RANDOM.logistic(size=600) < RAW["debt"] + 2 * (RAW["job"] == "sales") - RAW["term"] / 30


def dummies_of(frame=RAW, **options):
    return pd.get_dummies(frame, columns=["job", "term"], **options)


def booster(data, **options):
    options = {"max_depth": 1, "learning_rate": 0.5, "n_jobs": 1, "verbose": -1} | options
    return LGBMClassifier(n_estimators=12, **options).fit(data, BAD)


def tied(data, raw=RAW, **options):
    model = LogisticRegression().fit(data, BAD)
    return model, tie_to_data(read_model(model), raw, **options)


@pytest.mark.parametrize(
    "data",
    [
        dummies_of(),
        dummies_of(drop_first=True),
        dummies_of(dummy_na=True),
        dummies_of(prefix_sep="="),
        dummies_of(prefix_sep="__"),
        dummies_of().rename(columns=lambda name: re.sub("[ _]", "", name).upper()),
        dummies_of().drop(columns=["job_clerk", "job_sales"]),
        pd.concat([RAW["debt"], pd.get_dummies(RAW["job"], drop_first=True)], axis=1),
    ],
    ids=lambda data: ",".join(data.columns[1:]),
)
def test_the_raw_columns_give_the_librarys_scores(data):
    model, fitted = tied(data)
    assert fitted.schema.names[:2] == ["debt", "job"] and len(fitted.schema) <= 3
    assert fitted.raw_scores(RAW) == approx(model.decision_function(data))


@pytest.mark.parametrize("depth", [1, 2])
def test_a_level_is_explained_as_one_feature_and_a_blank_as_missing(depth):
    model = booster(data := dummies_of(drop_first=True), max_depth=depth)
    explainer = TriadExplainer(fit_bagged(model, RAW, BAD, n_bags=2), RAW, adverse="high")
    result = explainer.explain(RAW)
    assert result.scores["raw_score"].to_numpy() == approx(model.predict(data, raw_score=True))
    job = result.channels.query("feature == 'job'")
    assert job["missing"].tolist() == RAW["job"].isna().tolist()
    # As with reindex(columns, fill_value=0), an unseen level has no dummy.
    unseen = explainer.explain(RAW.head(1).assign(job="pilot")).scores["raw_score"]
    no_job = data.head(1).assign(**dict.fromkeys(data.filter(like="job"), False))
    assert unseen.tolist() == approx(model.predict(no_job, raw_score=True))


def test_pack_takes_the_raw_file_with_a_fill_and_with_replicas(tmp_path):
    data = dummies_of(RAW.fillna({"job": "not known"}))
    paths = [tmp_path / f"{seed}.txt" for seed in range(3)]
    for seed, path in enumerate(paths):
        model = booster(data, subsample=0.8, subsample_freq=1, random_state=seed)
        model.booster_.save_model(path)
    RAW.assign(bad=BAD.astype(int)).to_csv(tmp_path / "raw.csv", index=False)

    def pack(impute):
        table, roles = open_table(tmp_path / "raw.csv"), Roles("bad", "1")
        return pack_file(paths[2], paths[:2], impute, table, roles, Bagging(), Preparation())

    packed = pack({"job": "not known"})
    assert packed.schema.names == ["debt", "job", "term"]
    scores = packed.scorer.raw_scores(plain_rows(RAW, packed.schema))
    assert scores == approx(model.predict(data, raw_score=True))


def test_a_level_that_the_data_lacks_is_refused_only_if_the_model_uses_it():
    model, fitted = tied(data := dummies_of().assign(job_pilot=False))
    assert fitted.raw_scores(RAW) == approx(model.decision_function(data))
    with pytest.raises(DataError, match=r"'job_unknown' .* no such level.*--impute 'job=VALUE'"):
        tied(dummies_of(RAW.fillna({"job": "unknown"})))


def explained(model, scores=None, **options):
    fitted = fit_bagged(model, RAW, BAD, n_bags=2, **options)
    explainer = TriadExplainer(fitted, RAW, adverse="high", scores=scores)
    return explainer.explain(RAW).scores["raw_score"].to_numpy()


@pytest.mark.parametrize("fill", ["sales", "clerk"])
def test_blanks_that_were_filled_with_a_level_must_be_declared(fill):
    model = booster(data := dummies_of(RAW.fillna({"job": fill})))
    with pytest.raises(DataError, match=r"'job' is blank in 1\d\d rows.*--impute 'job=VALUE'"):
        explained(model)
    assert explained(model, impute={"job": fill}) == approx(model.predict(data, raw_score=True))


def test_unfilled_blanks_that_no_refit_proves_need_the_users_word_or_scores():
    data = dummies_of()
    model = LGBMClassifier(n_estimators=5, n_jobs=1, verbose=-1).fit(data[:500], BAD[:500])
    scores = model.predict(data, raw_score=True)
    assert explained(model, impute={"job": None}) == approx(scores)
    assert explained(model, scores) == approx(scores)


def test_levels_that_may_have_been_gathered_into_other_are_refused():
    raw = RAW.assign(job=np.resize(["sales", "Other", "clerk", "pilot"], len(RAW)))
    model = LogisticRegression().fit(dummies_of(raw.replace(["clerk", "pilot"], "Other")), BAD)
    with pytest.raises(DataError, match="2 levels of 'job' have no dummy"):
        TriadExplainer(fit_bagged(model, raw, BAD, n_bags=2), raw)


@pytest.mark.parametrize(
    ("name", "column"),
    [
        ("REASON_HomeImp", "REASON"),
        ("Self_Employed_Yes", "Self_Employed"),
        ("Sex_male", "Sex"),
        ("home=rent", "home"),
        ("late_payment", None),
        ("Credit_History", None),
        ("VALUE_missing", None),
    ],
)
def test_a_lone_dummy_is_worded_by_its_column_if_its_name_shows_a_level(name, column):
    assert factors_of({name: np.arange(9) % 2}).get(name) == column


def test_a_name_that_fits_two_levels_is_refused():
    raw = RAW.assign(job=RAW["job"].replace({"clerk": "1 year", "sales": "< 1 year"}))
    stripped = dummies_of(raw, drop_first=True).rename(columns=lambda n: re.sub(r"\W", "", n))
    with pytest.raises(DataError, match=r"'job_1year' .* does not single out one level"):
        tied(stripped, raw)


def test_a_number_with_a_numbered_name_is_no_dummy():
    with pytest.raises(DataError, match="no column for the model's features 'term_12'"):
        tied(RAW[["debt"]].assign(term_12=RAW["term"] / 12))


@pytest.fixture(scope="module")
def on_dummies():
    data = dummies_of(drop_first=True).assign(has_phone=RAW.index % 2, home_rent=RAW.index % 3 == 0)
    return data, fit_bagged(booster(data), data, BAD, n_bags=2)


def test_dummies_that_callers_send_are_one_factor(on_dummies, tmp_path):
    data, fitted = on_dummies
    reasons = TriadExplainer(fitted, data, adverse="high").explain(data).reasons()
    assert set(reasons["text"]) == {"Value of debt", "Value of job", "Value of term"}
    assert not reasons.duplicated(["row", "code"]).any()
    data.to_csv(tmp_path / "dummies.csv", index=False)
    starter = starter_for_file(open_table(tmp_path / "dummies.csv"), (), ())
    codes = [entry.code for entry in starter.features.values()]
    assert codes == ["debt", "job", "job", "term", "term", "has_phone", "home"]


def test_a_catalog_may_not_word_or_advise_one_dummy_alone(on_dummies):
    data, fitted = on_dummies
    apart = replace(Catalog.from_names(list(data)), placeholder=False, either_way=True)
    with pytest.raises(CatalogError, match="'job_own firm', 'job_sales' are dummies of one column"):
        TriadExplainer(fitted, data, adverse="high", catalog=apart)
    factors = {name: name.split("_")[0] for name in data.filter(regex="job|term")}
    together = replace(Catalog.from_names(list(data), (), factors), placeholder=False)
    worded = together.codes | {"home_rent": "Type of housing"}
    together = replace(together, codes=worded, either_way=True)
    explainer = TriadExplainer(fitted, data, adverse="high", catalog=together)
    with pytest.raises(CatalogError, match="are dummies of one column"):
        explainer.with_catalog(apart)
    named = replace(together, codes=together.codes | {"home_rent": "Value of home_rent"})
    with pytest.raises(CatalogError, match=r"'home_rent' is a dummy.*by the column, 'home'"):
        TriadExplainer(fitted, data, adverse="high", catalog=named)
    for catalog in together, replace(together, placeholder=True):
        with pytest.raises(CatalogError, match="none can be a lever"):
            explainer.with_catalog(replace(catalog, levers=(Lever("term_60", Move.DOWN),)))


def test_flags_are_a_group_only_if_they_exclude_each_other_beyond_chance():
    row = np.arange(600)
    flags = {
        **{f"loan_type_{kind}": row % 3 == kind for kind in (1, 2)},
        "loan_insured": row % 2 == 0,
        **{f"rare_{at}": row == at for at in (1, 2)},
    }
    assert dummy_groups(flags) == {"loan_type": ["loan_type_1", "loan_type_2"]}
