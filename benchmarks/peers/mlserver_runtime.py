"""An MLServer runtime that returns one booster's pred_contrib."""

from typing import Any

import lightgbm
import numpy as np
from mlserver import MLModel, types  # type: ignore[import-not-found]


class Contributions(MLModel):  # type: ignore[misc]
    async def load(self) -> bool:
        self._booster = lightgbm.Booster(model_file=self.settings.parameters.uri)
        return True

    async def predict(self, payload: Any) -> Any:
        tensor = payload.inputs[0]
        rows = np.array(tensor.data.root, dtype=np.float64).reshape(tensor.shape)
        values = np.asarray(self._booster.predict(rows, pred_contrib=True, num_threads=1))
        output = types.ResponseOutput(
            name="values", shape=list(values.shape), datatype="FP64", data=values.ravel().tolist()
        )
        return types.InferenceResponse(model_name=self.name, outputs=[output])
