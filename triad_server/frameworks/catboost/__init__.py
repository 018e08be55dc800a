"""CatBoost: its models, and their binary and JSON files."""

import re
from importlib.util import find_spec

from triad_server.errors import ModelError
from triad_server.frameworks.protocol import ModelFile, Trained, is_from

OBJECTS = "a CatBoost model"
FILES = "CatBoost's .cbm or JSON, from save_model()"
FITS = ()

_OWN_JSON_KEY = re.compile(r'"(features_info|ctr_data|oblivious_trees)"\s*:\s*[{\[]')


def read_object(model: object) -> Trained | None:
    if not is_from(model, "catboost"):
        return None
    from triad_server.frameworks.catboost.reading import from_object

    return from_object(model)


def read_file(file: ModelFile) -> Trained | None:
    is_binary = file.content.startswith(b"CBM1")
    if not is_binary and not _OWN_JSON_KEY.search(file.text):
        return None
    if find_spec("catboost") is None:
        raise ModelError(
            "it is a CatBoost model, and reading it needs CatBoost: pip install catboost. The "
            "sidecar that serves the bundle does not"
        )
    from triad_server.frameworks.catboost.reading import from_file

    return from_file(file, is_binary)
