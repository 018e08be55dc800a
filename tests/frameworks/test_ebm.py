import copy
import json

import numpy as np
import pandas as pd
import pytest
from interpret.glassbox import (
    ExplainableBoostingClassifier,
    ExplainableBoostingRegressor,
    merge_ebms,
)
from interpret.privacy import DPExplainableBoostingClassifier
from pytest import approx

from tests.support.boosters import assert_scores
from tests.support.portfolios import make_portfolio
from triad_server import TriadExplainer, fit_bagged
from triad_server.errors import InputError, ModelError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

X, Y = make_portfolio(800)
QUICK = {"outer_bags": 3, "max_rounds": 80, "max_bins": 32, "max_interaction_bins": 8, "n_jobs": 1}


def fit(frame=X, y=Y, weights=None, kind=ExplainableBoostingClassifier, **options):
    return kind(**QUICK | {"interactions": 0} | options).fit(frame, y, weights)


@pytest.fixture(scope="module")
def ebm():
    """`late` is only in a pair, `noise` is in nothing, and the terms are out of feature order."""
    model = fit(interactions=[(2, 1), (3, 0), (0, 1, 3)], exclude=[(2,), (4,)])
    return model.remove_terms([1])


def test_values_on_every_cut_of_every_order(ebm):
    random = np.random.default_rng(0)
    probes = X.sample(600, random_state=0).astype({"job": object})
    for at in (0, 1, 2):
        cuts = np.concatenate(ebm.bins_[at])
        values = np.concatenate([cuts, np.nextafter(cuts, -np.inf), [np.nan]])
        probes[X.columns[at]] = random.choice(values, 600)
    probes.iloc[::9, 3] = "pilot"
    result = assert_scores(
        TriadExplainer(ebm, X, pair_split="half"), probes, ebm.decision_function(probes)
    )
    assert result.channels.query("feature == 'noise'")[["I", "D", "M", "w"]].eq(0).all(axis=None)


def test_terms_are_the_models_own_tables(ebm):
    terms = TriadExplainer(ebm, X).terms
    assert [term.name for term in terms] == ebm.term_names_
    for term, deviations, mass in zip(
        terms, ebm.standard_deviations_, ebm.bin_weights_, strict=True
    ):
        assert term.v == approx(deviations**2) and (term.n == mass).all()
        assert np.average(term.f, weights=term.n) == approx(0, abs=1e-12)


def test_a_pair_cell_with_a_score_and_no_mass_is_all_density():
    grid = pd.DataFrame(np.random.default_rng(0).integers(2, size=(600, 2)), columns=["a", "b"])
    seen = grid[grid.sum(axis=1) < 2].astype(float)
    y = seen["a"] * 2 - seen["b"] + np.random.default_rng(1).normal(size=len(seen))
    model = fit(seen, y, kind=ExplainableBoostingRegressor, interactions=[(0, 1)], exclude="mains")
    corner = pd.DataFrame({"a": [1.0], "b": [1.0]})
    channels = assert_scores(TriadExplainer(model, seen), corner, model.predict(corner)).channels
    assert channels["I"].eq(0).all() and channels["D"].ne(0).all()


def test_mass_sums_sample_weights():
    weights = np.where(Y, 3.0, 1.0)
    term = TriadExplainer(fit(weights=weights), X, sample_weight=weights).terms[0]
    assert term.n[0] == weights[X["income"].isna()].sum()


@pytest.mark.parametrize("detail", ["interpretable", "mergeable", "all"])
def test_the_json_export_gives_the_same_answers(ebm, detail, tmp_path):
    ebm.to_json(tmp_path / "ebm.json", detail=detail)
    live, exported = (TriadExplainer(model, X) for model in (ebm, tmp_path / "ebm.json"))
    pd.testing.assert_frame_equal(exported.explain(X).channels, live.explain(X).channels)
    assert exported.model_digest == live.model_digest


def test_a_minimal_export_is_refused(ebm):
    with pytest.raises(ModelError, match='detail="all"'):
        TriadExplainer(ebm.to_jsonable(detail="minimal"), X)


