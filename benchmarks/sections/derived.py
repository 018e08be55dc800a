"""What an expression adds to a call: one model, with a ratio sent by the caller or derived."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from benchmarks.servers import Sidecar, shared_sidecar
from benchmarks.table import Findings, Row, Target
from benchmarks.timing import interleave
from benchmarks.workloads import Portfolio, Suite, Workload
from triad_server import TriadExplainer
from triad_server.build.fitted import tie_to_data
from triad_server.frameworks.registry import read_model
from triad_server.lazy import lazy

_CALLS_A_TURN = 50


@dataclass(frozen=True, eq=False)
class DerivedWorkload(Workload):
    """The model of `plain`, whose first feature is now computed by `expression`."""

    plain: Workload
    expression: str

    @lazy
    def explainer(self) -> TriadExplainer:
        (served, *replicas), fields = self.plain.model_files, self.portfolio.features
        fitted = tie_to_data(read_model(served), fields, derive={"feature_0": self.expression})
        return TriadExplainer(fitted, fields, replicas=replicas, adverse="high")

    def check(self, source: str, values: ArrayLike) -> float:
        # The derived feature comes last, after the model's other features and the new fields.
        own = [-1, *range(self.plain.portfolio.features.shape[1] - 1)]
        return self.plain.check(source, np.asarray(values)[:, own])


def derived(suite: Suite) -> Findings:
    """Explain with a derived feature, against the same model when the caller computes it."""
    plain, features = suite.exact, suite.portfolio.features
    ratio, others = features["feature_0"], features.drop(columns="feature_0")
    scale = np.random.default_rng(0).uniform(1, 2, len(features))
    ways = {
        "of two new fields": ("amount / scale", others.assign(amount=ratio * scale, scale=scale)),
        "to a filled field that is scored too": (
            "amount / fill(feature_1, 1)",
            others.assign(amount=ratio * others["feature_1"].fillna(1)),
        ),
    }
    for number, (what, (expression, fields)) in enumerate(ways.items()):
        portfolio = Portfolio(f"derived-{number}", fields, suite.portfolio.defaulted)
        workload = DerivedWorkload("gam", portfolio, None, suite.scratch, plain, expression)
        with Sidecar(workload) as sidecar:
            timers = (
                each.timer(_CALLS_A_TURN) for each in (sidecar, shared_sidecar(suite, plain, 1))
            )
            ours, sent = interleave(suite.size(60), *timers)
        work = f"Exact, Explain over gRPC with a ratio {what}, p50"
        yield Row(work, ours.p50, "the ratio sent by the caller", sent.p50, "seconds", Target(1.1))
