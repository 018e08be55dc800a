"""Bad input on a real socket: its status, its ErrorInfo, and that it fails nobody else."""

import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.harness import APPLICANT, failure, kind, messages, request, without_id
from tests.support.portfolios import columns_of
from triad_server.service.parsing import SERVICE
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.packing import delimited

MALFORMED = ("INVALID_ARGUMENT", "INVALID_REQUEST")
INVALID = ("INVALID_ARGUMENT", "FEATURE_INVALID")
OMITTED = ("INVALID_ARGUMENT", "FEATURE_OMITTED")
TOO_LARGE = ("RESOURCE_EXHAUSTED", "LIMIT_EXCEEDED")


def refused(server, data):
    """How Explain fails on these bytes, having checked that a stream says the same and goes on."""
    error = failure(server.channel.unary_unary(f"/{SERVICE.full_name}/Explain").future(data))
    stream = server.channel.stream_stream(
        f"/{SERVICE.full_name}/ExplainStream", None, pb.ExplainStreamResponse.FromString
    )
    good = request().SerializeToString()
    before, reply, after = stream(delimited(1, each) for each in (good, data, good))
    assert without_id(before.response).explanation.reasons and without_id(after.response)
    assert before == after
    assert kind(reply.error) == kind(error)
    return error, reply


def with_nesting(name, levels):
    """A request whose features nest so deep, by hand: protobuf would not build the deepest."""
    value = b"\x08\x00"
    for key in ["k"] * (levels - 1):
        value = delimited(5, delimited(1, delimited(1, key.encode()) + delimited(2, value)))
    entry = delimited(1, delimited(1, name.encode()) + delimited(2, value))
    return request(request_id="deep").SerializeToString() + delimited(3, entry)


def without_kind():
    bad = request()
    bad.features.fields["late"].Clear()
    return bad


@pytest.mark.parametrize(
    ("bad", "expected", "metadata"),
    [
        (request(max_reasons=-1), MALFORMED, {}),
        (request(request_id="x" * 257), MALFORMED, {}),
        (request(expected_raw_score=math.nan), MALFORMED, {}),
        (request(expected_raw_score=math.inf), MALFORMED, {}),
        (pb.ExplainRequest(model="exact"), OMITTED, {"feature": "income", "count": "5"}),
        (
            pb.ExplainRequest(
                model="exact", features={k.replace("ob", "OB"): v for k, v in APPLICANT.items()}
            ),
            OMITTED,
            {"feature": "job", "count": "1"},
        ),
        *[
            (request({"late": value}), INVALID, {"feature": "late"})
            for value in (math.inf, -math.inf, "1e999", "two", "", "1,5", [1], {"a": 1})
        ],
        (without_kind(), INVALID, {"feature": "late"}),
        (request({"job": " "}), INVALID, {"feature": "job"}),
        (pb.ExplainRequest(), ("INVALID_ARGUMENT", "MODEL_REQUIRED"), {}),
        (request(model="延" * 20_000), ("NOT_FOUND", "MODEL_NOT_FOUND"), {}),
    ],
)
def test_a_bad_applicant_fails_alone(server, bad, expected, metadata):
    error, reply = refused(server, bad.SerializeToString())
    assert (kind(error), dict(error.metadata)) == (expected, metadata)
    assert (reply.error, reply.request_id) == (error, bad.request_id[:256])
    assert metadata.get("feature", "") in error.message


def test_an_empty_stream_message_is_not_the_end(server):
    replies = server.stub.ExplainStream(iter([pb.ExplainStreamRequest(), *messages([request()])]))
    assert [reply.WhichOneof("result") for reply in replies] == ["error", "response"]


