"""One applicant, one answer: alone, streamed, batched, from Python and from LightGBM."""

import math

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tests.service.harness import messages, request, without_id
from tests.support.portfolios import columns_of, make_portfolio, requests_of
from tests.support.processes import Server, wait_until
from triad_server import TriadExplainer, fit_lgbm_gam
from triad_server.bundle import file as bundle_file
from triad_server.service.served import ServedModel
from triad_server.wire.generated.v1 import explanation_pb2 as ex
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import Column

GROUPS = {
    (ex.REASON_GROUP_DEROGATORY, ex.REASON_SUBTYPE_UNSPECIFIED): ("A", None),
    (ex.REASON_GROUP_INSUFFICIENT, ex.REASON_SUBTYPE_MISSING): ("B", "missing"),
    (ex.REASON_GROUP_INSUFFICIENT, ex.REASON_SUBTYPE_DENSITY): ("B", "density"),
}
CELL = ["I", "D", "M", "w", "missing", "oov"]


def close(actual, expected, tolerance=1e-12):
    assert_allclose(np.array(actual, float), np.array(expected, float), rtol=0, atol=tolerance)


def split(channels):
    return channels.information, channels.density, channels.missingness


def cells(explanation):
    return [(*split(f.channels), f.support_weight, f.missing, f.oov) for f in explanation.features]


def packed_cells(batch):
    """Row by feature by CELL."""
    names = ["information", "density", "missingness", "support_weight", "missing", "oov"]
    return np.array(
        [[getattr(column, name) for name in names] for column in batch.features]
    ).T.swapaxes(1, 2)


def assert_same_as_python(explanations, result, rows):
    scores = [
        (e.raw_score, e.epistemic_score, e.signed_epistemic_score, e.knowledge_ratio)
        for e in explanations
    ]
    close(scores, result.scores.iloc[rows])
    totals = result.channels.groupby("row")[CELL[:3]].sum().iloc[rows]
    close([split(e.totals) for e in explanations], totals)
    assert {e.intercept for e in explanations} == {result.intercept}

    decisions = result.decisions.iloc[rows]
    for name in ("probability", "points", "declined"):
        assert {e.HasField(name) for e in explanations} == {name in decisions}
        close([getattr(e, name) for e in explanations], decisions.get(name, 0))
    for name, enum in (("reason_status", ex.ReasonStatus), ("baseline", ex.Baseline)):
        expected = [f"{name}_{value}".upper() for value in decisions[name]]
        assert [enum.Name(getattr(e, name)) for e in explanations] == expected

    wanted = result.reasons().loc[lambda frame: frame["row"].isin(rows)]
    given = [(row, r) for row, e in zip(rows, explanations, strict=True) for r in e.reasons]
    assert [
        [row, r.code, r.text, list(r.features), *GROUPS[r.group, r.subtype]] for row, r in given
    ] == wanted[["row", "code", "text", "features", "group", "subtype"]].to_numpy().tolist()
    close([(r.gap, *split(r.channels)) for _, r in given], wanted[["gap", *CELL[:3]]])


@pytest.mark.parametrize(("mode", "fitted"), [("exact", "gam"), ("approximate", "boosted")])
def test_every_path_gives_the_same_answer(server, mode, fitted, request):
    path = request.getfixturevalue(f"{mode}_bundle")
    border = ServedModel(mode, bundle_file.load(path)).slice_rows
    X = make_portfolio(border + 70, seed=1)[0]
    X["job"] = X["job"].cat.add_categories("astronaut")
    X.loc[border - 1, "job"], X.loc[border, "late"], X.loc[border + 1, "noise"] = (
        "astronaut",
        40,
        None,
    )
    scores = request.getfixturevalue(fitted).booster.predict(X, raw_score=True)
    result = TriadExplainer.load(path).explain(X)
    table = result.channels[CELL].to_numpy(float).reshape(*X.shape, -1)

    batch = server.stub.BatchExplain(
        pb.BatchExplainRequest(
            model=mode, columns=columns_of(X), expected_raw_scores=scores, include_features=True
        )
    )
    batched = [row.explanation for row in batch.results]
    close([explanation.raw_score for explanation in batched], scores)
    assert_same_as_python(batched, result, range(len(X)))
    assert [column.name for column in batch.features] == list(X)
    close(packed_cells(batch), table)
    assert not any(explanation.features for explanation in batched)

    rows = range(border - 20, len(X))
    requests = requests_of(X.iloc[rows], model=mode)
    streamed = [r.response.explanation for r in server.stub.ExplainStream(messages(requests))]
    alone = [server.stub.Explain(each).explanation for each in requests[:30]]
    for explanations in (streamed, alone):
        part = rows[: len(explanations)]
        assert_same_as_python(explanations, result, part)
        close([cells(explanation) for explanation in explanations], table[part])
        assert [feature.name for feature in explanations[0].features] == list(X)
    assert len(streamed) == len(rows)


def test_each_message_of_a_stream_has_its_own_model_and_options(server):
    requests = [
        request(model=model, max_reasons=most, request_id=f"{model} {most}")
        for most in (1, 0, 2, 1000)
        for model in ("exact", "approximate")
    ]
    replies = [reply.response for reply in server.stub.ExplainStream(messages(requests))]
    assert [r.request_id for r in replies] == [r.request_id for r in requests]
    assert [r.model.name for r in replies] == [r.model for r in requests]
    codes = [[reason.code for reason in reply.explanation.reasons] for reply in replies]
    for one, default, two, every in (codes[::2], codes[1::2]):
        assert len(every) > 2
        assert (one, two, default) == (every[:1], every[:2], every[:4])


