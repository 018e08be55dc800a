"""Trees as most libraries hold them, one list of nodes each, gathered into a Forest."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from triad_server.errors import ModelError
from triad_server.model.arrays import Bools, Floats, Ints, starts_of
from triad_server.model.forest import MAX_DEPTH, TOO_DEEP, Comparison, Forest, Precision


@dataclass(frozen=True, eq=False)
class Tree:
    """One tree, as arrays with an entry per node. Node 0 is the root. A leaf's `left` is negative.

    `value` is read at the leaves alone. `codes_sent_left` has an entry for each categorical split.
    """

    left: Ints
    right: Ints
    column: Ints
    threshold: Floats
    nan_left: Bools
    value: Floats
    cover: Floats
    codes_sent_left: Mapping[int, Collection[int]] = field(default_factory=dict)


def forest_of(
    trees: Sequence[Tree],
    n_columns: int,
    base_score: float,
    comparison: Comparison,
    precision: Precision,
) -> Forest:
    """Gather trees into a Forest, without the nodes that no root leads to, such as pruned ones."""
    if not trees:
        raise ModelError("the model has no trees")
    sizes = [len(tree.left) for tree in trees]
    firsts = starts_of(sizes)[:-1]

    def joined(name: str, kind: type) -> NDArray[Any]:
        if [len(getattr(tree, name)) for tree in trees] != sizes or not all(sizes):
            raise ModelError("the trees are damaged: their lists differ in length")
        return np.concatenate([getattr(tree, name) for tree in trees]).astype(kind)

    children = np.array([joined("left", np.intp), joined("right", np.intp)], dtype=np.intp)
    is_split = children[0] >= 0
    if ((children < 0) | (children >= np.repeat(sizes, sizes)))[:, is_split].any():
        raise ModelError("the trees are damaged: a child is out of range")
    children += np.repeat(firsts, sizes)
    reached = _reached(firsts, children, is_split)
    splits, leaves = np.flatnonzero(reached & is_split), np.flatnonzero(reached & ~is_split)
    number = np.zeros(len(is_split), dtype=np.intp)
    number[splits], number[leaves] = np.arange(len(splits)), ~np.arange(len(leaves))

    sets = {
        int(number[first + node]): bitset_of(codes)
        for first, tree in zip(firsts, trees, strict=True)
        for node, codes in tree.codes_sent_left.items()
        if reached[first + node] and is_split[first + node]
    }
    word_start, word_count = np.zeros((2, len(splits)), dtype=np.intp)
    word_count[list(sets)] = lengths = [len(words) for words in sets.values()]
    word_start[list(sets)] = starts_of(lengths)[:-1]
    cover = joined("cover", np.float64)
    return Forest(
        n_columns=n_columns,
        roots=number[firsts],
        column=joined("column", np.intp)[splits],
        threshold=np.where(word_count > 0, 0.0, joined("threshold", np.float64)[splits]),
        nan_left=joined("nan_left", np.bool_)[splits],
        zero_is_missing=np.zeros(len(splits), dtype=np.bool_),
        is_categorical=word_count > 0,
        word_start=word_start,
        word_count=word_count,
        category_words=np.concatenate([np.empty(0, np.uint32), *sets.values()]),
        left=number[children[0, splits]],
        right=number[children[1, splits]],
        split_cover=cover[splits],
        leaf_value=joined("value", np.float64)[leaves],
        leaf_cover=cover[leaves],
        base_score=base_score,
        comparison=comparison,
        precision=precision,
    )


def bitset_of(codes: Collection[int]) -> NDArray[np.uint32]:
    """Make one or more 32-bit words, with the bit of each code set."""
    bits = np.zeros(32 * (max(codes, default=0) // 32 + 1), dtype=np.bool_)
    bits[list(codes)] = True
    return np.packbits(bits, bitorder="little").view("<u4")


def _reached(roots: Ints, children: Ints, is_split: Bools) -> Bools:
    reached, nodes = np.zeros(len(is_split), dtype=np.bool_), roots
    for _ in range(MAX_DEPTH + 1):
        reached[nodes] = True
        nodes = np.unique(children[:, nodes[is_split[nodes]]])
        if not len(nodes := nodes[~reached[nodes]]):
            return reached
    raise ModelError(TOO_DEEP)
