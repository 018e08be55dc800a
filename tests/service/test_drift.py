"""Which applicants a server's drift metrics are over, and which version they are told of."""

from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from tests.service.harness import InProcess, messages, request
from tests.support.portfolios import columns_of, make_portfolio, requests_of
from triad_server import TriadExplainer
from triad_server.service.loading import load_version
from triad_server.service.metrics import SampleCollector, model_samples
from triad_server.wire.generated.v1 import service_pb2 as pb

CLEAN = make_portfolio(1000, seed=1)[0]
IN_CENTS = CLEAN.assign(income=CLEAN["income"] * 100)


@pytest.fixture
def server(exact_bundle):
    with InProcess(exact_bundle) as running:
        yield running


def send(server, X, **fields):
    return server.stub.BatchExplain(pb.BatchExplainRequest(columns=columns_of(X), **fields))


def read(server, name, label="digest"):
    families = SampleCollector(lambda: model_samples(server.registry)).collect()
    samples = [each for family in families for each in family.samples]
    return {each.labels[label]: each.value for each in samples if each.name == f"triad_{name}"}


def drifted(server):
    return {name for name, psi in read(server, "feature_psi", "feature").items() if psi > 0.25}


def load(server, path):
    server.registry.put(served := load_version("exact", path, server.registry, False))
    return served.ref.digest[:12]


def test_psi_appears_with_the_500th_answer_of_any_rpc_and_refusals_do_not_count(server):
    send(server, CLEAN[:497])
    send(server, CLEAN[:100], expected_raw_scores=[99] * 100)
    assert server.stub.Explain.future(request({"late": "x"})).exception()
    assert len(list(server.stub.ExplainStream(messages([request(), request()])))) == 2
    assert read(server, "feature_psi") == read(server, "score_psi") == {}
    server.stub.Explain(request())
    assert list(read(server, "feature_psi", "feature")) == list(CLEAN)
    assert 0 < read(server, "score_psi", "model")["exact"] < 0.1


def test_blanks_that_training_never_saw_show_from_the_fifth(server):
    send(server, CLEAN[:15])
    send(server, CLEAN[:4].assign(late=float("nan")))
    assert read(server, "unseen_missing_ratio") == {}
    server.stub.Explain(request({"late": None}))
    assert read(server, "unseen_missing_ratio", "feature") == {"late": 5 / 20}
    assert read(server, "window_applicants", "model") == {"exact": 20}


def test_a_bad_feed_shows_and_is_forgotten_after_1000_good_applicants(server):
    send(server, CLEAN)
    before = read(server, "feature_psi", "feature")
    assert drifted(server) == set()
    send(server, IN_CENTS[:200].assign(late=float("nan")))
    assert drifted(server) == {"income", "late"}
    assert read(server, "unseen_missing_ratio", "feature")["late"] == 0.2
    assert "income" not in read(server, "unseen_missing_ratio", "feature")
    send(server, CLEAN)
    assert read(server, "feature_psi", "feature") == before


def test_a_large_sorted_batch_is_measured_as_a_whole(server):
    X = make_portfolio(5000, seed=2)[0].sort_values("debt ratio")
    send(server, X)
    assert drifted(server) == set()
    assert read(server, "feature_psi", "feature")["debt ratio"] < 0.05


@pytest.mark.parametrize("faulty", [0, 1])
def test_a_fault_in_every_other_row_of_a_large_batch_shows(server, faulty):
    X = make_portfolio(2000, seed=2)[0]
    send(server, X.assign(late=X["late"].mask(X.index % 2 == faulty)))
    assert drifted(server) == {"late"}
    assert read(server, "unseen_missing_ratio", "feature")["late"] == pytest.approx(0.5, abs=0.05)


def test_counts_are_of_the_answers_and_the_decline_ratio_is_at_the_bundles_cutoff(
    server, portfolio, gam
):
    answers = [each.explanation for each in send(server, CLEAN[:600], cutoff=-2).results]
    answers += [server.stub.Explain(each).explanation for each in requests_of(CLEAN[600:610])]
    send(server, CLEAN[:50], expected_raw_scores=[99] * 50)

    codes = Counter(reason.code for each in answers for reason in each.reasons)
    assert +Counter(read(server, "reason_codes_total", "code")) == codes
    assert read(server, "declines_total", "model") == {"exact": sum(a.declined for a in answers)}
    ratio = sum(each.raw_score > 0 for each in answers) / 610
    assert read(server, "decline_ratio", "model") == {"exact": ratio}
    training = TriadExplainer(gam, portfolio[0]).explain(portfolio[0]).scores["raw_score"] > 0
    assert read(server, "training_decline_ratio", "model") == {"exact": training.mean()}


def test_a_new_cutoff_keeps_the_window_through_any_number_of_reloads(
    server, exact_bundle, tmp_path
):
    pinned = server.served.ref.digest
    answers = send(server, IN_CENTS, expected_digest=pinned).results
    for cutoff in (-0.5, -1, -2):
        TriadExplainer.load(exact_bundle).with_policy(cutoff=cutoff).save(tmp_path / "new.triad")
        digest = load(server, tmp_path / "new.triad")
        assert drifted(server) == {"income"}
        ratio = sum(each.explanation.raw_score > cutoff for each in answers) / 1000
        assert read(server, "decline_ratio") == {digest: ratio}
    send(server, CLEAN, expected_digest=pinned)
    assert list(read(server, "score_psi")) == [digest] and drifted(server) == set()


def test_an_evicted_versions_last_lone_applicant_stays_in_the_window(
    server, exact_bundle, tmp_path
):
    server.registry._max_versions = 1
    send(server, CLEAN[:499])
    server.stub.Explain(request())
    TriadExplainer.load(exact_bundle).with_policy(cutoff=-1).save(tmp_path / "new.triad")
    digest = load(server, tmp_path / "new.triad")
    assert list(read(server, "score_psi")) == [digest]


def test_the_same_model_with_other_training_rows_starts_afresh(server, gam, portfolio, tmp_path):
    send(server, CLEAN)
    TriadExplainer(gam, portfolio[0][:1200], adverse="high").save(tmp_path / "new.triad")
    load(server, tmp_path / "new.triad")
    assert read(server, "score_psi") == {}


def test_an_older_model_is_measured_only_while_callers_pin_it(server, exact_bundle):
    old = server.served
    send(server, IN_CENTS)
    load(server, Path(__file__).parents[1] / "fixtures/format-1-gam.triad")
    assert read(server, "feature_psi") == {}
    send(server, CLEAN[:1], expected_digest=old.ref.digest)
    assert list(read(server, "feature_psi")) == [old.ref.digest[:12]]
    old.pinned_at -= 601
    assert read(server, "feature_psi") == {}
    # After a rollback, the applicants from before are no longer the latest.
    load(server, exact_bundle)
    assert server.registry.find("exact", None) is old
    assert read(server, "feature_psi") == {}


def test_an_unseen_level_is_in_no_metric(server):
    send(server, CLEAN.assign(job=pd.Categorical([f"secret{at}" for at in range(1000)])))
    assert drifted(server) == {"job"}
    assert "secret" not in repr(
        list(SampleCollector(lambda: model_samples(server.registry)).collect())
    )
