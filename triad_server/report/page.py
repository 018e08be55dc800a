"""The evidence as one HTML page that needs no network and no scripts."""

import numpy as np

from triad_server.bundle.file import Bundle
from triad_server.method import guard
from triad_server.model.additive import Tables
from triad_server.report import declines, fidelity, shapes
from triad_server.report.evidence import Evidence
from triad_server.report.findings import findings_in
from triad_server.report.templating import render


def render_page(bundle: Bundle, evidence: Evidence, bundle_name: str, data_name: str) -> str:
    model = bundle.model
    cutoff = np.array([evidence.rule.policy.cutoff])
    context = dict(
        vars(evidence),
        bundle=bundle,
        model=model,
        policy=model.reason_policy,
        exact=model.attribution.mode == "exact",
        has_own_bags=isinstance(model.scorer.predictor, Tables),
        codes=list(model.catalog.codes.items()),
        findings=findings_in(model, evidence),
        cutoff_scales={name: value[0] for name, value in model.scales(cutoff).items()},
        bundle_name=bundle_name,
        data_name=data_name,
        stated=vars(declines) | vars(fidelity) | vars(shapes) | vars(guard),
    )
    return render("report.html", context)
