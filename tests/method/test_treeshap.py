"""The kernel against LightGBM's own `pred_contrib`, on trained and on written-out models."""

import os
import subprocess
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from math import factorial
from pathlib import Path

import lightgbm as lgb
import numpy as np
import pytest

import triad_server
from triad_server.errors import InputError, ModelError
from triad_server.frameworks.lightgbm.text import LightGbmText
from triad_server.method.treeshap import TreeShap
from triad_server.method.treeshap.explainer import MAX_BLOCK_SCRATCH_BYTES
from triad_server.method.treeshap.kernels import COMPILED, ROW_LANES
from triad_server.model.forest import MAX_DEPTH, ZERO_BAND

N_FEATURES = 8
CATEGORICAL = [5, 6]
AWKWARD = [
    np.nan, 0.0, -0.0, 1e-35, -1e-35, 5e-324, np.inf, -np.inf, 1e308, -1e308,
    *(np.nextafter(edge, to) for edge in (ZERO_BAND, -ZERO_BAND) for to in (-1, edge, 1)),
]  # fmt: skip
AWKWARD_CODES = [
    -1,
    -0.5,
    -1.5,
    -7,
    0.9,
    2.5,
    31,
    31.9,
    32,
    63,
    64,
    96,
    999,
    2**31,
    2**32 + 1,
    1e19,
]
KINDS = {
    "plain": {},
    "binary": {"objective": "binary"},
    "zero_as_missing": {"zero_as_missing": True},
    "no_missing": {"use_missing": False},
    "one_hot": {"max_cat_to_onehot": 100},
    "stumps": {"num_leaves": 2},
    "deep": {"num_leaves": 300, "min_data_in_leaf": 1, "num_iterations": 3},
    "one_leaf": {"min_gain_to_split": 1e18},
    "additive": {"interaction_constraints": [[index] for index in range(N_FEATURES)]},
    "rf": {"boosting": "rf", "bagging_fraction": 0.6, "bagging_freq": 1},
    "dart": {"boosting": "dart", "drop_rate": 0.5, "skip_drop": 0.0},
    "goss": {"data_sample_strategy": "goss", "learning_rate": 0.5},
    "quantized": {"use_quantized_grad": True},
    "extra_trees": {"extra_trees": True},
}


def training_rows(rng, n_rows):
    rows = rng.normal(size=(n_rows, N_FEATURES))
    rows[:, 2] *= rng.random(n_rows) < 0.6
    rows[:, 3] = rng.integers(-2, 3, n_rows)
    rows[:, 5] = rng.integers(0, 4, n_rows)
    rows[:, 6] = rng.integers(0, 70, n_rows)
    # The first feature is never missing, which gives its splits the missing type None.
    rows[:, 1:][rng.random((n_rows, N_FEATURES - 1)) < 0.1] = np.nan
    return rows


def train(kind, seed):
    rng = np.random.default_rng(seed)
    rows = training_rows(rng, 1500)
    x = np.nan_to_num(rows, nan=1.5).T
    target = x[0] * x[1] + np.sin(3 * x[0]) + (x[2] == 0) * x[3] + (x[5] == 2) + x[6] % 3 * x[4]
    target += x[6] % 2 + rng.normal(size=len(rows)) * 0.3
    settings = {
        "num_iterations": 10, "num_leaves": 24, "min_data_in_leaf": 5, "min_data_per_group": 5,
        "learning_rate": 0.3, "seed": seed, "num_threads": 1, "verbose": -1, **KINDS[kind],
    }  # fmt: skip
    label = target > 1 if kind == "binary" else target
    return lgb.train(settings, lgb.Dataset(rows, label, categorical_feature=CATEGORICAL))


def forest_of(booster):
    return LightGbmText(booster.model_to_string()).forest


def awkward_rows(booster, seed, n_rows):
    """Ordinary rows, with half of their values moved to where routing is easy to get wrong."""
    rng, forest = np.random.default_rng(seed), forest_of(booster)
    rows = training_rows(rng, n_rows)
    for feature in range(N_FEATURES):
        edges = forest.edges(feature)
        near = np.concatenate((edges, np.nextafter(edges, np.inf), np.nextafter(edges, -np.inf)))
        for pool in (AWKWARD_CODES if feature in CATEGORICAL else near, AWKWARD):
            if len(pool):
                moved = rng.random(n_rows) < 0.3
                rows[moved, feature] = rng.choice(pool, moved.sum())
    return rows


def contributions_both_ways(kernel, rows):
    """Whole blocks and lone rows take different kernels, which must agree to the last bit."""
    in_blocks = kernel.contributions(np.resize(rows, (len(rows) + ROW_LANES, rows.shape[1])))
    alone = np.concatenate([kernel.contributions(row[None]) for row in rows])
    assert in_blocks[: len(rows)].tobytes() == alone.tobytes()
    return alone


