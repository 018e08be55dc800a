"""Decision ids, row ids and purposes on a real server, and `triad record` beside one."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.service.harness import InProcess, failure, kind, messages, request
from tests.support.portfolios import columns_of
from tests.support.processes import wait_until
from tests.support.records import files_of, records_in, run_record, run_replay
from triad_server.decisions.erasing import erase
from triad_server.decisions.reading import Search
from triad_server.monitoring.drift import FEWEST_APPLICANTS
from triad_server.wire.generated.v1 import service_pb2 as pb


@pytest.fixture
def recording(exact_bundle, tmp_path):
    with InProcess(exact_bundle, tmp_path) as server:
        yield server


def batch_of(portfolio, rows, **options):
    return pb.BatchExplainRequest(columns=columns_of(portfolio[0][:rows]), **options)


def ids_from_each_rpc(server, portfolio, **options):
    server.served.slice_rows = 2
    batch = batch_of(portfolio, 3, row_ids=["a", "", 'c","salt":"'], **options)
    batch.columns[0].unscorable[:] = [False, True, False]
    answers = [server.stub.Explain(request(**options))]
    answers += [r.response for r in server.stub.ExplainStream(messages([request(**options)] * 2))]
    return [each.decision_id for each in (*answers, *server.stub.BatchExplain(batch).results)]


def test_each_applicant_gets_an_id_with_or_without_a_record(
    recording, exact_bundle, portfolio, tmp_path, capsys
):
    recorded = ids_from_each_rpc(recording, portfolio)
    with InProcess(exact_bundle) as server:
        ids = recorded + ids_from_each_rpc(server, portfolio)
    assert len(set(ids)) == 12 and all(re.fullmatch("[0-9a-f]{32}", each) for each in ids)
    records = records_in(tmp_path)
    assert [record["decision_id"] for record in records] == recorded
    assert [record["row_id"] for record in records] == [None] * 3 + ["a", None, 'c","salt":"']
    for flags, at in (("--decision-id", ids[1]), 1), (("--row-id", 'c","salt":"'), 5):
        status, printed = run_replay(capsys, tmp_path, *flags)
        assert status == 0 and "1 found: 1 reproduced" in printed and ids[at] in printed


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"row_ids": ["a"]}, "there are 2 rows and 1 row_ids"),
        ({"row_ids": ["a", "b" * 257]}, "a row id has 257 characters"),
        ({"purpose": 99}, "purpose 99 is not one"),
    ],
)
def test_bad_row_ids_and_unknown_purposes_are_refused(recording, portfolio, options, message):
    error = failure(recording.stub.BatchExplain.future(batch_of(portfolio, 2, **options)))
    assert kind(error)[1] == "INVALID_REQUEST" and message in error.message


@pytest.mark.parametrize(
    ("sent", "recorded", "is_letter", "is_drift"),
    [
        (pb.PURPOSE_UNSPECIFIED, "live", True, True),
        (pb.PURPOSE_LIVE, "live", True, True),
        (pb.PURPOSE_RETRY, "retry", True, False),
        (pb.PURPOSE_SHADOW, "shadow", False, False),
        (pb.PURPOSE_WHAT_IF, "what_if", False, False),
    ],
)
def test_a_purpose_is_recorded_and_decides_what_is_counted(
    recording, portfolio, tmp_path, sent, recorded, is_letter, is_drift
):
    served = recording.served
    recording.stub.BatchExplain(batch_of(portfolio, FEWEST_APPLICANTS - 5, purpose=sent))
    ids_from_each_rpc(recording, portfolio, purpose=sent)
    served.count_answers()
    assert {record["purpose"] for record in records_in(tmp_path)} == {recorded}
    assert recording.explained == FEWEST_APPLICANTS * is_letter
    assert (served.window.shift(served.model) is not None) == is_drift


def test_calls_that_are_explained_together_keep_their_own_purposes(recording):
    sent = [request(purpose=each) for each in (pb.PURPOSE_SHADOW, pb.PURPOSE_LIVE) * 2]
    with recording.busy():
        calls = [recording.stub.Explain.future(each) for each in sent]
        wait_until(lambda: recording.inside("calls") == 4)
    assert len({call.result().explanation.SerializeToString() for call in calls}) == 1
    recording.served.count_answers()
    assert recording.explained == 2


def test_erasing_and_pruning_during_traffic_leave_every_other_answer(recording, tmp_path, capsys):
    answered, stop = [], threading.Event()

    def call():
        while not stop.is_set():
            answered.append(recording.stub.Explain(request()).decision_id)

    with ThreadPoolExecutor(1) as pool:
        traffic = pool.submit(call)
        try:
            for at in range(0, 50, 10):
                wait_until(lambda at=at: len(answered) > at)
                assert len(erase(tmp_path, Search(decision_id=answered[at])).erased) == 1
                printed = run_record(capsys, "prune", tmp_path, "--before", "2100-01-01")[1]
                assert "Files removed: 0. Bundles removed: 0. Old files kept: 1." in printed
        finally:
            stop.set()
        traffic.result()
    recording.recorder.close()
    status, printed = run_replay(capsys, tmp_path, "--quiet")
    assert status == 0 and f"{len(answered) - 5:,} reproduced" in printed and "Erased: 5" in printed
    assert len(files_of(tmp_path)) == 1 and "left no seal" not in printed


def test_a_prune_keeps_the_bundles_of_a_running_server_until_it_stops(recording, tmp_path, capsys):
    recording.stub.Explain(request())
    # The next line goes into a new file, and names no bundle.
    files_of(tmp_path)[0].unlink()
    failure(recording.stub.Explain.future(request(model="absent")))
    wait_until(lambda: recording.recorder.journal.written == 2)
    prune = "prune", tmp_path, "--before", "2020-01-01"
    assert "Bundles removed: 0." in run_record(capsys, *prune)[1]
    recording.recorder.close()
    assert "Bundles removed: 1." in run_record(capsys, *prune)[1]
