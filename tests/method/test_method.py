"""The method on small terms whose right answers were worked out by hand."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from triad_server import TermData, estimate_tau2
from triad_server.errors import InputError, ModelError
from triad_server.method import guard
from triad_server.method.channels import decompose, split, summarise
from triad_server.method.exact import ExactAttribution
from triad_server.method.exact_terms import replica_tables
from triad_server.method.shrinkage import support_weight
from triad_server.model.schema import Feature, Schema
from triad_server.model.states import Intervals, StateReader, Support
from triad_server.model.terms import Axis, mean_of

X, Y = Feature("x"), Feature("y")
UNCENTRED = np.array([1.1, -0.3, 0.4, 1.6, 0.5])
MASS = np.array([100.0, 600, 290, 10, 0])
TERM = TermData(
    [1.038, -0.362, 0.338, 1.538, 0.438],
    [0.02, 0.002, 0.005, 0.9, 0.001],
    MASS,
    (Axis(X, np.array([1.0, 5.0])),),
)
SEEN = Support(low=0, high=9, spread=2, missing_seen=True, values_seen=())


def parts_of(term, rows, tau2, support=SEEN, specials=None):
    schema = Schema(tuple(axis.feature for axis in term.axes))
    rows = np.array(rows, dtype=float)
    attribution = ExactAttribution(schema, 0.0, [term], decay=1)
    intervals = [
        Intervals.of(feature, support, specials or {}, np.empty(0)) for feature in schema.features
    ]
    reader = StateReader(intervals, [support] * len(schema), decay=1)
    f, v = attribution.contributions(rows)
    return decompose(f, v, np.array([tau2]), reader.read(rows), attribution.membership)


def test_centring_moves_the_weighted_mean_to_the_intercept():
    assert mean_of(UNCENTRED, MASS) == approx(0.062, abs=1e-12)
    assert UNCENTRED - mean_of(UNCENTRED, MASS) == approx(TERM.f, abs=1e-12)


def test_shrinkage_table():
    assert estimate_tau2(TERM) == approx(0.229506, abs=1e-12)
    assert estimate_tau2(TERM, method="mle") == approx(0.205041791572, abs=1e-8)
    (row,) = ExactAttribution(Schema((X,)), 0, [TERM], 1).shrinkage(np.array([0.229506]))
    assert (row.sigma2, row.k) == approx((1.4305, 6.232952515403), abs=1e-11)


@pytest.mark.parametrize(
    ("x", "w", "channels", "oov"),
    [
        (None, 0.919841607015, (0, 0.083204411918, 0.954795588082), False),
        (1.0, 0.991360915052, (-0.358872651249, -0.003127348751, 0), False),
        (1.5, 0.978678583917, (0.330793361364, 0.007206638636, 0), False),
        (8.0, 0.203191483711, (0.312508501947, 1.225491498053, 0), False),
        (13.0, 0.027498976999, (0.042293426625, 1.495706573375, 0), True),
    ],
)
def test_channels_of_one_value(x, w, channels, oov):
    parts = parts_of(TERM, [[x]], 0.229506)
    assert parts.weight.item() == approx(w, abs=1e-11)
    assert parts.channels.ravel() == approx(channels, abs=1e-11)
    assert (parts.states.oov.item(), parts.states.missing.item()) == (oov, x is None)


def test_an_empty_bin_has_no_weight_whatever_its_variance():
    term = TermData(TERM.f, TERM.v, [100, 600, 0, 10, 0], TERM.axes)
    assert parts_of(term, [[2.0]], 0.2).channels.ravel().tolist() == [0, 0.338, 0]


@pytest.mark.parametrize("method", ["mom", "mle"])
def test_a_pure_noise_term_is_all_density(method):
    term = TermData([0, 0.1, -0.1, 0], [0, 0.05, 0.05, 0], [0, 50, 50, 0])
    assert estimate_tau2(term, method) == 0
    assert support_weight(np.zeros(4), term.v).tolist() == [0, 0, 0, 0]
    assert ExactAttribution(Schema((X,)), 0, [TERM], 1).shrinkage(np.zeros(1))[0].k == np.inf


def test_a_constant_term_leaves_no_roundoff_to_pass_for_signal():
    assert mean_of(np.full(3, 0.1), np.array([1.0, 7, 13])) == 0.1


@given(st.integers(0, 10**6))
def test_mle_is_at_least_as_likely_as_any_point_of_a_fine_grid(seed):
    random = np.random.default_rng(seed)
    f, v, n = random.normal(size=6), 10 ** random.uniform(-4, 1, 6), random.integers(1, 99, 6)
    grid = np.append(np.logspace(-6, 2, 2000), [0, estimate_tau2(TermData(f, v, n), "mle")])
    total = grid[:, None] + v
    likelihood = -(n * (np.log(total) + f**2 / total)).sum(axis=1)
    assert likelihood[-1] >= likelihood.max() - 1e-9


def test_mle_without_variance_is_the_mean_square():
    assert estimate_tau2(TermData([1, -3], [0, 0], [3, 1]), "mle") == approx(3)


def test_bad_terms_and_methods_are_refused():
    with pytest.raises(InputError, match="'mom' or 'mle'"):
        estimate_tau2(TERM, "map")
    with pytest.raises(ModelError, match="v >= 0"):
        TermData([1], [-1], [1])


@given(st.floats(-1e3, 1e3), st.floats(0, 1), st.booleans())
def test_channels_sum_to_the_term_and_only_one_of_i_and_m_is_used(f, w, missing):
    information, density, missingness = split(*(np.array([x]) for x in (f, w, missing))).ravel()
    assert information + density + missingness == approx(f, abs=1e-12)
    assert (information, missingness) == ((0, w * f) if missing else (w * f, 0))


def pair(v):
    axes = (Axis(X), Axis(Y))
    return TermData(np.full((3, 3), 0.8), np.full((3, 3), v), np.ones((3, 3)), axes)


def test_a_pair_with_a_missing_member_is_missing_and_split_in_half():
    parts = parts_of(pair(v=1), [[1, None]], tau2=3)
    assert approx(np.array([[0, 0.1, 0.3], [0, 0.1, 0.3]])) == parts.channels[:, 0].T
    assert parts.states.missing.tolist() == [[False, True]]


def test_decays_multiply_in_a_pair():
    parts = parts_of(pair(v=0), [[11, -4]], tau2=1)
    assert parts.term_weight.item() == approx(np.exp(-1) * np.exp(-2))


@pytest.mark.parametrize(
    ("values", "spread"), [([0, 1, 2, 3, 4], 2), ([0, 0, 0, 0, 0, 6], 6), ([3, 3, np.nan], 1)]
)
def test_spread_falls_back_to_the_range_and_then_to_one(values, spread):
    assert Support.of(X, np.array(values, dtype=float), {}).spread == spread


def test_special_values_count_toward_neither_range_nor_oov():
    specials = {-9.0: True, -8.0: True, -7.0: False}
    support = Support.of(X, np.array([-9, -9, -7, 0, 1, 2, 3, 4.0]), specials)
    assert (support.low, support.high, support.spread) == (0, 4, 2)
    parts = parts_of(TERM, [[-9], [-7], [-8], [-2]], 0.229506, support, specials)
    assert parts.states.missing.ravel().tolist() == [True, False, True, False]
    assert parts.states.oov.ravel().tolist() == [False, False, False, True]
    # Training never saw -8, so nothing supports what the model makes of it.
    assert parts.weight.ravel() == approx(0.991360915052 * np.array([1, 1, 0, np.exp(-1)]))


def test_the_largest_floats_decay_to_zero():
    assert parts_of(TERM, [[1.7e308], [-1.7e308]], 0.2).weight.tolist() == [[0], [0]]


def test_variance_comes_from_centred_replicas_averaged_over_each_bins_rows():
    replicas = [np.array([1.0, 3, 8]), np.array([10.0, 10, 13])]
    tables = replica_tables(replicas, np.array([1, 1, 2]), np.ones(3), (4,))
    assert tables.tolist() == [[0, -2, 4, 0], [0, -1, 2, 0]]


def test_epistemic_scores():
    channels = np.array([[[3, -1], [0, 0]], [[-0.5, 0], [0, 0]], [[0, 1.5], [0, 0]]])
    summary = summarise(channels)
    assert summary.epistemic.tolist() == [2, 0]
    assert summary.signed_epistemic.tolist() == [1, 0]
    assert summary.knowledge_ratio == approx([4 / 6, 1])


@pytest.mark.parametrize(
    ("information", "raw_score", "passes"),
    [
        (1, 1 + 9e-7, True),
        (1, 1 + 2e-6, False),
        (1e12, 1e12 + 0.5, True),
        (1e12, 1e12 + 2, False),
        (np.nan, 1, False),
        (1, np.nan, False),
        (np.inf, 1, False),
    ],
)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_guards_tolerance(information, raw_score, passes):
    summary = summarise(np.array([information, 0.0, 0.0]).reshape(3, 1, 1))
    assert guard.reconciles(summary, 0.0, np.array([raw_score])).item() is passes