def assert_matches_lightgbm(boosters, rows):
    kernel = TreeShap([forest_of(booster) for booster in boosters])
    expected = np.stack([each.predict(rows, pred_contrib=True, num_threads=1) for each in boosters])
    assert np.isfinite(expected).all()
    actual = contributions_both_ways(kernel, rows)
    np.testing.assert_allclose(actual.swapaxes(0, 1), expected[..., :-1], rtol=0, atol=1e-9)
    np.testing.assert_allclose(kernel.expected_values, expected[:, 0, -1], rtol=0, atol=1e-9)


def assert_adds_up(booster, rows):
    kernel = TreeShap([forest_of(booster)])
    total = contributions_both_ways(kernel, rows).sum(axis=(1, 2)) + kernel.expected_values[0]
    scores = booster.predict(rows, raw_score=True, num_threads=1)
    np.testing.assert_allclose(total, scores, rtol=0, atol=1e-9)


def written_model(n_features, **fields):
    """A booster of one tree whose numeric splits are given as LightGBM's own fields."""
    n_splits = len(fields["split_feature"])
    fields = {
        "num_leaves": [n_splits + 1],
        "num_cat": [0],
        "decision_type": [8] * n_splits,
    } | fields
    lines = [
        "tree", "version=v4", "num_class=1", "num_tree_per_iteration=1", "label_index=0",
        f"max_feature_idx={n_features - 1}", "objective=regression",
        "feature_names=" + " ".join(f"f{index}" for index in range(n_features)),
        "feature_infos=" + " ".join(["none"] * n_features), "", "Tree=0",
        *(f"{key}={' '.join(map(str, values))}" for key, values in fields.items()),
        "", "end of trees", "",
    ]  # fmt: skip
    return lgb.Booster(model_str="\n".join(lines))


def chain(features, leaf_count, leaf_value=None, internal_count=None):
    """Each split has a leaf on its left. Thresholds rise from 0 to 1 down the chain."""
    depth = len(features)
    if leaf_value is None:
        leaf_value = np.random.default_rng(depth).normal(size=depth + 1)
    return written_model(
        max(features) + 1,
        split_feature=features,
        threshold=np.arange(depth) / depth,
        left_child=~np.arange(depth),
        right_child=[*range(1, depth), ~depth],
        leaf_value=leaf_value,
        leaf_count=leaf_count,
        internal_count=internal_count or np.cumsum(leaf_count[::-1])[:0:-1],
    )


def chain_rows(n_rows, n_features):
    """Rows that leave a chain at all depths. The first follows it to the end."""
    rows = np.random.default_rng(0).uniform(-0.1, 3, (n_rows, n_features))
    rows[0] = 2
    return rows


def exact_shapley_values(forest, row):
    """The definition in rational arithmetic, for one tree of numeric splits and a full row."""
    values = [Fraction(0)] * len(row)
    pending = [(forest.roots[0], {})]
    while pending:
        node, path = pending.pop()
        if node >= 0:
            feature = forest.column[node]
            share, follows = path.get(feature, (Fraction(1), 1))
            for child, is_left in (forest.left[node], True), (forest.right[node], False):
                cover = forest.split_cover[child] if child >= 0 else forest.leaf_cover[~child]
                step = Fraction(int(cover), int(forest.split_cover[node]))
                takes = int((row[feature] <= forest.threshold[node]) == is_left)
                pending.append((child, path | {feature: (share * step, follows * takes)}))
            continue
        for feature, (share, follows) in path.items():
            # by_size[k] / scale is the chance of this leaf, summed over coalitions of k others.
            by_size, scale = [1], 1
            for z, s in (pair for other, pair in path.items() if other != feature):
                pairs = zip([*by_size, 0], [0, *by_size], strict=True)
                by_size = [out * z.numerator + known * s * z.denominator for out, known in pairs]
                scale *= z.denominator
            n = len(path)
            total = sum(x * factorial(k) * factorial(n - 1 - k) for k, x in enumerate(by_size))
            weight = Fraction(total, scale * factorial(n))
            values[feature] += Fraction(forest.leaf_value[~node]) * (follows - share) * weight
    return [float(value) for value in values]


@pytest.fixture(scope="module")
def booster():
    return train("plain", 0)


@pytest.fixture(scope="module")
def kernel(booster):
    return TreeShap([forest_of(booster), forest_of(train("deep", 1))])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", KINDS)
def test_matches_pred_contrib(kind, seed):
    booster = train(kind, seed)
    assert_matches_lightgbm([booster], awkward_rows(booster, seed, 200))


