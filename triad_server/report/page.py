"""The evidence as one HTML page that needs no network and no scripts."""

import numpy as np

from triad_server.bundle.file import Bundle
from triad_server.method import guard
from triad_server.model.additive import Tables
from triad_server.model.ensemble import Ensemble
from triad_server.model.expression_text import expression_text
from triad_server.monitoring import drift
from triad_server.reasons.caution_meanings import CAUTION_MEANINGS
from triad_server.report import age, declines, fidelity, groups, letters, plan_shares, rates, shapes
from triad_server.report.evidence import ReportEvidence
from triad_server.report.findings import Finding
from triad_server.report.templating import render

# The page quotes these modules' limits, so that its text cannot fall out of step with them.
_QUOTED = age, declines, drift, fidelity, groups, guard, letters, plan_shares, rates, shapes


def render_page(
    bundle: Bundle,
    evidence: ReportEvidence,
    findings: list[Finding],
    bundle_name: str,
    data_name: str,
) -> str:
    model, predictor = bundle.model, bundle.model.scorer.predictor
    cutoff = np.array([evidence.rule.policy.cutoff])

    def as_date(name: str, days: float) -> str | None:
        return model.schema.features[model.schema.positions[name]].as_date(days)

    context = {
        "as_date": as_date,
        "bundle": bundle,
        "model": model,
        "policy": model.reason_policy,
        "exact": model.attribution.mode == "exact",
        "has_own_bags": isinstance(predictor, Tables),
        "members": len(predictor.members) if isinstance(predictor, Ensemble) else 0,
        "has_shared_columns": any(len(column.features) > 1 for column in model.scorer.columns),
        "codes": list(model.catalog.codes.items()),
        "derived": {
            model.schema.names[at]: expression_text(expression, model.schema.fields)
            for at, expression in model.schema.expressions.items()
        },
        "findings": findings,
        "caution_meanings": {str(c.name).lower(): text for c, text in CAUTION_MEANINGS.items()},
        "cutoff_scales": {name: value[0] for name, value in model.scales(cutoff).items()},
        "bundle_name": bundle_name,
        "data_name": data_name,
        "stated": {name: value for module in _QUOTED for name, value in vars(module).items()},
    }
    return render("report.html", vars(evidence) | context)
