"""What a server records, and that it answers only when it has."""

import errno
import json
import math
import os
import resource
import signal
import stat
import struct
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from importlib.metadata import version

import grpc
import pytest
from google.protobuf.json_format import ParseDict
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.service.harness import APPLICANT, InProcess, Scrape, failure, kind, messages, request
from tests.support.portfolios import applicants_of, columns_of, requests_of
from tests.support.processes import Server, run_triad, wait_until
from tests.support.records import files_of, records_in, run_replay
from triad_server.decisions import journal
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.generated.v1.errors_pb2 import Error
from triad_server.wire.generated.v1.explanation_pb2 import Explanation

UNRECORDED = ("UNAVAILABLE", "RECORD_FAILED")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "new" / "record"


@pytest.fixture
def recording(exact_bundle, folder):
    with InProcess(exact_bundle, folder) as server:
        yield server


def explanation_of(record):
    """As protobuf's own parser reads it."""
    explanation = ParseDict(record["answer"], Explanation())
    columns = record["features"] or {}
    for values in zip(*columns.values(), strict=True):
        feature = dict(zip(columns, values, strict=True))
        channels = {name: feature.pop(name) for name in ("information", "density", "missingness")}
        ParseDict(feature | {"channels": channels}, explanation.features.add())
    return explanation


@pytest.mark.parametrize("mode", ["exact", "approximate"])
def test_every_rpc_records_what_it_got_and_gave(mode, request, portfolio, folder, capsys):
    bundle, X = request.getfixturevalue(f"{mode}_bundle"), portfolio[0][:40]
    options = {"model": "exact", "request_id": "r", "max_reasons": 2, "cutoff": -1.25}
    began = datetime.now(UTC)
    with InProcess(bundle, folder) as server:
        server.served.slice_rows = 16
        options["expected_digest"] = server.served.ref.digest
        sent = requests_of(X.assign(ssn="078-05-1120"), **options)
        got = [server.stub.Explain(each).explanation for each in sent]
        got += [reply.response.explanation for reply in server.stub.ExplainStream(messages(sent))]
        scores = [each.raw_score for each in got[:40]]
        columns = columns_of(X.assign(ssn="078-05-1120"))
        batch = pb.BatchExplainRequest(columns=columns, expected_raw_scores=scores, **options)
        got += [result.explanation for result in server.stub.BatchExplain(batch).results]
        records, ref = records_in(folder), server.served.ref
    assert list(map(explanation_of, records)) == got
    assert [r["inputs"] for r in records] == 3 * applicants_of(X)
    rpcs = [(rpc, None) for rpc in ("Explain", "ExplainStream") for _ in range(40)]
    assert [(r["rpc"], r["row"]) for r in records] == rpcs + [
        ("BatchExplain", n) for n in range(40)
    ]
    assert [r["options"]["expected_raw_score"] for r in records] == [None] * 80 + scores
    for record in records:
        assert began <= datetime.fromisoformat(record["time"]) <= datetime.now(UTC)
        assert options.items() <= (record["options"] | {"request_id": record["request_id"]}).items()
        assert (record["digest"], record["model_digest"]) == (ref.digest, ref.model_digest)
        assert (record["format"], record["triad_version"]) == (2, version("triad-server"))
    assert b"078-05" not in files_of(folder)[0].read_bytes()
    assert (folder / "bundles" / f"{ref.digest}.triad").read_bytes() == bundle.read_bytes()
    for path in (folder.parent, *folder.parent.rglob("*")):
        assert stat.S_IMODE(path.stat().st_mode) == (0o700 if path.is_dir() else 0o600)
    status, printed = run_replay(capsys, folder, "--quiet")
    assert (status, printed[:28]) == (0, "120 found: 120 reproduced, 0")


def test_a_batch_records_the_features_that_it_was_asked_for(recording, portfolio, folder):
    batch = pb.BatchExplainRequest(columns=columns_of(portfolio[0][:3]), include_features=True)
    columns = recording.stub.BatchExplain(batch).features
    for row, record in enumerate(records_in(folder)):
        assert record["features"].pop("name") == [column.name for column in columns]
        for name, values in record["features"].items():
            assert values == [getattr(column, name)[row] for column in columns]
    assert (row, len(record["features"])) == (2, 6)


def test_a_row_that_fails_is_recorded_among_the_others(recording, portfolio, folder, capsys):
    batch = pb.BatchExplainRequest(columns=columns_of(portfolio[0][:4]))
    batch.columns[3].unscorable[:] = [False, True, False, False]
    scores = [r.explanation.raw_score for r in recording.stub.BatchExplain(batch).results]
    batch.expected_raw_scores[:] = [*scores[:2], 99, math.nan]
    results = recording.stub.BatchExplain(batch).results
    records = records_in(folder)[4:]
    assert [ParseDict(r["error"], Error()) for r in records[1:]] == [r.error for r in results[1:]]
    assert [r["answer"] is None for r in records] == [False, True, True, True]
    assert (records[1]["inputs"]["job"], records[3]["options"]["expected_raw_score"]) == ({}, "NaN")
    status, printed = run_replay(capsys, folder)
    assert status == 0 and "8 found: 7 reproduced, 0 different, 1 refused" in printed


