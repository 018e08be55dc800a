"""statsmodels' regressions, against statsmodels' own predictions and standard errors."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from pytest import approx

from triad_server import TriadError, TriadExplainer, fit_bagged

RANDOM = np.random.default_rng(3)
X = pd.DataFrame(RANDOM.normal(size=(400, 2)), columns=["debt", "years"])
BAD = (RANDOM.logistic(size=400) < X["debt"] - 0.5 * X["years"] - 1).astype(int)
DESIGN = sm.add_constant(X)
BINOMIAL = sm.families.Binomial()


def explained(results, data, **options):
    fitted = fit_bagged(results, data, BAD, n_bags=2, **options)
    return TriadExplainer(fitted, data, adverse="high").explain(data)


def coefficients(results, n_bags=4, **options):
    return np.array([r.params for r in fit_bagged(results, X, BAD, n_bags, **options).replicas])


@pytest.mark.parametrize(
    ("design", "data"),
    [
        (DESIGN, DESIGN),
        (DESIGN, X[["years", "debt"]]),
        (X.assign(intercept=1), X),
        (X, X),
        (DESIGN.to_numpy(), X),
        (DESIGN.to_numpy(), DESIGN),
        (DESIGN.to_numpy(), X.to_numpy()),
        (DESIGN, X.to_numpy()),
        (sm.add_constant(X.to_numpy(), prepend=False), X),
    ],
)
def test_the_constant_is_the_intercept_and_no_field(design, data):
    results = sm.GLM(BAD, design, BINOMIAL).fit()
    result = explained(results, data)
    assert result.decisions["probability"].to_numpy() == approx(results.predict(), abs=1e-12)
    assert result.channels["feature"].nunique() == 2


def test_prepare_may_add_the_constant_to_an_array():
    results = sm.Logit(BAD, DESIGN).fit(disp=0)
    result = explained(results, X, prepare=lambda frame: np.insert(frame.to_numpy(), 0, 1, axis=1))
    assert result.decisions["probability"].to_numpy() == approx(results.predict(), abs=1e-9)


def test_a_field_that_was_always_one_stays_a_field():
    data = X.assign(employed=1.0)
    fitted = fit_bagged(sm.Logit(BAD, data).fit(disp=0), data, BAD, n_bags=2)
    assert fitted.schema.names == ["debt", "years", "employed"]


def test_a_probit_has_its_linear_predictor_and_no_probability():
    results = sm.Probit(BAD, DESIGN).fit(disp=0)
    result = explained(results, X)
    assert result.scores["raw_score"].to_numpy() == approx(results.fittedvalues.to_numpy())
    assert "probability" not in result.decisions


def test_replicas_vary_as_the_standard_errors_say():
    results = sm.Logit(BAD, DESIGN).fit(disp=0)
    errors = results.bse.to_numpy()
    results.remove_data()
    assert coefficients(results, 40).std(axis=0) == approx(errors, rel=0.35)


def test_replicas_keep_weights_penalties_and_constraints():
    weighted = sm.GLM(BAD, DESIGN, BINOMIAL, freq_weights=1 + 19 * BAD).fit()
    assert coefficients(weighted).mean(axis=0) == approx(weighted.params.to_numpy(), abs=0.3)
    with pytest.raises(TriadError, match="sample_weight="):
        fit_bagged(weighted, X[::-1], BAD[::-1])

    lasso = sm.Logit(BAD, DESIGN).fit_regularized(alpha=[0, 0, 500], disp=0)
    assert not coefficients(lasso)[:, 2].any()
    constrained = sm.GLM(BAD, DESIGN, BINOMIAL).fit_constrained("debt = 2")
    assert coefficients(constrained)[:, 1] == approx(2)

    penalty = {"alpha": 1.0, "L1_wt": 0}
    ridge = sm.GLM(BAD, DESIGN, BINOMIAL).fit_regularized(**penalty)
    with pytest.raises(TriadError, match="does not record its penalty"):
        coefficients(ridge)
    assert coefficients(ridge, params=penalty).mean(axis=0) == approx(ridge.params, abs=0.05)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sm.Logit(BAD, DESIGN), "not fitted"),
        (lambda: sm.OLS(BAD, DESIGN).fit(), "statsmodels' OLS"),
        (lambda: sm.GLM(BAD, DESIGN, sm.families.Poisson()).fit(), "Poisson family"),
        (lambda: sm.Logit(BAD, DESIGN, offset=X["debt"]).fit(disp=0), "an offset"),
        (lambda: sm.GLM(BAD, DESIGN, BINOMIAL, offset=X["debt"]).fit(), "an offset"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(TriadError, match=message):
        fit_bagged(make(), X, BAD)


def test_rows_that_statsmodels_dropped_are_named():
    data = X.assign(years=X["years"].mask(X.index < 9))
    results = sm.Logit(BAD, sm.add_constant(data), missing="drop").fit(disp=0)
    with pytest.raises(TriadError, match="'years' has missing values"):
        fit_bagged(results, data, BAD)


def applicants(random, n_rows):
    amounts = random.lognormal(1, 0.5, (2, n_rows))
    return X[:n_rows].assign(
        loan=amounts[0],
        income=amounts[1],
        job=random.choice(["clerk", "driver", "nurse"], n_rows),
        branch=random.integers(1, 4, n_rows),
    )


RAW, NEW = applicants(RANDOM, len(X)), applicants(RANDOM, 50)


def test_a_formula_takes_raw_fields():
    terms = "standardize(debt) + I(debt ** 2) + np.log(income) + job + C(branch) + I(years > 0.5)"
    results = smf.logit(f"bad ~ {terms}", RAW.assign(bad=BAD)).fit(disp=0)
    explainer = TriadExplainer(fit_bagged(results, RAW, BAD, n_bags=2), RAW, adverse="high")
    assert explainer.feature_names == ["debt", "years", "income", "job", "branch"]
    probabilities = explainer.explain(NEW).decisions["probability"].to_numpy()
    assert probabilities == approx(results.predict(NEW).to_numpy(), abs=1e-9)
    for name, value in ("job", "pilot"), ("job", None), ("branch", 9), ("income", -1.0):
        with pytest.raises(TriadError, match=name):
            explainer.explain(NEW.assign(**{name: value}))
    with pytest.raises(TriadError, match="'job' has missing values"):
        fit_bagged(results, RAW.assign(job=RAW["job"].mask(RAW.index < 9)), BAD)


def test_a_term_of_two_fields_needs_derive():
    results = smf.glm("bad ~ debt + I(loan / income)", RAW.assign(bad=BAD), family=BINOMIAL).fit()
    with pytest.raises(TriadError, match="loan / income"):
        fit_bagged(results, RAW, BAD)
    fitted = fit_bagged(results, RAW, BAD, n_bags=2, derive={"burden": "loan / income"})
    result = TriadExplainer(fitted, RAW, adverse="high").explain(NEW)
    assert result.decisions["probability"].to_numpy() == approx(results.predict(NEW).to_numpy())
