"""The sidecar's requests, built before any clock starts."""

import math
from functools import cache

from benchmarks.workloads import Portfolio
from triad_server.wire.generated.v1.batch_pb2 import Column
from triad_server.wire.generated.v1.service_pb2 import BatchExplainRequest, ExplainRequest

_APPLICANTS = 3000


def applicants(portfolio: Portfolio) -> list[dict[str, float | None]]:
    names = list(portfolio.features)
    return [
        {str(n): None if math.isnan(value) else value for n, value in zip(names, row, strict=True)}
        for row in portfolio.matrix[:_APPLICANTS].tolist()
    ]


@cache
def explain_requests(portfolio: Portfolio) -> list[ExplainRequest]:
    requests = []
    for number, features in enumerate(applicants(portfolio)):
        requests.append(ExplainRequest(request_id=str(number)))
        requests[-1].features.update(features)
    return requests


def batch_request(portfolio: Portfolio, rows: slice) -> BatchExplainRequest:
    columns = portfolio.features.iloc[rows].items()
    return BatchExplainRequest(
        columns=[Column(name=str(name), numbers=values.tolist()) for name, values in columns]
    )