def test_text_in_a_numeric_feature_is_an_error_and_not_a_score_of_zero(ebm):
    with pytest.raises(InputError, match="'income'"):
        TriadExplainer(ebm, X).explain(X.head(1).assign(income="ask the branch"))


@pytest.fixture(scope="module")
def flagged():
    frame = pd.DataFrame({"flag": X["late"] > 0})
    return frame, fit(frame, feature_types=["nominal"])


def test_a_level_matches_however_it_is_typed(flagged):
    frame, model = flagged
    typings = pd.DataFrame({"flag": pd.Series(["1", "1.0", "true", 1.0], dtype=object)})
    assert_scores(TriadExplainer(model, frame), typings, model.decision_function([[True]] * 4))


def test_booleans_stored_by_an_old_interpretml_are_not_scored_as_zero(flagged):
    frame, model = flagged
    old = copy.deepcopy(model)
    old.bins_[0] = [{"False": 1, "True": 2}]
    with pytest.raises(ModelError, match="read some input differently"):
        TriadExplainer(old, frame)
    assert_scores(TriadExplainer(old.to_jsonable(), frame), frame, model.decision_function(frame))


WITHOUT_DEVIATIONS = {
    "one bag": lambda: fit(outer_bags=1),
    "no validation": lambda: fit(validation_size=0, max_rounds=600),
    "monotonized": lambda: fit().monotonize("income"),
}


@pytest.mark.parametrize("name", WITHOUT_DEVIATIONS)
def test_a_term_without_a_usable_deviation_needs_replicas(name):
    model = WITHOUT_DEVIATIONS[name]()
    for given in (model, *map(model.to_jsonable, ("interpretable", "mergeable"))):
        with pytest.raises(ModelError, match=r"'income'.*bootstrap replicas"):
            TriadExplainer(given, X)
    for given in (model, model.to_jsonable()):
        fitted = fit_bagged(given, X, Y, n_bags=4)
        explainer = TriadExplainer(fitted, X)
        assert_scores(explainer, X, model.decision_function(X))
        bags = [replica.export.terms[0] for replica in fitted.replica_sources]
        at_missing = [
            bag.scores[0] - np.average(bag.scores, weights=bag.bin_weights) for bag in bags
        ]
        assert 0 < explainer.terms[0].v[0] == approx(np.var(at_missing, ddof=1))


def test_replicas_trained_elsewhere_give_the_variance():
    resamples = np.random.default_rng(0).integers(len(X), size=(3, len(X)))
    replicas = [fit(X.iloc[rows], Y.iloc[rows], outer_bags=1) for rows in resamples]
    term = TriadExplainer(fit(outer_bags=1), X, replicas=replicas).terms[0]
    shapes = np.array([replica.eval_terms(X)[:, 0] for replica in replicas])
    at_missing = (shapes - shapes.mean(axis=1, keepdims=True))[:, X["income"].isna()].mean(axis=1)
    assert term.v[0] == approx(at_missing.var(ddof=1))


def test_negative_deviations_after_scaling_keep_their_size(ebm):
    flipped = copy.deepcopy(ebm).scale(0, -1)
    assert TriadExplainer(flipped, X).terms[0].v == approx(ebm.standard_deviations_[0] ** 2)


def test_a_score_that_rises_with_good_gives_the_same_reasons_when_low_is_adverse():
    model = fit(y=Y.map({1: "Bad", 0: "Good"}))
    assert model.classes_[1] == "Good"
    no_income = X.head(1).assign(income=np.nan, late=0.0, job="office", **{"debt ratio": 0.1})
    assert (
        TriadExplainer(model, X, adverse="low").explain(no_income).reasons()["code"][0]
        == "income_MISSING"
    )
    with pytest.raises(InputError, match="never guesses"):
        TriadExplainer(model, X).explain(no_income).reasons()


def test_a_regressors_raw_score_is_before_its_link():
    model = fit(y=Y + X["late"], kind=ExplainableBoostingRegressor, objective="poisson_deviance")
    assert_scores(TriadExplainer(model, X), X, np.log(model.predict(X)))


def test_a_model_fitted_on_an_array_takes_a_frames_names():
    numbers = X.drop(columns="job")
    model = fit(numbers.to_numpy(), interactions=1)
    explainer = TriadExplainer(model, numbers)
    assert explainer.feature_names == list(numbers.columns)
    assert_scores(explainer, numbers, model.decision_function(numbers.to_numpy()))