def test_the_callers_score_and_digest_must_be_ours(server, gam, portfolio):
    ref = server.stub.Explain(request()).model
    frame = pd.DataFrame([APPLICANT]).astype(portfolio[0].dtypes)
    (score,) = gam.booster.predict(frame, raw_score=True)
    allowed = 1e-6 * (1 + abs(score))
    near = request(expected_raw_score=score + 0.9 * allowed, expected_model_digest=ref.model_digest)
    assert server.stub.Explain(near).model == ref
    assert (
        server.stub.Explain(request(expected_model_digest=f" {ref.model_digest}\r\n")).model == ref
    )
    for fields, reason in [
        ({"expected_raw_score": score + 1.1 * allowed}, "SCORE_MISMATCH"),
        ({"expected_raw_score": 0.0}, "SCORE_MISMATCH"),
        ({"expected_model_digest": ref.digest}, "DIGEST_MISMATCH"),
        ({"expected_model_digest": ""}, "DIGEST_MISMATCH"),
        ({"expected_model_digest": "\n"}, "DIGEST_MISMATCH"),
    ]:
        error, _ = refused(server, request(**fields).SerializeToString())
        assert kind(error) == ("FAILED_PRECONDITION", reason)
        digest = {"digest": ref.digest} if reason == "DIGEST_MISMATCH" else {}
        assert error.metadata == {"model": "exact", "model_digest": ref.model_digest, **digest}


@pytest.mark.parametrize(
    ("method", "message"),
    [
        ("BatchExplain", pb.BatchExplainRequest),
        ("GetModel", pb.GetModelRequest),
        ("ListTerms", pb.ListTermsRequest),
    ],
)
def test_every_call_picks_its_model_alike(server, method, message):
    asked = [message(), message(model="other"), message(model="exact", expected_model_digest="0")]
    reasons = [kind(failure(getattr(server.stub, method).future(each)))[1] for each in asked]
    assert reasons == ["MODEL_REQUIRED", "MODEL_NOT_FOUND", "DIGEST_MISMATCH"]


def test_long_names_cannot_overflow_the_status(server, wide):
    error, _ = refused(server, pb.ExplainRequest(model="wide").SerializeToString())
    assert (kind(error), error.metadata["count"]) == (OMITTED, "300")
    bad = pb.ExplainRequest(model="wide", features=dict.fromkeys(wide.X, "text"))
    error, _ = refused(server, bad.SerializeToString())
    assert kind(error) == INVALID
    assert error.metadata["feature"].startswith(wide.X.columns[0][:256])


@pytest.mark.parametrize("data", [b"\xff" * 9, b"\x1a\x05ab", b"\x0a\x02\xc3\x28", b"\x00"])
def test_malformed_bytes_are_invalid_in_every_call(server, data):
    assert kind(refused(server, data)[0]) == MALFORMED
    if data[0] in (0, 0xFF):
        for method in ("BatchExplain", "ListModels", "GetModel", "ListTerms"):
            call = server.channel.unary_unary(f"/{SERVICE.full_name}/{method}").future(data)
            assert kind(failure(call)) == MALFORMED


@settings(max_examples=5)
@given(st.lists(st.tuples(st.integers(0, 200), st.binary(max_size=3)), min_size=40, max_size=40))
def test_damage_to_a_message_never_faults_the_server_or_ends_the_stream(server, damages):
    good = next(messages([request(request_id="r", expected_raw_score=1)])).SerializeToString()
    stream = server.channel.stream_stream(
        f"/{SERVICE.full_name}/ExplainStream", None, pb.ExplainStreamResponse.FromString
    )
    replies = list(stream(good[:at] + junk + good[at + 1 :] for at, junk in damages))
    assert len(replies) == len(damages)
    assert "INTERNAL" not in {kind(reply.error)[0] for reply in replies}


@pytest.mark.parametrize("name", ["other", "late"])
@pytest.mark.parametrize(("levels", "actual"), [(17, 17), (32, 32), (5000, 33)])
def test_deep_nesting_is_refused_with_both_numbers(server, name, levels, actual):
    error, reply = refused(server, with_nesting(name, levels))
    assert (kind(error), reply.request_id) == (TOO_LARGE, "deep")
    assert error.metadata == {"limit": "max_nesting", "actual": str(actual), "maximum": "16"}


def test_nesting_up_to_the_limit_is_no_matter_of_size(server):
    assert server.stub.Explain(pb.ExplainRequest.FromString(with_nesting("other", 16))).model.name
    assert kind(refused(server, with_nesting("late", 16))[0]) == INVALID


