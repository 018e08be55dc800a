"""A LightGBM booster with its checked text, and the settings with which to train one."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import lightgbm

from triad_server.frameworks.lightgbm.private_api import loaded_parameters
from triad_server.frameworks.lightgbm.text import LightGbmText
from triad_server.frameworks.lightgbm.trees import damaged
from triad_server.frameworks.refusals import library_errors
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints

LIGHTGBM_ERRORS = (lightgbm.basic.LightGBMError, TypeError, ValueError)
_PLAIN_VALUE = re.compile(r"[-+.,\w\[\]]+", re.ASCII)
# Each fit uses one thread, so that its trees do not depend on the machine's number of cores.
_REPRODUCIBLE = {
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "force_row_wise": False,
    "verbosity": -1,
}


@dataclass(frozen=True, eq=False)
class LightGbmModel:
    """Checked model text, with the user's own objects where it came from them."""

    text: LightGbmText
    live: lightgbm.Booster | None = None
    wrapper: Any = None

    @classmethod
    def of(cls, booster: lightgbm.Booster, wrapper: object = None) -> "LightGbmModel":
        # Like `predict`, `model_to_string` stops at best_iteration, so the text has no extra trees.
        return cls(LightGbmText(booster.model_to_string()), booster, wrapper)

    @lazy
    def booster(self) -> lightgbm.Booster:
        """Return the user's booster, or load one from only those lines that were checked."""
        if self.live is not None:
            return self.live
        plain = {k: v for k, v in self.text.parameters.items() if _PLAIN_VALUE.fullmatch(v)}
        lines = "".join(f"[{name}: {value}]\n" for name, value in plain.items())
        parameters = f"\nparameters:\n{lines}\nend of parameters\n" if plain else ""
        levels = f"\npandas_categorical:{json.dumps(self.text.pandas_levels)}\n"
        try:
            booster = lightgbm.Booster(model_str=self.text.predicting_text + parameters + levels)
            booster.params = loaded_parameters(booster)  # Replicas are refitted with these.
        except LIGHTGBM_ERRORS:
            raise damaged("a parameter is malformed") from None
        return booster


@dataclass(frozen=True, eq=False)
class Recipe:
    """Everything that a fit needs except its rows and rounds. `inputs` holds levels as codes."""

    inputs: Floats
    labels: Floats
    weights: Floats | None
    names: list[str]
    categorical: list[int]
    pandas_levels: Sequence[Sequence[Any]]
    parameters: Mapping[str, Any]

    def dataset(self, rows: Ints, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            self.inputs[rows],
            self.labels[rows],
            weight=None if self.weights is None else self.weights[rows],
            reference=reference,
            feature_name=self.names,
            categorical_feature=self.categorical,
        )

    def train(self, data: lightgbm.Dataset, rounds: int, **more: Any) -> lightgbm.Booster:
        with library_errors("LightGBM", LIGHTGBM_ERRORS, "train with these settings"):
            booster = lightgbm.train({**self.parameters, **_REPRODUCIBLE}, data, rounds, **more)
        booster.pandas_categorical = list(map(list, self.pandas_levels))
        return booster

    def model_on(self, rows: Ints, rounds: int) -> LightGbmModel:
        return LightGbmModel.of(self.train(self.dataset(rows), rounds))
