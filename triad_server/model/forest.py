"""A tree ensemble as flat arrays, routed exactly as LightGBM routes it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from triad_server.model.arrays import Bools, Floats, Ints

# LightGBM reads any magnitude up to this as zero, before it looks at a tree.
ZERO_BAND = float(np.float32(1e-35))
BELOW_ZERO_BAND = float(np.nextafter(-ZERO_BAND, -np.inf))


@dataclass(frozen=True, eq=False)
class Forest:
    """Trees whose raw score is the sum of one leaf value each.

    The splits of all trees share one numbering, and so do the leaves. A child or a root is a
    split's number or, when negative, the complement (`~`) of a leaf's.

    A numeric split sends NaN by `nan_left`; a magnitude within `ZERO_BAND` the same way if
    `zero_is_missing`; and any other value left when it is at most `threshold`. Thresholds
    already allow for the zero band, so values need no rounding to zero.

    A categorical split owns a run of 32-bit words. A value goes left when the bit numbered by its
    integer part is set. NaN, negative integers and numbers past the run go right.
    """

    n_features: int
    roots: Ints
    split_tree: Ints
    feature: Ints
    threshold: Floats
    nan_left: Bools
    zero_is_missing: Bools
    knows_missing: Bools
    is_categorical: Bools
    word_start: Ints
    word_count: Ints
    category_words: NDArray[np.uint32]
    left: Ints
    right: Ints
    split_cover: Floats
    leaf_value: Floats
    leaf_cover: Floats

    @cached_property
    def is_additive(self) -> bool:
        """True when no tree uses two features."""
        return bool((self.feature == self.feature[self.roots[self.split_tree]]).all())

    @property
    def constant(self) -> float:
        """What the trees without a split add to every score."""
        return float(self.leaf_value[~self.roots[self.roots < 0]].sum())

    def edges(self, feature: int) -> Floats:
        """The sorted points past which some numeric split on the feature changes its answer."""
        splits = (self.feature == feature) & ~self.is_categorical
        edges = self.threshold[splits]
        if self.zero_is_missing[splits].any():
            edges = np.append(edges, [BELOW_ZERO_BAND, ZERO_BAND])
        return np.unique(edges[np.isfinite(edges)])

    def categories(self, feature: int) -> set[int]:
        """The category codes that some split on the feature sends left."""
        codes: set[int] = set()
        for split in np.flatnonzero((self.feature == feature) & self.is_categorical):
            start = self.word_start[split]
            words = self.category_words[start : start + self.word_count[split]].astype("<u4")
            bits = np.unpackbits(words.view(np.uint8), bitorder="little")
            codes.update(np.flatnonzero(bits).tolist())
        return codes

    def shape_function(self, feature: int, values: Floats) -> Floats:
        """What an additive forest's trees on one feature add to the score at each value."""
        roots = self.roots[self.roots >= 0]
        nodes = np.repeat(roots[self.feature[roots] == feature, None], len(values), axis=1)
        while (walking := nodes >= 0).any():
            splits = nodes[walking]
            goes_left = self.goes_left(splits, np.broadcast_to(values, nodes.shape)[walking])
            nodes[walking] = np.where(goes_left, self.left[splits], self.right[splits])
        total: Floats = self.leaf_value[~nodes].sum(axis=0)
        return total

    def goes_left(self, splits: Ints, values: Floats) -> Bools:
        """Route each value through the split at the same position."""
        as_missing = np.isnan(values) | self.zero_is_missing[splits] & (np.abs(values) <= ZERO_BAND)
        left: Bools = np.where(as_missing, self.nan_left[splits], values <= self.threshold[splits])
        categorical = self.is_categorical[splits]
        left[categorical] = False
        listed = categorical & (values > -1) & (values < 32 * self.word_count[splits])
        codes = values[listed].astype(np.intp)
        words = self.category_words[self.word_start[splits[listed]] + codes // 32]
        left[listed] = words >> (codes % 32) & 1
        return left
