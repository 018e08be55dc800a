"""Bytes packed by hand, against messages built with the generated classes."""

import numpy as np
import pytest
from google.protobuf.wrappers_pb2 import BytesValue, UInt64Value
from hypothesis import given
from hypothesis import strategies as st

from triad_server import TriadExplainer, fit_lgbm_gam
from triad_server.bundle import file as bundle_file
from triad_server.data.frames import encode_all
from triad_server.engine.deciding import decide
from triad_server.errors import FeatureError, Reason, TriadError
from triad_server.reasons.catalog import Catalog, FeatureCodes
from triad_server.wire import batches, responses
from triad_server.wire.errors import error_message, status_message
from triad_server.wire.explanations import ExplanationWriter
from triad_server.wire.generated.v1 import explanation_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import BatchResult, FeatureColumn
from triad_server.wire.generated.v1.errors_pb2 import ErrorReason
from triad_server.wire.generated.v1.model_pb2 import ModelRef
from triad_server.wire.generated.v1.service_pb2 import (
    BatchExplainResponse,
    ExplainResponse,
    ExplainStreamResponse,
)
from triad_server.wire.packing import delimited, varint

# Lengths on both sides of where a length takes two bytes, and three.
NAMES = ["é" * 9000, "延滞 \u2028🙂", "x" * 83, "j" * 128, "n"]


@given(st.integers(1, 2**64 - 1))
def test_varints(number):
    assert b"\x08" + varint(number) == UInt64Value(value=number).SerializeToString()


@pytest.mark.parametrize("size", [1, 127, 128, 16_383, 16_384])
def test_delimited_fields(size):
    assert delimited(1, bytes(size)) == BytesValue(value=bytes(size)).SerializeToString()


@pytest.fixture(scope="module", params=["classifier", "regression"])
def case(request, portfolio, tmp_path_factory):
    """With and without the optional fields. Two features share a code."""
    X, y = portfolio[0].set_axis(NAMES, axis=1), portfolio[1]
    options = {"cutoff": 0.0, "points": (600, 50, 20)}
    if request.param == "regression":
        y, options = y + X[NAMES[1]], {}
    codes = {"A" * 200: "Überfällig 延滞 " * 2000, "Ж": "🙂", "M": "m" * 126}
    features = {
        name: FeatureCodes("Ж" if at in (1, 2) else "A" * 200, "M", either_way=True)
        for at, name in enumerate(NAMES)
    }
    fitted = fit_lgbm_gam(X, y, n_bags=3, n_rounds=40, progress=False)
    explainer = TriadExplainer(
        fitted, X, adverse="high", catalog=Catalog(codes, features, either_way=True), **options
    )
    explainer.save(path := tmp_path_factory.mktemp("wire") / "m.triad")
    rows = X[:60].copy()
    rows.loc[0, NAMES[2]] = 50
    model = bundle_file.load(path).model
    return model, encode_all(rows, model.encoders), explainer.explain(rows)


def channels(line):
    return pb.Channels(information=line["I"], density=line["D"], missingness=line["M"])


def built_by_field(result, with_features):
    reasons = result.reasons().to_dict("records")
    cells = result.channels.to_dict("records")
    for row, line in enumerate(result.scores.join(result.decisions).to_dict("records")):
        own = [cell for cell in cells if cell["row"] == row]
        yield pb.Explanation(
            raw_score=line["raw_score"],
            intercept=result.intercept,
            totals=channels({name: np.sum([cell[name] for cell in own]) for name in "IDM"}),
            epistemic_score=line["ES"],
            signed_epistemic_score=line["ES_signed"],
            knowledge_ratio=line["KR"],
            reason_status=f"REASON_STATUS_{line['reason_status'].upper()}",
            baseline=f"BASELINE_{line['baseline'].upper()}",
            **{name: line.get(name) for name in ("probability", "points", "declined")},
            unseen_missing=line["unseen_missing"],
            notice=f"NOTICE_{line['notice'].upper()}",
            cautions=[f"CAUTION_{name.upper()}" for name in line["cautions"]],
            reasons=[
                pb.Reason(
                    **{name: reason[name] for name in ("code", "text", "gap", "features")},
                    channels=channels(reason),
                    group="REASON_GROUP_"
                    + {"A": "DEROGATORY", "B": "INSUFFICIENT"}[reason["group"]],
                    subtype=f"REASON_SUBTYPE_{(reason['subtype'] or 'unspecified').upper()}",
                    direction=f"REASON_DIRECTION_{(reason['direction'] or 'unspecified').upper()}",
                    training_rows=reason["training_rows"],
                    helps_alone=reason["helps_alone"],
                )
                for reason in reasons
                if reason["row"] == row
            ],
            features=[
                pb.FeatureExplanation(
                    name=cell["feature"],
                    channels=channels(cell),
                    support_weight=cell["w"],
                    missing=cell["missing"],
                    oov=cell["oov"],
                )
                for cell in own * with_features
            ],
        )


