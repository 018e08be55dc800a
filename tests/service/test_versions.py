"""Pins, the versions that are kept, a request's cutoff, and approved wording."""

import time
from dataclasses import replace
from importlib.metadata import version
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.service.harness import InProcess, failure, kind, messages, request
from tests.support.portfolios import columns_of, requests_of
from tests.support.processes import run_triad
from triad_server import TriadExplainer
from triad_server.atomic import write_atomically
from triad_server.bundle import file as bundle_file
from triad_server.errors import Reason, TriadError
from triad_server.service.registry import Registry
from triad_server.service.served import ServedModel
from triad_server.service.watcher import Watcher
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.model_pb2 import ModelRef


def stand_in(scorer, cutoff=0, wording=0, name="m"):
    """All that the registry reads of a ServedModel."""
    served = ServedModel.__new__(ServedModel)
    served.ref = ModelRef(name=name, model_digest=scorer, digest=f"{scorer}/{cutoff}/{wording}")
    served.model = SimpleNamespace(reason_policy=SimpleNamespace(adverse="high", cutoff=cutoff))
    served.pinned_at, served.held_calls, served.window = float("-inf"), 0, None
    return served


def registry_of(*versions, most=4):
    registry = Registry(most)
    for served in versions:
        registry.put(served)
    return registry


def kept(registry):
    return [served.ref.digest for served in registry.models["m"].kept]


def refusal(find, *arguments):
    with pytest.raises(TriadError) as caught:
        find(*arguments)
    return caught.value.reason


def test_a_model_digest_follows_new_wording_but_not_a_new_cutoff():
    registry = registry_of(stand_in("a"), stand_in("a", wording=1), stand_in("a", 5, 1))
    assert registry.find("m", "a").ref.digest == "a/0/1"
    assert registry.find("m", "a").held_calls == 2
    assert registry.find("m", "a", own_cutoff=True).ref.digest == "a/5/1"
    assert registry.find("m", None).ref.digest == "a/5/1"
    assert registry.find("m", "a", "a/0/0").held_calls == 0
    assert refusal(registry.find, "m", "b", "a/0/0") == Reason.DIGEST_MISMATCH


def test_correcting_bad_rollouts_keeps_the_version_that_scorers_use():
    registry = registry_of(stand_in("good"), most=3)
    registry.find("m", "good")
    for scorer in "wxyz":
        registry.put(stand_in(scorer))
        registry.find("m", None)
    assert kept(registry) == ["z/0/0", "y/0/0", "good/0/0"]


def test_a_version_that_nobody_has_used_for_an_hour_makes_way():
    registry = registry_of(stand_in("a"), most=2)
    registry.find("m", "a").pinned_at = time.monotonic() - 3601
    registry.put(stand_in("b"))
    registry.put(stand_in("c"))
    assert kept(registry) == ["c/0/0", "b/0/0"]


@given(st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 2), st.integers(0, 2))))
def test_no_rollouts_change_the_cutoff_of_a_scorer_that_keeps_calling(rollouts):
    registry = registry_of(stand_in("a"), most=2)
    for rollout in [*rollouts, ("b", 0, 0)]:
        assert registry.find("m", "a").model.reason_policy.cutoff == 0
        registry.put(served := stand_in(*rollout))
        assert kept(registry)[0] == served.ref.digest
        assert len(set(kept(registry))) == len(kept(registry)) <= 2


def test_a_digest_alone_finds_its_model():
    others = stand_in("b", name="n"), stand_in("b", name="copy"), stand_in("a", 5, name="strict")
    find = registry_of(stand_in("a"), stand_in("c"), *others).find
    assert find("", "c").ref.name == find("", None, "a/0/0").ref.name == "m"
    assert find("", "b").ref.digest == "b/0/0"
    assert refusal(find, "", "a") == refusal(find, "", None) == Reason.MODEL_REQUIRED
    assert refusal(find, "", "z") == refusal(find, "n", "a") == Reason.DIGEST_MISMATCH


@pytest.fixture(scope="module")
def strict_bundle(gam, portfolio, tmp_path_factory):
    """`exact_bundle`, built with a cutoff of -1.5 in place of 0."""
    path = tmp_path_factory.mktemp("strict") / "exact.triad"
    explainer = TriadExplainer(gam, portfolio[0], adverse="high", cutoff=-1.5, points=(600, 50, 20))
    explainer.save(path)
    return path


