"""`triad inspect` and `triad export`: what a bundle holds."""

from pathlib import Path
from typing import Annotated

from typer import Option

from triad_server.cli.console import note, say, show_table
from triad_server.cli.flags import BundlePath
from triad_server.errors import name_some

_LEVELS_SHOWN = 8


def inspect(bundle: BundlePath) -> None:
    """Verify a bundle, and describe its model, features and shrinkage."""
    from triad_server.bundle import file as bundle_file
    from triad_server.engine.cutoff_summary import cutoff_summary
    from triad_server.engine.rare_levels import shown_levels
    from triad_server.engine.score_range import possible_range, training_range
    from triad_server.model.expression_text import expression_text

    loaded = bundle_file.load(bundle)
    model, policy, check = loaded.model, loaded.model.reason_policy, loaded.model.check_rows
    scores = {"possible": possible_range(model), "training": training_range(model)}
    levers = model.levers
    facts = {
        "name": bundle.stem,
        "digest": loaded.digest,
        "model_digest": loaded.model_digest,
        "library": model.provenance.framework,
        "mode": model.attribution.mode,
        "link": f"{model.link.kind}, scale {model.link.scale:g}"
        + ", calibrated" * bool(model.link.calibration),
        "intercept": model.attribution.intercept,
        "adverse": f"a {policy.adverse} raw score",
        "cutoff": cutoff_summary(model) or "none",
        "baseline": policy.baseline,
        "population": f"{model.population}, for the baselines and drift",
        "reason rules": "older; `triad upgrade` gives it today's"
        if model.has_older_rules
        else "today's",
        "catalog": f"{len(model.catalog.codes)} codes"
        + ", placeholders" * model.catalog.placeholder,
        "levers": "; ".join(f"{lever.field}: {lever.describe()}" for lever in levers) or "none",
        "tau2 method": model.tau2_method,
        "check rows": f"{len(check.values)} passed, scored by {check.scored_by}",
        **{f"{kind} scores": _ranges_text(ranges) for kind, ranges in scores.items() if ranges},
        **model.provenance.facts(),
    }
    for name, value in facts.items():
        say(f"{name:<16} {value}")
    shown = shown_levels(model)
    features = (
        (
            feature.name,
            feature.kind,
            _levels_text(shown[feature.name])
            if feature.categorical
            else " to ".join(feature.as_date(end) or f"{end:g}" for end in (seen.low, seen.high)),
            "yes" if seen.missing_seen else "no",
            "" if feature.fill is None else str(feature.fill),
        )
        for feature, seen in zip(model.schema.features, model.reference.support, strict=True)
    )
    show_table(("feature", "kind", "in training", "ever missing", "imputed as"), features)
    schema = model.schema
    if derived := schema.expressions.items():
        texts = ((schema.names[at], expression_text(each, schema.fields)) for at, each in derived)
        show_table(("derived, not sent", "expression"), texts)
    only_inputs = {schema.names[at] for at in schema.inputs - model.scorer.scored_features}
    shrinkage = (
        (row.term, row.tau2, row.sigma2, row.k, "" if row.tau2 else "noise, or covered by others")
        for row in model.shrinkage
        if row.term not in only_inputs
    )
    show_table(("term", "tau2", "sigma2", "k", ""), shrinkage)


def _levels_text(levels: list[str | None]) -> str:
    """Name the first few levels, and count the rare ones, which are None."""
    named = name_some([level for level in levels if level is not None], _LEVELS_SHOWN)
    return f"{named} ({levels.count(None):,} rare, not shown)".strip() if None in levels else named


def _ranges_text(by_scale: dict[str, tuple[float, float]]) -> str:
    lines = (f"{low:.4g} to {high:.4g} as {scale}" for scale, (low, high) in by_scale.items())
    return "; ".join(lines).replace("raw_score", "a raw score")


def export(
    bundle: BundlePath,
    out: Annotated[Path, Option(metavar="FOLDER", help="Made if need be.")],
) -> None:
    """Write what the scoring pod needs: the model, its encoding, test vectors and model_digest."""
    from triad_server.bundle import file as bundle_file
    from triad_server.bundle.export import export as export_bundle
    from triad_server.engine.rare_levels import shown_levels

    loaded = bundle_file.load(bundle)
    for path in export_bundle(loaded, out):
        say(f"Wrote {path}")
    if any(None in levels for levels in shown_levels(loaded.model).values()):
        note("these files name rare levels, which may identify people: guard them as training data")
    if loaded.model.native is None:
        note("no model file takes these fields: score with your own model, or by the sidecar")
    elif loaded.model.schema.expressions:
        note(
            "the model's file does not compute the derived features: compute them as encoding.json "
            "says, and check with test_vectors.json, or let the sidecar score"
        )