def test_any_value_survives_and_replays(recording, folder, capsys):
    """What was sent is rebuilt from the record by the rules of its page, and compared by bits."""
    sent = []
    texts = st.sampled_from(["NaN", "Infinity", "-Infinity", "null", "1.5", "%b,"]) | st.text()

    @settings(max_examples=40)
    @given(st.floats(), texts, st.booleans() | st.none())
    def send(number, text, flag):
        values = {"income": number, "debt ratio": -number, "job": text, "late": flag, "noise": 0.0}
        recording.stub.Explain.future(request(values)).exception()
        values["late"] = None
        columns = [Column(name=n, numbers=[values[n]]) for n in ("income", "debt ratio", "noise")]
        columns += Column(name="job", texts=[text]), Column(name="late", missing=[True])
        recording.stub.BatchExplain(pb.BatchExplainRequest(columns=columns))
        sent.extend([values | {"late": flag}, values])

    def received(value):
        if value in ("NaN", "Infinity", "-Infinity"):
            return float(value)
        return value["text"] if isinstance(value, dict) else value

    def bits(value):
        if isinstance(value, float):
            return b"nan" if math.isnan(value) else struct.pack("d", value)
        return value

    send()
    recording.recorder.close()
    recorded = [{n: bits(received(v)) for n, v in r["inputs"].items()} for r in records_in(folder)]
    assert recorded == [{name: bits(value) for name, value in each.items()} for each in sent]
    status, printed = run_replay(capsys, folder, "--quiet")
    assert status == 0 and f"{len(sent)} reproduced" in printed


def test_errors_are_recorded_without_an_fsync_or_other_fields(
    recording, folder, monkeypatch, capsys
):
    recording.stub.Explain(request())
    synced = []
    monkeypatch.setattr(os, "fsync", synced.append)
    omitting = request()
    del omitting.features["late"]
    bad = {
        "FEATURE_INVALID": request({"income": {"ssn": "secret"}, "job": ["secret"]}),
        "FEATURE_OMITTED": omitting,
        "SCORE_MISMATCH": request(expected_raw_score=99),
        "INVALID_REQUEST": request(cutoff=math.inf),
        "MODEL_NOT_FOUND": request({"job": "secret"}, model="m" * 9999),
        "DIGEST_MISMATCH": request({"job": "secret"}, expected_digest="0"),
        "LIMIT_EXCEEDED": request({"job": "secret" * 50_000}, request_id="large"),
    }
    errors = [failure(recording.stub.Explain.future(each)) for each in bad.values()]
    errors += [reply.error for reply in recording.stub.ExplainStream(messages(bad.values()))]
    errors += [failure(recording.stub.BatchExplain.future(pb.BatchExplainRequest()))]
    assert [kind(error)[1] for error in errors] == [*bad, *bad, "FEATURE_OMITTED"]
    wait_until(lambda: recording.recorder.journal.written == 16)
    assert not synced
    _, *records = records_in(folder)
    assert [ParseDict(record["error"], Error()) for record in records] == errors
    assert records[0]["inputs"] == APPLICANT | {"income": {}, "job": []}
    assert "late" not in records[1]["inputs"]
    assert (records[3]["options"]["cutoff"], records[6]["request_id"]) == ("Infinity", "large")
    data = files_of(folder)[0].read_bytes()
    assert b"secret" not in data and max(map(len, data.splitlines()[1:])) < 1500
    status, printed = run_replay(capsys, folder)
    assert status == 0 and "16 found: 7 reproduced, 0 different, 9 refused" in printed


def test_a_long_text_is_recorded_only_if_it_was_answered(recording, folder):
    text = "x" * 100_000
    assert (
        kind(failure(recording.stub.Explain.future(request({"late": text}))))[1]
        == "FEATURE_INVALID"
    )
    recording.stub.Explain(request({"job": text}))
    assert [record["inputs"] for record in records_in(folder)] == [None, APPLICANT | {"job": text}]


def test_a_call_that_is_shed_leaves_no_line(exact_bundle, folder):
    with InProcess(exact_bundle, folder, max_in_flight=1) as server:
        with server.busy():
            admitted = server.stub.Explain.future(request(request_id="admitted"))
            wait_until(lambda: server.inside("calls"))
            assert kind(failure(server.stub.Explain.future(request())))[1] == "OVERLOADED"
        admitted.result()
    assert [record["request_id"] for record in records_in(folder)] == ["admitted"]


