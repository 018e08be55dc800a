"""The tree blocks of LightGBM model text, checked and turned into a Forest.

LightGBM trusts these numbers: a bad child hangs `predict`, and a short list aborts the process.
"""

import re

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.forest import BELOW_ZERO_BAND, ZERO_BAND, Forest

Block = dict[str, str]

_INTEGER = r"-?[0-9]{1,10}"
_REAL = r"-?(?:[0-9]{1,20}+(?:\.[0-9]{1,40}+)?+(?:e[+-][0-9]{1,3}+)?+|inf)"
_INTEGERS = re.compile(rf"{_INTEGER}(?: {_INTEGER})*+")
_REALS = re.compile(rf"{_REAL}(?: {_REAL})*+")
_SPLIT_FIELDS = (
    "split_feature", "threshold", "decision_type", "left_child", "right_child", "internal_count",
)  # fmt: skip
_CATEGORICAL, DEFAULT_LEFT = 1, 2
_MISSING_NONE, _MISSING_ZERO, MISSING_NAN = 0, 1, 2


def damaged(detail: str) -> ModelError:
    return ModelError(f"the LightGBM model text is damaged: {detail}")


def read_forest(blocks: list[Block], n_features: int) -> tuple[Forest, set[int]]:
    """Read the trees, and find the features for which some split has learnt where a blank goes."""
    if any(block.get("is_linear", "0") != "0" for block in blocks):
        raise ModelError(
            "the model has linear trees (linear_tree=true), whose leaves TRIAD cannot decompose"
        )
    one_each = np.ones(len(blocks), dtype=np.intp)
    n_leaves = _integers(blocks, "num_leaves", one_each)
    require((n_leaves >= 1).all(), "a tree has no leaves")
    n_splits = n_leaves - 1
    leaf_value = read_reals(blocks, "leaf_value", n_leaves)
    feature = _integers(blocks, "split_feature", n_splits)
    require(((feature >= 0) & (feature < n_features)).all(), "a split_feature is out of range")
    decision = _integers(blocks, "decision_type", n_splits)
    require(((decision >= 0) & (decision >> 2 <= MISSING_NAN)).all(), "unknown decision_type")

    tree = np.repeat(np.arange(len(blocks)), n_splits)
    roots = np.where(n_splits > 0, starts_of(n_splits)[:-1], ~starts_of(n_leaves)[:-1])
    left, right = (_children(blocks, side, tree, n_leaves) for side in ("left", "right"))

    in_a_split = np.repeat(n_splits > 0, n_leaves)
    leaf_cover = np.ones(len(leaf_value))
    leaf_cover[in_a_split] = _integers(blocks, "leaf_count", np.where(n_splits > 0, n_leaves, 0))
    split_cover = _integers(blocks, "internal_count", n_splits).astype(np.float64)
    covers = np.concatenate((leaf_cover, split_cover))
    require(((covers >= 0) & (covers < 2**31)).all(), "a row count is out of range")

    threshold = read_reals(blocks, "threshold", n_splits)
    is_categorical = decision & _CATEGORICAL > 0
    word_start, word_count, words = _category_sets(blocks, tree, threshold, is_categorical)
    missing_type = decision >> 2
    # Under missing type None, NaN is scored as 0.0 and default_left is ignored.
    nan_left = np.where(missing_type == _MISSING_NONE, threshold >= 0, decision & DEFAULT_LEFT > 0)
    forest = Forest(
        n_columns=n_features,
        roots=roots,
        column=feature,
        threshold=_outside_zero_band(threshold),
        nan_left=nan_left & ~is_categorical,
        zero_is_missing=(missing_type == _MISSING_ZERO) & ~is_categorical,
        is_categorical=is_categorical,
        word_start=word_start,
        word_count=word_count,
        category_words=words.astype(np.uint32),
        left=left,
        right=right,
        split_cover=split_cover,
        leaf_value=leaf_value,
        leaf_cover=leaf_cover,
    )
    return forest, set(feature[(missing_type != _MISSING_NONE) | is_categorical].tolist())


