from importlib.metadata import version

import pytest

from tests.service.harness import failure, kind
from triad_server import TriadExplainer
from triad_server.bundle import file as bundle_file
from triad_server.service import descriptions
from triad_server.service.served import ServedModel
from triad_server.wire.generated.v1 import model_pb2
from triad_server.wire.generated.v1 import service_pb2 as pb


def test_models_are_listed_by_name(server, exact_bundle):
    listed = server.stub.ListModels(pb.ListModelsRequest())
    assert [ref.name for ref in listed.models] == ["approximate", "exact", "wide"]
    assert listed.models[0].mode == model_pb2.MODE_APPROXIMATE
    explainer = TriadExplainer.load(exact_bundle)
    assert listed.models[1] == model_pb2.ModelRef(
        name="exact",
        digest=explainer.digest,
        model_digest=explainer.model_digest,
        mode="MODE_EXACT",
        placeholder=True,
        triad_version=version("triad-server"),
    )
    assert not listed.previous_models


def test_a_model_is_described_with_the_limits(server, exact_bundle, portfolio):
    response = server.stub.GetModel(pb.GetModelRequest(model="exact"))
    model, explainer = response.model, TriadExplainer.load(exact_bundle)
    assert [feature.name for feature in model.features] == list(portfolio[0])
    assert model.features[3].kind == model_pb2.FEATURE_KIND_CATEGORICAL
    assert set(model.features[3].levels) == {"office", "sales", "self", "None"}
    assert (model.library, model.link.kind, model.tau2_method) == ("lightgbm", "logit", "mom")
    assert model.intercept == explainer.intercept
    assert model.catalog.placeholder
    assert model.policy.HasField("cutoff") and model.policy.points.base_score == 600
    table = [(row.term, row.tau2, row.sigma2, row.k) for row in model.shrinkage]
    assert table == list(explainer.shrinkage.itertuples())
    assert len(response.limits.ListFields()) == len(pb.Limits.DESCRIPTOR.fields)
    assert response.limits.max_batch_rows == 10_000


def test_an_approximate_model_has_tau2_by_feature_and_no_terms(server, portfolio):
    model = server.stub.GetModel(pb.GetModelRequest(model="approximate")).model
    assert [row.term for row in model.shrinkage] == list(portfolio[0])
    assert not any(row.HasField("sigma2") or row.HasField("k") for row in model.shrinkage)
    assert server.stub.ListTerms(pb.ListTermsRequest(model="approximate")) == pb.ListTermsResponse()


def pages(list_terms, **fields):
    found = [list_terms(pb.ListTermsRequest(**fields))]
    while token := found[-1].next_page_token:
        found.append(list_terms(pb.ListTermsRequest(page_token=token, **fields)))
    return found


@pytest.mark.parametrize(("asked", "size"), [(0, 50), (7, 7), (2**31 - 1, 1000)])
def test_pages_hold_every_term_once(server, wide, asked, size):
    expected = wide.explainer.terms
    assert len(expected) > 50
    found = pages(server.stub.ListTerms, model="wide", page_size=asked)
    assert all(len(page.terms) == size for page in found[:-1])
    assert {page.total_size for page in found} == {len(expected)}
    for given, term in zip([t for page in found for t in page.terms], expected, strict=True):
        assert (given.name, given.f, given.v) == (term.name, term.f.tolist(), term.v.tolist())
        assert sum(given.n) == len(wide.X)
        assert given.axes[0].size == len(given.f) == len(given.axes[0].edges) + 3


def test_a_page_is_cut_short_by_size_but_never_to_nothing(exact_bundle, monkeypatch):
    monkeypatch.setattr(descriptions, "_PAGE_CELLS", 1)
    served = ServedModel("exact", bundle_file.load(exact_bundle))
    found = pages(lambda request: descriptions.list_terms(served, request))
    assert [len(page.terms) for page in found] == [1] * found[0].total_size


def test_a_token_is_good_for_its_own_model_only(server):
    token = server.stub.ListTerms(pb.ListTermsRequest(model="wide", page_size=1)).next_page_token
    for fields in ({"page_token": token}, {"page_token": "1"}, {"page_size": -1}):
        error = failure(server.stub.ListTerms.future(pb.ListTermsRequest(model="exact", **fields)))
        assert kind(error) == ("INVALID_ARGUMENT", "INVALID_REQUEST")
