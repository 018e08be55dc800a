"""An XGBoost booster, held together with its checked content."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import xgboost

from triad_server.engine.provenance import NativeFile
from triad_server.errors import ModelError
from triad_server.frameworks.xgboost.document import SavedBooster, read_document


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
        return cls(read_document(bytes(booster.save_raw("ubj"))), booster, missing, wrapper)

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


@contextmanager
def as_model_error(action: str) -> Iterator[None]:
    """Turn XGBoost's error into a ModelError, without its time, source line and stack trace."""
    try:
        yield
    except (ValueError, TypeError) as error:
        reason = re.sub(r"^\[[0-9:]+\] \S+ ", "", str(error).partition("\n")[0])
        raise ModelError(f"XGBoost cannot {action}: {reason[:300]}") from None
