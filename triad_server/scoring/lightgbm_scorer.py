"""LightGBM's own `predict`, through its C API.

Importing the Python package would also import pandas and scikit-learn wherever they are
installed, which triples the sidecar's memory. A bundle's check rows tie this path to that
package's scores.
"""

import ctypes
import weakref
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from triad_server.errors import ModelError
from triad_server.model.arrays import Floats
from triad_server.model.schema import Schema
from triad_server.scoring.lightgbm_text import LightGbmText

_FLOAT64, _ROW_MAJOR, _RAW_SCORE, _FIRST_TREE, _ALL_TREES = 1, 1, 1, 0, -1
# Always every tree: concurrent calls with different ranges corrupt each other.
_WHAT = _RAW_SCORE, _FIRST_TREE, _ALL_TREES
_ONE_THREAD = b"num_threads=1"


@cache
def _library() -> ctypes.CDLL:
    package = find_spec("lightgbm")
    assert package and package.origin
    library = ctypes.CDLL(str(next(Path(package.origin).parent.glob("*/lib_lightgbm.*"))))
    library.LGBM_GetLastError.restype = ctypes.c_char_p
    pointer, integer = ctypes.c_void_p, ctypes.c_int
    library.LGBM_BoosterPredictForMat.argtypes = (
        [pointer, pointer] + [integer] * 7 + [ctypes.c_char_p, pointer, pointer]
    )
    return library


def _check(status: int) -> None:
    if status:
        raise ModelError(f"LightGBM refused the model: {_library().LGBM_GetLastError().decode()}")


def _free(booster: ctypes.c_void_p, one_row: ctypes.c_void_p) -> None:
    _library().LGBM_FastConfigFree(one_row)
    _library().LGBM_BoosterFree(booster)


class LightGbmScorer:
    library = "lightgbm"

    def __init__(self, model: LightGbmText, schema: Schema) -> None:
        if model.forest.n_features != len(schema):
            raise ModelError("the model and its feature list differ in length")
        self.scoring_model = model.scoring_text
        self.scored_features = set(model.forest.feature.tolist())
        self._schema = schema
        self._handle = ctypes.c_void_p()
        self._length = ctypes.byref(ctypes.c_int64())  # An output that nothing reads.
        _check(
            _library().LGBM_BoosterLoadModelFromString(
                self.scoring_model.encode(),
                ctypes.byref(ctypes.c_int()),
                ctypes.byref(self._handle),
            )
        )
        # LightGBM parses its parameters anew for every table, which costs more than one row does.
        self._one_row = ctypes.c_void_p()
        _check(
            _library().LGBM_BoosterPredictForMatSingleRowFastInit(
                self._handle,
                *_WHAT,
                _FLOAT64,
                len(schema),
                _ONE_THREAD,
                ctypes.byref(self._one_row),
            )
        )
        weakref.finalize(self, _free, self._handle, self._one_row).atexit = False

    def raw_scores(self, rows: Floats) -> Floats:
        table = np.ascontiguousarray(self._schema.for_lightgbm(rows), dtype=np.float64)
        if table.shape == (1, len(self._schema)):
            score = ctypes.c_double()
            _check(
                _library().LGBM_BoosterPredictForMatSingleRowFast(
                    self._one_row, table.tobytes(), self._length, ctypes.byref(score)
                )
            )
            return np.array([score.value])
        scores = np.empty(len(table))
        _check(
            _library().LGBM_BoosterPredictForMat(
                self._handle,
                table.ctypes.data,
                _FLOAT64,
                *table.shape,
                _ROW_MAJOR,
                *_WHAT,
                _ONE_THREAD,
                self._length,
                scores.ctypes.data,
            )
        )
        return scores
