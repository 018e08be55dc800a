"""Applicants as protobuf carries them."""

import numpy as np

from triad_server.errors import Reason
from triad_server.model.encoding import FeatureEncoder
from triad_server.model.schema import Feature
from triad_server.wire.applicants import rows_from_columns
from triad_server.wire.generated.v1.batch_pb2 import Column


def test_an_unscorable_value_fails_its_row_even_where_blank_text_is_a_level():
    column = Column(
        name="home",
        texts=["", "", "", "own"],
        missing=[False, False, True, False],
        unscorable=[False, True, True, False],
    )
    encoder = FeatureEncoder(Feature.of_levels("home", ["", "own"]))
    rows, errors = rows_from_columns([column], [encoder])
    np.testing.assert_array_equal(rows[[0, 3], 0], [0, 1])
    assert {row: (error.reason, error.metadata) for row, error in errors.items()} == dict.fromkeys(
        (1, 2), (Reason.FEATURE_INVALID, {"feature": "home"})
    )
