"""Trees of each comparison and precision, against a walk of one node at a time."""

import operator
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

from triad_server.errors import ModelError
from triad_server.method.approximate import FeatureShap
from triad_server.model.columns import Column
from triad_server.model.forest import ZERO_BAND
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.model.trees import Tree, forest_of

COMPARISONS = {"<=": operator.le, "<": operator.lt}
THRESHOLDS = np.array([0.1, 0.5, -3.3, 0.0, 2**24 + 1, float(np.float32(0.7))])
CODES = 2


def random_tree(random):
    """Column 2 holds codes. Some nodes hang from a leaf, as pruning leaves them."""
    left = np.append(2 * np.arange(7) + 1, [-1] * 8)
    left[:7][random.random(7) < 0.2] = -1
    column = random.integers(3, size=15)
    sets = {node: random.choice(40, 9).tolist() for node in np.flatnonzero(column == CODES)}
    cover = 2.0 ** -np.floor(np.log2(np.arange(15) + 1))
    thresholds, nan_left = random.choice(THRESHOLDS, 15), random.random(15) < 0.5
    return Tree(left, left + 1, column, thresholds, nan_left, random.normal(size=15), cover, sets)


def walk(tree, row, comparison, precision):
    node = 0
    while tree.left[node] >= 0:
        value = row[tree.column[node]]
        if np.isnan(value):
            goes_left = tree.nan_left[node]
        elif node in tree.codes_sent_left:
            goes_left = value in tree.codes_sent_left[node]
        else:
            rounded = float(np.dtype(precision).type(value))
            goes_left = COMPARISONS[comparison](rounded, float(tree.threshold[node]))
        node = tree.left[node] if goes_left else tree.right[node]
    return tree.value[node]


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("comparison", COMPARISONS)
def test_the_guard_and_the_kernel_route_as_the_forest_states(comparison, precision):
    random = np.random.default_rng(0)
    trees = [random_tree(random) for _ in range(30)]
    forest = forest_of(trees, 3, 0.25, comparison, precision)
    schema = Schema(tuple(map(Feature, "abc")))
    model = ScoringModel(schema, tuple(map(Column, range(3))), forest, Link(LinkKind.IDENTITY))
    edges = np.concatenate((THRESHOLDS, forest.edges(0), THRESHOLDS.astype(np.float32)))
    near = [*edges, *np.nextafter(edges, np.inf), *np.nextafter(edges, -np.inf), np.nan, np.nan]
    rows = np.column_stack(
        [*random.choice(near, (2, 300)), random.choice([*range(70), np.nan], 300)]
    )

    expected = [sum((walk(t, row, comparison, precision) for t in trees), 0.25) for row in rows]
    assert model.raw_scores(rows).tolist() == expected
    assert [model.raw_scores(row[None])[0] for row in rows] == expected
    shap = FeatureShap([model])
    totals = shap.of(rows).sum(axis=(1, 2)) + shap.kernel.expected_values[0]
    np.testing.assert_allclose(totals, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize("precision", ["float64", "float32"])
@pytest.mark.parametrize("comparison", COMPARISONS)
@pytest.mark.parametrize("extreme", [np.inf, 1e300, -1e300, -np.inf])
def test_a_row_scores_alike_alone_and_in_a_block_at_odd_values(comparison, precision, extreme):
    random = np.random.default_rng(1)
    forest = forest_of([random_tree(random) for _ in range(40)], 3, 0.25, comparison, precision)
    n_splits = len(forest.column)
    forest = replace(
        forest,
        column=random.integers(3, size=n_splits),  # A column has splits of both kinds.
        threshold=np.where(random.random(n_splits) < 0.1, extreme, forest.threshold),
        zero_is_missing=~forest.is_categorical & (random.random(n_splits) < 0.3),
        averaged=True,
    )
    edges = np.array([*THRESHOLDS, ZERO_BAND, -ZERO_BAND, 1e300, -1e300, -1, *range(1, 66, 4), 64])
    near = [*edges, *np.nextafter(edges, np.inf), *np.nextafter(edges, -np.inf)]
    rows = random.choice([*near, *[np.nan, np.inf, -np.inf] * 3], (1000, 3))

    in_a_block = forest.score(rows).tolist()
    for size in 1, 5:
        parts = np.split(rows, len(rows) // size)
        assert np.concatenate(list(map(forest.score, parts))).tolist() == in_a_block


@pytest.mark.parametrize("depth", [4, 5, 6, 7, 8, 9, 17])
def test_the_guard_tells_apart_more_leaves_than_a_mask_or_a_few_bytes_can_number(depth):
    random, n_nodes = np.random.default_rng(depth), 2 ** (depth + 1) - 1
    left = np.append(2 * np.arange(n_nodes // 2) + 1, [-1] * 2**depth)
    level = np.log2(np.arange(n_nodes) + 1).astype(int)
    zeros, values = np.zeros(n_nodes), random.normal(size=n_nodes)
    full = Tree(left, left + 1, level % depth, zeros, zeros > 0, values, 2.0**-level, {})
    trees = [random_tree(random), full, *(random_tree(random) for _ in range(600))]
    score = forest_of(trees, depth, 0.25, "<=", "float64").score
    rows = np.vstack([random.integers(2, size=(70, depth)), np.zeros(depth), np.ones(depth)])

    expected = [sum((walk(t, row, "<=", "float64") for t in trees), 0.25) for row in rows]
    assert score(rows).tolist() == expected
    assert score(rows[-3:]).tolist() == expected[-3:]


def test_the_first_row_takes_little_memory_when_many_splits_share_a_column_of_many_levels():
    random, left = np.random.default_rng(0), np.append(2 * np.arange(63) + 1, [-1] * 64)
    zeros, trees = np.zeros(127), []
    for _ in range(40):
        sets = {node: random.choice(2000, 200).tolist() for node in range(63)}
        values = random.normal(size=127)
        trees.append(Tree(left, left + 1, left * 0, zeros, zeros > 0, values, zeros + 1, sets))
    forest, rows = forest_of(trees, 1, 0.25, "<=", "float64"), random.choice(2100, (50, 1)) * 1.0

    tracemalloc.start()
    scores, (_, peak) = forest.score(rows), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    expected = [sum((walk(t, row, "<=", "float64") for t in trees), 0.25) for row in rows]
    assert scores.tolist() == expected
    # A float for each of 2,520 splits and 2,000 levels would take 40 MB.
    assert peak < 30e6


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("column", lambda a: a + 3, "reads no column"),
        ("left", lambda a: a + 10**6, "out of range"),
        ("left", lambda a: a[1:], "differ in length"),
        ("right", np.zeros_like, "two parents"),
        ("word_start", lambda a: a + 10**6, "category set"),
        ("leaf_value", lambda a: a * np.inf, "not finite"),
        ("roots", lambda a: a[1:], "no parent"),
    ],
)
def test_a_forest_that_would_lead_the_kernel_astray_cannot_exist(name, change, message):
    random = np.random.default_rng(0)
    forest = forest_of([random_tree(random) for _ in range(5)], 3, 0, "<", "float64")
    with pytest.raises(ModelError, match=message):
        replace(forest, **{name: change(getattr(forest, name))})