def test_unlike_models_share_one_call():
    boosters = [train(kind, seed) for seed, kind in enumerate(KINDS)]
    assert_matches_lightgbm(boosters, awkward_rows(boosters[0], 0, 70))


def test_trained_models_have_the_splits_that_these_tests_are_for(booster):
    forest = forest_of(booster)
    assert forest.word_count.max() > 1
    assert set(forest.nan_left) == {False, True}
    assert (np.abs(forest.threshold) == ZERO_BAND).any()
    assert forest_of(train("zero_as_missing", 0)).zero_is_missing.any()
    assert (forest_of(train("one_leaf", 0)).roots < 0).all()


def test_a_one_leaf_tree_among_others():
    rows = training_rows(np.random.default_rng(0), 200)
    settings = {"num_threads": 1, "verbose": -1}
    first = lgb.train(settings | {"min_gain_to_split": 1e18}, lgb.Dataset(rows, rows[:, 0] + 3), 1)
    booster = lgb.train(settings, lgb.Dataset(rows, rows[:, 0] + 3), 3, init_model=first)
    assert (forest_of(booster).roots < 0).tolist() == [True, False, False, False]
    assert_matches_lightgbm([booster], rows[:40])


@pytest.mark.parametrize("n_distinct", [1, 2, 3, 15, 16, 17, 18])
def test_paths_that_need_one_vector_of_points_or_more(n_distinct):
    features = np.arange(2 * n_distinct) % n_distinct
    counts = np.random.default_rng(0).integers(1, 50, len(features) + 1)
    assert_matches_lightgbm([chain(features, counts)], chain_rows(40, n_distinct))


def test_the_deepest_tree_allowed():
    booster = chain(np.arange(MAX_DEPTH) % 5, np.ones(MAX_DEPTH + 1, dtype=int))
    assert_matches_lightgbm([booster], chain_rows(3, 5))


@pytest.mark.parametrize("depth", [65, 700])
def test_paths_of_many_features_add_up_to_the_score(depth):
    # pred_contrib loses its precision on such paths, so it cannot be the reference.
    assert_adds_up(chain(np.arange(depth), np.ones(depth + 1, dtype=int)), chain_rows(4, depth))


@pytest.mark.parametrize("n_distinct", [24, 33])
def test_paths_of_many_features_match_the_shapley_definition(n_distinct):
    # From about 20 features on a path, pred_contrib's own rounding error passes 1e-9.
    features = np.arange(2 * n_distinct) % n_distinct
    counts = np.random.default_rng(0).integers(1, 50, len(features) + 1)
    forest, rows = forest_of(chain(features, counts)), chain_rows(2, n_distinct)
    actual = contributions_both_ways(TreeShap([forest]), rows)[:, 0]
    expected = [exact_shapley_values(forest, row) for row in rows]
    np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-13)


def test_covers_that_do_not_add_up():
    booster = chain([0, 1, 0, 2], [5, 9, 2, 7, 4], internal_count=[30, 19, 15, 8])
    assert_matches_lightgbm([booster], chain_rows(60, 3))


def test_an_empty_leaf_that_the_row_reaches():
    assert_matches_lightgbm([chain([0, 1, 2], [4, 3, 5, 0])], chain_rows(1, 3))


@pytest.mark.parametrize("counts", [[0, 3, 5, 2, 1], [4, 3, 0, 0, 0], [0, 0, 0, 0, 0]])
def test_empty_leaves_and_splits_still_add_up_to_the_score(counts):
    # pred_contrib divides by zero here.
    assert_adds_up(chain([0, 1, 0, 1], counts), chain_rows(60, 2))


def test_children_numbered_before_their_parents():
    booster = written_model(
        3, split_feature=[0, 2, 1], threshold=[1.5, 1, 0.5], left_child=[2, -3, -2],
        right_child=[-1, -4, 1], leaf_value=[1, -2, 3, 5], leaf_count=[1, 2, 3, 4],
        internal_count=[10, 7, 9],
    )  # fmt: skip
    assert_matches_lightgbm([booster], chain_rows(40, 3))


def test_a_huge_tree_stays_within_the_memory_limit():
    n_splits = 2**15 - 1
    rng, nodes = np.random.default_rng(0), np.arange(2 * n_splits + 1)
    children = np.where(nodes < n_splits, nodes, ~(nodes - n_splits))
    booster = written_model(
        4, split_feature=rng.integers(0, 4, n_splits), threshold=rng.uniform(0, 3, n_splits),
        left_child=children[1::2], right_child=children[2::2],
        leaf_value=rng.normal(size=n_splits + 1), leaf_count=[1] * (n_splits + 1),
        internal_count=np.repeat(2 ** np.arange(15, 0, -1), 2 ** np.arange(15)),
    )  # fmt: skip
    assert_matches_lightgbm([booster], chain_rows(3, 4))
    kernel = TreeShap([forest_of(booster)])
    tracemalloc.start()
    try:
        kernel.contributions(chain_rows(ROW_LANES, 4))
        assert tracemalloc.get_traced_memory()[1] < MAX_BLOCK_SCRATCH_BYTES
    finally:
        tracemalloc.stop()


