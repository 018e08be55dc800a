"""The RPCs that describe models."""

import re

from triad_server.engine.rare_levels import shown_levels
from triad_server.errors import InputError
from triad_server.method.exact import ExactAttribution
from triad_server.service.registry import Registry
from triad_server.service.served import ServedModel
from triad_server.service.settings import Limits
from triad_server.wire import metadata
from triad_server.wire.generated.v1 import service_pb2 as pb

_PAGE_TERMS = 50
# A tensor's cell takes three doubles, so a page stays near 2 MB. Clients accept 4 MB by default.
_PAGE_CELLS = 80_000


def list_models(registry: Registry) -> pb.ListModelsResponse:
    current, previous = ([served.ref for served in each] for each in registry.versions())
    return pb.ListModelsResponse(models=current, previous_models=previous)


def get_model(served: ServedModel, limits: Limits) -> pb.GetModelResponse:
    model = metadata.model_message(served.model, served.ref)
    return pb.GetModelResponse(model=model, limits=pb.Limits(**vars(limits)))


def list_terms(served: ServedModel, request: pb.ListTermsRequest) -> pb.ListTermsResponse:
    """Return a page of an exact model's terms. A page token holds the digest and an offset."""
    if request.page_size < 0:
        raise InputError("page_size cannot be negative")
    attribution = served.model.attribution
    terms = attribution.terms if isinstance(attribution, ExactAttribution) else ()
    version = served.ref.digest[:16]
    token = re.fullmatch(rf"{version}-([0-9]{{1,9}})", request.page_token or f"{version}-0")
    if not token:
        raise InputError("page_token is not from this version of the model; start again without it")
    start, cells, shown = int(token[1]), 0, shown_levels(served.model)
    response = pb.ListTermsResponse(total_size=len(terms))
    for term in terms[start : start + (request.page_size or _PAGE_TERMS)]:
        cells += term.f.size
        if response.terms and cells > _PAGE_CELLS:
            break
        response.terms.append(metadata.shown_term_message(term, shown))
    if (end := start + len(response.terms)) < len(terms):
        response.next_page_token = f"{version}-{end}"
    return response
