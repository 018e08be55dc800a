"""XGBoost: boosters, their scikit-learn wrappers, and their JSON and UBJSON files."""

import re
from importlib.util import find_spec

from triad_server.errors import ModelError
from triad_server.frameworks.protocol import ModelFile, Trained, is_from

OBJECTS = "an XGBoost Booster or its scikit-learn wrapper"
FILES = "XGBoost's JSON or UBJSON, from save_model()"
FITS = ()

_UBJSON_START = re.compile(rb"\{[iUIlL]\x00{0,7}\x07(learner|version)")
_JSON_START = re.compile(r'\s*\{\s*("version"\s*:\s*\[[0-9,\s]*\]\s*,\s*)?"learner"\s*:')
_DUMP_START = re.compile(r'\s*(\[\s*\{\s*"nodeid"|booster\[0\]:)')


def read_object(model: object) -> Trained | None:
    if not is_from(model, "xgboost"):
        return None
    from triad_server.frameworks.xgboost.reading import from_object

    return from_object(model)


def read_file(file: ModelFile) -> Trained | None:
    is_ubjson = bool(_UBJSON_START.match(file.content))
    if not is_ubjson and not _JSON_START.match(file.text):
        if file.content.startswith(b"binf") or _DUMP_START.match(file.text):
            raise ModelError(
                "it is XGBoost's dump_model() output or its old binary format, and TRIAD reads "
                "neither. Save the model with save_model('model.json')"
            )
        return None
    if find_spec("xgboost") is None:
        raise ModelError("an XGBoost model is checked against XGBoost: pip install xgboost-cpu")
    from triad_server.frameworks.xgboost.reading import from_file

    return from_file(file, is_ubjson)