def test_a_row_gets_the_same_bits_in_a_batch_of_any_size(booster, kernel):
    rows = awkward_rows(booster, 0, 2 * ROW_LANES + 2)
    alone = np.concatenate([kernel.contributions(row[None]) for row in rows])
    for start in range(len(rows) + 1):
        batch = kernel.contributions(rows[start:])
        assert batch.shape == (len(rows) - start, 2, N_FEATURES)
        assert batch.tobytes() == alone[start:].tobytes()


def test_threads_share_a_kernel(booster, kernel):
    batches = [awkward_rows(booster, size, size) for size in (1, 5, 64, 100)]
    expected = [booster.predict(rows, pred_contrib=True, num_threads=1) for rows in batches]
    together = threading.Barrier(len(batches))

    def repeat(rows):
        together.wait(timeout=60)
        return [kernel.contributions(rows)[:, 0] for _ in range(2000 // len(rows))]

    with ThreadPoolExecutor(len(batches)) as pool:
        for results, wanted in zip(pool.map(repeat, batches), expected, strict=True):
            assert np.abs(np.array(results) - wanted[:, :-1]).max() <= 1e-9


def test_no_array_layout_compiles_another_kernel(booster, kernel):
    rows = awkward_rows(booster, 0, ROW_LANES + 1)
    expected = booster.predict(rows, pred_contrib=True, num_threads=1)[:, :-1]
    read_only = np.frombuffer(rows.tobytes()).reshape(rows.shape)
    unaligned = np.frombuffer(b"\0" + rows.tobytes(), offset=1).reshape(rows.shape)
    strided = np.repeat(rows, 2, axis=1)[:, ::2]
    for variant in (read_only, unaligned, strided, np.asfortranarray(rows), rows.astype(">f8")):
        np.testing.assert_allclose(kernel.contributions(variant)[:, 0], expected, rtol=0, atol=1e-9)
    for compiled in COMPILED.values():
        assert len(compiled.prepare().signatures) == 1
        assert compiled.prepare().targetoptions["nogil"]


@pytest.mark.parametrize("shape", [(N_FEATURES,), (2, N_FEATURES - 1), (2, N_FEATURES + 1), ()])
def test_refuses_rows_of_the_wrong_shape(kernel, shape):
    with pytest.raises(InputError, match="expected rows of 8 values"):
        kernel.contributions(np.zeros(shape))


def test_refuses_no_models_or_models_of_different_widths(booster):
    for forests in ([], [forest_of(booster), forest_of(chain([0], [1, 1]))]):
        with pytest.raises(ModelError, match="same number of features"):
            TreeShap(forests)


FRESH_PROCESS = """
import numpy as np
from numba.core import event
from triad_server.method.treeshap import TreeShap
from triad_server.frameworks.lightgbm.text import LightGbmText

kernel = TreeShap([LightGbmText(open("model.txt").read()).forest])
kernel.warm_up()
rows = np.load("rows.npy")
with event.install_recorder("numba:compile") as compiles:
    results = [kernel.contributions(rows[:size]) for size in range(len(rows) + 1)]
assert not compiles.buffer
np.save("result.npy", results[-1])
"""


@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic"}], ids=["host", "generic"])
def test_a_fresh_process_needs_no_cache_and_compiles_only_in_warm_up(booster, tmp_path, processor):
    rows = awkward_rows(booster, 0, ROW_LANES + 1)
    booster.save_model(tmp_path / "model.txt")
    np.save(tmp_path / "rows.npy", rows)
    # Nothing can be made below a plain file, even by root. Numba may try no other place.
    nowhere = str(tmp_path / "model.txt" / "cache")
    environment = os.environ | processor | {
        "HOME": nowhere, "XDG_CACHE_HOME": nowhere, "NUMBA_CACHE_DIR": nowhere,
        "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator,UserWideCacheLocator",
        "PYTHONPATH": str(Path(triad_server.__file__).parents[1]),
    }  # fmt: skip
    command = [sys.executable, "-B", "-c", FRESH_PROCESS]
    subprocess.run(command, cwd=tmp_path, env=environment, check=True, timeout=300)
    expected = booster.predict(rows, pred_contrib=True, num_threads=1)[:, :-1]
    np.testing.assert_allclose(np.load(tmp_path / "result.npy")[:, 0], expected, rtol=0, atol=1e-9)