def each_rpc(server, portfolio):
    """A call of each kind, whose result is its error or else its explanation."""
    batch = pb.BatchExplainRequest(columns=columns_of(portfolio[0][:2]))

    def unary(method, sent):
        call = method.future(sent)
        return failure(call) if call.exception() else call.result()

    def streamed():
        (reply,) = server.stub.ExplainStream(messages([request()]))
        return getattr(reply, reply.WhichOneof("result"))

    stub = server.stub
    return lambda: unary(stub.Explain, request()), lambda: unary(stub.BatchExplain, batch), streamed


def test_answers_wait_for_the_fsync_and_share_it(recording, portfolio, folder, monkeypatch):
    recording.stub.Explain(request())
    release, synced, fsync = threading.Event(), [], os.fsync

    def slow(descriptor):
        synced.append(descriptor)
        release.wait()
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", slow)
    with ThreadPoolExecutor(13) as pool:
        try:
            calls = [recording.stub.Explain.future(request())]
            wait_until(lambda: synced)
            calls += [pool.submit(call) for call in each_rpc(recording, portfolio) * 4]
            wait_until(lambda: recording.explained == 18)
            # Neither the event loop nor the one worker is held up.
            recording.stub.GetModel(pb.GetModelRequest())
            assert not any(call.done() for call in calls)
        finally:
            release.set()
        assert all(call.result().HasField("model") for call in calls)
    assert (len(synced), len(records_in(folder))) == (2, 18)


def test_after_a_failed_fsync_nothing_is_answered_and_another_file_is_begun(
    recording, portfolio, folder, monkeypatch, capsys
):
    def broken(_):
        raise OSError(errno.EIO, "Input/output error")

    recording.stub.Explain(request())
    with monkeypatch.context() as patched:
        patched.setattr(os, "fsync", broken)
        assert [kind(call()) for call in each_rpc(recording, portfolio)] == [UNRECORDED] * 3
    recording.stub.Explain(request())
    assert [len(path.read_bytes().splitlines()) for path in files_of(folder)] == [1, 1]
    assert run_replay(capsys, folder)[0] == 0


def test_a_stalled_disk_fails_calls_sooner_than_fill_the_memory(recording, monkeypatch):
    recording.stub.Explain(request())
    stalled, release = threading.Event(), threading.Event()
    monkeypatch.setattr(journal, "_MOST_WAITING_BYTES", 1)
    monkeypatch.setattr(os, "fsync", lambda _: (stalled.set(), release.wait()))
    try:
        being_written = recording.stub.Explain.future(request())
        stalled.wait()
        queued = recording.stub.Explain.future(request())
        wait_until(lambda: recording.explained == 3)
        assert kind(failure(recording.stub.Explain.future(request()))) == UNRECORDED
    finally:
        release.set()
    assert being_written.code() == queued.code() == grpc.StatusCode.OK


def test_two_replicas_a_full_disk_and_a_kill(exact_bundle, portfolio, folder):
    flags = [exact_bundle, "--record", folder, "--http", "127.0.0.1:0"]
    starting = Server(*flags), Server(*flags)
    with starting[0] as full, starting[1] as killed:
        for server in (full, killed):
            server.stub.Explain(request(request_id="before"))
        # Room for part of a line, so that each write is torn.
        room = files_of(folder)[0].stat().st_size + 100
        resource.prlimit(full.process.pid, resource.RLIMIT_FSIZE, (room, -1))
        assert [kind(call()) for call in each_rpc(full, portfolio)] == [UNRECORDED] * 3
        scrape = Scrape(full)
        assert scrape.total("triad_errors_total", reason="RECORD_FAILED") == 3
        assert scrape.total("triad_records_total", result="dropped") == 4
        assert 0 < scrape.total("triad_record_disk_free_ratio") < 1
        resource.prlimit(full.process.pid, resource.RLIMIT_FSIZE, (-1, -1))
        full.stub.Explain(request(request_id="after"))
        killed.process.send_signal(signal.SIGKILL)
        killed.process.wait()
    assert [line["error"] for line in full.logged("cannot write the record")] == ["File too large"]
    assert len(full.logged("writing the record again")) == 1
    assert [record["request_id"] for record in records_in(folder)] == ["before", "after", "before"]
    assert [path.with_suffix(".seal").exists() for path in files_of(folder)] == [True, False]
    assert run_triad("replay", folder).returncode == 0
    with InProcess(exact_bundle, folder):
        wait_until(lambda: not list(folder.glob(".*.open")))
    assert json.loads(files_of(folder)[1].with_suffix(".seal").read_text())["lines"] == 1


def test_a_folder_that_cannot_be_made_stops_the_start(exact_bundle):
    result = run_triad("serve", exact_bundle, "--record", exact_bundle / "record")
    assert result.returncode == 2 and "cannot keep the record in" in result.stderr
