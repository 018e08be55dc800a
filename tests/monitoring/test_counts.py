"""The shared counter, against counting the public frames."""

import numpy as np
import pytest

from triad_server.api.explanation import TriadExplanation
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.monitoring.counts import Counts
from triad_server.reasons.rules import Status


@pytest.mark.parametrize("size", [1, 7, 60])
def test_counts_leave_out_failed_rows_however_the_rows_are_split(exact_bundle, portfolio, size):
    model, X = bundle_file.load(exact_bundle).model, portfolio[0][:60].copy()
    X.loc[[0, 1, 2], "income"] = 1e9
    rows, failed = encode_all(X, model.encoders), np.arange(60) % 4 == 0
    counts = Counts(len(model.schema))
    for start in range(0, 60, size):
        explained = model.explain(rows[start : start + size])
        positions = np.flatnonzero(failed[start : start + size]).tolist()
        counts.add(explained, model.reasons(explained), positions)

    good = TriadExplanation(model, model.explain(rows[~failed]), None, None)
    statuses, subtypes = list(good.decisions["reason_status"]), list(good.reasons()["subtype"])
    ratios = good.scores["KR"]
    assert (counts.rows, counts.failed, counts.oov[0]) == (45, 15, 2)
    assert counts.missing.tolist() == X[~failed].isna().sum().tolist()
    assert all(counts.statuses[status] == statuses.count(status.name.lower()) for status in Status)
    assert counts.subtypes.tolist() == [subtypes.count(s) for s in (None, "missing", "density")]
    assert counts.knowledge.cumsum().tolist() == [(ratios <= n / 10).sum() for n in range(1, 11)]
    assert counts.knowledge_sum == pytest.approx(ratios.sum())
