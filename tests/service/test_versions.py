"""Pins, the versions that are kept, a request's cutoff, and approved wording."""

import time
from dataclasses import replace
from importlib.metadata import version
from itertools import product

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
from triad_server.service.registry import Files, NotLoadedError, Registry
from triad_server.service.served import ServedModel
from triad_server.service.watcher import Watcher
from triad_server.wire.generated.v1 import service_pb2 as pb
from triad_server.wire.generated.v1.model_pb2 import ModelRef


def stand_in(scorer, cutoff=0, wording=0, name="m"):
    """All that the registry reads of a ServedModel."""
    served = ServedModel.__new__(ServedModel)
    served.ref = ModelRef(name=name, model_digest=scorer, digest=f"{scorer}/{cutoff}/{wording}")
    served.pinned_at, served.window = float("-inf"), None
    return served


def registry_of(*versions, most=4):
    registry = Registry(most)
    for served in versions:
        registry.put(served)
    return registry


def kept(registry):
    return [served.ref.digest for served in registry.loaded()]


def refusal(find, *arguments):
    with pytest.raises(TriadError) as caught:
        find(*arguments)
    return caught.value.reason


def chosen(registry, *pins):
    """The model and digest that answer, whether loaded yet or not. None for a refusal."""
    try:
        ref = registry.find(*pins).ref
    except NotLoadedError as wanted:
        return wanted.name, wanted.digest
    except TriadError:
        return None
    return ref.name, ref.digest


def files_of(current, recorded=(), withdrawn=(), damaged=()):
    served = {name: stand_in(*each, name=name) for name, each in current.items()}
    usable = {name: s for name, s in served.items() if not s.ref.digest.startswith(withdrawn)}
    in_record = {stand_in(*each).ref.digest: each[0] for each in recorded}
    return Files(frozenset([*current, *damaged]), usable, in_record, withdrawn)


def test_a_model_digest_gets_the_current_version_and_so_follows_a_rollback():
    registry = registry_of(stand_in("a"), stand_in("a", 5))
    assert chosen(registry, "m", "a") == ("m", "a/5/0")
    registry.put(stand_in("a"))
    assert chosen(registry, "m", "a") == ("m", "a/0/0")
    assert chosen(registry, "m", "a", "a/5/0") == ("m", "a/5/0")
    assert refusal(registry.find, "m", "b", "a/0/0") == Reason.DIGEST_MISMATCH


@pytest.mark.parametrize(
    ("files", "digest"),
    [
        (files_of({"m": ("b",)}), None),
        (files_of({"m": ("b",)}, [("a", 1)]), "a/1/0"),
        (files_of({"m": ("b",)}, [("a", 1), ("a", 2)]), None),
        (files_of({"m": ("b",)}, [("a", 1), ("a", 2)], withdrawn=("a/2",)), "a/1/0"),
        (files_of({"m": ("b",), "old": ("a", 2)}, [("a", 1), ("a", 2)]), "a/2/0"),
        (files_of({"m": ("b",), "old": ("a", 2), "older": ("a", 1)}), None),
        (files_of({"m": ("a", 1), "challenger": ("a", 2)}), "a/1/0"),
        (files_of({"challenger": ("a", 2)}, damaged=["m"]), None),
    ],
)
def test_a_model_digest_that_is_not_current_must_fit_one_version_in_the_files(files, digest):
    (registry := registry_of(stand_in("a", 9))).update(files)
    assert chosen(registry, "m", "a") == (digest and ("m", digest))


VERSIONS, NAMES = st.tuples(st.sampled_from("ab"), st.integers(0, 1)), st.sampled_from("mn")
DIGESTS = ["a/0/0", "a/1/0", "b/0/0", "b/1/0"]
STATES = st.tuples(
    st.dictionaries(NAMES, VERSIONS),
    st.lists(VERSIONS),
    st.lists(st.sampled_from(DIGESTS), max_size=1).map(tuple),
    st.lists(st.just("damaged"), max_size=1),
)


@given(st.lists(STATES), st.lists(STATES), STATES, st.sampled_from([None, "m"]))
def test_no_past_changes_an_answer_or_loses_one_that_a_new_server_gives(one, other, now, default):
    registries = [Registry(most, default) for most in (4, 1, 4)]
    for registry, past in zip(registries, ([], one, other), strict=True):
        for state in (*past, now):
            registry.update(files_of(*state))
    for pins in product(("", "m", "n"), (None, "a", "b"), (None, *DIGESTS)):
        new, *old = answers = [chosen(registry, *pins) for registry in registries]
        assert len(set(answers) - {None}) <= 1
        assert old == [new, new] or (new is None and pins[2])
        assert not any(answer[1] in now[2] for answer in answers if answer)


def test_correcting_bad_rollouts_keeps_the_version_that_scorers_use():
    registry = registry_of(stand_in("good"), most=3)
    registry.find("m", None, "good/0/0")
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
def test_no_rollouts_evict_the_version_of_a_scorer_that_keeps_calling(rollouts):
    registry = registry_of(stand_in("a"), most=2)
    for rollout in [*rollouts, ("b", 0, 0)]:
        assert registry.find("m", None, "a/0/0").ref.digest == "a/0/0"
        registry.put(served := stand_in(*rollout))
        assert kept(registry)[0] == served.ref.digest
        assert len(set(kept(registry))) == len(kept(registry)) <= 2


def test_a_digest_alone_finds_its_model():
    others = stand_in("b", name="n"), stand_in("b", name="copy"), stand_in("a", 5, name="strict")
    find = registry_of(stand_in("a"), *others).find
    assert find("", None, "a/0/0").ref.name == "m"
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
            ({"expected_model_digest": old.model_digest}, new, -1.5),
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
        refs = [server.stub.Explain(request()).model]
        watcher = Watcher([path], server.registry, 60, require_approved=True)
        watcher.load_all()
        write_atomically(path, exact_bundle.read_bytes())
        watcher.poll()
        refs.append(server.stub.Explain(request(model="loans")).model)
    assert [ref.placeholder for ref in refs] == [True, False]
    assert {ref.triad_version for ref in refs} == {version("triad-server")}
    assert list(watcher.rejected) == [path] and "reload failed" in caplog.messages


def test_get_model_and_inspect_show_provenance(exact_bundle, portfolio):
    with InProcess(exact_bundle) as server:
        provenance = server.stub.GetModel(pb.GetModelRequest()).model.provenance
    assert (provenance.framework, provenance.training_rows) == ("lightgbm", len(portfolio[0]))
    assert provenance.versions["lightgbm"] == version("lightgbm")
    assert len(provenance.fingerprint) == 64
    printed = run_triad("inspect", exact_bundle).stdout
    assert provenance.fingerprint in printed and f"lightgbm {version('lightgbm')}" in printed
