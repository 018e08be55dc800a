"""What the scoring pod needs to compute the same score as the sidecar."""

import json
from pathlib import Path

from triad_server.atomic import write_atomically
from triad_server.bundle.file import Bundle
from triad_server.model.schema import Feature

_MODEL_FILES = {"lightgbm": "model.txt", "ebm": "model.json"}


def export(bundle: Bundle, folder: Path) -> list[Path]:
    model = bundle.model
    encoding = {
        "model_digest": bundle.model_digest,
        "library": model.scorer.library,
        "link": {"kind": model.link.kind, "scale": model.link.scale},
        "adverse": model.reason_policy.adverse,
        "cutoff": model.reason_policy.cutoff,
        "features": list(map(_describe, model.schema.features)),
    }
    # The digest goes last: a scorer that sees a new one finds the files that it names.
    contents = {
        _MODEL_FILES[model.scorer.library]: model.native_model,
        "encoding.json": json.dumps(encoding, indent=2, ensure_ascii=False) + "\n",
        "model_digest": bundle.model_digest + "\n",
    }
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        write_atomically(folder / name, text.encode())
    return [folder / name for name in contents]


def _describe(feature: Feature) -> dict[str, object]:
    if not feature.categorical:
        return {"name": feature.name, "kind": "numeric"}
    codes = dict(zip(feature.levels, feature.codes, strict=True))
    return {"name": feature.name, "kind": "categorical", "codes": codes}
