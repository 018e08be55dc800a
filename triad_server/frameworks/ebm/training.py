"""Fit a new EBM, whose own outer bags are its bootstrap replicas."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from triad_server.frameworks.ebm.bags import each_bag, export_of, fit_on_bags
from triad_server.frameworks.ebm.source import EbmSource
from triad_server.frameworks.protocol import Fit, Source
from triad_server.frameworks.training import FitOptions, Training
from triad_server.model.columns import ColumnReader, recoding
from triad_server.model.grid import slots_of
from triad_server.model.schema import UNSEEN_LEVEL, Schema
from triad_server.model.terms import cells_of

_PAIRS = 10


def fit(
    schema: Schema, typed_levels: Sequence[Sequence[Any]], training: Training, options: FitOptions
) -> Fit:
    parameters = {
        "interactions": _PAIRS * (len(schema) > 1),
        "monotone_constraints": options.directions,
        **training.bagging.params,
    }
    ebm = fit_on_bags(parameters, schema, training, training.labels.binary)
    source = EbmSource(export_of(ebm), ebm)
    # InterpretML orders the levels in its own way, and drops those that no row has.
    rows = ColumnReader(recoding(schema, source.model.schema), len(schema)).read(training.rows)
    if (rows == UNSEEN_LEVEL).any():
        # Rare levels were trained on as missing and are scored as unseen, so their weight moves.
        for term, mass in zip(source.export.terms, ebm.bin_weights_, strict=True):
            cells = cells_of(term.axes, source.model.schema, rows)
            mass.flat = np.bincount(cells, training.weights, mass.size)
        source = EbmSource(export_of(ebm), ebm)
    bags = [bag.scoring_model() for bag in each_bag(ebm)]
    scores = training.out_of_bag_predictions(lambda bag, chosen: bags[bag].raw_scores(rows[chosen]))
    return Fit(source, (), scores)


def with_blanks_as(source: Source, values: Mapping[int, float]) -> Source:
    """Copy the value's slot into the missing slot, in every term that has the feature."""
    assert isinstance(source, EbmSource)
    ebm, positions = copy.deepcopy(source.library_object), source.model.schema.positions
    for number, term in enumerate(source.export.terms):
        for place, axis in enumerate(term.axes):
            if (at := positions[axis.feature.name]) in values:
                slot = slots_of(axis.keys, np.array([values[at]]))[0]
                for scores in ebm.term_scores_[number], *ebm.bagged_scores_[number]:
                    along = np.moveaxis(scores, place, 0)
                    along[0] = along[slot]
    return EbmSource(export_of(ebm), ebm)
