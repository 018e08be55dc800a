"""A bundle of format 1, migrated to the messages of format 2. It gains no profile."""

import json

from triad_server.bundle.decode import schema_from
from triad_server.bundle.scoring_models import scoring_message
from triad_server.frameworks.registry import format_1_reader
from triad_server.wire.generated.bundle.v1 import bundle_pb2 as old
from triad_server.wire.generated.bundle.v3 import bundle_pb2 as pb
from triad_server.wire.generated.v1.model_pb2 import Provenance
from triad_server.wire.metadata import link_from

_UNCHANGED = ("features", "tau2", "tau2_method", "support", "catalog", "all_baseline")
_OPTIONAL = ("exact", "policy", "cutoff_baseline")


def migrated(payload: memoryview) -> tuple[memoryview, bytes]:
    """The payload in format 2, and the old content's bytes, from which the digest is taken."""
    bundle = old.Bundle.FromString(bytes(payload))
    content = old.Content.FromString(bundle.content)
    schema, link = schema_from(content.features), link_from(content.link)
    reader = format_1_reader(content.library)
    served = reader.read_scoring_text(content.scoring_model, schema, link)
    kept = [*_UNCHANGED, *(name for name in _OPTIONAL if content.HasField(name))]  # type: ignore[arg-type]
    new = pb.Content(
        model=scoring_message(served, served.identity),
        **{name: getattr(content, name) for name in kept},
    )
    for text in content.approximate.replicas:
        new.approximate.replicas.append(
            scoring_message(reader.read_scoring_text(text, schema, link))
        )
    if content.HasField("approximate"):
        new.approximate.replica_scales.extend(content.approximate.replica_scales)
    new.DiscardUnknownFields()
    message = pb.Bundle(
        content=new.SerializeToString(),
        model_digest=bundle.model_digest,
        check_rows=bundle.check_rows,
        native_name=reader.NATIVE_NAME,
        native_model=bundle.native_model.encode(),
        provenance=_provenance(content.library, dict(bundle.notes)),
    )
    return memoryview(message.SerializeToString()), bundle.content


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