def declines_by_each_rpc(stub, X, **fields):
    """For each RPC, the digests that answered, and whom they declined."""
    single = [stub.Explain(each) for each in requests_of(X, **fields)]
    streamed = [r.response for r in stub.ExplainStream(messages(requests_of(X, **fields)))]
    batch = stub.BatchExplain(pb.BatchExplainRequest(columns=columns_of(X), **fields))
    return [
        ({each.model.digest for each in sources}, [each.explanation.declined for each in results])
        for sources, results in ((single, single), (streamed, streamed), ([batch], batch.results))
    ]


def test_pins_and_cutoffs_over_every_rpc(exact_bundle, strict_bundle, gam, portfolio):
    X = portfolio[0][:25]
    scores = gam.booster.predict(X, raw_score=True)
    past = {cutoff: (scores > cutoff).tolist() for cutoff in (0, -1.5, -0.75)}
    assert len(set(map(sum, past.values()))) == 3
    with InProcess(exact_bundle) as server:
        server.registry.put(strict := ServedModel("exact", bundle_file.load(strict_bundle)))
        old, new, stub = server.served.ref, strict.ref, server.stub
        assert old.model_digest == new.model_digest
        for fields, ref, cutoff in (
            ({}, new, -1.5),
            ({"expected_model_digest": old.model_digest}, old, 0),
            ({"expected_digest": old.digest}, old, 0),
            ({"expected_digest": new.digest}, new, -1.5),
            ({"expected_model_digest": old.model_digest, "cutoff": -0.75}, new, -0.75),
            ({"expected_digest": new.digest, "cutoff": 0}, new, 0),
        ):
            assert declines_by_each_rpc(stub, X, **fields) == [({ref.digest}, past[cutoff])] * 3
        # A request's cutoff gives the whole answer of a bundle that was built with it.
        for each in requests_of(X, expected_digest=old.digest, cutoff=-1.5):
            built = stub.Explain(pb.ExplainRequest(features=each.features))
            assert stub.Explain(each).explanation == built.explanation
        assert stub.GetModel(pb.GetModelRequest(expected_digest=old.digest)).model.ref == old
        page = stub.ListTerms(pb.ListTermsRequest(expected_digest=old.digest, page_size=1))
        assert page.next_page_token.startswith(old.digest[:16])
        assert list(stub.ListModels(pb.ListModelsRequest()).previous_models) == [old]
        for method, asked in (
            (stub.Explain, request(expected_digest=old.model_digest)),
            (stub.BatchExplain, pb.BatchExplainRequest(expected_digest="")),
            (stub.GetModel, pb.GetModelRequest(expected_digest="0")),
            (stub.ListTerms, pb.ListTermsRequest(expected_digest="0")),
        ):
            error = failure(method.future(asked))
            assert (kind(error)[1], error.metadata["digest"]) == ("DIGEST_MISMATCH", new.digest)


def test_placeholder_wording_is_flagged_and_can_be_refused(exact_bundle, tmp_path, caplog):
    result = run_triad("serve", exact_bundle, "--require-approved")
    assert result.returncode == 2 and "has placeholder wording" in result.stderr
    model = bundle_file.load(exact_bundle).model
    approved = replace(model, catalog=replace(model.catalog, placeholder=False))
    bundle_file.bundle_of(approved).save(path := tmp_path / "loans.triad")
    with InProcess(exact_bundle) as server:
        watcher = Watcher([path], server.registry, 0, require_approved=True)
        watcher.load_all()
        write_atomically(path, exact_bundle.read_bytes())
        watcher.poll()
        refs = [server.stub.Explain(request(model=name)).model for name in ("exact", "loans")]
    assert [ref.placeholder for ref in refs] == [True, False]
    assert {ref.triad_version for ref in refs} == {version("triad-server")}
    assert watcher.rejected == {path} and "reload failed" in caplog.messages


def test_get_model_and_inspect_show_provenance(exact_bundle, portfolio):
    with InProcess(exact_bundle) as server:
        provenance = server.stub.GetModel(pb.GetModelRequest()).model.provenance
    assert (provenance.framework, provenance.training_rows) == ("lightgbm", len(portfolio[0]))
    assert provenance.versions["lightgbm"] == version("lightgbm")
    assert len(provenance.fingerprint) == 64
    printed = run_triad("inspect", exact_bundle).stdout
    assert provenance.fingerprint in printed and f"lightgbm {version('lightgbm')}" in printed