def test_an_oversized_applicant_keeps_its_id(server):
    data = request({"other": "x" * 2**18}, request_id="big").SerializeToString()
    error, reply = refused(server, data)
    assert (kind(error), reply.request_id) == (TOO_LARGE, "big")
    numbers = {"actual": str(len(data)), "maximum": str(2**18)}
    assert error.metadata == {"limit": "max_applicant_bytes", **numbers}


def test_a_bad_row_fails_alone_in_any_slice(server, boosted, portfolio):
    X = portfolio[0][:100].copy()
    scores = boosted.booster.predict(X, raw_score=True)
    X["late"] = X["late"].astype(str)
    X.loc[31, "late"], X.loc[32, "noise"] = "two", math.inf
    scores[64], scores[99] = scores[64] + 0.01, math.nan
    batch = server.stub.BatchExplain(
        pb.BatchExplainRequest(
            model="approximate",
            columns=columns_of(X),
            expected_raw_scores=scores,
            include_features=True,
        )
    )
    errors = {at: row.error for at, row in enumerate(batch.results) if row.HasField("error")}
    assert {
        at: (kind(error)[1], error.metadata.get("feature")) for at, error in errors.items()
    } == {
        31: ("FEATURE_INVALID", "late"),
        32: ("FEATURE_INVALID", "noise"),
        64: ("SCORE_MISMATCH", None),
        99: ("INVALID_REQUEST", None),
    }
    for column in batch.features:
        for values in (
            column.information,
            column.density,
            column.missingness,
            column.support_weight,
        ):
            assert np.flatnonzero(np.isnan(values)).tolist() == list(errors)
        assert not any(column.missing[at] or column.oov[at] for at in errors)


@pytest.mark.parametrize(
    ("noise", "fields", "expected"),
    [
        ([], {}, OMITTED),
        ([{"numbers": [1, 2]}] * 2, {}, MALFORMED),
        ([{"numbers": [1]}], {}, MALFORMED),
        ([{"numbers": [1, 2], "texts": ["1", "2"]}], {}, MALFORMED),
        ([{"numbers": [1, 2], "missing": [True]}], {}, MALFORMED),
        ([{"numbers": [1, 2], "unscorable": [True]}], {}, MALFORMED),
        ([{"missing": [True, False]}], {}, MALFORMED),
        ([{"numbers": [1, 2]}], {"expected_raw_scores": [0]}, MALFORMED),
        ([{"numbers": [1, 2]}], {"max_reasons": -1}, MALFORMED),
    ],
)
def test_a_misshapen_batch_fails_whole(server, portfolio, noise, fields, expected):
    columns = columns_of(portfolio[0][:2].drop(columns="noise"))
    columns += [Column(name="noise", **each) for each in noise]
    batch = pb.BatchExplainRequest(model="exact", columns=columns, **fields)
    error = failure(server.stub.BatchExplain.future(batch))
    assert kind(error) == expected
    assert error.metadata.get("feature") == (None if fields else "noise")


@pytest.mark.parametrize(
    ("model", "rows", "limit", "actual", "maximum"),
    [
        ("exact", 10_001, "max_batch_rows", "10001", "10000"),
        ("wide", 1667, "max_batch_cells", "500100", "500000"),
    ],
)
def test_an_oversized_batch_gets_both_numbers(server, wide, model, rows, limit, actual, maximum):
    columns = [Column(name=name, missing=[True] * rows) for name in (*APPLICANT, *wide.X)]
    call = server.stub.BatchExplain.future(pb.BatchExplainRequest(model=model, columns=columns))
    error = failure(call)
    assert kind(error) == TOO_LARGE
    assert error.metadata == {"limit": limit, "actual": actual, "maximum": maximum}
    assert actual in error.message and maximum in error.message


def test_a_message_of_no_bytes_does_not_end_a_stream(server):
    replies = server.stub.ExplainStream(iter([pb.ExplainStreamRequest(), *messages([request()])]))
    assert [reply.WhichOneof("result") for reply in replies] == ["error", "response"]
