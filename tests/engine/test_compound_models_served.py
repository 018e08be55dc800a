"""Hand-assembled models with derived features, combinations and members, from build to socket."""

import json
import subprocess
import sys
from dataclasses import replace

import grpc
import numpy as np
import pandas as pd
import pytest

from tests.support.formulas import A, B, formula
from tests.support.portfolios import columns_of, requests_of
from tests.support.processes import Server
from triad_server.build.fitted import FittedModel
from triad_server.build.preparation import Preparation, prepare
from triad_server.bundle.export import export
from triad_server.bundle.file import bundle_of, load
from triad_server.frameworks.protocol import Source
from triad_server.model.additive import Linear
from triad_server.model.columns import Column
from triad_server.model.computed_columns import ComputedColumn, Lookup
from triad_server.model.link import Link, LinkKind
from triad_server.model.schema import Feature, Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest

FIELDS = Feature("debt"), Feature("income"), Feature("cards")
RATIO = Feature("ratio", takes_missing=False)
LOGIT = Link(LinkKind.LOGIT)


class ByHand(Source):
    """A logistic model of the ratio alone. In a vote, a combination's model stands beside it."""

    framework, scored_by, binary, library_object = "by hand", "hand arithmetic", True, None

    def __init__(self, slope, votes, rows):
        self.slope, self.votes, schema = slope, votes, Schema((*FIELDS, RATIO))
        self.model = ScoringModel(schema, (Column(3),), Linear(-1, np.array([slope])), LOGIT)
        if votes:
            over = Column.of_bins(1, [5], [0, 1], 0), Column.of_bins(2, [2], [0, 1], 0)
            column = ComputedColumn(over, Lookup(np.array([[0.0, 1]]), np.array([0.8]), 0.1))
            second = ScoringModel(schema, (column,), Linear(0, np.ones(1)), Link(LinkKind.IDENTITY))
            vote = ScoringModel.sum_of([self.model, second], [0.5, 0.5], Link(LinkKind.PROBABILITY))
            self.model = vote.centred_on(rows, np.ones(len(rows)))

    def library_scores(self, frame):
        log_odds = self.slope * frame["ratio"].to_numpy() - 1
        if not self.votes:
            return log_odds
        stretched = ~(frame["income"] > 5) & (frame["cards"] > 2)
        return (0.5 + 0.5 * np.tanh(log_odds / 2) + np.where(stretched, 0.8, 0.1)) / 2

    def library_predictions(self, frame):
        return None

    def refit(self, training):
        raise NotImplementedError


def with_ratio(X):
    return X.assign(ratio=X["debt"] / X["income"])


def save(path, X, votes):
    """Build on a frame that holds the ratio, and then have the bundle compute the ratio itself."""
    frame = with_ratio(X)
    served, *replicas = (ByHand(slope, votes, frame.to_numpy()) for slope in (1.0, 0.9, 1.1))
    model = prepare(FittedModel(served, replicas), frame, None, Preparation(adverse="high"))
    schema = Schema((*FIELDS, replace(RATIO, expression=formula("/", A, B))))
    scores, scorer = served.library_scores(frame[:40]), replace(model.scorer, schema=schema)
    check_rows = replace(model.check_rows, values=X[:40].to_numpy().tolist(), raw_scores=scores)
    bundle_of(replace(model, scorer=scorer, check_rows=check_rows)).save(path)
    return served


def test_a_sidecar_takes_the_fields_and_explains_the_derived_feature(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(1, 10, (400, 3)), columns=["debt", "income", "cards"]) * 1.0
    sources = {
        name: save(tmp_path / f"{name}.triad", X, name == "vote") for name in ("line", "vote")
    }
    applicants = pd.DataFrame({"debt": [9.0, 1, 4], "income": [2.0, 8, 0], "cards": [3.0, 1, 1]})
    with Server(tmp_path) as server:
        for name, source in sources.items():
            first, second, no_income = requests_of(applicants, model=name)
            singles = [server.stub.Explain(request).explanation for request in (first, second)]
            expected = source.library_scores(with_ratio(applicants[:2]))
            assert [each.raw_score for each in singles] == pytest.approx(expected, abs=1e-12)
            assert list(singles[0].reasons[0].features) == ["ratio"]
            with pytest.raises(grpc.RpcError, match="'ratio' cannot be computed"):
                server.stub.Explain(no_income)
            request = BatchExplainRequest(model=name, columns=columns_of(applicants))
            *answered, refused = server.stub.BatchExplain(request).results
            assert [row.explanation.raw_score for row in answered] == pytest.approx(expected)
            assert "'ratio' cannot be computed" in refused.error.message


def test_export_and_portfolios_take_the_fields_alone(tmp_path):
    random = np.random.default_rng(0)
    X = pd.DataFrame(random.integers(1, 10, (400, 3)), columns=["debt", "income", "cards"]) * 1.0
    save(tmp_path / "line.triad", X, votes=False)
    bundle, expected = load(tmp_path / "line.triad"), (X["debt"] / X["income"] - 1).to_numpy()

    export(bundle, tmp_path)
    vectors = json.loads((tmp_path / "test_vectors.json").read_text())["applicants"]
    assert [each["features"] for each in vectors] == X[:40].to_dict("records")
    assert [each["raw_score"] for each in vectors] == pytest.approx(expected[:40])

    X.to_csv(tmp_path / "fields.csv", index=False)
    command = ["explain", "line.triad", "fields.csv", "--out", "reasons.csv"]
    subprocess.run([sys.executable, "-m", "triad_server", *command], cwd=tmp_path, check=True)
    assert pd.read_csv(tmp_path / "reasons.csv")["raw_score"].tolist() == pytest.approx(expected)