@pytest.mark.parametrize(
    ("sent", "meant"),
    [
        ({"income": math.nan}, {"income": None}),
        ({"job": math.nan}, {"job": None}),
        ({"late": " 1.0"}, {"late": 1}),
        ({"late": True}, {"late": 1}),
        ({"late": "FALSE"}, {"late": 0}),
        ({"other": {"nested": [1, {}]}, "INCOME": "x"}, {}),
    ],
)
def test_spellings_of_one_value(server, sent, meant):
    first, second = (without_id(server.stub.Explain(request(each))) for each in (sent, meant))
    assert first == second


@pytest.mark.parametrize("changes", [{"job": "astronaut"}, {"job": 7}, {"noise": -1.7e308}])
def test_a_value_never_seen_is_valid_and_flagged(server, changes):
    features = server.stub.Explain(request(changes)).explanation.features
    assert [feature.name for feature in features if feature.oov] == list(changes)


def test_columns_take_texts_masks_and_any_order(server):
    columns = [
        Column(name="ignored", numbers=[1], texts=["a", "b", "c"]),
        Column(name="noise", numbers=[math.inf, math.nan], missing=[True, False]),
        Column(name="job", texts=["self", ""], missing=[False, True]),
        Column(name="late", texts=["2", "true"]),
        Column(name="debt ratio", numbers=[0.9, 0.9]),
        Column(name="income", missing=[True, True]),
    ]
    batch = server.stub.BatchExplain(
        pb.BatchExplainRequest(model="exact", columns=columns, request_id="b", max_reasons=1)
    )
    assert (batch.request_id, batch.model.name, len(batch.features)) == ("b", "exact", 0)
    for result, changes in zip(batch.results, [{}, {"job": None, "late": 1}], strict=True):
        alone = server.stub.Explain(request(changes | {"noise": None}, max_reasons=1)).explanation
        alone.ClearField("features")
        assert result.explanation == alone


@pytest.mark.parametrize("model", ["exact", "approximate"])
def test_no_applicants_get_no_results(server, portfolio, model):
    empty = columns_of(portfolio[0][:0])
    batch = server.stub.BatchExplain(
        pb.BatchExplainRequest(model=model, columns=empty, include_features=True)
    )
    assert not batch.results
    assert [column.name for column in batch.features] == list(portfolio[0])
    assert not list(server.stub.ExplainStream(iter([])))


def test_all_of_hmeq_streams_and_reconciles(data_dir, tmp_path):
    X = pd.read_csv(data_dir / "hmeq.csv").astype({"REASON": "category", "JOB": "category"})
    y = X.pop("BAD")
    fitted = fit_lgbm_gam(X, y, n_bags=4, n_rounds=200, progress=False)
    TriadExplainer(fitted, X, adverse="high").save(tmp_path / "hmeq.triad")
    with Server(tmp_path / "hmeq.triad") as server:
        replies = server.stub.ExplainStream(messages(requests_of(X)))
        explanations = [reply.response.explanation for reply in replies]
    assert len(explanations) == 5960
    sums = [e.intercept + sum(sum(split(f.channels)) for f in e.features) for e in explanations]
    close(sums, fitted.booster.predict(X, raw_score=True), 1e-9)
    close(sums, [explanation.raw_score for explanation in explanations], 1e-9)
    missing = X.isna().to_dict("records")
    labels = {
        (missing[row][name], *GROUPS[reason.group, reason.subtype])
        for row, explanation in enumerate(explanations)
        for reason in explanation.reasons
        for name in reason.features
    }
    assert labels == {(True, "B", "missing"), (False, "A", None), (False, "B", "density")}


def test_only_batches_make_an_exact_sidecar_load_numba_and_no_answer_changes(wide):
    def has_numba():
        # Imports and log lines share one pipe, so this call's line follows every earlier import.
        marker = str(len(server.lines))
        server.stub.Explain.future(request(model="absent", request_id=marker)).code()
        wait_until(lambda: any(line["request_id"] == marker for line in server.logged("call")))
        return any(line.rpartition("|")[2].strip() == "numba" for line in list(server.lines))

    # Each RPC gets 700 rows of 300 features, which is past the 200,000 values worth compiling for.
    X = pd.concat([wide.X[:100]] * 7)
    sent = requests_of(X[:100])
    with Server(wide.path, env={"PYTHONPROFILEIMPORTTIME": "1"}) as server:
        alone = [server.stub.Explain(each).explanation for each in sent]
        assert any(each.reasons for each in alone)
        for _ in range(6):
            calls = [server.stub.Explain.future(each) for each in sent]
            assert [call.result().explanation for call in calls] == alone
        streamed = server.stub.ExplainStream(messages(sent * 7))
        assert [reply.response.explanation for reply in streamed] == alone * 7
        assert not has_numba()

        server.stub.BatchExplain(pb.BatchExplainRequest(columns=columns_of(X)))
        assert has_numba()
        assert [server.stub.Explain(each).explanation for each in sent] == alone
        batch = server.stub.BatchExplain(pb.BatchExplainRequest(columns=columns_of(X[:100])))
        for each in alone:
            each.ClearField("features")
        assert [result.explanation for result in batch.results] == alone
