"""What the scoring pod needs to compute the same score as the sidecar."""

import json
from dataclasses import asdict
from pathlib import Path

from triad_server.atomic import write_atomically
from triad_server.bundle.file import Bundle
from triad_server.model.schema import Feature


def export(bundle: Bundle, folder: Path) -> list[Path]:
    model = bundle.model
    encoding = {
        "model_digest": bundle.model_digest,
        "library": model.provenance.framework,
        "link": {name: value for name, value in asdict(model.link).items() if value is not None},
        "adverse": model.reason_policy.adverse,
        "cutoff": model.reason_policy.cutoff,
        "features": list(map(_describe, model.schema.features)),
    }
    # The digest goes last: a scorer that sees a new one finds the files that it names.
    contents = {
        **dict([model.native] if model.native else []),
        "encoding.json": (json.dumps(encoding, indent=2, ensure_ascii=False) + "\n").encode(),
        "model_digest": f"{bundle.model_digest}\n".encode(),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in contents.items():
        write_atomically(folder / name, content)
    return [folder / name for name in contents]


def _describe(feature: Feature) -> dict[str, object]:
    imputed = {} if feature.fill is None else {"impute": feature.fill}
    if not feature.categorical:
        return {"name": feature.name, "kind": "numeric", **imputed}
    codes = dict(zip(feature.levels, feature.codes, strict=True))
    return {"name": feature.name, "kind": "categorical", "codes": codes, **imputed}
