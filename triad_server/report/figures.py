"""A report's figures for a program. docs/report.md lists the names, which must not change."""

from importlib.metadata import version
from typing import Any

from triad_server.bundle.file import Bundle
from triad_server.engine.prepared import PreparedModel
from triad_server.report.document import as_json
from triad_server.report.evidence import ReportEvidence
from triad_server.report.findings import Finding


def figures_of(bundle: Bundle, evidence: ReportEvidence, findings: list[Finding]) -> dict[str, Any]:
    model, totals, stability = bundle.model, evidence.totals, evidence.stability
    shift = evidence.drift
    figures = {
        "digest": bundle.digest,
        "model_digest": bundle.model_digest,
        "triad_version": version("triad-server"),
        "findings": findings,
        "data": {
            "rows": evidence.readable,
            "declined": evidence.declined,
            "declined_share": evidence.declined_share,
            "weight": evidence.weight,
            "cutoff": evidence.rule.policy.cutoff,
            "cutoff_source": evidence.rule.source,
            "unreadable": evidence.unreadable.total(),
            "explained": totals.explained.rows,
            "failed_guard": totals.explained.failed,
            "out_of_range": totals.out_of_range.rows,
            "unseen_missing": totals.rows_unseen_missing,
            "training_rows": evidence.training_rows,
        },
        "letters": {
            "declines": totals.declines.rows,
            "need_review": totals.without_reason,
            "cite_missing": totals.missing_any.rows,
            "cite_density": totals.density_any.rows,
            "reasons_helping_alone": totals.helping_alone.rows,
            "reasons_helping_with_others": totals.helping_with_others.rows,
            "helps_alone": totals.share_helping_alone,
            "codes": evidence.letters,
        },
        "notices": evidence.notices,
        "plans": evidence.plan_shares,
        "older_rules": model.has_older_rules,
        "population": {"name": model.population.name, "rows": model.population.n_rows},
        "rules_lacking": evidence.rules_lacking,
        "groups": evidence.groups,
        "ages": evidence.ages,
        "age_rule": evidence.age_rule,
        "outcomes": evidence.outcomes,
        "drift": shift
        and {
            "score_psi": shift.score_psi,
            "feature_psi": shift.feature_psi,
            "decline_rate": shift.decline_rate,
            "training_decline_rate": evidence.training_decline_rate,
        },
        "features": _features(model, evidence),
        "stability": stability and vars(stability.mean) | {"same_groups": stability.same_groups},
        "other_baseline": evidence.overlap,
        "fidelity": evidence.fidelity,
    }
    return as_json(figures)


def _features(model: PreparedModel, evidence: ReportEvidence) -> dict[str, dict[str, object]]:
    totals = evidence.totals
    sizes = totals.mean_channel_sizes.T.tolist()
    return {
        name: {
            **dict(zip(("information", "density", "missingness"), sizes[at], strict=True)),
            "missing": totals.explained.missing[at] / totals.explained.weight,
            "looks_imputed": name in evidence.look_imputed,
        }
        for at, name in enumerate(model.schema.names)
    }
