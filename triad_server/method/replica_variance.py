"""A term's variance, bin by bin, from the disagreement of its replicas."""

from collections.abc import Iterable

import numpy as np

from triad_server.model.arrays import Floats, Ints
from triad_server.model.terms import mean_of


def replica_tables(
    contributions: Iterable[Floats], cells: Ints, weights: Floats, shape: tuple[int, ...]
) -> Floats:
    """Each replica's term, centred on the training rows and averaged over those in each cell.

    The served model's bins are kept. Merging in the replicas' own thresholds would leave slivers
    with no training rows, where ordinary applicants would get w = 0.
    """
    size = int(np.prod(shape))
    mass = np.bincount(cells, weights, size)
    sums = [np.bincount(cells, weights * (f - mean_of(f, weights)), size) for f in contributions]
    return (np.array(sums) / np.where(mass > 0, mass, 1)).reshape(-1, *shape)


def variance_over(replicas: Floats, axis: int) -> Floats:
    """v, in either mode: the sample variance along the axis that runs over the replicas."""
    # Written out, since `var` costs a lone applicant several times as much.
    count = replicas.shape[axis]
    deviations = replicas - np.add.reduce(replicas, axis, keepdims=True) / count
    v: Floats = np.add.reduce(deviations * deviations, axis) / (count - 1)
    return v