@pytest.mark.parametrize("with_features", [True, False])
def test_explanations_equal_those_built_field_by_field(case, with_features):
    model, rows, result = case
    packed = ExplanationWriter(model).write(decide(model, rows), with_features)
    expected = list(built_by_field(result, with_features))
    assert {len(e.reasons) > 0 for e in expected} == {True, False}
    assert any(len(reason.features) > 1 for e in expected for reason in e.reasons)
    assert [pb.Explanation.FromString(data).SerializeToString() for data in packed] == [
        explanation.SerializeToString() for explanation in expected
    ]


@pytest.mark.parametrize("count", [1, 2, 3, 8, 9])
def test_few_explanations_equal_those_built_field_by_field(case, count):
    model, rows, result = case
    writer, parsed = ExplanationWriter(model), []
    for start in range(0, len(rows), count):
        packed = writer.write(decide(model, rows[start : start + count]), with_features=True)
        parsed += map(pb.Explanation.FromString, packed)
    assert parsed == list(built_by_field(result, with_features=True))


@pytest.mark.parametrize("request_id", ["", "r1", "延" * 256])
def test_the_messages_around_an_explanation(request_id):
    model, explanation = ModelRef(name="m" * 200), pb.Explanation(raw_score=0.5)
    whole = ExplainResponse(request_id=request_id, model=model, explanation=explanation)
    unary = responses.unary(request_id, model.SerializeToString(), explanation.SerializeToString())
    assert ExplainResponse.FromString(unary) == whole
    streamed = ExplainStreamResponse.FromString(responses.streamed(request_id, unary))
    assert streamed == ExplainStreamResponse(request_id=request_id, response=whole)


def test_a_batch_packed_in_slices_equals_one_built_whole(case):
    model, rows, result = case
    error = FeatureError(NAMES[1], "is infinite")
    response = BatchExplainResponse(features=[FeatureColumn(name=name) for name in NAMES])
    for part, failed in ((rows[:1], {}), (rows[1:], {2: error})):
        decisions = decide(model, part, refused=failed)
        packed = ExplanationWriter(model).write(decisions, False)
        batches.add_results(response, decisions.in_input_order(packed))
        batches.add_feature_columns(response, decisions)

    results = [BatchResult(explanation=each) for each in built_by_field(result, False)]
    results[3] = BatchResult(error=error_message(error))
    cells = result.channels.copy()
    cells.loc[cells["row"] == 3, ["I", "D", "M", "w", "missing", "oov"]] = [np.nan] * 4 + [
        False
    ] * 2
    fields = {
        "information": "I",
        "density": "D",
        "missingness": "M",
        "support_weight": "w",
        "missing": "missing",
        "oov": "oov",
    }
    columns = [
        FeatureColumn(name=name, **{field: own[key].tolist() for field, key in fields.items()})
        for name, own in cells.groupby("feature", sort=False)
    ]
    expected = BatchExplainResponse(results=results, features=columns)
    assert response.SerializeToString(deterministic=True) == expected.SerializeToString(
        deterministic=True
    )


def test_every_reason_is_in_the_contract_and_fits_a_status():
    statuses = [status_message(TriadError("延" * 9000, r, feature="延" * 9000)) for r in Reason]
    assert {f"ERROR_REASON_{reason.name}" for reason in Reason} == set(ErrorReason.keys()[1:])
    for status in statuses:
        # The message travels percent-encoded, and again within the status, in base64.
        assert 3 * len(status.message.encode()) + 4 / 3 * status.ByteSize() < 7500
