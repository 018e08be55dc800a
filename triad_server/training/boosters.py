"""Train LightGBM models and their replicas on encoded rows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import lightgbm
import numpy as np

from triad_server.adapters.lightgbm_source import LightGbmModel
from triad_server.cpu import usable_cores
from triad_server.errors import ModelError
from triad_server.model.arrays import Floats, Ints
from triad_server.progress import progress_bar
from triad_server.scoring.lightgbm_text import Level, read_lightgbm_text

# One thread a fit, and fits side by side: the trees then do not depend on the machine's cores.
REPRODUCIBLE = {
    "num_threads": 1,
    "deterministic": True,
    "force_col_wise": True,
    "force_row_wise": False,
    "verbosity": -1,
}


@dataclass(frozen=True, eq=False)
class Trainer:
    inputs: Floats
    labels: Floats
    weights: Floats | None
    names: list[str]
    categorical: list[int]
    pandas_levels: list[list[Level]]
    parameters: dict[str, Any]

    def dataset(self, rows: Ints, reference: lightgbm.Dataset | None = None) -> lightgbm.Dataset:
        return lightgbm.Dataset(
            self.inputs[rows],
            self.labels[rows],
            weight=None if self.weights is None else self.weights[rows],
            reference=reference,
            feature_name=self.names,
            categorical_feature=self.categorical,
        )

    def train(
        self, data: lightgbm.Dataset, rounds: int, advance: Callable[[float], None], **more: Any
    ) -> lightgbm.Booster:
        callbacks = [lambda _: advance(1), *more.pop("callbacks", ())]
        try:
            booster = lightgbm.train(
                self.parameters | REPRODUCIBLE, data, rounds, callbacks=callbacks, **more
            )
        except lightgbm.basic.LightGBMError as error:
            raise ModelError(f"LightGBM cannot train on this data: {error}") from None
        booster.pandas_categorical = self.pandas_levels
        return booster

    def train_each(
        self, samples: Sequence[Callable[[], Ints]], rounds: int, progress: bool
    ) -> list[LightGbmModel]:
        """A model per sample of the rows. Each is drawn when its turn comes, to bound memory."""
        with progress_bar("Fitting replicas", rounds * len(samples), progress) as advance:

            def train_one(sample: Callable[[], Ints]) -> LightGbmModel:
                booster = self.train(self.dataset(sample()), rounds, advance)
                return LightGbmModel(read_lightgbm_text(booster.model_to_string()), booster)

            with ThreadPoolExecutor(usable_cores()) as pool:
                return list(pool.map(train_one, samples))

    def all_rows(self) -> Ints:
        return np.arange(len(self.labels))