def test_multiclass_is_refused_by_name():
    with pytest.raises(ModelError, match="multiclass"):
        TriadExplainer(fit(y=Y + (X["late"] > 0)), X)


def test_a_damaged_export_is_an_error_whichever_part_is_hit(flagged):
    frame, model = flagged
    document = json.loads(json.dumps(model.to_jsonable(detail="interpretable")))

    def places(node):
        for key in node if isinstance(node, dict) else range(len(node)):
            yield node, key
            if isinstance(node[key], dict | list):
                yield from places(node[key])

    refused = 0
    for node, key in list(places(document)):
        original = node[key]
        for node[key] in (None, "x", [], {}, -1, [[0]], "nan", 10**400):
            try:
                TriadExplainer(document, frame)
            except ValueError as error:
                assert type(error).__module__ == "triad_server.errors", (key, node[key])
                refused += 1
        node[key] = original
    assert refused > 150


UNUSUAL = {
    "excluded category": lambda: fit(exclude=["job"]),
    "excluded category, one bag": lambda: fit(exclude=["job"], outer_bags=1),
    "swept": lambda: fit().remove_terms(["job"]).sweep(),
    "merged": lambda: merge_ebms([fit(random_state=seed) for seed in (0, 1)]),
    "merged, monotonized": lambda: merge_ebms([fit(), fit(X[:500], Y[:500])]).monotonize("late"),
}


@pytest.mark.parametrize("name", UNUSUAL)
def test_unusual_ebms_and_their_exports(name):
    model, quick = UNUSUAL[name](), {"max_rounds": 10}
    for given in (model, model.to_jsonable()):
        explainer = TriadExplainer(fit_bagged(given, X, Y, 2, params=quick), X, adverse="high")
        assert_scores(explainer, X, model.decision_function(X))


def test_a_private_ebm_gets_private_replicas_and_a_warning(caplog):
    frame, kinds = (
        X.fillna({"income": 0, "job": "None"}),
        ["continuous"] * 3 + ["nominal", "continuous"],
    )
    model = DPExplainableBoostingClassifier(
        feature_types=kinds, epsilon=8, max_rounds=40, random_state=0
    )
    for given in (model.fit(frame, Y), model.to_jsonable()):
        fitted = fit_bagged(given, frame, Y, 2)
        assert_scores(TriadExplainer(fitted, frame), frame, model.decision_function(frame))
        assert [each.export.parameters["epsilon"] for each in fitted.replica_sources] == [8, 8]
    assert "privacy guarantee does not cover" in caplog.text


def test_parameters_that_interpretml_has_dropped_are_left_out(caplog):
    export = fit(outer_bags=1).to_jsonable()
    export["ebm"]["implementation_params"]["greediness"] = 0.5
    assert len(fit_bagged(export, X, Y, 2).replicas) == 2
    assert "without 'greediness'" in caplog.text
    with pytest.raises(InputError, match="no parameter 'greediness'"):
        fit_bagged(export, X, Y, 2, params={"greediness": 0.5})


@pytest.mark.parametrize("directions", [[0, 0, 0, 0, 1], {"noise": 1}], ids=str)
def test_an_exports_monotone_constraints_come_from_params(directions, caplog):
    export = fit(outer_bags=1, monotone_constraints=[0, 0, 0, 0, 1]).to_jsonable()

    def replicas_rise(fitted):
        tables = (replica.export.terms[4].scores[1:-1] for replica in fitted.replica_sources)
        return all(np.diff(table).min() >= -1e-12 for table in tables)

    told = fit_bagged(export, X, Y, 2, params={"monotone_constraints": directions})
    assert replicas_rise(told) and "no monotone constraint" not in caplog.text
    assert TriadExplainer(told, X).provenance.monotone == ("noise",)
    assert not replicas_rise(fit_bagged(export, X, Y, 2))
    assert "no monotone constraint" in caplog.text
    with pytest.raises(InputError, match="each of the 5 features"):
        fit_bagged(export, X, Y, 2, params={"monotone_constraints": [1]})
