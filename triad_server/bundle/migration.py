"""Bundles of formats 1 and 2, turned into today's messages. Nothing else knows of those formats."""

import json
from dataclasses import replace

from triad_server.bundle.decode import schema_from
from triad_server.bundle.scoring_models import scoring_message
from triad_server.errors import ModelError
from triad_server.model.link import Link
from triad_server.model.schema import Schema
from triad_server.model.scoring_model import ScoringModel
from triad_server.wire.generated.bundle.v1 import bundle_pb2 as format_1
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb
from triad_server.wire.generated.bundle.v3.rules_pb2 import RuleSet
from triad_server.wire.generated.v1.model_pb2 import Provenance
from triad_server.wire.metadata import link_from

_UNCHANGED = ("features", "tau2", "tau2_method", "support", "catalog", "all_baseline")
_OPTIONAL = ("exact", "cutoff_baseline")
_NATIVE_NAMES = {"lightgbm": "model.txt", "ebm": "model.json"}


def complete_format_2(content: pb.Content, framework: str) -> None:
    """Add what format 2 left unsaid. Its messages are otherwise those of format 3.

    The numbers are those of the releases that wrote format 2, so they never change. A bundle with
    no profile began in format 1, and has none of the named rules.
    """
    if content.HasField("rule_set"):
        raise ValueError("its header names an older format than its content has")
    for feature in content.features:
        feature.negative_fractions_unseen = feature.truncates and "xgboost" in framework
    named = ["density_code_by_rarity", "density_needs_usual_share", "flag_unseen_blank"]
    content.rule_set.CopyFrom(
        RuleSet(
            rules=named if content.HasField("profile") else [],
            least_gain=0.005,
            decisive_ratio=3,
            borne_out_errors=3,
            thin_rows=30,
            unusual_rows=100,
            unusual_share=0.02,
            baseline_rows=50,
            baseline_share=0.05,
        )
    )


def from_format_1(payload: memoryview) -> tuple[memoryview, bytes]:
    """Return the payload in format 2, and the old content's bytes, which give the digest."""
    bundle = format_1.Bundle.FromString(bytes(payload))
    content = format_1.Content.FromString(bundle.content)
    schema, link = schema_from(content.features), link_from(content.link)
    served = _read_text(content.library, content.scoring_model, schema, link)
    kept = [*_UNCHANGED, *(name for name in _OPTIONAL if content.HasField(name))]  # type: ignore[arg-type]
    new = pb.Content(
        model=scoring_message(served, served.identity),
        **{name: getattr(content, name) for name in kept},
    )
    if content.HasField("policy"):
        new.policy.ParseFromString(content.policy.SerializeToString())
    for text in content.approximate.replicas:
        replica = _read_text(content.library, text, schema, link)
        new.approximate.replicas.append(scoring_message(replica))
    if content.HasField("approximate"):
        new.approximate.replica_scales.extend(content.approximate.replica_scales)
    new.DiscardUnknownFields()
    message = pb.Bundle(
        content=new.SerializeToString(),
        model_digest=bundle.model_digest,
        check_rows=bundle.check_rows,
        native_name=_NATIVE_NAMES[content.library],
        native_model=bundle.native_model.encode(),
        provenance=_provenance(content.library, dict(bundle.notes)),
    )
    return memoryview(message.SerializeToString()), bundle.content


def _read_text(library: str, text: str, schema: Schema, link: Link) -> ScoringModel:
    """Read a model from its library's own text, which is how format 1 holds it."""
    # Importing the readers would slow the start of every server that has no such bundle.
    from triad_server.frameworks.ebm.export import read_export
    from triad_server.frameworks.lightgbm.text import LightGbmText

    if library not in _NATIVE_NAMES:
        raise ModelError("its library is not one that the format knows")
    if library == "lightgbm":
        return replace(LightGbmText(text).scoring_model(schema), link=link)
    model = read_export(text).scoring_model()
    if (model.schema, model.link) != (schema, link):
        raise ModelError("its feature list or its link does not fit the rest")
    return model


def _provenance(framework: str, notes: dict[str, str]) -> Provenance:
    provenance = Provenance(
        framework=framework,
        training_rows=int(notes.get("training rows", 0)),
        monotone=json.loads(notes.get("monotone features", "[]")),
        coded_monotone=json.loads(notes.get("monotone features with special codes", "[]")),
    )
    for metric in ("AUC", "R2"):
        if value := notes.get(f"holdout {metric}"):
            provenance.holdout_metric, provenance.holdout_value = metric, float(value)
    return provenance
