"""The one tally, against counting the public frames."""

import numpy as np
import pytest

from triad_server import TriadExplainer
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.engine.deciding import decide
from triad_server.errors import InputError
from triad_server.monitoring.tally import Tally
from triad_server.reasons.rules import Status


@pytest.mark.parametrize("size", [1, 7, 60])
@pytest.mark.parametrize("weighted", [False, True])
def test_failed_rows_count_nowhere_however_rows_are_split(exact_bundle, portfolio, size, weighted):
    model, X = bundle_file.load(exact_bundle).model, portfolio[0][:60].copy()
    X.loc[[0, 1, 2], "income"] = 1e9
    rows, failed = encode_all(X, model.encoders), np.arange(60) % 4 == 0
    tally, weights = Tally(model), 1 + np.arange(60) % 3 * weighted
    for start in range(0, 60, size):
        refused = dict.fromkeys(np.flatnonzero(failed[start : start + size]), InputError("no"))
        decisions = decide(model, rows[start : start + size], refused=refused)
        tally.add(decisions, 1.0 * weights[start + decisions.positions] if weighted else None)

    copies = X.loc[X.index.repeat(weights * ~failed)]
    good = TriadExplainer.load(exact_bundle).explain(copies)
    statuses, reasons = list(good.decisions["reason_status"]), good.reasons()
    subtypes, ratios = list(reasons["subtype"]), good.scores["KR"]
    assert (tally.rows, tally.failed, tally.oov[0]) == (45, 15, 5 if weighted else 2)
    assert (tally.weight, tally.declines) == (len(copies), good.decisions["declined"].sum())
    assert tally.missing.tolist() == copies.isna().sum().tolist()
    assert all(tally.statuses[status] == statuses.count(status.name.lower()) for status in Status)
    assert tally.subtypes.tolist() == [*map(subtypes.count, (None, "missing", "density")), 0]
    assert tally.codes.tolist() == [(reasons["code"] == code).sum() for code in model.catalog.codes]
    assert tally.knowledge.cumsum().tolist() == [(ratios <= n / 10).sum() for n in range(1, 11)]
    assert tally.knowledge_sum == pytest.approx(ratios.sum())
