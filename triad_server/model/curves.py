"""A function of one number, in pieces, each of which is a formula from a short list."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import IntEnum
from operator import methodcaller
from statistics import NormalDist

import numpy as np

from triad_server.errors import ModelError
from triad_server.lazy import lazy
from triad_server.model.arrays import Floats, Ints
from triad_server.model.grid import Grid

# A piece has an origin, a scale, and the coefficients c0 to c5.
N_PARAMETERS = 8
# Values are evaluated in blocks of about this many, which stay in the processor's cache.
_BLOCK_VALUES = 8192


class FormulaKind(IntEnum):
    """A formula of u = (x - origin) * scale. Bundles store these numbers."""

    POLYNOMIAL = 0  # c0 + c1 * u + ... + c5 * u ** 5
    BOX_COX = 1  # c0 + c1 * (u ** c2 - 1) / c2, which is c0 + c1 * log(u) where c2 is 0
    PROBIT = 2  # c0 + c1 * the standard normal quantile of u


# How a number may be rounded before a formula reads it. Bundles store these names.
ROUNDINGS: dict[str, Callable[[Floats], Floats]] = {
    "": np.asarray,
    "trunc": np.trunc,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    **{f"round{n}": methodcaller("round", n) for n in range(1, 5)},
    "float32": lambda values: values.astype(np.float32).astype(np.float64),
}

_normal_quantile = np.vectorize(NormalDist().inv_cdf, otypes=[np.float64])


@dataclass(frozen=True, eq=False)
class Curve:
    """A form and a row of parameters for each slot. `keys` are as a Column's."""

    keys: Floats
    forms: Ints
    parameters: Floats
    rounding: str = ""

    def __post_init__(self) -> None:
        keys = self.keys
        if not len(keys) == len(self.forms) >= 2 or self.parameters.shape != (
            len(keys),
            N_PARAMETERS,
        ):
            raise ModelError("a curve's keys and pieces do not fit together")
        if keys[0] != -np.inf or keys[-1] != np.inf or not (keys[1:] > keys[:-1]).all():
            raise ModelError("a curve's keys do not rise")
        if self.rounding not in ROUNDINGS or not np.isin(self.forms, list(FormulaKind)).all():
            raise ModelError("a curve has a form or a rounding that this release does not know")

    def evaluate(self, inputs: Floats) -> Floats:
        return self._reader.evaluate(inputs)[:, 0]

    @lazy
    def _reader(self) -> "CurveReader":
        return CurveReader([self])


class CurveReader:
    """An evaluator of curves in a fixed number of NumPy calls, since splines make hundreds."""

    def __init__(self, curves: Sequence[Curve]) -> None:
        self._grid = Grid([curve.keys for curve in curves])
        self._forms = np.concatenate([curve.forms for curve in curves])
        self._by_parameter = np.concatenate([curve.parameters for curve in curves]).T.copy()
        self._rounded = {
            name: np.flatnonzero([curve.rounding == name for curve in curves])
            for name in {curve.rounding for curve in curves} - {""}
        }

    def evaluate(self, inputs: Floats) -> Floats:
        """Compute row by curve. `inputs` has a column for each curve."""
        results, step = np.empty(inputs.shape), _BLOCK_VALUES // inputs.shape[1] + 1
        for start in range(0, len(inputs), step):
            results[start : start + step] = self._of_block(inputs[start : start + step])
        return results

    def _of_block(self, inputs: Floats) -> Floats:
        slots = self._grid.locate(inputs)
        # The first slot is a blank's, whose formula is a constant.
        values = np.where(slots > self._grid.starts, inputs, 0.0)
        for name, curves in self._rounded.items():
            with np.errstate(over="ignore"):
                values[:, curves] = ROUNDINGS[name](values[:, curves])
        forms, parameters = (
            self._forms.take(slots.ravel()),
            self._by_parameter.take(slots.ravel(), 1),
        )
        return formula_values(forms, parameters.T, values.ravel()).reshape(inputs.shape)


def formula_values(forms: Ints, parameters: Floats, values: Floats) -> Floats:
    """Evaluate a formula at each value. `forms` and `parameters` have one row, or one for each."""
    origin, scale, *c = parameters.T
    with np.errstate(all="ignore"):
        u = (values - origin) * scale
        result: Floats = c[0] + u * (c[1] + u * (c[2] + u * (c[3] + u * (c[4] + u * c[5]))))
        if (is_power := forms == FormulaKind.BOX_COX).any():
            result = np.where(is_power, c[0] + c[1] * box_cox(u, c[2]), result)
        if (is_probit := forms == FormulaKind.PROBIT).any():
            is_share = is_probit & (u > 0) & (u < 1)
            quantiles = np.full(len(u), np.nan)
            quantiles[is_share] = _normal_quantile(u[is_share])
            result = np.where(is_probit, c[0] + c[1] * quantiles, result)
    return result


def box_cox(values: Floats, power: Floats | float) -> Floats:
    logarithms = np.log(values)
    return np.where(power == 0, logarithms, np.expm1(power * logarithms) / power)