def scoring_lines(block: Block) -> list[str]:
    """List the lines that LightGBM needs to score a tree, all of which `read_forest` checks."""
    keys = ["num_leaves", "num_cat", "leaf_value"]
    if int(block["num_leaves"]) > 1:
        keys += [*_SPLIT_FIELDS, "leaf_count"]
    if int(block["num_cat"]) > 0:
        keys += ["cat_boundaries", "cat_threshold"]
    return [f"{key}={block[key]}" for key in keys]


def read_reals(blocks: list[Block], key: str, counts: Ints) -> Floats:
    return np.array(_tokens(blocks, key, counts, _REALS), dtype=np.float64)


def _integers(blocks: list[Block], key: str, counts: Ints) -> Ints:
    return np.array(_tokens(blocks, key, counts, _INTEGERS), dtype=np.intp)


def _tokens(blocks: list[Block], key: str, counts: Ints, pattern: re.Pattern[str]) -> list[str]:
    tokens: list[str] = []
    for number, (block, count) in enumerate(zip(blocks, counts.tolist(), strict=True)):
        if count:
            line = block.get(key, "")
            if line.count(" ") != count - 1 or not pattern.fullmatch(line):
                raise damaged(f"tree {number} does not have {count} numbers in {key}")
            tokens += line.split(" ")
    return tokens


def require(condition: object, detail: str) -> None:
    if not condition:
        raise damaged(detail)


def _children(blocks: list[Block], side: str, tree: Ints, n_leaves: Ints) -> Ints:
    """Read one side's children, and renumber them from each tree's numbering to the forest's."""
    child = _integers(blocks, f"{side}_child", n_leaves - 1)
    in_range = (child >= -n_leaves[tree]) & (child < n_leaves[tree] - 1)
    require(in_range.all(), f"a {side}_child is out of range")
    return np.where(
        child >= 0, child + starts_of(n_leaves - 1)[tree], child - starts_of(n_leaves)[tree]
    )


def _category_sets(
    blocks: list[Block], tree: Ints, threshold: Floats, is_categorical: Bools
) -> tuple[Ints, Ints, Ints]:
    """Read the bitsets of the categorical splits, as each split's start and length in the words.

    The threshold of a categorical split is the number of its bitset within its tree.
    """
    n_sets = _integers(blocks, "num_cat", np.ones(len(blocks), dtype=np.intp))
    owner = tree[is_categorical]
    require((n_sets == np.bincount(owner, minlength=len(blocks))).all(), "a num_cat is wrong")
    n_bounds = np.where(n_sets > 0, n_sets + 1, 0)
    bounds, bound_start = _integers(blocks, "cat_boundaries", n_bounds), starts_of(n_bounds)
    n_words = np.zeros(len(blocks), dtype=np.intp)
    n_words[n_sets > 0] = bounds[bound_start[1:][n_sets > 0] - 1]
    require((n_words[n_sets > 0] > 0).all(), "a category set is empty")
    words = _integers(blocks, "cat_threshold", n_words)
    require(((words >= 0) & (words < 2**32)).all(), "a cat_threshold is out of range")

    number = threshold[is_categorical]
    known = (number >= 0) & (number < n_sets[owner]) & (number == np.floor(number))
    require(known.all(), "a categorical split names no category set")
    position = bound_start[owner] + number.astype(np.intp)
    first, last = bounds[position], bounds[position + 1]
    in_range = (first >= 0) & (first <= last) & (last <= n_words[owner])
    require(in_range.all(), "bad cat_boundaries")
    word_start, word_count = np.zeros((2, len(tree)), dtype=np.intp)
    word_start[is_categorical] = starts_of(n_words)[owner] + first
    word_count[is_categorical] = last - first
    return word_start, word_count, words


def _outside_zero_band(threshold: Floats) -> Floats:
    """Move thresholds out of the band that LightGBM reads as zero, keeping zero on its side."""
    in_band = np.abs(threshold) <= ZERO_BAND
    return np.where(in_band, np.where(threshold < 0, BELOW_ZERO_BAND, ZERO_BAND), threshold)
