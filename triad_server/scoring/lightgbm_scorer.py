"""LightGBM's own `predict`, through its C API.

Importing the Python package would also import pandas and scikit-learn wherever they are
installed, which triples the sidecar's memory. A bundle's check rows tie this path to that
package's scores.
"""

import ctypes
import weakref
from functools import cache
from importlib.metadata import files

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.scoring.lightgbm_text import LightGbmText

_FLOAT64, _ROW_MAJOR, _RAW_SCORE, _FIRST_TREE, _ALL_TREES = 1, 1, 1, 0, -1


@cache
def _library() -> ctypes.CDLL:
    path = next(file for file in files("lightgbm") or () if file.stem == "lib_lightgbm")
    library = ctypes.CDLL(str(path.locate()))
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    library.LGBM_BoosterPredictForMat.argtypes = (
        [pointer, pointer] + [integer] * 7 + [ctypes.c_char_p, pointer, pointer]
    )
    return library


def _check(status: int) -> None:
    if status:
        raise ModelError(f"LightGBM refused the model: {_library().LGBM_GetLastError().decode()}")


class LightGbmScorer:
    library = "lightgbm"

    def __init__(self, model: LightGbmText, schema: Schema) -> None:
        if model.forest.n_features != len(schema):
            raise ModelError("the model and its feature list differ in length")
        self.scoring_model = model.scoring_text
        self.scored_features = set(model.forest.feature.tolist())
        self._schema = schema
        self._handle = ctypes.c_void_p()
        _check(
            _library().LGBM_BoosterLoadModelFromString(
                self.scoring_model.encode(),
                ctypes.byref(ctypes.c_int()),
                ctypes.byref(self._handle),
            )
        )
        weakref.finalize(self, _library().LGBM_BoosterFree, self._handle).atexit = False

    def raw_scores(self, rows: Floats) -> Floats:
        table = np.ascontiguousarray(self._schema.for_lightgbm(rows), dtype=np.float64)
        scores = np.empty(len(table))
        # Always every tree: concurrent calls with different ranges corrupt each other.
        _check(
            _library().LGBM_BoosterPredictForMat(
                self._handle,
                table.ctypes.data,
                _FLOAT64,
                *table.shape,
                _ROW_MAJOR,
                _RAW_SCORE,
                _FIRST_TREE,
                _ALL_TREES,
                b"num_threads=1",
                ctypes.byref(ctypes.c_int64()),
                scores.ctypes.data,
            )
        )
        return scores
