"""What differs between two bundles whatever the data: policy, features and wording."""

from collections.abc import Mapping
from dataclasses import asdict

from triad_server.engine.prepared import PreparedModel
from triad_server.model.encoding import level_text
from triad_server.model.expression_text import expression_text
from triad_server.model.schema import Feature
from triad_server.reasons.rule_set import Rule
from triad_server.report.comparison.pairs import Both, Figures, shared_names


def changes_between(models: Both[PreparedModel], same_model: bool) -> Figures:
    old, new = models
    names = shared_names(old.schema, new.schema)
    shared = set(names.old) & set(names.new)
    return {
        "model": not same_model,
        "policy": _differences(_policy(old), _policy(new)),
        "features": _differences(_types(old, names.old), _types(new, names.new)),
        "wording": _differences(old.catalog.codes, new.catalog.codes),
        "catalog": _differences(_entries(old, names.old, shared), _entries(new, names.new, shared)),
    }


def _differences(old: Mapping[str, object], new: Mapping[str, object]) -> list[Figures]:
    """List the altered settings, and then those that one bundle lacks, for which it has None."""
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    names.sort(key=lambda name: None in (old.get(name), new.get(name)))
    return [{"name": name, "old": old.get(name), "new": new.get(name)} for name in names]


def _policy(model: PreparedModel) -> dict[str, object]:
    settings = asdict(model.reason_policy)
    points = settings.pop("points") or {}
    return settings | {
        **{f"points.{name}": value for name, value in points.items()},
        **{f"rules.{rule}": rule in model.reference.rule_set for rule in Rule},
        "population": str(model.population),
        "missing": sorted(set(model.missing_spellings)) or None,
    }


def _types(model: PreparedModel, names: list[str]) -> dict[str, str]:
    def described(feature: Feature) -> str:
        text = feature.kind
        if feature.expression:
            text = f"derived as {expression_text(feature.expression, model.schema.fields)}"
        return text + ("" if feature.fill is None else f", imputed as {level_text(feature.fill)}")

    return dict(zip(names, map(described, model.schema.features), strict=True))


def _entries(model: PreparedModel, names: list[str], shared: set[str]) -> dict[str, object]:
    """Flatten a catalog's settings, and its entries for the features that both bundles have."""
    catalog = model.catalog
    entries: dict[str, object] = {
        "placeholder": catalog.placeholder,
        "either_way": catalog.either_way,
        "inquiries": sorted(catalog.inquiries) or None,
        "policy_codes": sorted(catalog.policy_codes) or None,
        **{f"levers.{lever.field}": lever.describe() for lever in catalog.levers},
    }
    for name, own_name in zip(names, model.schema.names, strict=True):
        if name in shared and own_name in catalog.features:
            keys = asdict(catalog.features[own_name])
            del keys["special"]
            for special in catalog.specials_of(own_name):
                meaning = special.code + ", missing" * special.missing
                keys[f"special.{level_text(special.value)}"] = meaning
            entries |= {f"features.{name}.{key}": value for key, value in keys.items()}
    return entries
