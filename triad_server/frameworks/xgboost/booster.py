"""An XGBoost booster, held together with its checked content."""

import json
import math
import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import xgboost

from triad_server.engine.provenance import NativeFile
from triad_server.frameworks.refusals import library_errors
from triad_server.frameworks.xgboost.document import SavedBooster

as_model_error = partial(library_errors, "XGBoost", (ValueError, TypeError))


@dataclass(frozen=True, eq=False)
class XgboostModel:
    """A booster, its checked content, and the wrapper or file that it came from.

    `booster` is TRIAD's own copy. `missing` is the number that stands for a missing value.
    """

    document: SavedBooster
    booster: xgboost.Booster
    missing: float = math.nan
    wrapper: Any = None
    file: NativeFile | None = None

    @classmethod
    def of(cls, booster: xgboost.Booster, missing: float, wrapper: Any = None) -> "XgboostModel":
        booster.set_param({"nthread": 1, "device": "cpu"})
        return cls(SavedBooster(bytes(booster.save_raw("ubj"))), booster, missing, wrapper)

    @property
    def settings(self) -> dict[str, Any]:
        """Get the training parameters. A booster loaded from a file gives XGBoost's defaults."""
        return dict(json.loads(self.booster.save_config())["learner"])


def load_booster(document: SavedBooster) -> xgboost.Booster:
    version = [int(part) for part in re.findall("[0-9]+", xgboost.__version__)[:3]]
    with as_model_error("load the model"):
        booster = xgboost.Booster({"nthread": 1}, model_file=document.checked_json(version))
        booster.feature_names = document.names or None
    return booster
