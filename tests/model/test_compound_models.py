"""Models with derived features, computed columns and members, assembled by hand."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression

from tests.support.formulas import A, B, formula
from triad_server.bundle.scoring_models import (
    identity_of,
    model_digest,
    scoring_message,
    scoring_model_from,
)
from triad_server.errors import ModelError
from triad_server.frameworks.registry import read_model
from triad_server.method.approximate import contributions_of
from triad_server.model.additive import Linear, ScoreTable, Tables
from triad_server.model.columns import Column
from triad_server.model.computed_columns import ComputedColumn, Lookup
from triad_server.model.link import Calibration, Link, LinkKind
from triad_server.model.schema import UNSEEN_LEVEL, Feature, Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.trees import Tree, forest_of

IDENTITY, LOGIT, PROBABILITY = (
    Link(kind) for kind in (LinkKind.IDENTITY, LinkKind.LOGIT, LinkKind.PROBABILITY)
)
NUMBERS = Schema((Feature("a"), Feature("b")))
NAN = np.nan


def linear(base, *coefficients, link=IDENTITY):
    return ScoringModel(NUMBERS, (Column(0), Column(1)), Linear(base, np.array(coefficients)), link)


def stump(threshold, low, high):
    """Half the training rows went each way, and a blank goes left."""
    nodes = (
        [1, -1, -1],
        [2, -1, -1],
        [0] * 3,
        [threshold] * 3,
        [True] * 3,
        [0, low, high],
        [2, 1, 1],
    )
    return forest_of([Tree(*map(np.array, nodes))], 1, 0.0, "<=", "float64")


def reloaded(model):
    data = scoring_message(model, identity_of(model)).SerializeToString()
    bare = Schema(tuple(replace(feature, expression=None) for feature in model.schema.features))
    return scoring_model_from(memoryview(data), bare)


def explained(model, rows, expected_scores):
    """Check the scores and their sums, before and after a save, and return the contributions."""
    loaded, results = reloaded(model), []
    assert (loaded.schema, model_digest(loaded)) == (model.schema, model_digest(model))
    for each in model, loaded:
        np.testing.assert_allclose(each.raw_scores(rows), expected_scores, rtol=0, atol=1e-12)
        contributions = contributions_of([each])
        results.append(contributions.of_first(rows))
        totals = results[-1].sum(axis=1) + contributions.intercept
        np.testing.assert_allclose(totals, expected_scores, rtol=0, atol=1e-9)
    np.testing.assert_array_equal(*results)
    return results[0]


def centred(model, rows):
    return model.centred_on(np.array(rows, dtype=float), np.ones(len(rows)))


def ratio_model(operation="/"):
    schema = Schema((*NUMBERS.features, Feature("ratio", expression=formula(operation, A, B))))
    return ScoringModel(schema, (Column(2),), stump(0.4, -1, 3), LOGIT, identity="library text")


def test_a_model_may_see_a_derived_feature_and_not_its_inputs():
    model = ratio_model()
    rows = model.schema.with_derived(np.array([[1, 4], [3, 4], [3, 0], [NAN, 1]]))
    contributions = explained(model, rows, [-1, 3, -1, -1])
    np.testing.assert_allclose(contributions, [[0, 0, -2], [0, 0, 2], [0, 0, -2], [0, 0, -2]])
    assert model.scored_features == {2}
    assert model.is_additive
    # A field moves what is derived from it, and a derived feature can move alone.
    assert model.what_if(rows[1], 0, np.array([1.6, 1.7])).tolist() == [-1, 3]
    assert model.what_if(rows[1], 2, np.array([0.4, 0.5])).tolist() == [-1, 3]


def test_a_linear_model_may_read_a_formula_of_one_field():
    logarithm = ComputedColumn((Column.filling(0, 1.0),), formula("log", A))
    model = replace(linear(0.5, 2, -1), columns=(logarithm, Column(1)))
    model = centred(model, [[1, 0], [np.e**2, 4]])
    contributions = explained(model, np.array([[np.e**3, 1], [NAN, 2]]), [5.5, -1.5])
    np.testing.assert_allclose(contributions, [[4, 1], [-2, 0]])
    # The guard refuses a score that is not finite. A blank would have passed for log(1).
    assert np.isinf(model.raw_scores(np.array([[0.0, 1], [-1, 1]]))).all()


def test_a_combination_of_levels_is_shared_equally_among_its_features():
    job, home = Feature.of_levels("job", ["x", "y"]), Feature.of_levels("home", ["own", "rent"])
    lookup = Lookup(np.array([[1, 0], [0, 1], [0, NAN]]), np.array([0.9, 0.2, 0.7]), default=0.1)
    column = ComputedColumn((Column(0), Column(2)), lookup)
    model = ScoringModel(Schema((job, Feature("age"), home)), (column,), stump(0.5, 0, 8), LOGIT)
    rows = np.array([[1, 30, 0], [0, 30, 1], [0, 30, NAN], [1, 30, 1], [UNSEEN_LEVEL, 30, 0]])
    contributions = explained(model, rows, [8, 0, 8, 0, 0])
    np.testing.assert_allclose(contributions, np.outer([1, -1, 1, -1, -1], [2, 0, 2]))
    assert not model.is_additive
    swap = Column.of_levels(0, job, [1, 0], NAN, UNSEEN_LEVEL)
    recoded = model.behind(model.schema, [swap, Column(1), Column(2)])
    assert recoded.raw_scores(np.array([[0.0, 30, 0], [1, 30, 0]])).tolist() == [8, 0]
    with pytest.raises(ModelError, match="exactly one value"):
        Lookup(np.array([[0.0], [-0.0]]), np.array([1.0, 2]), 0)


def test_each_members_contributions_are_scaled_by_the_secant_of_its_link():
    cells = np.array([[0, 0, 0], [0, 1, 2], [0, 3, 6.0]])
    pair = Tables(2, 1.0, (ScoreTable((0, 1), (np.array([0.5]),) * 2, cells),))
    members = [
        linear(0, np.log(2), np.log(1.5), link=LOGIT),
        replace(linear(0, 0, 0), predictor=pair),
    ]
    model = ScoringModel.sum_of(members, [4, 0.5], IDENTITY, base=10)
    with pytest.raises(ModelError, match="means over its training rows"):
        contributions_of([model])
    model = centred(model, [[0, 0]])
    # In the last row the logistic member's contributions cancel, so its secant is the tangent.
    rows = np.array([[1, 1], [0, 0], [np.log(1.5), -np.log(2)]])
    contributions = explained(model, rows, [10 + 3 + 3.5, 10 + 2 + 1, 10 + 2 + 1])
    expected = [
        np.log([2, 1.5]) / np.log(3) + 1.25,
        [0, 0],
        np.log(2) * np.log(1.5) * np.array([1, -1]),
    ]
    np.testing.assert_allclose(contributions, expected, atol=1e-7)
    assert model.predictor.score_bounds() == (10 + 0 + 0.5, 10 + 4 + 3.5)
    assert model.edges(1).tolist() == [np.nextafter(0.5, 0)]


@pytest.fixture(scope="module")
def loans():
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.normal(size=(300, 3)), columns=["a", "b", "c"])
    return X, (X["a"] * X["b"] + X["c"] + random.normal(size=300) > 0).astype(int)


def neutral(estimator, X):
    return read_model(estimator).tie(X, ()).model


def soft_vote(vote, X):
    members = [neutral(estimator, X) for estimator in vote.estimators_]
    return ScoringModel.sum_of(members, np.divide(vote.weights, sum(vote.weights)), PROBABILITY)


def voters():
    kinds = [
        ("line", LogisticRegression()),
        ("forest", RandomForestClassifier(5, max_depth=4, random_state=0)),
        ("boosted", GradientBoostingClassifier(n_estimators=8, random_state=0)),
    ]
    return VotingClassifier(kinds, voting="soft", weights=[1, 2, 3])


def test_a_soft_vote_scores_as_scikit_learn_does(loans):
    X, y = loans
    vote = voters().fit(X, y)
    model = centred(soft_vote(vote, X), X.to_numpy())
    explained(model, X.to_numpy(), vote.predict_proba(X)[:, 1])
    # The forest takes a blank, but the other members do not.
    assert not any(feature.takes_missing for feature in model.schema.features)
    trials = X.iloc[[7] * 50].assign(b=np.linspace(-3, 3, 50))
    curve = model.what_if(X.to_numpy()[7], 1, trials["b"].to_numpy())
    np.testing.assert_allclose(curve, vote.predict_proba(trials)[:, 1], rtol=0, atol=1e-12)


def test_the_calibrated_folds_of_a_soft_vote_score_as_scikit_learn_does(loans):
    X, y = loans
    calibrated, folds = CalibratedClassifierCV(voters(), cv=2).fit(X, y), []
    for fold in calibrated.calibrated_classifiers_:
        (sigmoid,) = fold.calibrators
        link = replace(PROBABILITY, calibration=Calibration(True, -sigmoid.a_, -sigmoid.b_))
        folds.append(replace(soft_vote(fold.estimator, X), link=link))
    model = centred(ScoringModel.sum_of(folds, [0.5, 0.5], PROBABILITY), X.to_numpy())
    explained(model, X.to_numpy(), calibrated.predict_proba(X)[:, 1])


def test_the_model_digest_covers_all_that_a_score_reads_and_no_training_means():
    def vote(weight=1, coefficient=1, link=LOGIT):
        return ScoringModel.sum_of([linear(0, coefficient, 1, link=link)], [weight], IDENTITY)

    def computed(function):
        return replace(linear(0, 1, 1), columns=(ComputedColumn((Column(0),), function), Column(1)))

    models = [
        *(ratio_model(operation) for operation in "/*"),
        *(vote(), vote(weight=2), vote(coefficient=2), vote(link=IDENTITY)),
        *(computed(formula(operation, A)) for operation in ("log", "sqrt")),
        *(computed(Lookup(np.zeros((1, 1)), np.ones(1), default)) for default in (0, 1)),
    ]
    assert len(set(map(model_digest, models))) == len(models)
    assert model_digest(centred(vote(), [[3, 4]])) == model_digest(vote())


def test_a_saved_ensemble_cannot_nest_without_limit():
    model = linear(0, 1, 1)
    for _ in range(9):
        reloaded(model)
        model = ScoringModel.sum_of([model], [1], IDENTITY)
    with pytest.raises(ValueError, match="nests too deeply"):
        reloaded(model)
