"""XGBoost's own objects: a booster beside its checked document."""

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
from triad_server.frameworks.xgboost.document import Document, read_document


@dataclass(frozen=True, eq=False)
class XgboostModel:
    """`booster` is TRIAD's own copy. `missing` is a number that stands for a missing value."""

    document: Document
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
        """The booster's training parameters, or XGBoost's defaults if it was loaded from a file."""
        return dict(json.loads(self.booster.save_config())["learner"])


def load_booster(document: Document) -> xgboost.Booster:
    version = [int(part) for part in re.findall("[0-9]+", xgboost.__version__)[:3]]
    with as_model_error("load the model"):
        booster = xgboost.Booster({"nthread": 1}, model_file=document.checked_json(version))
        booster.feature_names = document.names or None
    return booster


@contextmanager
def as_model_error(action: str) -> Iterator[None]:
    """XGBoost's message, without its time, source line and stack trace."""
    try:
        yield
    except (ValueError, TypeError) as error:
        reason = re.sub(r"^\[[0-9:]+\] \S+ ", "", str(error).partition("\n")[0])
        raise ModelError(f"XGBoost cannot {action}: {reason[:300]}") from None
